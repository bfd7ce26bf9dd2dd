//! Files outside the ring: reads that refuse to block, and small files replaced atomically.

use std::fs::{self, File};
use std::io::{self, IoSliceMut, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, ReadWriteFlags};

use crate::types::Position;

/// `cachestat`, from Linux 6.5, has this number on every architecture that Rust supports well.
const SYS_CACHESTAT: libc::c_long = 451;

/// Bytes already written. Holding a range keeps its file readable, even after deletion.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<File>,
    pub start: Position,
    pub length: usize,
}

impl FileRange {
    /// Whether every page is in memory. False where the kernel will not say.
    pub(super) fn is_cached(&self) -> bool {
        let range = [self.start.0, self.length as u64];
        let mut counts = [0u64; 5];
        // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
        let result = unsafe {
            libc::syscall(
                SYS_CACHESTAT,
                self.file.as_raw_fd(),
                &raw const range,
                &raw mut counts,
                0,
            )
        };
        let page = rustix::param::page_size() as u64;
        result == 0 && counts[0] >= (range[0] + range[1]).div_ceil(page) - range[0] / page
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// For a core's own thread: fails with `WouldBlock` rather than wait for the disk.
    Cached,
    Blocking,
}

/// Opens an existing file for reading and writing. Before Linux 5.12, only `Blocking` can.
pub fn open(path: &Path, access: Access) -> io::Result<File> {
    if access == Access::Blocking {
        return File::options().read(true).write(true).open(path);
    }
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let opened = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
    // The blocking call says what is wrong, if anything is.
    opened.map(File::from).map_err(|_| io::ErrorKind::WouldBlock.into())
}

pub fn read_exact_at(file: &File, out: &mut [u8], at: Position, access: Access) -> io::Result<()> {
    if access == Access::Blocking {
        return file.read_exact_at(out, at.0);
    }
    let wanted = out.len();
    match rustix::io::preadv2(file, &mut [IoSliceMut::new(out)], at.0, ReadWriteFlags::NOWAIT) {
        Ok(read) if read == wanted => Ok(()),
        Ok(_) | Err(Errno::AGAIN | Errno::OPNOTSUPP) => Err(io::ErrorKind::WouldBlock.into()),
        Err(error) => Err(error.into()),
    }
}

/// Makes a file's contents, or a folder's entries, survive a power loss.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// After a crash at any point, `folder/name` holds all of its old contents or all of `contents`.
pub fn replace(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let draft = folder.join(format!("{name}.tmp"));
    let mut file = File::create(&draft)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    sync_path(folder)
}

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether `error` is a shortage of space or descriptors, which passes, and not a fault.
pub fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::NOSPC, Errno::DQUOT, Errno::FBIG, Errno::MFILE, Errno::NFILE];
    Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}
