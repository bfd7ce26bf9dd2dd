//! The broker's assignors. Each gives every subscribed partition to exactly one subscriber.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;

use super::Partitions;
use crate::config::Assignor;
use crate::metadata::Image;
use crate::types::{PartitionId, TopicId};

/// Unlike subscriptions can take many rounds to even out, and the first few do nearly all of it.
const BALANCING_ROUNDS_MAX: usize = 16;

pub(super) struct Subscriber<'a> {
    /// Places the member among the others. A static member's outlasts its restarts.
    pub order: &'a str,
    /// Topics that exist. Members that subscribe alike should share the `Rc`.
    pub topics: Rc<BTreeSet<TopicId>>,
    pub previous: Option<&'a Partitions>,
}

/// Topics that have the same subscribers, so that any of their partitions may go to any of those.
struct Pool {
    topics: Vec<(TopicId, usize)>,
    /// Indexes of subscribers, by `order`.
    members: Vec<usize>,
}

/// The partitions of each subscriber.
pub(super) fn assign(assignor: Assignor, members: &[Subscriber], image: &Image) -> Vec<Partitions> {
    let pools = pools(members, image);
    match assignor {
        Assignor::Range => range(&pools, members.len()),
        Assignor::Uniform => uniform(&pools, members),
    }
}

fn pools(members: &[Subscriber], image: &Image) -> Vec<Pool> {
    let mut places = HashMap::default();
    let mut alike: Vec<Vec<usize>> = Vec::new();
    let mut wanted_by: BTreeMap<TopicId, Vec<usize>> = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        let place = *places.entry(Rc::as_ptr(&member.topics)).or_insert_with(|| {
            member.topics.iter().for_each(|&it| wanted_by.entry(it).or_default().push(alike.len()));
            alike.push(Vec::new());
            alike.len() - 1
        });
        alike[place].push(index);
    }
    let mut topics_of: BTreeMap<Vec<usize>, Vec<_>> = BTreeMap::new();
    for (topic, places) in wanted_by {
        let count = image.topic_by_id(topic).map_or(0, |topic| topic.partitions.len());
        topics_of.entry(places).or_default().push((topic, count));
    }
    let pools = topics_of.into_iter().map(|(places, topics)| {
        let mut indexes: Vec<_> = places.iter().flat_map(|&it| &alike[it]).copied().collect();
        indexes.sort_by_key(|&index| members[index].order);
        Pool { topics, members: indexes }
    });
    let mut pools: Vec<_> = pools.collect();
    // Those with the least choice go first.
    pools.sort_by_key(|pool| pool.members.len());
    pools
}

fn partitions(topic: TopicId, count: usize) -> impl Iterator<Item = PartitionId> {
    (0..).take(count).map(move |index| PartitionId { topic, index })
}

/// Cuts each topic into runs, so that topics of one size have their equal indexes on one member.
fn range(pools: &[Pool], member_count: usize) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); member_count];
    for pool in pools {
        for &(topic, count) in &pool.topics {
            let (each, extra) = (count / pool.members.len(), count % pool.members.len());
            let mut rest = partitions(topic, count);
            for (place, &member) in pool.members.iter().enumerate().take(count) {
                targets[member].extend(rest.by_ref().take(each + usize::from(place < extra)));
            }
        }
    }
    targets
}

/// Evens out the members' counts, and moves no partition that need not move.
fn uniform(pools: &[Pool], members: &[Subscriber]) -> Vec<Partitions> {
    let mut owners: HashMap<PartitionId, usize> = HashMap::default();
    for (index, member) in members.iter().enumerate() {
        let kept = member.previous.into_iter().flatten();
        owners.extend(kept.filter(|it| member.topics.contains(&it.topic)).map(|&it| (it, index)));
    }
    let mut loads = vec![0; members.len()];
    let mut shares: Vec<_> = pools.iter().map(|it| Shares::new(it, &owners, &mut loads)).collect();
    for _ in 0..BALANCING_ROUNDS_MAX {
        let moves: usize = shares.iter_mut().map(|shares| shares.balance(&mut loads)).sum();
        if moves == 0 {
            break;
        }
    }
    let mut targets = vec![Vec::new(); members.len()];
    for (member, held) in shares.into_iter().flat_map(|shares| shares.held) {
        targets[member].extend(held);
    }
    targets.into_iter().map(Partitions::from_iter).collect()
}

/// Who has what of one pool.
struct Shares<'a> {
    members: &'a [usize],
    held: HashMap<usize, Vec<PartitionId>>,
    free: Vec<PartitionId>,
}

impl<'a> Shares<'a> {
    fn new(pool: &'a Pool, owners: &HashMap<PartitionId, usize>, loads: &mut [usize]) -> Self {
        let mut shares = Self { members: &pool.members, held: HashMap::default(), free: vec![] };
        for partition in pool.topics.iter().flat_map(|&(topic, count)| partitions(topic, count)) {
            match owners.get(&partition) {
                Some(&owner) => {
                    shares.held.entry(owner).or_default().push(partition);
                    loads[owner] += 1;
                }
                None => shares.free.push(partition),
            }
        }
        shares.free.reverse();
        shares
    }

    /// Hands out what is free, then moves partitions from the fullest to the emptiest. Counts both.
    fn balance(&mut self, loads: &mut [usize]) -> usize {
        let mut takers: BTreeSet<_> = self.members.iter().map(|&it| (loads[it], it)).collect();
        let holders = self.held.iter().filter(|(_, held)| !held.is_empty());
        let mut givers: BTreeSet<_> = holders.map(|(&it, _)| (loads[it], it)).collect();
        let mut moves = 0;
        while let Some(&(least, taker)) = takers.first() {
            let (partition, giver) = match (self.free.pop(), givers.last()) {
                (Some(partition), _) => (Some(partition), None),
                (None, Some(&(most, giver))) if most > least + 1 => {
                    (self.held.get_mut(&giver).and_then(Vec::pop), Some(giver))
                }
                _ => break,
            };
            self.held.entry(taker).or_default().extend(partition);
            for (member, step) in giver.map(|it| (it, -1)).into_iter().chain([(taker, 1)]) {
                takers.remove(&(loads[member], member));
                givers.remove(&(loads[member], member));
                loads[member] = loads[member].wrapping_add_signed(step);
                takers.insert((loads[member], member));
                if !self.held[&member].is_empty() {
                    givers.insert((loads[member], member));
                }
            }
            moves += 1;
        }
        moves
    }
}
