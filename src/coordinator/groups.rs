//! The groups of one partition: what they share, how they load, and whose deadline has passed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::classic::Classic;
use super::consumer::Consumer;
use super::offsets::Offsets;
use super::stored::{self, Change, Encoded, Record};
use super::timers::{Timer, Timers};
use super::{Machine, NAME_BYTES_MAX, Name, Now, Output, Tick, TopicChanges, Unreadable, name};
use crate::config::GroupConfig;
use crate::metadata::Image;
use crate::record::Outcome;
use crate::types::ProducerId;

/// For each partition of `__consumer_offsets`.
const GROUPS_MAX: usize = 100_000;

pub struct Groups {
    pub(super) groups: HashMap<Name, Group>,
    pub(super) env: Env,
    /// The groups in which each producer's open transaction has committed offsets.
    pub(super) staging: HashMap<ProducerId, BTreeSet<Name>>,
    next_expiry_check: Tick,
}

pub(super) struct Group {
    pub kind: Kind,
    pub offsets: Offsets,
}

/// A group that only stores offsets is an empty classic one.
pub(super) enum Kind {
    Classic(Classic),
    Consumer(Consumer),
}

/// What every group is told, and where it leaves its effects.
pub(super) struct Env {
    pub config: GroupConfig,
    pub image: Arc<Image>,
    /// Counts the images that changed which topics and partitions there are. Starts at 1.
    pub topics_version: u64,
    pub now: Now,
    pub timers: Timers,
    pub out: Output,
}

impl Env {
    pub fn store(&mut self, record: Encoded) {
        self.out.record(self.now.wall, &record.key, record.value.as_deref());
    }

    pub fn start(&mut self, group: &Name, timer: Timer, delay: Duration) {
        self.timers.set((group.clone(), timer), self.now.tick.after(delay));
    }

    pub fn cancel(&mut self, group: &Name, timer: Timer) {
        self.timers.cancel(&(group.clone(), timer));
    }
}

/// A timeout that a client chose. Below zero counts as zero.
pub(super) fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}

impl Group {
    fn new(id: Name) -> Self {
        Self { kind: Kind::Classic(Classic::new(id)), offsets: Offsets::default() }
    }

    pub fn id(&self) -> &Name {
        match &self.kind {
            Kind::Classic(classic) => &classic.id,
            Kind::Consumer(consumer) => &consumer.id,
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.kind {
            Kind::Classic(classic) => classic.is_empty(),
            Kind::Consumer(consumer) => consumer.is_empty(),
        }
    }

    /// Removes what the log says of the group's members. Its offsets stay.
    pub fn erase_kind(&mut self, env: &mut Env) {
        let blank = Kind::Classic(Classic::new(self.id().clone()));
        match std::mem::replace(&mut self.kind, blank) {
            Kind::Classic(classic) => classic.erase(env),
            Kind::Consumer(consumer) => consumer.erase(env),
        }
    }

    /// A tombstone for one kind of group says nothing about the other, which may have replaced it.
    fn replay(&mut self, record: Record) {
        let id = self.id().clone();
        match (record, &mut self.kind) {
            (Record::Offset(record), _) => self.offsets.apply(record),
            (Record::Classic(Some(stored)), kind) => {
                *kind = Kind::Classic(Classic::restore(id, stored));
            }
            (Record::Classic(None), kind @ Kind::Classic(_))
            | (Record::Consumer(Change::Epoch(None)), kind @ Kind::Consumer(_)) => {
                *kind = Kind::Classic(Classic::new(id));
            }
            (Record::Classic(None), Kind::Consumer(_)) => {}
            (Record::Consumer(change), Kind::Consumer(consumer)) => consumer.apply(change),
            (Record::Consumer(change), Kind::Classic(_)) if change.is_tombstone() => {}
            (Record::Consumer(change), kind) => {
                let mut consumer = Consumer::new(id);
                consumer.apply(change);
                *kind = Kind::Consumer(consumer);
            }
        }
    }

    /// Whether nothing in the log speaks of this group.
    fn is_blank(&self) -> bool {
        self.offsets.is_empty() && matches!(&self.kind, Kind::Classic(it) if it.is_blank())
    }
}

impl Groups {
    pub fn new(config: &GroupConfig, image: Arc<Image>, now: Now) -> Self {
        let config = config.clone();
        let next_expiry_check = now.tick.after(config.retention_check_interval);
        let (timers, out) = Default::default();
        let env = Env { config, image, topics_version: 1, now, timers, out };
        Self { groups: HashMap::default(), env, staging: HashMap::default(), next_expiry_check }
    }

    pub(super) fn find(&mut self, id: &str) -> Option<(&mut Group, &mut Env)> {
        Some((self.groups.get_mut(id)?, &mut self.env))
    }

    /// Runs `act` on a group, which is made if need be and kept only if `act` leaves a mark.
    pub(super) fn with_group<T>(
        &mut self,
        id: &str,
        act: impl FnOnce(&mut Group, &mut Env) -> T,
    ) -> T {
        if let Some(group) = self.groups.get_mut(id) {
            return act(group, &mut self.env);
        }
        let mut group = Group::new(name(id));
        let outcome = act(&mut group, &mut self.env);
        if !group.is_blank() {
            self.groups.insert(group.id().clone(), group);
        }
        outcome
    }

    /// Whether a group of this id exists or may be made.
    pub(super) fn check_room(&self, id: &str) -> Result<(), ResponseError> {
        if id.len() > NAME_BYTES_MAX {
            Err(ResponseError::InvalidGroupId)
        } else if self.groups.len() >= GROUPS_MAX && !self.groups.contains_key(id) {
            Err(ResponseError::PolicyViolation)
        } else {
            Ok(())
        }
    }

    fn drop_offsets_of_deleted_topics(&mut self) {
        for group in self.groups.values_mut() {
            group.drop_offsets_of_deleted_topics(&mut self.env);
            self.env.out.end_decision();
        }
    }

    fn expire_offsets_and_groups(&mut self) {
        let env = &mut self.env;
        self.groups.retain(|_, group| {
            group.expire_offsets(env);
            let is_awaited = matches!(&group.kind, Kind::Classic(it) if it.awaits_members());
            let stays = !group.is_empty() || !group.offsets.is_empty() || is_awaited;
            if !stays {
                group.erase_kind(env);
            }
            env.out.end_decision();
            stays
        });
    }
}

impl Machine for Groups {
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let Some((id, record)) = stored::decode(key, value)? else { return Ok(()) };
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()));
        group.replay(record);
        if group.is_blank() {
            self.groups.remove(&id);
        }
        Ok(())
    }

    fn replay_staged(
        &mut self,
        producer: ProducerId,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Unreadable> {
        if let Some((id, Record::Offset(record))) = stored::decode(key, value)? {
            self.stage(producer, &id, record);
        }
        Ok(())
    }

    fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome) {
        for id in self.staging.remove(&producer).into_iter().flatten() {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.offsets.end_transaction(producer, outcome);
            if group.is_blank() {
                self.groups.remove(&id);
            }
        }
    }

    fn loaded(&mut self) {
        for group in self.groups.values_mut() {
            match &mut group.kind {
                Kind::Classic(classic) => classic.resume(&mut self.env),
                Kind::Consumer(consumer) => consumer.resume(&mut self.env),
            }
        }
        self.drop_offsets_of_deleted_topics();
    }

    fn set_time(&mut self, now: Now) {
        self.env.now = now;
    }

    fn set_image(&mut self, image: Arc<Image>, changes: TopicChanges) {
        // They decide what a pattern matches.
        let has_new_acls = !Arc::ptr_eq(self.env.image.acls(), image.acls());
        self.env.image = image;
        if changes != TopicChanges::None || has_new_acls {
            self.env.topics_version += 1;
        }
        if changes == TopicChanges::Deleted {
            self.drop_offsets_of_deleted_topics();
        }
    }

    fn next_deadline(&self) -> Option<Tick> {
        let check = Some(self.next_expiry_check).filter(|_| !self.groups.is_empty());
        self.env.timers.next().into_iter().chain(check).min()
    }

    fn expire_one(&mut self) -> bool {
        let now = self.env.now.tick;
        if let Some((id, timer)) = self.env.timers.pop_due(now) {
            if let Some((group, env)) = self.find(&id) {
                group.expire(timer, env);
            }
        } else if self.next_expiry_check <= now {
            self.next_expiry_check = now.after(self.env.config.retention_check_interval);
            self.expire_offsets_and_groups();
        } else {
            return false;
        }
        true
    }

    fn output(&mut self) -> &mut Output {
        &mut self.env.out
    }
}
