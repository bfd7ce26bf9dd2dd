//! A thread's io_uring or epoll: the operations in flight, and the sockets that it watches.
//!
//! Dropping an operation does not cancel it. Each one therefore owns the memory and descriptors
//! that it names, and the driver keeps those until the kernel is done.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use io_uring::types::Fd;
use io_uring::{cqueue, opcode, squeue};
use slab::Slab;

use super::epoll::Epoll;
use super::lull;
use super::uring::Uring;

/// No slot has this key.
const ALARM: usize = usize::MAX;
const ENDED: i32 = (libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR) as i32;

thread_local! {
    static CURRENT: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub(super) struct Handle(Rc<RefCell<Driver>>);

/// How a core waits for the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Uring,
    Epoll,
}

#[expect(clippy::large_enum_variant, reason = "a thread has one")]
enum Kernel {
    Uring(Uring),
    Epoll(Epoll),
}

struct Driver {
    kernel: Kernel,
    slots: Slab<Slot>,
    /// Woken after the next visit to the ring, behind whatever that brings.
    yielded: Vec<Waker>,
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
    /// Under epoll, the task that waits for room to send.
    sender: Option<Waker>,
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
    pub fn new(engine: Engine) -> io::Result<Self> {
        let kernel = match engine {
            Engine::Uring => Kernel::Uring(Uring::new()?),
            Engine::Epoll => Kernel::Epoll(Epoll::new()?),
        };
        Ok(Self(Rc::new(RefCell::new(Driver { kernel, slots: Slab::new(), yielded: Vec::new() }))))
    }

    pub fn make_current(&self) {
        CURRENT.set(Some(self.clone()));
    }

    fn current() -> Self {
        CURRENT.with_borrow(|it| it.clone().expect("this thread runs a ring"))
    }

    /// The kernel's workers ignore their thread's affinity.
    pub fn pin_workers(&self, cpus: &libc::cpu_set_t) -> io::Result<()> {
        match &self.0.borrow().kernel {
            Kernel::Uring(uring) => uring.ring.submitter().register_iowq_aff(cpus),
            Kernel::Epoll(_) => Ok(()),
        }
    }

    /// Lets each write to `event` end a sleep in epoll. A ring must read it instead.
    pub fn watch_alarm(&self, event: &OwnedFd) -> io::Result<()> {
        match &self.0.borrow().kernel {
            Kernel::Uring(_) => Ok(()),
            Kernel::Epoll(epoll) => epoll.watch(event, ALARM),
        }
    }

    pub fn has_yielded_tasks(&self) -> bool {
        !self.0.borrow().yielded.is_empty()
    }

    /// Submits what is queued, and collects what has happened.
    pub fn glance(&self) {
        match &mut self.0.borrow_mut().kernel {
            Kernel::Uring(uring) => uring.glance(),
            Kernel::Epoll(epoll) => epoll.glance(),
        }
    }

    /// Submits what is queued, and sleeps until something happens.
    pub fn wait(&self) {
        match &mut self.0.borrow_mut().kernel {
            Kernel::Uring(uring) => uring.wait(),
            Kernel::Epoll(epoll) => epoll.wait(),
        }
    }

    /// Wakes the tasks whose operations have completed, and then those that yielded. A waker only
    /// queues its task, so none comes back here meanwhile.
    pub fn wake_tasks(&self) {
        // Dropped last, since what a slot holds may want the driver as it goes.
        let mut released = Vec::new();
        let Driver { kernel, slots, yielded } = &mut *self.0.borrow_mut();
        match kernel {
            Kernel::Uring(uring) => take_completions(uring, slots, &mut released),
            Kernel::Epoll(epoll) => {
                for (key, events) in epoll.take_events() {
                    if let Some(Slot::Watching(watched)) = slots.get_mut(key) {
                        watched.note(events);
                        let has_room = events & (i32::from(libc::POLLOUT) | ENDED) != 0;
                        watched.sender.take_if(|_| has_room).into_iter().for_each(Waker::wake);
                    }
                }
            }
        }
        yielded.drain(..).for_each(Waker::wake);
    }
}

fn take_completions(uring: &mut Uring, slots: &mut Slab<Slot>, released: &mut Vec<Slot>) {
    let mut lapsed = Vec::new();
    for completion in uring.ring.completion() {
        let (key, result) = (completion.user_data() as usize, completion.result());
        let Some(slot) = slots.get_mut(key) else { continue };
        match slot {
            Slot::Running(waker) => {
                waker.take().into_iter().for_each(Waker::wake);
                *slot = Slot::Done(result);
            }
            Slot::Watching(watched) => {
                uring.lull.note_arrival(&mut watched.seen);
                watched.note(result);
                match (cqueue::more(completion.flags()), watched.is_wanted) {
                    (true, _) => {}
                    (false, true) => lapsed.push((watched.stream.as_raw_fd(), key)),
                    (false, false) => released.push(slots.remove(key)),
                }
            }
            Slot::Done(_) | Slot::Abandoned(_) => released.push(slots.remove(key)),
        }
    }
    // The kernel ends a watch when the completion queue is full.
    for (socket, key) in lapsed {
        // SAFETY: the slot holds the socket until the watch's last completion.
        unsafe { uring.watch(socket, key) };
    }
}

/// Whether this thread may [`submit`].
pub(super) fn has_ring() -> bool {
    matches!(Handle::current().0.borrow().kernel, Kernel::Uring(_))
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
    let Kernel::Uring(uring) = &mut driver.kernel else { unreachable!("the caller has a ring") };
    // SAFETY: the operation keeps `held`, and leaves it in its slot if it is dropped too soon.
    unsafe { uring.push(&entry.user_data(key as u64)) };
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
    pub fn watch(stream: &Arc<TcpStream>) -> io::Result<Self> {
        let handle = Handle::current();
        let mut driver = handle.0.borrow_mut();
        let key = driver.slots.vacant_key();
        match &mut driver.kernel {
            // SAFETY: the slot holds the socket until the watch's last completion.
            Kernel::Uring(uring) => unsafe { uring.watch(stream.as_raw_fd(), key) },
            Kernel::Epoll(epoll) => epoll.watch(stream, key)?,
        }
        driver.slots.insert(Slot::Watching(Watched {
            stream: Arc::clone(stream),
            waker: None,
            readiness: Readiness::Drained,
            sender: None,
            is_wanted: true,
            seen: Default::default(),
        }));
        drop(driver);
        Ok(Self { driver: handle, key })
    }

    /// Waits until a send may find room.
    pub async fn room(&self) -> io::Result<()> {
        let stream = self.with(|watched| Arc::clone(&watched.stream));
        if has_ring() {
            let entry = opcode::PollAdd::new(Fd(stream.as_raw_fd()), libc::POLLOUT as u32);
            // SAFETY: the socket is held.
            return unsafe { submit(entry.build(), stream) }.await.0.map(drop);
        }
        if let Kernel::Epoll(epoll) = &self.driver.0.borrow().kernel {
            epoll.watch_for_room(stream, self.key)?;
        }
        let mut has_waited = false;
        poll_fn(|context| {
            self.with(|watched| {
                if std::mem::replace(&mut has_waited, true) && watched.sender.is_none() {
                    return Poll::Ready(Ok(()));
                }
                watched.sender = Some(context.waker().clone());
                Poll::Pending
            })
        })
        .await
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
        let (stream, _wakers) = self.with(|watched| {
            watched.is_wanted = false;
            (Arc::clone(&watched.stream), [watched.waker.take(), watched.sender.take()])
        });
        let Driver { kernel, slots, .. } = &mut *self.driver.0.borrow_mut();
        match kernel {
            Kernel::Uring(uring) => uring.cancel(self.key),
            Kernel::Epoll(epoll) => {
                epoll.forget(stream);
                slots.remove(self.key);
            }
        }
    }
}

pub(super) fn wake_next_turn(waker: &Waker) {
    Handle::current().0.borrow_mut().yielded.push(waker.clone());
}

/// Waits until the core has run its other tasks and visited its ring.
pub async fn take_turn() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        wake_next_turn(context.waker());
        Poll::Pending
    })
    .await;
}
