//! The group coordinator: members, their assignments and their committed offsets, for the groups of
//! one partition of `__consumer_offsets`. And in `transactions`, the coordinator for one partition
//! of `__transaction_state`.
//!
//! Pure. A coordinator is told the time and the metadata. It changes its state at once, and leaves
//! in its [`Output`] the records to append and the replies to release once those are committed. If
//! an append fails, the state is ahead of the log: it must be dropped and loaded again.

mod admin;
mod assignor;
mod census;
mod classic;
mod consumer;
mod embedded;
mod groups;
mod machine;
mod membership;
mod migration;
mod offsets;
mod staged;
mod stored;
mod timers;
pub mod transactions;

#[cfg(test)]
mod tests;

use core::net::IpAddr;
use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

pub use admin::Listing;
pub use census::{Census, CountedGroup};
pub use consumer::compile_pattern;
pub use groups::Groups;
pub use machine::{Decision, Machine, Now, Output, Release, Reply, Tick, TopicChanges, Unreadable};

pub use offsets::Stability;
pub use transactions::Transactions;

use crate::config::NodeConfig;
use crate::metadata::{Image, Partition};
use crate::security::Subject;
use crate::types::{PartitionId, TopicId, TopicName};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The topics whose leaders run a coordinator.
pub const TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];
/// The longest id of a group, member, instance, rack or transaction, and the longest name of a
/// protocol.
pub const NAME_BYTES_MAX: usize = 1024;
/// Whatever `group.max.size` says. It counts members that have only been given their id.
const MEMBERS_MAX: usize = 100_000;
/// What one request may store, and what the members of a classic group may hold together.
const STORED_BYTES_MAX: usize = 32 << 20;

/// Text that is kept. Making one copies it, and so lets go of the request's buffer.
type Name = Rc<str>;
type Partitions = BTreeSet<PartitionId>;

/// Who sent a request that may add a member.
#[derive(Clone, Debug)]
pub struct Caller {
    pub client_id: StrBytes,
    pub host: IpAddr,
    /// Random, for a member that needs an id.
    pub unique: Uuid,
    pub version: i16,
    /// `None` while ACLs are off.
    pub subject: Option<Subject>,
}

impl Caller {
    /// As Kafka shows it.
    fn host(&self) -> Name {
        format!("/{}", self.host).into()
    }
}

/// An empty coordinator for a partition of one of [`TOPICS`].
pub fn of_topic(
    topic: &TopicName,
    config: &NodeConfig,
    image: Arc<Image>,
    now: Now,
) -> Box<dyn Machine> {
    match topic.as_str() {
        OFFSETS_TOPIC => Box::new(Groups::new(&config.groups, image, now)),
        TRANSACTIONS_TOPIC => Box::new(Transactions::new(&config.transactions, now)),
        _ => unreachable!("{topic} has no coordinator"),
    }
}

/// The partition that holds a group or a transactional id: the same as in Kafka.
pub fn partition_of(group: &str, partition_count: usize) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let java_hash = group.encode_utf16().fold(0, step);
    java_hash.checked_abs().unwrap_or(0) % partition_count as i32
}

/// The partition of the internal `topic` whose leader coordinates `key`.
pub fn partition_for<'a>(image: &'a Image, topic: &str, key: &str) -> Option<&'a Partition> {
    let topic = image.topic(topic)?;
    topic.partition(partition_of(key, topic.partitions.len()))
}

fn name(text: &str) -> Name {
    text.into()
}

fn text(name: &str) -> StrBytes {
    StrBytes::from_string(name.to_owned())
}

/// Sorted partitions, as the protocol lists them.
fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut partitions = partitions.into_iter().peekable();
    std::iter::from_fn(move || {
        let topic = partitions.peek()?.topic;
        let same = std::iter::from_fn(|| partitions.next_if(|it| it.topic == topic));
        Some((topic, same.map(|it| it.index).collect()))
    })
}

/// How many times each key has been added, so that no request need visit every member.
struct Tally<K>(HashMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Clone + Eq + Hash> Tally<K> {
    fn add<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        keys.into_iter().for_each(|key| *self.0.entry(key.clone()).or_default() += 1);
    }

    fn remove<'a>(&mut self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        for key in keys {
            match self.0.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.0.remove(key)),
            }
        }
    }

    fn count<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}
