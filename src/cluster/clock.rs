//! The time for which this node has been able to listen. It all but stands still while the process
//! is stopped or starved, so a node that wakes does not take its own absence for the others'.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How often silence is looked for. That also keeps the clock going.
pub(super) const TICK: Duration = Duration::from_millis(50);
/// A longer gap between two readings counts as only this much.
const STEP_MAX: Duration = Duration::from_millis(250);

/// Since the clock was made.
pub(super) type Moment = Duration;

pub(super) struct Clock(Mutex<(Instant, Moment)>);

impl Clock {
    pub(super) fn new() -> Self {
        Self(Mutex::new((Instant::now(), Moment::ZERO)))
    }

    pub(super) fn now(&self) -> Moment {
        let mut reading = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        *reading = (now, reading.1 + (now - reading.0).min(STEP_MAX));
        reading.1
    }
}
