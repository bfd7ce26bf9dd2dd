//! A core's compactions, one at a time, each on a thread that gives way to the core.
//!
//! The keeper goes on beside a pass, and puts each of its segments in place. Whatever would move
//! the log's files, such as a truncation, stops the pass and waits for it, which takes one batch.

use std::ops::ControlFlow;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::damage::Doubted;
use super::replica::{State, Status};
use super::{Replica, Shard, now};
use crate::io::blocking::{self, Lane};
use crate::log::{CompactionRules, Derived, Halt, LogError, Pass};
use crate::partition::{Producers, Uptime};

/// A compaction takes one in `log.cleaner.threads` of these, so that the setting can change.
pub const CLEANER_SHARES: usize = 1 << 24;
const SHORTAGE_RETRY_DELAY: Duration = Duration::from_secs(30);
const FAULT_RETRY_DELAY: Duration = Duration::from_secs(600);
/// About the longest that a request waits behind compaction, unless one batch takes longer.
const WORK_SLICE: Duration = Duration::from_micros(50);
/// A yield on a saturated core costs a whole turn of the scheduler, and would starve the pass. So
/// the next slice is at least the time that was given away, divided by this.
const GIVEN_PER_TAKEN: u32 = 9;
/// A throttled pass notices within this that it is to stop, and saves up no more than this.
const THROTTLE_STEP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Cleaning {
    /// Stops the pass, while there is one.
    stop: Option<Arc<AtomicBool>>,
    paused_until: Uptime,
}

impl Cleaning {
    pub fn runs(&self) -> bool {
        self.stop.is_some()
    }

    pub fn stop(&self) {
        self.stop.iter().for_each(|stop| stop.store(true, Ordering::Relaxed));
    }
}

impl Shard {
    /// Takes the logs that are due, dirtiest first, and rests when there are none.
    pub(super) async fn clean(self: Rc<Self>, cleaners: Arc<Semaphore>) {
        loop {
            let mut due: Vec<(f64, Weak<Replica>)> = {
                let replicas = self.replicas.borrow();
                let due = |it: &Rc<Replica>| Some((it.compaction_due()?, Rc::downgrade(it)));
                replicas.values().flatten().filter_map(due).collect()
            };
            if due.is_empty() {
                let backoff = self.core.view().live.cleaner.backoff;
                let _ = timeout(backoff, self.core.live_changed.notified()).await;
            }
            due.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (_, replica) in due {
                let shares = CLEANER_SHARES / self.core.view().live.cleaner.threads.max(1);
                let _turn = cleaners.acquire_many(shares as u32).await.expect("it is never closed");
                if let Some(replica) = replica.upgrade().filter(|it| it.compaction_due().is_some())
                {
                    replica.compact().await;
                }
            }
        }
    }
}

impl Replica {
    /// Also rolls an active segment that `max.compaction.lag.ms` has caught up with.
    fn compaction_due(self: &Rc<Self>) -> Option<f64> {
        let state = &mut *self.state.borrow_mut();
        if !state.config.cleanup.compact
            || self.core.view().live.cleaner.threads == 0
            || state.status != Status::Online
            || state.is_correcting
            || state.relocation.holds_files
            || self.core.uptime() < state.cleaning.paused_until
        {
            return None;
        }
        let (rules, now) = (self.compaction_rules(state), now());
        if state.log.holds_up_compaction(&rules, now) {
            state.roll_wanted = true;
            self.start_writer(state);
        }
        state.log.compaction_due(&rules, state.last_stable(), now)
    }

    fn compaction_rules(&self, state: &State) -> CompactionRules {
        let (topic, node) = (&state.config, &self.core.config);
        let cleaner = self.core.view().live.cleaner;
        let expires = topic.cleanup.delete && topic.retention_ms.is_some();
        let view = self.core.view();
        let partition = view.image.partition(self.id);
        CompactionRules {
            markers_expire: partition.is_some_and(|it| it.isr.len() == it.replicas.len()),
            dirty_ratio_min: topic.compaction.dirty_ratio_min,
            lag_min_ms: topic.compaction.lag_min_ms,
            lag_max_ms: topic.compaction.lag_max_ms,
            delete_retention_ms: topic.compaction.delete_retention_ms,
            segment_bytes: topic.segment_bytes,
            merged_span_ms: if expires { topic.segment_ms } else { i64::MAX },
            index_interval_bytes: topic.index_interval_bytes,
            key_map_bytes: cleaner.key_map_bytes / cleaner.threads.max(1),
            decompressed_bytes_max: node.batch_decompressed_bytes_max,
        }
    }

    async fn compact(self: &Rc<Self>) {
        let (began, stop) = (Instant::now(), Arc::new(AtomicBool::new(false)));
        let (pass, start) = {
            let state = &mut *self.state.borrow_mut();
            state.cleaning.stop = Some(Arc::clone(&stop));
            let (rules, committed) = (self.compaction_rules(state), state.last_stable());
            let pass =
                state.log.plan_compaction(rules, committed, state.producers.snapshot(), now());
            (pass, state.log.start())
        };
        let cleaner = self.core.view().live.cleaner;
        let pacer = Pacer::new(stop, cleaner.bytes_per_second / cleaner.threads as f64);
        let outcome = match pass {
            Some(pass) => self.run_pass(Box::new((pass, pacer)), began).await,
            None => Ok(()),
        };

        let state = &mut *self.state.borrow_mut();
        state.cleaning.stop = None;
        self.task_ended.notify_waiters();
        let delay = match &outcome {
            Ok(()) | Err(Halt::Stopped) => return,
            // Retention took a segment from under the pass.
            Err(Halt::Log(error)) if error.is_missing() && state.log.start() != start => return,
            Err(Halt::Log(error)) if error.is_shortage() => SHORTAGE_RETRY_DELAY,
            Err(_) => FAULT_RETRY_DELAY,
        };
        state.cleaning.paused_until = self.core.uptime() + delay;
        if let Err(halt) = outcome {
            let folder = state.log.folder();
            tracing::error!("{folder:?} was not compacted: {halt}; trying again in {delay:?}");
            if delay == FAULT_RETRY_DELAY {
                self.doubt(state, Doubted::All);
            }
        }
    }

    async fn run_pass(
        self: &Rc<Self>,
        mut work: Box<(Pass, Pacer)>,
        began: Instant,
    ) -> Result<(), Halt> {
        let outcome = loop {
            let step = blocking::run_aside(move || {
                let (pass, pacer) = &mut *work;
                (pass.next::<Producers>(&mut |bytes| pacer.spend(bytes)), work)
            });
            let in_folder = |source| LogError::Io { path: self.folder().to_path_buf(), source };
            let next;
            (next, work) = step.await.map_err(in_folder)?;
            let (pass, pacer) = &*work;
            let compacted = match next {
                Ok(Some(compacted)) => compacted,
                Ok(None) => {
                    self.finish_pass(pass, began);
                    break Ok(());
                }
                Err(halt) => break Err(halt),
            };
            if pacer.is_stopped() || !self.state.borrow_mut().log.adopt(compacted) {
                blocking::run(Lane::Background, move || work.0.abandon()).await;
                return Err(Halt::Stopped);
            }
            self.start_keeper(&mut self.state.borrow_mut());
            while self.state.borrow().awaits_swap() {
                self.upkeep_ended.notified().await;
            }
            // The keeper was stopped first. Whoever stopped it settles the swap.
            if self.state.borrow().log.is_swapping() {
                break Err(Halt::Stopped);
            }
        };
        // Giving the key map back takes the kernel milliseconds.
        blocking::run(Lane::Background, move || drop(work)).await;
        outcome
    }

    fn finish_pass(self: &Rc<Self>, pass: &Pass, began: Instant) {
        let state = &mut *self.state.borrow_mut();
        let end = state.log.finish_compaction(pass).clean_end;
        let (folder, bytes, took) = (state.log.folder(), state.log.size_bytes(), began.elapsed());
        tracing::info!(
            "{folder:?} is compacted up to offset {end}, in {took:.0?}; it has {bytes} bytes"
        );
        self.start_keeper(state);
    }
}

impl State {
    fn awaits_swap(&self) -> bool {
        self.log.is_swapping() && self.keeper_runs
    }
}

/// Keeps a pass to `log.cleaner.io.max.bytes.per.second`, and out of the core's way.
struct Pacer {
    stop: Arc<AtomicBool>,
    bytes_per_second: f64,
    /// Seconds by which the pass is ahead of that rate.
    ahead: f64,
    /// The bytes since `checked`.
    bytes: usize,
    checked: Instant,
    slice: Duration,
}

impl Pacer {
    fn new(stop: Arc<AtomicBool>, bytes_per_second: f64) -> Self {
        Self {
            stop,
            bytes_per_second,
            ahead: 0.0,
            bytes: 0,
            checked: Instant::now(),
            slice: WORK_SLICE,
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn spend(&mut self, bytes: usize) -> ControlFlow<()> {
        self.bytes += bytes;
        let now = Instant::now();
        if now - self.checked >= self.slice {
            self.ahead += std::mem::take(&mut self.bytes) as f64 / self.bytes_per_second;
            std::thread::yield_now();
            self.slice = WORK_SLICE.max(now.elapsed() / GIVEN_PER_TAKEN);
            while self.catch_up() > THROTTLE_STEP.as_secs_f64() && !self.is_stopped() {
                std::thread::sleep(THROTTLE_STEP);
            }
        }
        if self.is_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn catch_up(&mut self) -> f64 {
        let since = std::mem::replace(&mut self.checked, Instant::now());
        let ahead = self.ahead - (self.checked - since).as_secs_f64();
        self.ahead = ahead.max(-THROTTLE_STEP.as_secs_f64());
        self.ahead
    }
}
