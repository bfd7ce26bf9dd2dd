//! Pauses between attempts, and the decision to give up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Error;

const PAUSE_FIRST: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// One run of failures. Make a new one after a success.
#[derive(Debug)]
pub struct Backoff {
    patience: Duration,
    first_failure: Option<Instant>,
}

impl Backoff {
    /// Gives up once `patience` has passed since the first failure.
    pub fn new(patience: Duration) -> Self {
        Self { patience, first_failure: None }
    }

    /// Waits before the next attempt, or hands `error` back if there should be none.
    pub async fn pause_after(&mut self, error: Error) -> Result<(), Error> {
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !error.is_retriable() || failing_for >= self.patience {
            return Err(error);
        }
        // In proportion to the outage, so that the pause adds little to it.
        sleep((failing_for / 8).clamp(PAUSE_FIRST, PAUSE_MAX)).await;
        Ok(())
    }
}
