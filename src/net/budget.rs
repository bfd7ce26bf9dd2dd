//! The memory that one core's connections hold, and who waits for it.
//!
//! There are two pools, so that a crowd of strangers cannot crowd out clients that are at work: a
//! connection starts in the smaller, and moves once a request that took memory has been answered.
//! A pool admits while it is within its limit. Whoever takes it past that may go on until its
//! request is admitted, or all could hold a part of a frame and none the whole.
//!
//! While a pool is past its limit, connections that hold much and get nowhere are closed.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use slab::Slab;

/// For a core, unless the settings say otherwise.
pub const BYTES_DEFAULT: usize = 256 << 20;
/// A connection may always hold this much, so small requests never wait.
const FREE_BYTES: usize = 8 << 10;
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// A connection is stalled once so many sweeps have seen it get nowhere.
const STALLED_SWEEPS: usize = 8;
/// One that is kept waiting for memory is not to blame, but a pool may hold no others.
const WAITING_SWEEPS: usize = 4 * STALLED_SWEEPS;

pub struct Budget {
    /// For strangers, and for the rest.
    pools: [Pool; 2],
    entries: RefCell<Slab<Weak<Entry>>>,
    is_sweeping: Cell<bool>,
}

#[derive(Default)]
struct Pool {
    limit: usize,
    used: Cell<usize>,
    /// The key of the entry that took it past its limit.
    overdrawn_by: Cell<Option<usize>>,
    /// The front is served first.
    waiting: RefCell<VecDeque<Weak<Entry>>>,
}

struct Entry {
    budget: Rc<Budget>,
    key: usize,
    is_proven: Cell<bool>,
    held: Cell<usize>,
    wait: Cell<Wait>,
    idle_sweeps: Cell<usize>,
    is_evicted: Cell<bool>,
    waker: RefCell<Option<Waker>>,
}

/// It outlasts a cancelled call, so that the next keeps its place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    None,
    For(usize),
    Granted(usize),
}

/// One connection's share. All its waits are made by one task.
#[derive(Clone)]
pub struct Account(Rc<Entry>);

/// Given back when dropped.
pub struct Held {
    account: Account,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Rc<Self> {
        let pools = [bytes / 4, bytes - bytes / 4].map(|limit| Pool { limit, ..Pool::default() });
        Rc::new(Self { pools, entries: RefCell::default(), is_sweeping: Cell::new(false) })
    }

    pub fn open_account(self: &Rc<Self>) -> Account {
        Account(Rc::new_cyclic(|entry| Entry {
            budget: Rc::clone(self),
            key: self.entries.borrow_mut().insert(Weak::clone(entry)),
            is_proven: Cell::new(false),
            held: Cell::new(0),
            wait: Cell::new(Wait::None),
            idle_sweeps: Cell::new(0),
            is_evicted: Cell::new(false),
            waker: RefCell::new(None),
        }))
    }

    /// It ends once the pools have been within their limits for a while.
    async fn sweep(self: Rc<Self>) {
        let mut calm_sweeps = 0;
        while calm_sweeps < STALLED_SWEEPS {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            calm_sweeps = if self.pools.iter().any(Pool::is_full) { 0 } else { calm_sweeps + 1 };
            let mut holders: Vec<_> =
                self.entries.borrow().iter().filter_map(|(_, it)| it.upgrade()).collect();
            holders.retain(|it| {
                it.idle_sweeps.set(if it.charged() > 0 { it.idle_sweeps.get() + 1 } else { 0 });
                let is_waiting = it.wait.get() != Wait::None;
                let sweeps = if is_waiting { WAITING_SWEEPS } else { STALLED_SWEEPS };
                it.idle_sweeps.get() >= sweeps && it.pool().is_full()
            });
            holders.sort_by_key(|it| Reverse(it.charged().saturating_mul(it.idle_sweeps.get())));
            let mut stalled_bytes = [0; 2];
            // The least harmful may keep a quarter of the pool.
            for entry in holders.iter().rev() {
                let sum = &mut stalled_bytes[usize::from(entry.is_proven.get())];
                *sum += entry.charged();
                if *sum > entry.pool().limit / 4 {
                    entry.is_evicted.set(true);
                    entry.wake();
                }
            }
        }
        self.is_sweeping.set(false);
    }
}

impl Pool {
    fn is_full(&self) -> bool {
        self.used.get() > self.limit
    }

    fn serve_waiting(&self) {
        while !self.is_full() {
            self.overdrawn_by.set(None);
            let Some(next) = self.waiting.borrow_mut().pop_front() else { return };
            if let Some(entry) = next.upgrade()
                && let Wait::For(bytes) = entry.wait.get()
            {
                entry.wait.set(Wait::Granted(bytes));
                entry.idle_sweeps.set(0);
                entry.draw(0, bytes);
                entry.wake();
            }
        }
    }
}

impl Entry {
    fn pool(&self) -> &Pool {
        &self.budget.pools[usize::from(self.is_proven.get())]
    }

    fn charged(&self) -> usize {
        self.held.get().saturating_sub(FREE_BYTES)
    }

    fn may_add(&self, bytes: usize) -> bool {
        let pool = self.pool();
        self.held.get() + bytes <= FREE_BYTES
            || !pool.is_full()
            || pool.overdrawn_by.get() == Some(self.key)
    }

    /// Replaces `old` bytes with `new`.
    fn change(&self, old: usize, new: usize) {
        let (pool, before) = (self.pool(), self.charged());
        self.held.set(self.held.get() - old + new);
        let after = self.charged();
        pool.used.set(pool.used.get() - before + after);
        if after < before {
            pool.serve_waiting();
        } else if pool.is_full() && !self.budget.is_sweeping.replace(true) {
            tokio::task::spawn_local(Rc::clone(&self.budget).sweep());
        }
    }

    /// As `change`, for a request that is not admitted yet.
    fn draw(&self, old: usize, new: usize) {
        let was_full = self.pool().is_full();
        self.change(old, new);
        if !was_full && self.pool().is_full() {
            self.pool().overdrawn_by.set(Some(self.key));
        }
    }

    fn end_overdraft(&self) {
        self.pool().overdrawn_by.update(|it| it.filter(|&key| key != self.key));
    }

    fn remember(&self, waker: &Waker) {
        self.waker.borrow_mut().get_or_insert_with(|| waker.clone());
    }

    fn wake(&self) {
        self.waker.borrow().iter().for_each(Waker::wake_by_ref);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.budget.entries.borrow_mut().remove(self.key);
        self.end_overdraft();
        self.change(self.held.get(), 0);
    }
}

impl Account {
    /// For a connection that this node opens.
    pub fn unlimited() -> Self {
        Budget::new(usize::MAX).open_account()
    }

    /// For memory that is in use already.
    pub fn force(&self, bytes: usize) -> Held {
        self.0.change(0, bytes);
        Held { account: self.clone(), bytes }
    }

    pub fn is_short(&self) -> bool {
        self.0.pool().is_full()
    }

    /// For memory that is given back without more being needed.
    pub fn spare(&self, bytes: usize) -> Option<Held> {
        self.0.may_add(bytes).then(|| self.force(bytes))
    }

    /// For a request on its way in. A refusal takes no place in the queue.
    pub fn try_hold(&self, bytes: usize) -> Option<Held> {
        let entry = &*self.0;
        match entry.wait.get() {
            Wait::Granted(granted) => entry.draw(granted, bytes),
            _ if entry.may_add(bytes) => entry.draw(0, bytes),
            _ => return None,
        }
        entry.wait.set(Wait::None);
        Some(Held { account: self.clone(), bytes })
    }

    pub fn hold(&self, bytes: usize) -> impl Future<Output = Held> {
        poll_fn(move |context| {
            if let Some(held) = self.try_hold(bytes) {
                return Poll::Ready(held);
            }
            let entry = &self.0;
            entry.remember(context.waker());
            if entry.wait.replace(Wait::For(bytes)) == Wait::None {
                let (mut waiting, place) =
                    (entry.pool().waiting.borrow_mut(), Rc::downgrade(entry));
                if waiting.len() > 2 * entry.budget.entries.borrow().len() {
                    waiting.retain(|it| it.strong_count() > 0);
                }
                // Of strangers, the latest is the least likely to be one of a stalled crowd.
                if entry.is_proven.get() {
                    waiting.push_back(place)
                } else {
                    waiting.push_front(place)
                }
            }
            Poll::Pending
        })
    }

    pub fn note_admission(&self) {
        self.0.end_overdraft();
        self.0.idle_sweeps.set(0);
    }

    /// Call it when a request has its outcome, before its memory is given back.
    pub fn note_answer(&self) {
        let entry = &*self.0;
        entry.idle_sweeps.set(0);
        if !entry.is_proven.get() && entry.charged() > 0 && entry.wait.get() == Wait::None {
            let held = entry.held.get();
            entry.end_overdraft();
            entry.change(held, 0);
            entry.is_proven.set(true);
            entry.draw(0, held);
        }
    }

    /// Resolves if the connection is to be closed for the memory that it holds.
    pub fn evicted(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            self.0.remember(context.waker());
            if self.0.is_evicted.get() { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Held {
    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// For memory that only saves work, which may grow while the pool is at most half full.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        let (entry, growth) = (&self.account.0, bytes.saturating_sub(self.bytes));
        let fits = growth == 0
            || entry.held.get() + growth <= FREE_BYTES
            || entry.pool().used.get() + growth <= entry.pool().limit / 2;
        if fits {
            entry.change(std::mem::replace(&mut self.bytes, bytes), bytes);
        }
        fits
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.account.0.change(self.bytes, 0);
    }
}
