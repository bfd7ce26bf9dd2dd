//! Submitting to an io_uring, and sleeping in it. The driver knows what each key stands for.

use std::io;
use std::os::fd::RawFd;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use rustix::io::Errno;

use super::lull::{self, Lull};

/// Neither size limits the operations in flight: a full submission queue is submitted early, and
/// the kernel holds completions that do not fit. Both count against the locked-memory limit.
const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 2048;
/// Marks an operation whose completion nobody wants.
const UNWATCHED: u64 = u64::MAX;
/// The kernel goes on sleeping after an empty lull only if it has a later deadline.
static AFTER_A_LULL: Timespec = Timespec::new().sec(1);

pub(super) struct Uring {
    pub ring: IoUring,
    pub lull: Lull,
}

impl Uring {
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
        Ok(Self { ring, lull: Lull::default() })
    }

    /// Makes a system call only if needed.
    pub fn glance(&mut self) {
        let queue = self.ring.submission();
        let is_needed = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if is_needed {
            check(self.ring.submit());
        }
    }

    pub fn wait(&mut self) {
        let Self { ring, lull } = self;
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

    /// # Safety
    /// Whatever `entry` names must stay valid until it completes.
    pub unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: as the caller promises.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            check(self.ring.submit());
        }
    }

    /// # Safety
    /// The socket must stay open until the watch's last completion.
    pub unsafe fn watch(&mut self, socket: RawFd, key: usize) {
        let events = (libc::POLLIN | libc::POLLRDHUP) as u32;
        let entry = opcode::PollAdd::new(Fd(socket), events).multi(true);
        // SAFETY: as the caller promises.
        unsafe { self.push(&entry.build().user_data(key as u64)) };
    }

    /// It is submitted before anything that could be given this key again.
    pub fn cancel(&mut self, key: usize) {
        // SAFETY: a cancellation names no memory.
        unsafe { self.push(&opcode::AsyncCancel::new(key as u64).build().user_data(UNWATCHED)) };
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
