//! The controller's part in the rules that keep committed records. `docs/replication.md` lists them.

use super::*;

#[test]
fn kip_497_the_isr_changes_only_by_compare_and_set() {
    let mut controller = Controller::with_partition(1);
    let late = controller.proposal(&[1, 2]);
    controller.propose(&[1, 3]);
    controller.propose(&[1, 2, 3]);
    controller.assert_ignores(|it| it.report(1, late));

    let reports = vec![controller.proposal(&[1, 2]), controller.proposal(&[1])];
    controller.run(ApplyReports { from: NodeId(1), epoch: controller.epoch(1), reports });
    assert_eq!(controller.state(), "leader 1, isr 1 2");

    let before = controller.partition().clone();
    controller.propose(&[1, 2]);
    assert_eq!(controller.partition().partition_epoch.0, before.partition_epoch.0 + 1);
    assert_eq!(controller.partition().leader_epoch, before.leader_epoch);
}

#[test]
fn kip_497_only_the_present_leader_may_propose() {
    let mut controller = Controller::with_partition(1);
    controller.assert_ignores(|it| it.report(2, it.proposal(&[1, 2])));
    controller.assert_ignores(|it| it.propose(&[2, 3]));
    let mut proposal = controller.proposal(&[1]);
    let Report::Isr { leader_epoch, .. } = &mut proposal else { unreachable!() };
    leader_epoch.0 -= 1;
    controller.assert_ignores(|it| it.report(1, proposal));
}

#[test]
fn kip_841_a_fenced_stopping_or_failed_replica_cannot_join_the_isr() {
    let faults: [fn(&mut Controller); 3] =
        [|it| it.fence(&[3]), |it| it.stop(3), |it| it.fail_log(3)];
    for fault in faults {
        let mut controller = Controller::with_partition(1);
        fault(&mut controller);
        assert_eq!(controller.partition().isr, nodes(&[1, 2]));
        controller.assert_ignores(|it| it.propose(&[1, 2, 3]));
        controller.register(4);
        controller.assert_ignores(|it| it.propose(&[1, 2, 4]));
    }
}

#[test]
fn kip_903_a_late_proposal_cannot_admit_a_broker_that_was_wiped_since() {
    let mut controller = Controller::with_partition(1);
    controller.propose(&[1, 2]);
    let (late, partition_epoch) =
        (controller.proposal(&[1, 2, 3]), controller.partition().partition_epoch);
    controller.register(3);
    assert_eq!(controller.partition().partition_epoch, partition_epoch);
    controller.assert_ignores(|it| it.report(1, late));
    controller.propose(&[1, 2, 3]);
    assert_eq!(controller.state(), "leader 1, isr 1 2 3");
}

#[test]
fn kip_966_replicas_dropped_below_the_minimum_stay_eligible() {
    let mut controller = Controller::with_partition(2);
    controller.propose(&[1, 2]);
    assert_eq!(controller.state(), "leader 1, isr 1 2");
    controller.propose(&[1]);
    assert_eq!(controller.state(), "leader 1, isr 1, eligible 2");
    controller.fence(&[1]);
    assert_eq!(controller.state(), "leader 2, isr 2, eligible 1");
}

#[test]
fn kip_966_nobody_stays_eligible_once_the_watermark_can_move() {
    let mut controller = Controller::with_partition(2);
    controller.propose(&[1]);
    assert_eq!(controller.state(), "leader 1, isr 1, eligible 2 3");
    controller.propose(&[1, 3]);
    controller.fence(&[1, 3]);
    assert_eq!(controller.state(), "eligible 1 3");
}

#[test]
fn kip_966_the_last_replica_standing_is_not_preferred_after_an_unclean_restart() {
    let mut controller = Controller::with_partition(2);
    controller.fence(&[3, 2]);
    controller.register(1);
    controller.report_log_end(1, 0, 100);
    assert_eq!(controller.state(), "eligible 2, suspects 1");
    controller.register_intact(2);
    assert_eq!(controller.state(), "leader 2, isr 2, suspects 1");
}

#[test]
fn kip_966_a_restored_backup_is_not_intact() {
    let mut controller = Controller::with_partition(2);
    let backed_up = controller.epoch(1);
    controller.register_intact(1);
    controller.fence(&[3, 2, 1]);
    controller.run(RegisterBroker { intact_at: Some(backed_up), ..registration(1) });
    assert_eq!(controller.state(), "eligible 2, suspects 1");
}

#[test]
fn kip_966_suspects_all_report_and_the_highest_epoch_then_the_longest_log_leads() {
    for (second, third, leader) in
        [((4, 10), (3, 99), 2), ((3, 99), (4, 10), 3), ((4, 10), (4, 11), 3), ((4, 10), (4, 10), 2)]
    {
        let mut controller = two_suspects();
        controller.report_log_end(2, second.0, second.1);
        assert_eq!(controller.partition().leader, None);
        controller.report_log_end(3, third.0, third.1);
        assert_eq!(controller.partition().leader, Some(NodeId(leader)));
    }
}

#[test]
fn kip_966_a_log_end_does_not_outlive_its_brokers_epoch() {
    let mut controller = two_suspects();
    let late = ApplyReports {
        from: NodeId(2),
        epoch: controller.epoch(2),
        reports: vec![controller.log_end(4, 100)],
    };
    controller.run(late.clone());
    controller.register(2);
    controller.assert_ignores(|it| it.run(late));
    controller.report_log_end(3, 4, 50);
    assert!(controller.partition().awaits_log_end_of(NodeId(2)));
    controller.report_log_end(2, -1, 0);
    assert_eq!(controller.state(), "leader 3, isr 3, suspects 2");
}

#[test]
fn kip_966_a_log_end_does_not_outlive_an_election() {
    let mut controller = two_suspects();
    let late = controller.log_end(4, 10);
    controller.report(2, late.clone());
    controller.report_log_end(3, 4, 50);
    controller.register(3);
    controller.assert_ignores(|it| it.report(2, late));
    controller.report_log_end(3, 4, 20);
    assert_eq!(controller.state(), "suspects 2 3");
    controller.report_log_end(2, 4, 50);
    assert_eq!(controller.state(), "leader 2, isr 2, suspects 3");
}

#[test]
fn a_fenced_node_has_no_say_until_it_registers_again_in_a_new_epoch() {
    let mut controller = Controller::with_partition(1);
    let process = registration(3);
    let first = controller.run(process.clone());
    controller.assert_ignores(|it| assert_eq!(it.run(process.clone()), first));
    controller.fence(&[3]);
    controller.assert_ignores(|it| it.fail_log(3));
    controller.assert_ignores(|it| it.stop(3));

    assert!(controller.run(process) > first);
    controller.assert_ignores(|it| it.run(FenceBroker { id: NodeId(3), epoch: first }));
    assert_eq!(controller.image.broker(NodeId(3)).unwrap().state, BrokerState::Active);
}
