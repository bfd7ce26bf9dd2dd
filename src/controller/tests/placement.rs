//! Where new partitions go.

use std::collections::BTreeSet;

use super::*;

/// Broker 1 is in the rack named by the first letter, and so on. '-' is no rack.
fn cluster(racks: &str) -> Controller {
    let mut controller = Controller::new(&[]);
    for (rack, id) in racks.chars().zip(1..) {
        let rack = (rack != '-').then(|| rack.to_string());
        controller.run(RegisterBroker { rack, ..registration(id) });
    }
    controller
}

impl Controller {
    fn placed(&mut self, seed: u128, partitions: i32, replicas: i16) -> Vec<Vec<i32>> {
        let name = format!("t{seed}");
        let id = TopicId(uuid::Uuid::from_u128(seed));
        assert_eq!(
            self.create(vec![NewTopic { id, ..sized(&name, partitions, replicas) }]),
            [None]
        );
        self.replicas(&name)
    }
}

/// How often each broker occurs, in order of id, leaving out those that never do.
fn tally(ids: impl Iterator<Item = i32>) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    ids.for_each(|id| *counts.entry(id).or_default() += 1);
    counts.into_values().collect()
}

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

fn racks_used(racks: &str, replicas: &[i32]) -> usize {
    replicas.iter().map(|&id| racks.as_bytes()[id as usize - 1]).collect::<BTreeSet<_>>().len()
}

#[test]
fn leaders_and_followers_are_even_after_every_round() {
    for racks in ["---", "----", "-----", "-------", "abc", "aabbcc", "aaabbbccc", "aabbccdd"] {
        let brokers = racks.len();
        for (rounds, factor) in (1..=8).flat_map(|rounds| [(rounds, 2), (rounds, 3)]) {
            let placed = cluster(racks).placed(rounds as u128, (rounds * brokers) as i32, factor);
            for rank in 0..factor as usize {
                let counts = tally(placed.iter().map(|replicas| replicas[rank]));
                assert_eq!(counts, vec![rounds; brokers], "{racks} {rounds} {factor} {rank}");
            }
            assert!(placed.iter().all(|it| BTreeSet::from_iter(it).len() == factor as usize));
        }
    }
}

#[test]
fn a_dead_brokers_leaderships_spread_over_all_the_others() {
    let mut controller = cluster("-----");
    controller.placed(1, 100, 3);
    controller.fence(&[2]);
    let partitions = controller.image.topic("t1").unwrap().partitions.iter();
    assert_eq!(tally(partitions.map(|partition| partition.leader.unwrap().0)), [25; 4]);
}

#[test]
fn small_topics_favour_no_broker() {
    for racks in ["-----", "aabbc"] {
        let mut controller = cluster(racks);
        let leaders = tally((0..500).map(|seed| controller.placed(seed, 1, 2)[0][0]));
        assert!(leaders.len() == 5 && spread(&leaders) < 50, "{leaders:?}");
    }
}

#[test]
fn replicas_span_as_many_racks_as_they_can_and_are_even_within_each() {
    for racks in ["aaabbb", "aaaaabb", "aaaabbc", "aabbccd", "aaa--"] {
        for factor in 2..=4 {
            let placed = cluster(racks).placed(7, 60 * racks.len() as i32, factor);
            let possible = BTreeSet::from_iter(racks.chars()).len().min(factor as usize);
            assert!(placed.iter().all(|replicas| racks_used(racks, replicas) == possible));
            assert_eq!(spread(&tally(placed.iter().map(|replicas| replicas[0]))), 0);
            let in_first_rack = &tally(placed.into_iter().flatten())[..racks.matches('a').count()];
            assert!(spread(in_first_rack) <= 3, "{racks} {factor} {in_first_rack:?}");
        }
    }
}

#[test]
fn partitions_added_one_at_a_time_go_on_round_the_ring() {
    let mut controller = cluster("----");
    controller.placed(1, 1, 3);
    (2..=12).for_each(|total| assert_eq!(controller.grow(more("t1", total, None)), None));
    assert_eq!(controller.replicas("t1"), cluster("----").placed(1, 12, 3));
}

#[test]
fn a_fenced_broker_follows_only_where_it_is_needed_and_starts_out_of_sync() {
    let mut controller = cluster("---");
    controller.fence(&[2]);
    assert!(controller.placed(1, 6, 2).iter().all(|replicas| !replicas.contains(&2)));
    assert!(controller.placed(2, 6, 3).iter().all(|replicas| replicas[2] == 2));
    controller.create(vec![assigned(&[(0, &[2, 3, 1])])]);
    assert_eq!(controller.state(), "leader 3, isr 3 1");

    let mut controller = cluster("aab");
    controller.fence(&[3]);
    assert!(controller.placed(1, 6, 2).iter().all(|replicas| replicas[1] == 3));
}

#[test]
fn a_stopping_broker_is_not_chosen_and_a_partition_needs_an_active_one() {
    let mut controller = cluster("---");
    controller.stop(1);
    assert_eq!(controller.create(vec![sized("t", 1, 3)]), [Some(InvalidReplicationFactor)]);
    assert!(controller.placed(1, 4, 2).iter().all(|replicas| !replicas.contains(&1)));
    controller.fence(&[2]);
    assert_eq!(
        controller.create(vec![assigned(&[(0, &[1, 2])])]),
        [Some(InvalidReplicaAssignment)]
    );
    assert_eq!(controller.grow(more("t1", 5, Some(&[&[1, 2]]))), Some(InvalidReplicaAssignment));
    controller.fence(&[3]);
    assert_eq!(controller.create(vec![sized("t", 1, 1)]), [Some(InvalidReplicationFactor)]);
}
