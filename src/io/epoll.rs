//! Sleeping in epoll, where io_uring is forbidden. It only tells of sockets and the alarm, so what
//! would have waited for the disk on the ring goes to helper threads.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

/// Any more are told at the next visit.
const EVENTS_MAX: usize = 1024;
const INCOMING: EventFlags = EventFlags::IN.union(EventFlags::RDHUP).union(EventFlags::ET);

pub(super) struct Epoll {
    poller: OwnedFd,
    events: Vec<Event>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        let poller = epoll::create(CreateFlags::CLOEXEC)?;
        Ok(Self { poller, events: Vec::with_capacity(EVENTS_MAX) })
    }

    pub fn watch(&self, source: impl AsFd, key: usize) -> io::Result<()> {
        Ok(epoll::add(&self.poller, source, EventData::new_u64(key as u64), INCOMING)?)
    }

    /// Also tells of room that the socket has already.
    pub fn watch_for_room(&self, socket: impl AsFd, key: usize) -> io::Result<()> {
        let (data, flags) = (EventData::new_u64(key as u64), INCOMING | EventFlags::OUT);
        Ok(epoll::modify(&self.poller, socket, data, flags)?)
    }

    pub fn forget(&self, socket: impl AsFd) {
        epoll::delete(&self.poller, socket).expect("it was being watched");
    }

    pub fn glance(&mut self) {
        self.collect(Some(&Timespec::default()));
    }

    pub fn wait(&mut self) {
        self.collect(None);
    }

    fn collect(&mut self, patience: Option<&Timespec>) {
        match epoll::wait(&self.poller, spare_capacity(&mut self.events), patience) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => panic!("epoll has failed: {error}"),
        }
    }

    /// Each key with its events, which have the values of `poll`'s.
    pub fn take_events(&mut self) -> impl Iterator<Item = (usize, i32)> {
        let parts = |Event { flags, data, .. }| (data.u64() as usize, flags.bits() as i32);
        self.events.drain(..).map(parts)
    }
}
