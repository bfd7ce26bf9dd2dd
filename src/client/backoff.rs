//! Pauses between attempts, and the decision to give up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Error;

const PAUSE_FIRST: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// Shorter outages, such as an election, are not worth a warning.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// One run of failures. Make a new one after a success.
#[derive(Debug)]
pub struct Backoff {
    patience: Duration,
    first_failure: Option<Instant>,
    warned: bool,
}

impl Backoff {
    /// Gives up once `patience` has passed since the first failure.
    pub fn new(patience: Duration) -> Self {
        Self { patience, first_failure: None, warned: false }
    }

    /// Waits before the next attempt, or hands `error` back if there should be none.
    pub async fn pause_after(&mut self, error: Error) -> Result<(), Error> {
        sleep(self.judge(error)?).await;
        Ok(())
    }

    /// As `pause_after`, with one warning if the failures go on.
    pub(super) async fn pause_aloud(&mut self, error: Error) -> Result<(), Error> {
        sleep(self.judge_aloud(error)?).await;
        Ok(())
    }

    /// As `pause_aloud`, for a caller that has other things to do during the pause.
    pub(super) fn judge_aloud(&mut self, error: Error) -> Result<Duration, Error> {
        let lasting = self.first_failure.is_some_and(|first| first.elapsed() >= QUIET_TIME);
        let warning = (lasting && !self.warned).then(|| error.to_string());
        let pause = self.judge(error)?;
        if let Some(warning) = warning {
            self.warned = true;
            tracing::warn!("{warning}; still trying");
        }
        Ok(pause)
    }

    fn judge(&mut self, error: Error) -> Result<Duration, Error> {
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !error.is_retriable() || failing_for >= self.patience {
            return Err(error);
        }
        // In proportion to the outage, so that the pause adds little to it.
        Ok((failing_for / 8).clamp(PAUSE_FIRST, PAUSE_MAX))
    }
}

/// Repeats `attempt` while it fails in a way that may pass, for up to `patience`.
pub async fn retry_for<T>(
    patience: Duration,
    attempt: impl AsyncFn() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut backoff = Backoff::new(patience);
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => backoff.pause_aloud(error).await?,
        }
    }
}
