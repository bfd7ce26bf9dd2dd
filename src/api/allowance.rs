//! Holds a connection's produces and fetches to its quotas.
//!
//! A request is served and then charged. Whoever is in debt is told for how long, and nothing more
//! is read from the connection meanwhile. The cores share each debt as one atomic time.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Context;
use crate::metadata::{Flow, Quota, Quotas};
use crate::wire;

/// Past this, further callers with the same rate share one bucket.
const BUCKETS_MAX: usize = 100_000;
const PRUNING_INTERVAL: Duration = Duration::from_secs(10);
/// No request is charged more, and no more is saved up.
const DEBT_MAX: Duration = Duration::from_secs(86_400);

/// A node's.
pub struct Buckets {
    burst: Duration,
    began: Instant,
    hasher: RandomState,
    /// With the time of the last pruning.
    by_hash: Mutex<(HashMap<u64, Arc<Bucket>>, Instant)>,
}

struct Bucket {
    bytes_per_second: u64,
    /// The time by which all that was charged is paid for, in the clock of [`Buckets::now`].
    paid_at: AtomicU64,
}

/// A connection's.
pub struct Allowance {
    buckets: Arc<Buckets>,
    muted_until: Cell<Option<Instant>>,
    /// For each flow.
    found: RefCell<[Option<Box<Found>>; 2]>,
}

struct Found {
    quotas: Weak<Quotas>,
    client_id: Box<[u8]>,
    bucket: Option<Arc<Bucket>>,
}

/// What one request is charged to.
pub(super) struct Tab<'a> {
    allowance: &'a Allowance,
    bucket: Arc<Bucket>,
}

impl Buckets {
    pub fn new(burst: Duration) -> Self {
        let (began, hasher) = (Instant::now(), RandomState::new());
        Self {
            burst: burst.min(DEBT_MAX),
            began,
            hasher,
            by_hash: Mutex::new((HashMap::new(), began)),
        }
    }

    /// In nanoseconds, and never less than the burst.
    fn now(&self) -> u64 {
        (self.began.elapsed() + self.burst).as_nanos() as u64
    }

    /// A bucket that is paid for by then has saved all that it may.
    fn horizon(&self, now: u64) -> u64 {
        now - self.burst.as_nanos() as u64
    }

    fn find(&self, quota: Quota, flow: Flow) -> Arc<Bucket> {
        let (by_hash, pruned) = &mut *self.by_hash.lock().unwrap_or_else(PoisonError::into_inner);
        if pruned.elapsed() > PRUNING_INTERVAL {
            let horizon = self.horizon(self.now());
            by_hash.retain(|_, it| {
                Arc::strong_count(it) > 1 || it.paid_at.load(Ordering::Relaxed) > horizon
            });
            *pruned = Instant::now();
        }
        let mut hash = self.hasher.hash_one((quota, flow));
        if by_hash.len() >= BUCKETS_MAX && !by_hash.contains_key(&hash) {
            hash = self.hasher.hash_one((Quota { user: None, client: None, ..quota }, flow));
        }
        let new =
            || Bucket { bytes_per_second: quota.bytes_per_second, paid_at: AtomicU64::new(0) };
        Arc::clone(by_hash.entry(hash).or_insert_with(|| Arc::new(new())))
    }
}

impl Allowance {
    pub fn new(buckets: Arc<Buckets>) -> Self {
        Self { buckets, muted_until: Cell::new(None), found: RefCell::default() }
    }

    pub fn is_muted(&self) -> bool {
        self.muted_until.get().is_some()
    }

    pub async fn wait_out(&self) {
        if let Some(until) = self.muted_until.take() {
            sleep_until(until).await;
        }
    }
}

impl<'a> Tab<'a> {
    #[inline]
    pub fn is_needed(context: &Context) -> bool {
        !context.shard.view().image.quotas().is_empty()
    }

    /// `None` if no quota binds the request in `frame`. A connection that is new to a bucket waits
    /// out its debt, so that connecting again gains nothing.
    pub async fn open(context: &'a Context, frame: &[u8], flow: Flow) -> Option<Self> {
        let (allowance, client_id) = (&context.allowance, wire::peek_client_id(frame));
        let (bucket, is_new) = {
            let view = context.shard.view();
            let (quotas, found) =
                (view.image.quotas(), &mut allowance.found.borrow_mut()[flow as usize]);
            found.take_if(|it| {
                it.quotas.as_ptr() != Arc::as_ptr(quotas) || *it.client_id != *client_id
            });
            let is_new = found.is_none();
            let found = found.get_or_insert_with(|| {
                let (user, client) =
                    (context.principal.borrow(), String::from_utf8_lossy(client_id));
                let quota = quotas.binding(user.name(), &client, flow);
                let bucket = quota.map(|quota| allowance.buckets.find(quota, flow));
                Box::new(Found {
                    quotas: Arc::downgrade(quotas),
                    client_id: client_id.into(),
                    bucket,
                })
            });
            (found.bucket.clone()?, is_new)
        };
        let tab = Self { allowance, bucket };
        if is_new && tab.charge(0) > 0 {
            allowance.wait_out().await;
        }
        Some(tab)
    }

    /// The most that it can save up.
    pub fn burst_bytes(&self) -> usize {
        (self.bucket.bytes_per_second as f64 * self.allowance.buckets.burst.as_secs_f64()) as usize
    }

    /// Returns the throttle time, in milliseconds.
    pub fn charge(&self, bytes: usize) -> i32 {
        let buckets = &self.allowance.buckets;
        let cost = bytes as u128 * 1_000_000_000 / u128::from(self.bucket.bytes_per_second.max(1));
        let (cost, now) = (cost.min(DEBT_MAX.as_nanos()) as u64, buckets.now());
        let after = |paid_at: u64| paid_at.max(buckets.horizon(now)).saturating_add(cost);
        let before = self.bucket.paid_at.update(Ordering::Relaxed, Ordering::Relaxed, after);
        let debt = Duration::from_nanos(after(before).saturating_sub(now)).min(DEBT_MAX);
        let millis = debt.as_millis() as i32;
        if millis > 0 {
            self.allowance.muted_until.set(Some(Instant::now() + debt));
        }
        millis
    }
}
