//! Wakes another thread's ring, without a lock.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use io_uring::opcode;
use io_uring::types::Fd;
use rustix::event::{EventfdFlags, eventfd};

use super::ring;

pub struct Doorbell {
    event: Arc<OwnedFd>,
    /// Set from the first ring until the owner has woken, so that later rings cost no system call.
    rung: AtomicBool,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            event: Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
            rung: AtomicBool::new(false),
        })
    }

    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            rustix::io::write(&self.event, &1u64.to_ne_bytes()).expect("an eventfd takes a write");
        }
    }

    /// Returns after a ring. Whatever was done before any earlier ring is then visible.
    pub async fn wait(&self) {
        let mut count = Box::new([0u8; 8]);
        let entry = opcode::Read::new(Fd(self.event.as_raw_fd()), count.as_mut_ptr(), 8).build();
        // SAFETY: the boxed count and the descriptor are held.
        let _ = unsafe { ring::submit(entry, (count, Arc::clone(&self.event))) }.await;
        self.rung.swap(false, Ordering::AcqRel);
    }
}
