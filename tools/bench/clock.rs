//! A run's time: its window, the schedule of a fixed rate, and an alarm fine enough to keep it.
//!
//! A moment is the `Duration` since the run began.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// The warm-up may use up one part in this many of the bytes allowed.
const WARM_UP_PARTS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Duration,
    MaxBytes,
    Interrupt,
    Error,
}

/// When measuring starts and when the load stops. The limit on bytes can bring both forward.
#[derive(Debug)]
pub struct Window {
    opens_at: Cell<Duration>,
    closes_at: Cell<Duration>,
    ending: Cell<Ending>,
    written_bytes: Cell<u64>,
    written_bytes_max: u64,
}

impl Window {
    pub fn new(warm_up: Duration, length: Duration, written_bytes_max: Option<u64>) -> Self {
        Self {
            opens_at: warm_up.into(),
            closes_at: (warm_up + length).into(),
            ending: Ending::Duration.into(),
            written_bytes: 0.into(),
            written_bytes_max: written_bytes_max.unwrap_or(u64::MAX),
        }
    }

    pub fn opens_at(&self) -> Duration {
        self.opens_at.get()
    }

    pub fn closes_at(&self) -> Duration {
        self.closes_at.get()
    }

    pub fn ending(&self) -> Ending {
        self.ending.get()
    }

    pub fn count_written(&self, now: Duration, bytes: usize) {
        self.written_bytes.update(|total| total + bytes as u64);
        let written = self.written_bytes.get();
        if written >= self.written_bytes_max / WARM_UP_PARTS && now < self.opens_at() {
            self.closes_at.set(now + (self.closes_at() - self.opens_at()));
            self.opens_at.set(now);
        }
        if written >= self.written_bytes_max {
            self.close(now, Ending::MaxBytes);
        }
    }

    pub fn close(&self, now: Duration, ending: Ending) {
        self.opens_at.update(|opens_at| opens_at.min(now));
        self.closes_at.update(|closes_at| closes_at.min(now));
        self.ending.set(ending);
    }
}

/// One lane's share of a fixed rate. The lanes take the run's evenly spaced records in turn.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub records_per_second: u64,
    pub lane: u32,
    pub lanes: u32,
}

impl Schedule {
    /// When the lane's record of this number is due, however late the ones before it were.
    pub fn due(self, record: u64) -> Duration {
        let turn = u128::from(record) * u128::from(self.lanes) + u128::from(self.lane);
        Duration::from_nanos_u128(turn * NANOS_PER_SECOND / u128::from(self.records_per_second))
    }

    /// How many of the lane's records are due before `moment`.
    pub fn due_before(self, moment: Duration) -> u64 {
        let rate = u128::from(self.records_per_second);
        let turns = (moment.as_nanos() * rate).div_ceil(NANOS_PER_SECOND);
        turns.saturating_sub(self.lane.into()).div_ceil(self.lanes.into()) as u64
    }
}

/// tokio's timers round up to a millisecond, which would count as the broker's latency.
#[derive(Debug)]
pub struct Alarm(AsyncFd<OwnedFd>);

impl Alarm {
    #[expect(deprecated, reason = "unsound only if the descriptor can close; an OwnedFd cannot")]
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        AsyncFd::with_interest(timer, Interest::READABLE).map(Self)
    }

    pub async fn sleep(&self, length: Duration) -> io::Result<()> {
        // Zero would switch the timer off.
        let length = length.max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(length).map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting)?;
        let read = |timer: &OwnedFd| Ok(rustix::io::read(timer, &mut [0; 8])?);
        self.0.async_io(Interest::READABLE, read).await.map(drop)
    }
}
