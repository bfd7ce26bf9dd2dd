//! Work that may block or run long, moved to helper threads. They inherit the core's pinning.

use std::rc::Rc;

use tokio::sync::Semaphore;

/// Each lane has threads of its own, so that a long flush never delays a segment roll.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    /// Short disk work that a request waits for.
    Foreground,
    /// Flushes, checkpoints and deletions.
    Background,
    /// Large decompressions. One at a time, which bounds their memory.
    Codec,
}

const THREADS_MAX: [usize; 3] = [8, 4, 1];

thread_local! {
    static LANES: Rc<[Semaphore; 3]> = Rc::new(THREADS_MAX.map(Semaphore::new));
}

/// Runs `work` once the lane has a free thread. Callers queue in order.
pub async fn run<T: Send + 'static>(lane: Lane, work: impl FnOnce() -> T + Send + 'static) -> T {
    let lanes = LANES.with(Rc::clone);
    let _permit = lanes[lane as usize].acquire().await.expect("lanes are never closed");
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
