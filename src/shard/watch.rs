//! A fetch session's ear at its partitions, on whichever cores they are. It learns which of them
//! have changed and how many bytes have arrived, so that a fetch never visits the quiet ones.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use crossbeam_queue::SegQueue;
use indexmap::IndexMap;
use tokio::sync::Notify;

use super::Shard;
use super::mailbox::Post;
use crate::types::CoreId;

pub struct Watch {
    missing_bytes: AtomicI64,
    /// Holds a token at most once for each read that left it at a partition.
    changed: SegQueue<usize>,
    home: CoreId,
    satisfied: Notify,
}

impl Watch {
    pub fn new(shard: &Shard) -> Arc<Self> {
        Arc::new(Self {
            missing_bytes: AtomicI64::new(0),
            changed: SegQueue::new(),
            home: shard.core.post.here,
            satisfied: Notify::new(),
        })
    }

    /// Begins to count towards `min_bytes`, and gives the tokens of the partitions that have
    /// changed since they were last read.
    pub fn rearm(&self, min_bytes: usize) -> impl Iterator<Item = usize> {
        // A swap, so that the token of every count that this overwrites is visible.
        self.missing_bytes.swap(min_bytes as i64, Ordering::AcqRel);
        std::iter::from_fn(|| self.changed.pop())
    }

    /// Returns once `found_bytes` and what has arrived since `rearm` make up the minimum.
    pub async fn satisfied(&self, found_bytes: usize) {
        self.count(found_bytes);
        while self.missing_bytes.load(Ordering::Acquire) > 0 {
            self.satisfied.notified().await;
        }
    }

    /// Returns what was missing before.
    fn count(&self, bytes: usize) -> i64 {
        self.missing_bytes.fetch_sub(bytes as i64, Ordering::AcqRel)
    }
}

/// The watches at one partition, by address. One whose session has ended is dropped when next met.
#[derive(Default)]
pub(super) struct Watchers(IndexMap<usize, Watcher, foldhash::fast::FixedState>);

struct Watcher {
    watch: Weak<Watch>,
    /// Handed over at the first change.
    token: Option<usize>,
}

impl Watchers {
    pub fn add(&mut self, watch: &Arc<Watch>, token: usize) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, watcher| watcher.watch.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let watcher = Watcher { watch: Arc::downgrade(watch), token: Some(token) };
        self.0.insert(Arc::as_ptr(watch).addr(), watcher);
    }

    /// With no bytes, the change is told in the next reply and does not hasten it.
    pub fn arrived(&mut self, bytes: usize, post: &Post) {
        self.0.retain(|_, watcher| {
            let Some(watch) = watcher.watch.upgrade() else { return false };
            watcher.token.take().into_iter().for_each(|token| watch.changed.push(token));
            let missing = watch.count(bytes);
            if (1..=bytes as i64).contains(&missing) {
                post.wake_on(watch.home, move || watch.satisfied.notify_one());
            }
            missing > bytes as i64
        });
    }

    /// Ends every wait.
    pub fn release(&mut self, post: &Post) {
        self.arrived(i32::MAX as usize, post);
    }
}
