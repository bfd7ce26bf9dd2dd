//! Keeps a file in the kernel's memory without a descriptor.
//!
//! When writing back fails, the kernel notes that on the inode, for the next `fsync` by anybody. It
//! may forget an inode that nobody holds, and the failure with it. A mapping holds the inode.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The kernel's default for `vm.max_map_count`.
const USUAL_MAPPINGS_MAX: usize = 65_530;

/// Half of what the process may have, since the allocator and the threads need mappings too.
static ANCHORS_MAX: LazyLock<usize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    limit.and_then(|it| it.trim().parse().ok()).unwrap_or(USUAL_MAPPINGS_MAX) / 2
});
static ANCHORS: AtomicUsize = AtomicUsize::new(0);

/// The address of a mapping of one page, which can be neither read nor written.
#[derive(Debug)]
pub struct Anchor(usize);

impl Anchor {
    /// `None` if there are too many, or the file cannot be mapped.
    pub fn new(file: &File) -> Option<Self> {
        let mut address = libc::MAP_FAILED;
        if ANCHORS.fetch_add(1, Ordering::Relaxed) < *ANCHORS_MAX {
            let (anywhere, file) = (std::ptr::null_mut(), file.as_raw_fd());
            // SAFETY: the kernel chooses a free address, and nothing ever goes there.
            address =
                unsafe { libc::mmap(anywhere, 1, libc::PROT_NONE, libc::MAP_SHARED, file, 0) };
        }
        if address == libc::MAP_FAILED {
            ANCHORS.fetch_sub(1, Ordering::Relaxed);
            return None;
        }
        Some(Self(address.addr()))
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        // SAFETY: the mapping is this anchor's alone, and nothing points into it.
        unsafe { libc::munmap(std::ptr::without_provenance_mut(self.0), 1) };
        ANCHORS.fetch_sub(1, Ordering::Relaxed);
    }
}
