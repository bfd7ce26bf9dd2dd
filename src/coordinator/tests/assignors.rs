use proptest::collection::vec;
use proptest::prelude::*;

use super::super::assignor::{Subscriber, assign};
use super::*;
use crate::config::Assignor;

/// Topics of these sizes.
fn topics(sizes: &[usize]) -> (Image, Vec<TopicId>) {
    let world = &mut World::new(&[]);
    let names: Vec<_> = (0..sizes.len()).map(|number| format!("t{number}")).collect();
    names.iter().zip(sizes).for_each(|(name, &size)| world.create_topic(name, size));
    (world.image.clone(), names.iter().map(|name| world.topic_id(name)).collect())
}

/// Also checks that each subscribed partition goes to exactly one subscriber.
fn run(
    assignor: Assignor,
    image: &Image,
    subscriptions: &[Rc<BTreeSet<TopicId>>],
    previous: &[Partitions],
) -> Vec<Partitions> {
    let ids: Vec<_> = (0..subscriptions.len()).map(|number| format!("{number:04}")).collect();
    let members = ids.iter().zip(subscriptions).enumerate().map(|(at, (order, topics))| {
        Subscriber { order, topics: Rc::clone(topics), previous: previous.get(at) }
    });
    let targets = assign(assignor, &Vec::from_iter(members), image);
    let subscribed: BTreeSet<_> = subscriptions.iter().flat_map(|it| it.iter()).collect();
    let expected = subscribed.into_iter().flat_map(|&topic| {
        let count = image.topic_by_id(topic).unwrap().partitions.len() as i32;
        (0..count).map(move |index| PartitionId { topic, index })
    });
    let mut given: Vec<_> = targets.iter().flatten().copied().collect();
    given.sort();
    assert_eq!(given, Vec::from_iter(expected));
    for (target, topics) in targets.iter().zip(subscriptions) {
        assert!(target.iter().all(|it| topics.contains(&it.topic)));
    }
    targets
}

#[test]
fn range_gives_runs_and_keeps_equal_indexes_together() {
    let (image, ids) = topics(&[7, 7, 2]);
    let all = Rc::new(BTreeSet::from_iter(ids.clone()));
    let targets = run(Assignor::Range, &image, &vec![all; 3], &[]);
    let shares = |topic| {
        let of =
            |it: &Partitions| it.iter().filter(|it| it.topic == topic).map(|it| it.index).collect();
        targets.iter().map(of).collect::<Vec<Vec<_>>>()
    };
    assert_eq!(shares(ids[0]), [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
    assert_eq!(shares(ids[1]), shares(ids[0]));
    assert_eq!(shares(ids[2]), [vec![0], vec![1], vec![]]);
}

proptest! {
    #![proptest_config(crate::seeded::cases(100))]

    #[test]
    fn uniform_is_even_and_moves_the_fewest_when_all_subscribe_alike(
        sizes in vec(1..30usize, 1..5),
        counts in vec(1..12usize, 2..5),
    ) {
        let (image, ids) = topics(&sizes);
        let (all, total) = (Rc::new(BTreeSet::from_iter(ids)), sizes.iter().sum::<usize>());
        let mut previous: Vec<Partitions> = Vec::new();
        for count in counts {
            let targets = run(Assignor::Uniform, &image, &vec![all.clone(); count], &previous);
            let (each, extra) = (total / count, total % count);
            prop_assert!(targets.iter().all(|it| (each..=each + 1).contains(&it.len())));
            let stayers = previous.iter().zip(&targets);
            let kept: usize = stayers.clone().map(|(old, new)| old.intersection(new).count()).sum();
            let within: usize = stayers.clone().map(|(old, _)| old.len().min(each)).sum();
            let above = stayers.filter(|(old, _)| old.len() > each).count();
            prop_assert_eq!(kept, within + above.min(extra));
            previous = targets;
        }
    }

    #[test]
    fn with_unlike_subscriptions_no_move_would_make_uniform_more_even(
        sizes in vec(1..30usize, 6),
        rounds in vec(vec(vec(0..6usize, 0..4), 1..9), 1..4),
    ) {
        let ((image, ids), mut previous) = (topics(&sizes), Vec::new());
        for wishes in rounds {
            let of = |wish: &Vec<usize>| Rc::new(wish.iter().map(|&at| ids[at]).collect());
            let subscriptions: Vec<Rc<BTreeSet<_>>> = wishes.iter().map(of).collect();
            run(Assignor::Range, &image, &subscriptions, &previous);
            previous = run(Assignor::Uniform, &image, &subscriptions, &previous);
            for giver in &previous {
                for (taker, topics) in previous.iter().zip(&subscriptions) {
                    let could_take = giver.iter().any(|it| topics.contains(&it.topic));
                    prop_assert!(!could_take || giver.len() <= taker.len() + 1);
                }
            }
            prop_assert_eq!(&run(Assignor::Uniform, &image, &subscriptions, &previous), &previous);
        }
    }
}
