//! Who leads after a failure, a stop, a request or a change of settings.

use super::*;

const UNCLEAN: &str = "unclean.leader.election.enable";
const MIN_ISR: &str = "min.insync.replicas";

fn topic() -> Resource {
    Resource::Topic("assigned".to_owned())
}

impl Controller {
    fn elect(&mut self, election: Election, topic: &str, index: i32) -> Option<ResponseError> {
        let topics = Some(vec![(topic.to_owned(), vec![index])]);
        self.run(ElectLeaders { election, topics })
            .remove(0)
            .results
            .remove(0)
            .1
            .err()
            .map(|it| it.error)
    }
}

#[test]
fn the_first_live_replica_in_sync_takes_over_in_a_new_epoch() {
    let mut controller = Controller::with_partition(1);
    controller.propose(&[3, 1]);
    controller.fence(&[1]);
    assert_eq!(controller.state(), "leader 3, isr 3");
    assert_eq!(controller.partition().leader_epoch, LeaderEpoch(1));
    controller.fence(&[3]);
    assert_eq!(controller.state(), "eligible 3");
    assert_eq!(controller.partition().leader_epoch, LeaderEpoch(2));
}

#[test]
fn a_stopping_broker_hands_over_as_soon_as_it_can() {
    let mut controller = Controller::with_partition(2);
    controller.stop(1);
    assert_eq!(controller.state(), "leader 2, isr 2 3");
    controller.stop(3);
    controller.stop(2);
    assert_eq!(controller.state(), "leader 2, isr 2, eligible 3");
    controller.register(1);
    controller.propose(&[1, 2]);
    assert_eq!(controller.state(), "leader 1, isr 1, eligible 2 3");
}

#[test]
fn an_intact_replica_leads_at_once_after_every_replica_has_crashed() {
    let mut controller = Controller::with_partition(2);
    controller.fence(&[1, 2, 3]);
    controller.register_intact(1);
    assert_eq!(controller.state(), "eligible 2 3");
    controller.register_intact(3);
    assert_eq!(controller.state(), "leader 3, isr 3, eligible 2");
}

#[test]
fn intact_replicas_that_return_before_they_are_fenced_need_not_wait_for_the_rest() {
    let mut controller = Controller::with_partition(1);
    controller.register_intact(2);
    controller.register_intact(1);
    assert_eq!(controller.partition().leader_epoch, LeaderEpoch(1));
    controller.fence(&[3]);
    assert_eq!(controller.state(), "leader 1, isr 1 2");
}

#[test]
fn a_suspect_stays_one_when_it_next_restarts_intact() {
    let mut controller = two_suspects();
    controller.register_intact(2);
    assert_eq!(controller.state(), "suspects 2 3");
}

#[test]
fn the_best_suspect_is_waited_for_and_a_worse_one_is_not() {
    for (dead, expected) in [(2, "suspects 2 3"), (3, "leader 2, isr 2, suspects 3")] {
        let mut controller = two_suspects();
        let end = |node| if node == 2 { 50 } else { 10 };
        controller.report_log_end(dead, 0, end(dead));
        controller.fence(&[dead]);
        controller.report_log_end(5 - dead, 0, end(5 - dead));
        assert_eq!(controller.state(), expected);
    }
}

#[test]
fn a_suspect_whose_log_has_failed_is_waited_for() {
    let mut controller = two_suspects();
    controller.fail_log(2);
    assert!(!controller.partition().awaits_log_end_of(NodeId(2)));
    controller.report_log_end(3, 0, 10);
    assert_eq!(controller.state(), "suspects 2 3, failed 2");
    controller.register(2);
    controller.report_log_end(2, 0, 11);
    assert_eq!(controller.state(), "leader 2, isr 2, suspects 3");
}

#[test]
fn a_wiped_last_replica_does_not_empty_those_that_were_behind() {
    let mut controller = Controller::with_partition(1);
    controller.propose(&[1]);
    controller.register(1);
    controller.report_log_end(1, -1, 0);
    controller.report_log_end(2, 0, 80);
    controller.report_log_end(3, 0, 90);
    assert_eq!(controller.state(), "leader 3, isr 3");
}

#[test]
fn a_sole_replica_leads_again_in_a_new_epoch_without_a_report() {
    let mut controller = Controller::new(&["min.insync.replicas=2"]);
    controller.create(vec![assigned(&[(0, &[1])])]);
    controller.register(1);
    assert_eq!(controller.state(), "leader 1, isr 1");
    assert_eq!(controller.partition().leader_epoch, LeaderEpoch(1));
    controller.fail_log(1);
    assert_eq!(controller.state(), "suspects 1, failed 1");
}

#[test]
fn a_failed_log_gives_up_its_leadership() {
    let mut controller = Controller::with_partition(2);
    controller.fail_log(1);
    assert_eq!(controller.state(), "leader 2, isr 2 3, failed 1");
    controller.assert_ignores(|it| it.fail_log(1));
    controller.fail_log(2);
    assert_eq!(controller.state(), "leader 3, isr 3, suspects 2, failed 1 2");
}

#[test]
fn unclean_election_follows_its_setting_whenever_that_is_turned_on() {
    for resource in [topic(), Resource::Cluster] {
        let mut controller = Controller::with_partition(2);
        controller.fence(&[3, 2, 1]);
        controller.register(3);
        assert_eq!(controller.state(), "eligible 1 2");
        controller.set(resource, UNCLEAN, "true");
        assert_eq!(controller.state(), "leader 3, isr 3");
        controller.register_intact(1);
        controller.fence(&[3]);
        assert_eq!(controller.state(), "leader 1, isr 1");
    }
}

#[test]
fn an_operator_may_force_a_leader_and_gets_the_best_that_is_known() {
    let mut controller = two_suspects();
    controller.register(1);
    controller.report_log_end(3, 0, 10);
    assert_eq!(controller.elect(Election::Unclean, "assigned", 0), None);
    assert_eq!(controller.state(), "leader 3, isr 3");
    assert_eq!(controller.elect(Election::Unclean, "assigned", 0), Some(ElectionNotNeeded));
    controller.fence(&[1, 2, 3]);
    assert_eq!(
        controller.elect(Election::Unclean, "assigned", 0),
        Some(EligibleLeadersNotAvailable)
    );
}

#[test]
fn the_preferred_leader_returns_only_once_it_is_in_sync() {
    let ways: [fn(&mut Controller); 2] =
        [|it| it.run(RebalanceLeaders), |it| _ = it.elect(Election::Preferred, "assigned", 0)];
    for rebalance in ways {
        let mut controller = Controller::with_partition(1);
        controller.register(1);
        controller.assert_ignores(rebalance);
        controller.propose(&[1, 2, 3]);
        rebalance(&mut controller);
        assert_eq!(controller.state(), "leader 1, isr 1 2 3");
        assert_eq!(controller.partition().leader_epoch, LeaderEpoch(2));
        controller.assert_ignores(rebalance);
    }
}

#[test]
fn elect_leaders_gives_kafkas_errors_and_lists_only_what_needed_electing() {
    let mut controller = Controller::new(&[]);
    controller.create(vec![assigned(&[(0, &[1, 2]), (1, &[2, 1])])]);
    controller.fence(&[2]);
    let cases = [
        ("assigned", 0, ElectionNotNeeded),
        ("assigned", 1, PreferredLeaderNotAvailable),
        ("assigned", -1, UnknownTopicOrPartition),
        ("absent", 0, UnknownTopicOrPartition),
    ];
    for (topic, index, error) in cases {
        assert_eq!(controller.elect(Election::Preferred, topic, index), Some(error));
    }
    let all = controller.run(ElectLeaders { election: Election::Preferred, topics: None });
    assert!(all[0].results.iter().map(|(index, _)| *index).eq([1]));
}

#[test]
fn min_isr_follows_the_settings_and_lowering_it_ends_eligibility() {
    let mut controller = Controller::with_partition(1);
    controller.set(Resource::Cluster, MIN_ISR, "9");
    assert_eq!(controller.partition().min_isr, 3);
    controller.fence(&[3]);
    assert_eq!(controller.state(), "leader 1, isr 1 2, eligible 3");
    controller.set(topic(), MIN_ISR, "2");
    assert_eq!((controller.partition().min_isr, &*controller.state()), (2, "leader 1, isr 1 2"));
    assert_eq!(controller.partition().leader_epoch, LeaderEpoch(0));
}

#[test]
fn fencing_a_broker_of_100_000_partitions_stores_a_few_bytes_for_each() {
    let mut controller = Controller::new(&["ringroad.partitions.max=100000"]);
    for number in 0..100 {
        let command =
            CreateTopics { topics: vec![sized(&format!("t{number}"), 1000, 3)], mode: Mode::Apply };
        let mut draft = Draft::new(&controller.config, &controller.image);
        command.decide(&mut draft);
        controller.image = draft.image;
    }
    let mut draft = Draft::new(&controller.config, &controller.image);
    FenceBroker { id: NodeId(1), epoch: controller.epoch(1) }.decide(&mut draft);
    let partitions = draft.image.topics().flat_map(|topic| &topic.partitions);
    assert_eq!(partitions.filter(|it| it.isr.len() == 2 && it.leader.is_some()).count(), 100_000);
    assert!(serde_json::to_vec(&draft.finish()).unwrap().len() < 1 << 20);
}
