//! Notices a data folder that has failed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// How often a member of a cluster looks whether its data folders are still there.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Waits until one of `folders` is gone or takes no writes. Without this, a partition would find
/// out only at its next write or roll.
pub async fn next_failure(folders: Vec<(usize, PathBuf)>) -> (usize, io::Error) {
    let folders: Arc<[_]> = folders.into();
    loop {
        sleep(PROBE_INTERVAL).await;
        let folders = Arc::clone(&folders);
        let probe = |(at, path): &(usize, PathBuf)| {
            rustix::fs::access(path, rustix::fs::Access::WRITE_OK).err().map(|it| (*at, it.into()))
        };
        if let Ok(Some(failure)) = spawn_blocking(move || folders.iter().find_map(probe)).await {
            return failure;
        }
    }
}
