//! Deletes partitions' folders without holding up the control thread.

use std::fs;
use std::path::PathBuf;

use foldhash::HashSet;
use tokio::task::spawn_blocking;

use crate::io::file::sync_path;
use crate::log::folder::{self, Retirement};

/// Frees the names of partitions' folders for good, and then begins to remove them.
pub async fn discard(folders: Vec<PathBuf>) {
    let retire_all = move || {
        let retire = |path: &PathBuf| folder::retire(path, Retirement::Deleted);
        let log_failure = |error| tracing::error!("cannot delete a partition: {error}");
        let retired: Vec<_> =
            folders.iter().filter_map(|path| retire(path).map_err(log_failure).ok()?).collect();
        // Or a power loss could bring one back beside a later replica in another data folder.
        for parent in retired.iter().filter_map(|path| path.parent()).collect::<HashSet<_>>() {
            if let Err(error) = sync_path(parent) {
                tracing::warn!("cannot flush {parent:?}: {error}");
            }
        }
        retired
    };
    remove_in_background(spawn_blocking(retire_all).await.unwrap_or_default());
}

/// Whatever a stop interrupts is found and removed at the next start.
pub fn remove_in_background(folders: Vec<PathBuf>) {
    spawn_blocking(move || {
        for folder in folders {
            if let Err(error) = fs::remove_dir_all(&folder) {
                tracing::warn!("cannot remove {folder:?}: {error}");
            }
        }
    });
}
