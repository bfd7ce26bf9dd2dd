//! Proof that a broker has lost nothing of what it wrote, kept in a file in each data folder.
//!
//! The file names the processes whose writes the folder holds in full. That is believed after a
//! clean stop, or if the page cache has survived: the same boot, the same mount, and no write error.
//! A process writes the file before it touches a log, and so before it registers. The file covers
//! every epoch of that process, so no moment of death leaves it wrong.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx, syncfs};
use serde::{Deserialize, Serialize};

use super::ClusterError;
use crate::io::file::{optional, replace, sync_path};
use crate::types::{FolderId, Incarnation};

const FILE: &str = "ringroad-intact.json";
const FORMAT_VERSION: u32 = 1;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// From Linux 6.8. The older kind of mount id is used again after an unmount.
const MOUNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

#[derive(Serialize, Deserialize)]
struct Statement {
    version: u32,
    incarnations: Vec<Incarnation>,
    /// All of the node's, so that one that has been dropped is missed.
    folders: Vec<FolderId>,
    /// `None` after a clean stop.
    cache: Option<Cache>,
}

/// What unflushed writes depend on.
#[derive(PartialEq, Serialize, Deserialize)]
struct Cache {
    boot_id: String,
    mount_id: u64,
    device: (u32, u32),
    /// These two tell the folder from a copy that has been put in its place.
    inode: u64,
    created: (i64, u32),
}

impl Cache {
    fn under(folder: &Path) -> io::Result<Self> {
        let wanted = StatxFlags::INO | StatxFlags::BTIME | StatxFlags::MNT_ID | MOUNT_ID_UNIQUE;
        let stat = statx(CWD, folder, AtFlags::empty(), wanted)?;
        Ok(Self {
            boot_id: fs::read_to_string(BOOT_ID)?.trim().to_owned(),
            mount_id: stat.stx_mnt_id,
            device: (stat.stx_dev_major, stat.stx_dev_minor),
            inode: stat.stx_ino,
            created: (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec),
        })
    }
}

/// Every method blocks on the disk but `vouches_for`.
pub(super) struct Evidence {
    folders: Vec<(FolderId, PathBuf)>,
    /// Empty for good after a write error.
    incarnations: Mutex<Vec<Incarnation>>,
}

impl Evidence {
    /// `last` is the process that the metadata has registered under this node's id, unless it is
    /// known already that some of its data is gone.
    pub(super) fn renew(
        folders: Vec<(FolderId, PathBuf)>,
        last: Option<Incarnation>,
        own: Incarnation,
    ) -> Result<Self, ClusterError> {
        let evidence = Self { folders, incarnations: Mutex::default() };
        let proves = |&last: &_| evidence.paths().all(|it| evidence.proves(it, last) == Some(true));
        *evidence.incarnations() = last.filter(proves).into_iter().chain([own]).collect();
        evidence.write(|folder| Cache::under(folder).map(Some))?;
        Ok(evidence)
    }

    pub(super) fn vouches_for(&self, incarnation: Incarnation) -> bool {
        self.incarnations().contains(&incarnation)
    }

    /// The last process's writes are not all there after all.
    pub(super) fn keep_only(&self, own: Incarnation) -> Result<(), ClusterError> {
        self.incarnations().retain(|&it| it == own);
        self.write(|folder| Cache::under(folder).map(Some))
    }

    /// Call it only once every log is flushed and closed.
    pub(super) fn record_clean_stop(&self) -> Result<(), ClusterError> {
        self.write(|_| Ok(None))
    }

    /// Needs no sync: if the removal is lost with the page cache, the file is not believed anyway.
    pub(super) fn void(&self) {
        if std::mem::take(&mut *self.incarnations()).is_empty() {
            return;
        }
        // One missing file is enough, and the folder that failed may well refuse.
        if self.paths().filter(|folder| fs::remove_file(folder.join(FILE)).is_ok()).count() == 0 {
            tracing::error!(
                "cannot remove {FILE} after a write error; do so before the next start"
            );
        }
    }

    fn proves(&self, folder: &Path, incarnation: Incarnation) -> Option<bool> {
        let statement: Statement =
            serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()?;
        let survived = |cache: &Cache| {
            // The sync reports write-back errors that the dead process never saw.
            Cache::under(folder).is_ok_and(|now| now == *cache)
                && File::open(folder).is_ok_and(|folder| syncfs(folder).is_ok())
        };
        Some(
            statement.version == FORMAT_VERSION
                && statement.incarnations.contains(&incarnation)
                && statement.folders.iter().all(|id| self.folders.iter().any(|it| it.0 == *id))
                && statement.cache.as_ref().is_none_or(survived),
        )
    }

    fn write(
        &self,
        cache: impl Fn(&Path) -> io::Result<Option<Cache>>,
    ) -> Result<(), ClusterError> {
        for folder in self.paths() {
            let written = cache(folder).and_then(|cache| {
                let statement = Statement {
                    version: FORMAT_VERSION,
                    incarnations: self.incarnations().clone(),
                    folders: self.folders.iter().map(|(id, _)| *id).collect(),
                    cache,
                };
                replace(folder, FILE, &serde_json::to_vec_pretty(&statement)?)
            });
            // On a full disk the node can do without, so long as no older statement is left.
            if let Err(error) = written {
                tracing::warn!("cannot write {FILE} in {folder:?}: {error}");
                void_evidence(folder)
                    .map_err(|cause| ClusterError::Evidence { path: folder.join(FILE), cause })?;
            }
        }
        Ok(())
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|(_, path)| path.as_path())
    }

    fn incarnations(&self) -> MutexGuard<'_, Vec<Incarnation>> {
        self.incarnations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Call it before taking anything out of a stopped node's data folder.
pub fn void_evidence(data_folder: &Path) -> io::Result<()> {
    optional(fs::remove_file(data_folder.join(FILE)))?;
    sync_path(data_folder)
}
