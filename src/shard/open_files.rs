//! Keeps the files that a core's logs have open within its share of the process's limit.
//!
//! Past the share, logs chosen at random close theirs. Unlike closing the least recently used, that
//! still spares some opens when producers go through more partitions than fit, in turn. A log whose
//! file is open pays nothing here.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Replica;
use super::core::Core;
use super::replica::State;
use crate::io::blocking::{self, Lane};
use crate::io::{Access, process};
use crate::log::{Closed, LogError};

/// A segment and its index.
const FILES_OF_A_READ: usize = 2;
/// How many logs in a row may have nothing to close, before the search for room ends.
const MISSES_MAX: usize = 16;
const WRITER_POLL_INTERVAL: Duration = Duration::from_millis(1);
const READER_DELAY: Duration = Duration::from_millis(20);

pub(super) struct OpenFiles {
    /// Files in use cannot close, so reads may go an eighth beyond this, and writes a quarter.
    share: usize,
    /// Those of the `holders`, and those that helper threads are about to open.
    count: Cell<usize>,
    /// By `Holding::key`.
    holders: RefCell<IndexMap<u64, Weak<Replica>, foldhash::fast::FixedState>>,
    next_key: Cell<u64>,
    /// Writers that wait for room queue here, and only the first looks for it.
    waiting_writers: Mutex<()>,
    /// The replicas that have put off a read. Being held, they do not move to another core.
    put_off: RefCell<Vec<Rc<Replica>>>,
}

/// A replica's part of the count, until it closes or leaves the core.
pub(super) struct Holding {
    core: Rc<Core>,
    key: u64,
    count: Cell<usize>,
    has_put_off: Cell<bool>,
}

/// Counts files while a helper thread opens them.
pub(super) struct Reservation(Rc<Core>, usize);

impl OpenFiles {
    /// The logs of all cores get half of the limit.
    pub fn new(cores: usize) -> Self {
        Self {
            share: (process::open_file_limit() / 2 / cores).max(8 * FILES_OF_A_READ),
            count: Cell::new(0),
            holders: RefCell::default(),
            next_key: Cell::new(0),
            waiting_writers: Mutex::new(()),
            put_off: RefCell::default(),
        }
    }

    /// Closes files until `wanted` more fit the share. Gives how far beyond it they would be.
    fn make_room(&self, wanted: usize) -> usize {
        let excess = || (self.count.get() + wanted).saturating_sub(self.share);
        let mut misses = 0;
        while excess() > 0 && misses < MISSES_MAX {
            let before = self.count.get();
            self.any_holder().inspect(Replica::close_files);
            misses = if self.count.get() < before { 0 } else { misses + 1 };
        }
        excess()
    }

    fn any_holder(&self) -> Option<Rc<Replica>> {
        let holders = self.holders.borrow();
        holders.get_index(fastrand::usize(..holders.len().max(1)))?.1.upgrade()
    }

    fn has_room_to_write(&self) -> bool {
        self.make_room(1) <= self.share / 4
    }
}

impl Holding {
    pub fn new(core: &Rc<Core>) -> Self {
        let key = core.files.next_key.replace(core.files.next_key.get() + 1);
        Self { core: Rc::clone(core), key, count: Cell::new(0), has_put_off: Cell::new(false) }
    }

    fn set(&self, count: usize, replica: impl FnOnce() -> Weak<Replica>) {
        let (files, before) = (&self.core.files, self.count.replace(count));
        files.count.set(files.count.get() - before + count);
        match (before, count) {
            (0, 1..) => drop(files.holders.borrow_mut().insert(self.key, replica())),
            (1.., 0) => drop(files.holders.borrow_mut().swap_remove(&self.key)),
            _ => {}
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.set(0, Weak::new);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.files.count.update(|count| count - self.1);
    }
}

impl Replica {
    /// Call it after anything that may have opened a file of the log.
    pub(super) fn count_files(self: &Rc<Self>) {
        // While the state is borrowed, it is others' files that close.
        let state = self.state.borrow();
        self.recount(&state);
        self.core.files.make_room(0);
    }

    pub(super) fn recount(self: &Rc<Self>, state: &State) {
        self.files.set(state.log.open_files(), || Rc::downgrade(self));
    }

    fn close_files(self: &Rc<Self>) {
        let Ok(mut state) = self.state.try_borrow_mut() else { return };
        if state.log.close_files() == Closed::NotThoseUnflushed && !state.keeper_runs {
            state.log.request_checkpoint();
            self.start_keeper(&mut state);
        }
        self.recount(&state);
    }

    fn reserve(&self, files: usize) -> Reservation {
        self.core.files.count.update(|count| count + files);
        Reservation(Rc::clone(&self.core), files)
    }

    /// The writer's step when the active segment's file is closed.
    pub(super) async fn open_tail(self: &Rc<Self>) -> Result<(), LogError> {
        let files = &self.core.files;
        if files.waiting_writers.try_lock().is_err() || !files.has_room_to_write() {
            let _first = files.waiting_writers.lock().await;
            while !files.has_room_to_write() {
                sleep(WRITER_POLL_INTERVAL).await;
            }
        }
        let open = self.state.borrow().log.plan_opening();
        let opened = match open(Access::Cached) {
            Err(error) if error.would_block() => {
                let _reserved = self.reserve(1);
                // The plan comes back, so that the file counts as in use until now.
                let run = move || (open(Access::Blocking), open);
                blocking::run(Lane::Foreground, run).await.0
            }
            opened => opened,
        };
        self.count_files();
        opened
    }

    /// A log that flushes every write always has its file in use, so it must let go unasked.
    pub(super) fn give_way_to_writers(self: &Rc<Self>) {
        if self.core.files.waiting_writers.try_lock().is_err() {
            self.close_files();
        }
    }

    /// For a read that must open files. With `None` it finds nothing for now, and those who watch
    /// the partition are soon told to read again.
    pub(super) fn reserve_for_read(self: &Rc<Self>) -> Option<Reservation> {
        let files = &self.core.files;
        if files.make_room(FILES_OF_A_READ) <= files.share / 8 {
            return Some(self.reserve(FILES_OF_A_READ));
        }
        if !self.files.has_put_off.replace(true) {
            let mut put_off = files.put_off.borrow_mut();
            if put_off.is_empty() {
                spawn_local(recall_readers(Rc::clone(&self.core)));
            }
            put_off.push(Rc::clone(self));
        }
        None
    }
}

async fn recall_readers(core: Rc<Core>) {
    sleep(READER_DELAY).await;
    for replica in core.files.put_off.take() {
        replica.files.has_put_off.set(false);
        replica.announce_start(&mut replica.state.borrow_mut());
    }
}
