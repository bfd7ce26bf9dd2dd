//! The store's one file. Its name carries the format version, so that a newer store is refused
//! without being opened, and it gets that name only once it is whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use redb::{BackendError, StorageBackend};
use rustix::fs::{FallocateFlags, fallocate};

use super::StoreError;

pub(super) const FORMAT_VERSION: u32 = 3;
/// A store stays at this until it needs more, so that an upgrade can be undone until then.
const FIRST_FORMAT: u32 = 1;
/// Room held beyond the file's end, so that a topic can still be deleted, or its retention cut,
/// once records have filled the disk.
const RESERVE_BYTES: u64 = 4 << 20;

/// Whether `dir` holds a store, of any version.
pub fn exists(dir: &Path) -> io::Result<bool> {
    Ok(newest_version(dir)?.is_some())
}

/// Makes `dir` and a store in it. A crash midway leaves no store.
pub(super) fn create(
    dir: &Path,
    format: impl FnOnce(StoreFile) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    fs::create_dir_all(dir)?;
    let partial = dir.join("quorum.partial");
    let file = File::options().read(true).write(true).create(true).truncate(true).open(&partial)?;
    format(StoreFile(file))?;
    fs::rename(partial, path(dir, FIRST_FORMAT))?;
    for folder in fs::canonicalize(dir)?.ancestors().take(2) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// Makes older releases refuse the store, if they cannot read `format`. It may be open.
pub(super) fn raise_format(dir: &Path, format: u32) -> io::Result<()> {
    if let Some(old) = newest_version(dir)?.filter(|&old| old < format) {
        fs::rename(path(dir, old), path(dir, format))?;
        File::open(dir)?.sync_all()?;
    }
    Ok(())
}

pub(super) fn path(dir: &Path, format: u32) -> PathBuf {
    dir.join(format!("quorum-v{format}.redb"))
}

pub(super) fn newest_version(dir: &Path) -> io::Result<Option<u32>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    let version = |name: &str| name.strip_prefix("quorum-v")?.strip_suffix(".redb")?.parse().ok();
    let mut newest = None;
    for entry in entries {
        newest = newest.max(entry?.file_name().to_str().and_then(version));
    }
    Ok(newest)
}

/// Takes no lock: the node has locked the data folder.
#[derive(Debug)]
pub(super) struct StoreFile(File);

impl StoreFile {
    pub(super) fn open(dir: &Path) -> Result<Self, StoreError> {
        let version = newest_version(dir)?.unwrap_or(FIRST_FORMAT);
        if version > FORMAT_VERSION {
            return Err(StoreError::Newer(version));
        }
        let file = Self(File::options().read(true).write(true).open(path(dir, version))?);
        match file.0.metadata()?.len() {
            // `redb` would take it for a new store, and every topic would be forgotten.
            0 => return Err(StoreError::Damaged("its file is empty".to_owned())),
            len => file.reserve(len),
        }
        Ok(file)
    }

    fn reserve(&self, len: u64) {
        // Without the reserve the store still works, and a write that finds no room reports it.
        let _ = fallocate(&self.0, FallocateFlags::KEEP_SIZE, 0, len + RESERVE_BYTES);
    }
}

impl StorageBackend for StoreFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)?;
        self.reserve(len);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}
