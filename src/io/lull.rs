//! Decides whether a busy core should let a few requests gather before it wakes.
//!
//! Waking costs more than a small request, and so does waking a client for one reply. So a core
//! that hears from many sockets in quick succession sleeps until several have something, or for
//! [`MICROS`] at most. One that is quiet, or serves few clients, wakes at once.

use std::time::{Duration, Instant};

pub(super) const MICROS: u32 = 100;
const GATHERED_MAX: u32 = 16;
const WINDOW: Duration = Duration::from_millis(2);

/// The window in which a socket was last heard from.
pub(super) type Stamp = u32;

pub(super) struct Lull {
    window: Stamp,
    began: Instant,
    arrivals: u32,
    sockets: u32,
    /// As the last window suggests.
    expected: u32,
}

impl Default for Lull {
    fn default() -> Self {
        Self { window: 1, began: Instant::now(), arrivals: 0, sockets: 0, expected: 0 }
    }
}

impl Lull {
    pub fn note_arrival(&mut self, seen: &mut Stamp) {
        self.arrivals = self.arrivals.saturating_add(1);
        self.sockets += u32::from(std::mem::replace(seen, self.window) != self.window);
    }

    /// How many completions, if more than one.
    pub fn worth_waiting_for(&mut self) -> Option<usize> {
        self.expected_at(Instant::now())
    }

    fn expected_at(&mut self, now: Instant) -> Option<usize> {
        let age = now - self.began;
        if age >= WINDOW {
            let in_a_lull = u128::from(self.arrivals) * u128::from(MICROS) / age.as_micros();
            // Half of the clients may be waiting for the other half's replies.
            let expected = if in_a_lull >= 2 { (self.sockets / 2).min(GATHERED_MAX) } else { 0 };
            let window = self.window.wrapping_add(1);
            *self = Self { window, began: now, arrivals: 0, sockets: 0, expected };
        }
        (self.expected > 1).then_some(self.expected as usize)
    }
}
