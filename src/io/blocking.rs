//! Work that may block or run long, moved to helper threads. They inherit the core's pinning.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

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
/// Leaves a thread about a tenth of a busy core: little, but enough that its work ends.
const ASIDE_NICENESS: i32 = 10;

thread_local! {
    static LANES: [Arc<Semaphore>; 3] = THREADS_MAX.map(|it| Arc::new(Semaphore::new(it)));
}

/// Runs `work` once the lane has a free thread. Callers queue in order.
pub async fn run<T: Send + 'static>(lane: Lane, work: impl FnOnce() -> T + Send + 'static) -> T {
    let threads = LANES.with(|lanes| Arc::clone(&lanes[lane as usize]));
    let permit = threads.acquire_owned().await.expect("lanes are never closed");
    // The work goes on if the caller is dropped, so it keeps the permit.
    match tokio::task::spawn_blocking(move || (work(), drop(permit)).0).await {
        Ok(value) => value,
        Err(error) => panic::resume_unwind(error.into_panic()),
    }
}

/// Runs long `work` at a low priority. The thread is its own, since a priority cannot be raised
/// again.
pub async fn run_aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (done, outcome) = oneshot::channel();
    std::thread::Builder::new().name("aside".to_owned()).spawn(move || {
        // On Linux this is the thread's alone. If it is refused, the work only gives way less.
        let _ = rustix::process::nice(ASIDE_NICENESS);
        let _ = done.send(panic::catch_unwind(AssertUnwindSafe(work)));
    })?;
    Ok(outcome.await.expect("the thread answers").unwrap_or_else(|it| panic::resume_unwind(it)))
}
