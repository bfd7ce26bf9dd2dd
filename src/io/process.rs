//! Process-wide settings that a broker needs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// They take 8 bytes each of the kernel's memory.
const DESCRIPTOR_TABLE_ENTRIES: usize = 1 << 17;

/// Raises the soft limit on open files to the hard one, as the JVM does. Returns the limit.
pub fn raise_open_file_limit() -> Option<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the old limit stands, and is the one returned.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current
}

pub fn open_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Once a process has threads, each doubling of its table of descriptors stalls the thread that
/// causes it for an RCU grace period, which is tens of milliseconds. So call this before it has any.
pub fn grow_descriptor_table() {
    let highest = open_file_limit().min(DESCRIPTOR_TABLE_ENTRIES).saturating_sub(1);
    // If this is refused, the table grows when it must.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest as i32);
}

/// Makes a write past the file-size limit an error, like a full disk, instead of a fatal signal.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
