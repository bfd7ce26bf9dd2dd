//! A core's loop: run the tasks that are ready, visit the ring, and sleep in it when none is.
//!
//! A task runs until it waits. So every loop on a core must await a ring operation, or
//! [`take_turn`], after a bounded amount of work.
//!
//! Tokio's timers and outgoing connects need its own driver, which cannot sleep in a ring. That has
//! a thread beside the core, which wakes only when one of them is due.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use io_uring::opcode;
use io_uring::types::Fd;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use super::driver::{self, Operation};
pub use super::driver::{Engine, take_turn};
pub use super::write::{sync_data, write_all_at};

pub struct Ring {
    driver: driver::Handle,
    alarm: Arc<Alarm>,
    timers: tokio::runtime::Handle,
    /// Dropping it ends the timers' thread.
    _timers_wanted: oneshot::Sender<()>,
}

impl Ring {
    pub fn new(engine: Engine) -> io::Result<Self> {
        Self::around(driver::Handle::new(engine)?)
    }

    /// Pins the calling thread, and with it its helpers and the kernel's workers for it.
    pub fn pinned_to(cpu: usize, engine: Engine) -> io::Result<Self> {
        if !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: all zeroes is the empty set, and `cpu` fits since the thread is pinned to it.
        let set = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            set
        };
        let driver = driver::Handle::new(engine)?;
        driver.pin_workers(&set)?;
        Self::around(driver)
    }

    fn around(driver: driver::Handle) -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC)?;
        driver.watch_alarm(&event)?;
        let alarm = Arc::new(Alarm { event, state: AtomicU8::new(AWAKE) });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (timers, (_timers_wanted, unwanted)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new()
            .name("timers".to_owned())
            .spawn(move || runtime.block_on(unwanted))?;
        Ok(Self { driver, alarm, timers, _timers_wanted })
    }

    /// Runs `future`, and the tasks that it starts with `tokio::task::spawn_local`.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let _entered = self.timers.enter();
        self.driver.make_current();
        let waker = Waker::from(Arc::clone(&self.alarm));
        let context = &mut Context::from_waker(&waker);
        let (tasks, mut future) = (LocalSet::new(), pin!(future));
        let mut turn = pin!(tasks.run_until(poll_fn(|context| {
            self.driver.wake_tasks();
            future.as_mut().poll(context)
        })));
        let mut listening = driver::has_ring().then(|| self.alarm.listen());
        loop {
            self.alarm.state.swap(AWAKE, Ordering::AcqRel);
            if let Poll::Ready(output) = turn.as_mut().poll(context) {
                return output;
            }
            if let Some(read) = &mut listening
                && Pin::new(&mut *read).poll(&mut Context::from_waker(Waker::noop())).is_ready()
            {
                *read = self.alarm.listen();
            }
            match !self.driver.has_yielded_tasks() && self.alarm.fall_asleep() {
                true => self.driver.wait(),
                false => self.driver.glance(),
            }
        }
    }
}

const AWAKE: u8 = 0;
const WOKEN: u8 = 1;
const ASLEEP: u8 = 2;

/// Wakes the loop from any thread, with a system call only if it sleeps.
struct Alarm {
    event: OwnedFd,
    state: AtomicU8,
}

impl Alarm {
    /// False if it has been woken since its turn began.
    fn fall_asleep(&self) -> bool {
        self.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    fn listen(self: &Arc<Self>) -> Operation<(Box<[u8; 8]>, Arc<Self>)> {
        let mut count = Box::new([0u8; 8]);
        let entry = opcode::Read::new(Fd(self.event.as_raw_fd()), count.as_mut_ptr(), 8).build();
        // SAFETY: the boxed count and the descriptor are held.
        unsafe { driver::submit(entry, (count, Arc::clone(self))) }
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) == ASLEEP {
            rustix::io::write(&self.event, &1u64.to_ne_bytes()).expect("an eventfd takes a write");
        }
    }
}

#[cfg(test)]
impl Ring {
    pub fn for_tests() -> Self {
        let is_epoll = std::env::var("RINGROAD_TEST_IO").is_ok_and(|it| it == "epoll");
        Self::new(if is_epoll { Engine::Epoll } else { Engine::Uring }).unwrap()
    }
}
