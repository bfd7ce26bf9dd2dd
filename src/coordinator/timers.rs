//! Every deadline of one coordinator, in one table.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Name, Tick};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Timer {
    /// A member that stays silent is removed.
    Session(Name),
    /// A classic group stops waiting for its members to join, or to ask for their assignments.
    Phase,
    /// A member of a consumer group has not done its part of a rebalance, and is removed.
    Rebalance(Name),
}

/// A group's id and one of its timers.
type Key = (Name, Timer);
/// The number keeps equal deadlines in the order in which they were set.
type Place = (Tick, u64);

#[derive(Default)]
pub(super) struct Timers {
    places: HashMap<Key, Place>,
    queue: BTreeMap<Place, Key>,
    count: u64,
}

impl Timers {
    /// Replaces the timer's earlier deadline.
    pub fn set(&mut self, key: Key, deadline: Tick) {
        self.count += 1;
        let place = (deadline, self.count);
        if let Some(earlier) = self.places.insert(key.clone(), place) {
            self.queue.remove(&earlier);
        }
        self.queue.insert(place, key);
    }

    pub fn is_set(&self, key: &Key) -> bool {
        self.places.contains_key(key)
    }

    pub fn cancel(&mut self, key: &Key) {
        if let Some(place) = self.places.remove(key) {
            self.queue.remove(&place);
        }
    }

    pub fn next(&self) -> Option<Tick> {
        self.queue.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Tick) -> Option<Key> {
        let key = self.queue.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.places.remove(&key);
        Some(key)
    }
}
