//! A long poll's wait for bytes, counted across all the cores that own its partitions.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::Shard;
use super::mailbox::Post;
use crate::types::CoreId;

pub struct Watch {
    pub(super) min_bytes: usize,
    missing_bytes: AtomicI64,
    home: CoreId,
    satisfied: Notify,
}

impl Watch {
    pub fn new(shard: &Shard, min_bytes: usize) -> Arc<Self> {
        let (missing_bytes, home) = (AtomicI64::new(min_bytes as i64), shard.post.here);
        Arc::new(Self { min_bytes, missing_bytes, home, satisfied: Notify::new() })
    }

    /// Returns once `found_bytes` and what has arrived since the read make up the minimum.
    pub async fn satisfied(&self, found_bytes: usize) {
        if self.count(found_bytes) > 0 {
            self.satisfied.notified().await;
        }
    }

    /// Returns what is still missing.
    fn count(&self, bytes: usize) -> i64 {
        self.missing_bytes.fetch_sub(bytes as i64, Ordering::Relaxed) - bytes as i64
    }
}

/// The long polls at one partition. A poll that has ended is dropped when next met.
#[derive(Default)]
pub(super) struct Watchers(Vec<Weak<Watch>>);

impl Watchers {
    pub fn add(&mut self, watch: &Arc<Watch>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watch| watch.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(watch));
    }

    pub fn arrived(&mut self, bytes: usize, post: &Post) {
        self.0.retain(|watch| {
            let Some(watch) = watch.upgrade() else { return false };
            let still_waits = watch.count(bytes) > 0;
            if !still_waits {
                post.wake_on(watch.home, move || watch.satisfied.notify_one());
            }
            still_waits
        });
    }

    /// Ends every wait, because the partition will have no more to give.
    pub fn release(&mut self, post: &Post) {
        self.arrived(i32::MAX as usize, post);
    }
}
