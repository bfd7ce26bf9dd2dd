//! SIGINT and SIGTERM as a flag, for work that blocks and must tidy up after itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::signals::Signals;

/// What a shell reports for a command that Ctrl-C ended.
pub const EXIT_INTERRUPTED: u8 = 130;

pub static STOP: AtomicBool = AtomicBool::new(false);

pub fn listen() -> anyhow::Result<()> {
    let runtime = crate::runtime()?;
    let mut signals = {
        let _context = runtime.enter();
        Signals::listen()?
    };
    thread::spawn(move || {
        runtime.block_on(signals.next());
        STOP.store(true, Ordering::Relaxed);
    });
    Ok(())
}

pub fn is_asked() -> bool {
    STOP.load(Ordering::Relaxed)
}

pub fn check() -> anyhow::Result<()> {
    anyhow::ensure!(!is_asked(), "stopped by a signal");
    Ok(())
}
