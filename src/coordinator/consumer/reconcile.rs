//! Moves one member towards its target: first it gives up, then it takes what has become free.

use kafka_protocol::ResponseError;

use super::{Consumer, Member};
use crate::coordinator::classic::Identity;
use crate::coordinator::groups::Env;
use crate::coordinator::stored::{Change, Current, Held, Progress};
use crate::coordinator::timers::Timer;
use crate::coordinator::{Name, Partitions};
use crate::metadata::Image;
use crate::types::PartitionId;

const FIRST_COMMIT_VERSION_WITH_EPOCHS: i16 = 9;

/// Which partitions a commit may name.
pub(in crate::coordinator) enum Permit<'a> {
    All,
    /// The member's epoch has moved on. What it held at the epoch it gave is still its own.
    HeldAt(i32, &'a Current),
}

impl Permit<'_> {
    pub fn check(&self, partition: PartitionId) -> Result<(), ResponseError> {
        let Self::HeldAt(epoch, current) = self else { return Ok(()) };
        match current.assigned.get(&partition).or(current.revoking.get(&partition)) {
            Some(since) if since <= epoch => Ok(()),
            _ => Err(ResponseError::StaleMemberEpoch),
        }
    }
}

impl Consumer {
    /// `owned` is what the member says it has, if it says. True if its assignment has changed.
    pub(super) fn reconcile(
        &mut self,
        id: &Name,
        owned: Option<&Partitions>,
        env: &mut Env,
    ) -> bool {
        let member = &self.members[id];
        let owns_any = |held: &Held| {
            !held.is_empty() && owned.is_none_or(|owned| held.keys().any(|it| owned.contains(it)))
        };
        let old = &member.current;
        if owns_any(&old.revoking) {
            return false;
        }
        let mut target = self.subscribed_target(id, member, &env.image);
        let (assigned, revoking): (Held, Held) =
            old.assigned.iter().partition(|(partition, _)| target.remove(partition));
        let mut new = Current { previous_epoch: old.epoch, assigned, ..Current::default() };
        if owns_any(&revoking) {
            (new.epoch, new.progress, new.revoking) = (old.epoch, Progress::Revoking, revoking);
        } else {
            new.epoch = self.target_epoch.number;
            for partition in target {
                match self.is_free_for(old, &partition) {
                    true => drop(new.assigned.insert(partition, new.epoch)),
                    false => new.progress = Progress::Waiting,
                }
            }
        }
        let is_reassigned = !new.assigned.keys().eq(old.assigned.keys());
        if !is_reassigned && (new.epoch, new.progress) == (old.epoch, old.progress) {
            return false;
        }
        let progress = new.progress;
        self.write(Change::Current(id.clone(), Some(new)), env);
        match progress {
            Progress::Revoking => self.start_rebalance_timer(id, env),
            _ => env.cancel(&self.id, Timer::Rebalance(id.clone())),
        }
        is_reassigned
    }

    pub(super) fn is_settled(&self, member: &Member) -> bool {
        let current = &member.current;
        current.progress == Progress::Stable && current.epoch == self.target_epoch.number
    }

    /// Whether a member that waits for partitions could have them all now.
    pub(super) fn can_complete(&self, id: &Name, member: &Member, image: &Image) -> bool {
        let target = self.subscribed_target(id, member, image);
        let mut lacking = target.iter().filter(|it| !member.current.assigned.contains_key(it));
        lacking.all(|partition| self.is_free_for(&member.current, partition))
    }

    fn is_free_for(&self, current: &Current, partition: &PartitionId) -> bool {
        self.sums.holders.count(partition) == usize::from(current.revoking.contains_key(partition))
    }

    /// The target may be older than the member's subscription, or than a topic's deletion.
    fn subscribed_target(&self, id: &Name, member: &Member, image: &Image) -> Partitions {
        let mut last = None;
        let is_subscribed = |partition: &&PartitionId| match last {
            Some((topic, verdict)) if topic == partition.topic => verdict,
            _ => {
                let topic = image.topic_by_id(partition.topic);
                let verdict =
                    topic.is_some_and(|it| self.subscribes(&member.profile, it.name.as_str()));
                last = Some((partition.topic, verdict));
                verdict
            }
        };
        self.targets.get(id).into_iter().flatten().filter(is_subscribed).copied().collect()
    }

    pub fn admit_commit(
        &self,
        member: &str,
        epoch: i32,
        version: i16,
    ) -> Result<Permit<'_>, ResponseError> {
        if epoch < 0 && self.is_empty() {
            return Ok(Permit::All);
        }
        let (_, member) = self.identify(Identity { member, instance: None })?;
        let is_classic = member.profile.classic.is_some();
        if !is_classic && version < FIRST_COMMIT_VERSION_WITH_EPOCHS {
            return Err(ResponseError::UnsupportedVersion);
        }
        if !is_classic && epoch < member.current.epoch {
            return Ok(Permit::HeldAt(epoch, &member.current));
        }
        member.check_epoch(epoch).map(|()| Permit::All)
    }

    pub fn admit_fetch(&self, member: Option<&str>, epoch: i32) -> Result<(), ResponseError> {
        if member.is_none() && epoch < 0 {
            return Ok(());
        }
        let who = Identity { member: member.unwrap_or_default(), instance: None };
        self.identify(who)?.1.check_epoch(epoch)
    }
}

impl Member {
    pub(super) fn check_epoch(&self, epoch: i32) -> Result<(), ResponseError> {
        match &self.profile.classic {
            _ if epoch == self.current.epoch => Ok(()),
            Some(_) => Err(ResponseError::IllegalGeneration),
            None => Err(ResponseError::StaleMemberEpoch),
        }
    }
}
