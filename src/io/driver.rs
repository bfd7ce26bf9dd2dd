//! A thread's io_uring: the operations in flight on it, and the sockets that it watches.
//!
//! Dropping an operation does not cancel it. Each one therefore owns the memory and descriptors
//! that it names, and the driver keeps those until the kernel is done.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::io::Errno;
use slab::Slab;

use super::lull::{self, Lull};

/// Neither size limits the operations in flight: a full submission queue is submitted early, and
/// the kernel holds completions that do not fit. Both count against the locked-memory limit.
const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 2048;
/// Marks an operation whose completion nobody wants.
const UNWATCHED: u64 = u64::MAX;
/// The kernel goes on sleeping after an empty lull only if it has a later deadline.
static AFTER_A_LULL: Timespec = Timespec::new().sec(1);
const ENDED: i32 = (libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR) as i32;

thread_local! {
    static CURRENT: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub(super) struct Handle(Rc<RefCell<Driver>>);

struct Driver {
    ring: IoUring,
    slots: Slab<Slot>,
    /// Woken after the next visit to the ring, behind whatever that brings.
    yielded: Vec<Waker>,
    lull: Lull,
}

enum Slot {
    Running(Option<Waker>),
    Done(i32),
    Abandoned(Box<dyn Any>),
    Watching(Watched),
}

struct Watched {
    stream: Arc<TcpStream>,
    waker: Option<Waker>,
    readiness: Readiness,
    is_wanted: bool,
    seen: lull::Stamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    Drained,
    Arrived,
    /// No further event will come, and no read will wait.
    Ended,
}

impl Handle {
    pub fn new() -> io::Result<Self> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETION_ENTRIES);
        // From Linux 5.19 a completion interrupts nothing. From 6.1 it waits until it is asked for.
        let mut cooperative = plain.clone();
        cooperative.setup_coop_taskrun().setup_taskrun_flag();
        let mut deferred = cooperative.clone();
        deferred.setup_single_issuer().setup_defer_taskrun();
        let ring: IoUring = (deferred.build(SUBMISSION_ENTRIES))
            .or_else(|_| cooperative.build(SUBMISSION_ENTRIES))
            .or_else(|_| plain.build(SUBMISSION_ENTRIES))?;
        let (slots, yielded, lull) = Default::default();
        Ok(Self(Rc::new(RefCell::new(Driver { ring, slots, yielded, lull }))))
    }

    pub fn make_current(&self) {
        CURRENT.set(Some(self.clone()));
    }

    fn current() -> Self {
        CURRENT.with_borrow(|it| it.clone().expect("this thread runs a ring"))
    }

    /// The kernel's workers ignore their thread's affinity.
    pub fn pin_workers(&self, cpus: &libc::cpu_set_t) -> io::Result<()> {
        self.0.borrow().ring.submitter().register_iowq_aff(cpus)
    }

    pub fn has_yielded_tasks(&self) -> bool {
        !self.0.borrow().yielded.is_empty()
    }

    /// Submits what is queued and collects what has completed, with a system call only if needed.
    pub fn glance(&self) {
        let ring = &mut self.0.borrow_mut().ring;
        let queue = ring.submission();
        let is_needed = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if is_needed {
            check(ring.submit());
        }
    }

    /// Submits what is queued, and sleeps until something completes.
    pub fn wait(&self) {
        let Driver { ring, lull, .. } = &mut *self.0.borrow_mut();
        let (submitter, kernel) = (ring.submitter(), ring.params());
        // Or from Linux 6.5 on the sleep is reported as a wait for the disk.
        let flags = match kernel.is_feature_no_iowait() {
            true => EnterFlags::NO_IOWAIT,
            false => EnterFlags::empty(),
        };
        let (count, patience) = match lull.worth_waiting_for() {
            // After the lull, any one completion will do.
            Some(count) if kernel.is_feature_min_timeout() => {
                (count, SubmitArgs::new().min_wait_usec(lull::MICROS).timespec(&AFTER_A_LULL))
            }
            _ => (1, SubmitArgs::new()),
        };
        check(submitter.submit_with_args_and_flags(count, &patience, flags));
    }

    /// Wakes the tasks whose operations have completed, and then those that yielded. A waker only
    /// queues its task, so none comes back here meanwhile.
    pub fn wake_tasks(&self) {
        let mut released = Vec::new();
        let driver = &mut *self.0.borrow_mut();
        let mut lapsed = Vec::new();
        for completion in driver.ring.completion() {
            let (key, result) = (completion.user_data() as usize, completion.result());
            let Some(slot) = driver.slots.get_mut(key) else { continue };
            match slot {
                Slot::Running(waker) => {
                    waker.take().into_iter().for_each(Waker::wake);
                    *slot = Slot::Done(result);
                }
                Slot::Watching(watched) => {
                    driver.lull.note_arrival(&mut watched.seen);
                    watched.note(result);
                    match (cqueue::more(completion.flags()), watched.is_wanted) {
                        (true, _) => {}
                        (false, true) => lapsed.push(key),
                        (false, false) => released.push(driver.slots.remove(key)),
                    }
                }
                Slot::Done(_) | Slot::Abandoned(_) => released.push(driver.slots.remove(key)),
            }
        }
        // The kernel ends a watch when the completion queue is full.
        lapsed.into_iter().for_each(|key| driver.arm(key));
        driver.yielded.drain(..).for_each(Waker::wake);
    }
}

/// An interrupted or timed-out wait has simply ended. A full completion queue, or a passing want of
/// memory, leaves the submissions queued for the next visit.
fn check(entered: io::Result<usize>) {
    let passing = [Errno::INTR, Errno::TIME, Errno::BUSY, Errno::AGAIN, Errno::NOMEM];
    if let Err(error) = entered {
        let errno = Errno::from_io_error(&error);
        assert!(errno.is_some_and(|it| passing.contains(&it)), "the ring has failed: {error}");
    }
}

impl Driver {
    /// # Safety
    /// Whatever `entry` names must stay valid until it completes.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: as the caller promises.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            check(self.ring.submit());
        }
    }

    fn arm(&mut self, key: usize) {
        let Slot::Watching(watched) = &self.slots[key] else { unreachable!("only watches lapse") };
        let events = (libc::POLLIN | libc::POLLRDHUP) as u32;
        let entry = opcode::PollAdd::new(Fd(watched.stream.as_raw_fd()), events).multi(true);
        // SAFETY: the slot holds the socket until the watch's last completion.
        unsafe { self.push(&entry.build().user_data(key as u64)) };
    }
}

impl Drop for Driver {
    /// The kernel ends a closed ring's operations in its own time.
    fn drop(&mut self) {
        for slot in self.slots.drain() {
            if let Slot::Abandoned(held) = slot {
                std::mem::forget(held);
            }
        }
    }
}

impl Watched {
    fn note(&mut self, events: i32) {
        if self.readiness != Readiness::Ended {
            let has_ended = events > 0 && events & ENDED != 0;
            self.readiness = if has_ended { Readiness::Ended } else { Readiness::Arrived };
        }
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// An operation in flight. It resolves to the kernel's result and what it held.
pub(super) struct Operation<T: 'static> {
    driver: Handle,
    key: usize,
    held: Option<T>,
}

/// # Safety
/// `held` must keep every address and descriptor in `entry` valid, even when it is moved, and the
/// operation must complete exactly once.
pub(super) unsafe fn submit<T: Unpin + 'static>(entry: squeue::Entry, held: T) -> Operation<T> {
    let handle = Handle::current();
    let mut driver = handle.0.borrow_mut();
    let key = driver.slots.insert(Slot::Running(None));
    // SAFETY: the operation keeps `held`, and leaves it in its slot if it is dropped too soon.
    unsafe { driver.push(&entry.user_data(key as u64)) };
    drop(driver);
    Operation { driver: handle, key, held: Some(held) }
}

impl<T: Unpin> Future for Operation<T> {
    type Output = (io::Result<usize>, T);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { driver, key, held } = self.get_mut();
        assert!(held.is_some(), "an operation resolves once");
        let slots = &mut driver.0.borrow_mut().slots;
        let Slot::Done(result) = slots[*key] else {
            slots[*key] = Slot::Running(Some(context.waker().clone()));
            return Poll::Pending;
        };
        slots.remove(*key);
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        Poll::Ready((result, held.take().expect("it was just seen")))
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        let Some(held) = self.held.take() else { return };
        let slots = &mut self.driver.0.borrow_mut().slots;
        match slots[self.key] {
            Slot::Done(_) => drop(slots.remove(self.key)),
            _ => slots[self.key] = Slot::Abandoned(Box::new(held)),
        }
    }
}

/// Hears whenever bytes reach a socket, for one submission in its whole life.
pub(super) struct Arrivals {
    driver: Handle,
    key: usize,
}

impl Arrivals {
    pub fn watch(stream: &Arc<TcpStream>) -> Self {
        let handle = Handle::current();
        let mut driver = handle.0.borrow_mut();
        let key = driver.slots.insert(Slot::Watching(Watched {
            stream: Arc::clone(stream),
            waker: None,
            readiness: Readiness::Drained,
            is_wanted: true,
            seen: Default::default(),
        }));
        driver.arm(key);
        drop(driver);
        Self { driver: handle, key }
    }

    /// Ready if bytes have come since the socket was last drained, or the stream has ended.
    pub fn poll(&self, context: &Context<'_>) -> Poll<()> {
        self.with(|watched| {
            if watched.readiness != Readiness::Drained {
                return Poll::Ready(());
            }
            if !watched.waker.as_ref().is_some_and(|it| it.will_wake(context.waker())) {
                watched.waker = Some(context.waker().clone());
            }
            Poll::Pending
        })
    }

    /// False if the stream has ended, so that there is nothing to wait for.
    pub fn note_drained(&self) -> bool {
        self.with(|watched| {
            if watched.readiness == Readiness::Arrived {
                watched.readiness = Readiness::Drained;
            }
            watched.readiness == Readiness::Drained
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Watched) -> T) -> T {
        match &mut self.driver.0.borrow_mut().slots[self.key] {
            Slot::Watching(watched) => work(watched),
            _ => unreachable!("a wanted watch keeps its slot"),
        }
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        let _waker = self.with(|watched| {
            watched.is_wanted = false;
            watched.waker.take()
        });
        // It is submitted before anything that could be given this key again.
        let cancel = opcode::AsyncCancel::new(self.key as u64).build().user_data(UNWATCHED);
        // SAFETY: a cancellation names no memory.
        unsafe { self.driver.0.borrow_mut().push(&cancel) };
    }
}

pub(super) fn wake_next_turn(waker: &Waker) {
    Handle::current().0.borrow_mut().yielded.push(waker.clone());
}

/// Waits until the core has run its other tasks and visited its ring.
pub async fn take_turn() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        wake_next_turn(context.waker());
        Poll::Pending
    })
    .await;
}
