//! Sends a file range to a socket without bringing its bytes into this process.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use io_uring::opcode;
use io_uring::types::Fd;
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::blocking::{self, Lane};
use super::{FileRange, Socket, driver};

/// `sendfile` passes pages through a pipe of 64 KiB and pushes each pipeful by itself. From this
/// size on, a larger pipe is worth the second system call.
const SPLICED_BYTES_MIN: usize = 128 << 10;
/// The default of `fs.pipe-max-size`.
const PIPE_BYTES: usize = 1 << 20;
/// On each core. A slow reader keeps one while it waits.
const PIPES_MAX: usize = 8;
/// Pages that are being read ahead count as cached, and yet are waited for. So a reader that has
/// met the disk, or waited this long, keeps to the ring for `COLD_SPELL`.
const STALL: Duration = Duration::from_millis(1);
const COLD_SPELL: Duration = Duration::from_millis(500);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _counted: Rc<()>,
}

#[derive(Default)]
struct Pipes {
    /// All empty.
    spares: Vec<Rc<Pipe>>,
    count: Rc<()>,
}

thread_local! {
    static PIPES: RefCell<Pipes> = RefCell::default();
}

impl Pipes {
    fn take(&mut self) -> Option<Rc<Pipe>> {
        if !self.spares.is_empty() || Rc::strong_count(&self.count) > PIPES_MAX {
            return self.spares.pop();
        }
        let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC).ok()?;
        // Past `fs.pipe-user-pages-soft` this is refused. A small pipe works, in more steps.
        let _ = pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
        Some(Rc::new(Pipe { reader, writer, _counted: Rc::clone(&self.count) }))
    }
}

impl Socket {
    /// Pages in memory go from the core, since a hand-off costs more than moving them.
    pub async fn send_file(&self, range: &FileRange) -> io::Result<()> {
        let mut rest = range.clone();
        while rest.length > 0 {
            let step = FileRange { length: rest.length.min(PIPE_BYTES), ..rest.clone() };
            let is_warm = self.is_warm(&step);
            let wants_pipe =
                if is_warm { step.length >= SPLICED_BYTES_MIN } else { driver::has_ring() };
            let sent = match wants_pipe.then(|| PIPES.with_borrow_mut(Pipes::take)).flatten() {
                Some(pipe) => self.splice(pipe, &step, is_warm, rest.length).await?,
                None => {
                    let stream = Arc::clone(&self.stream);
                    let FileRange { file, mut start, length } = step;
                    let send =
                        move || rustix::fs::sendfile(stream, file, Some(&mut start.0), length);
                    let attempt = match is_warm {
                        true => self.timed(send),
                        false => Box::pin(blocking::run(Lane::Foreground, send)).await,
                    };
                    self.sent_or_wait(attempt).await?
                }
            };
            (rest.start, rest.length) = (rest.start + sent as u64, rest.length - sent);
        }
        Ok(())
    }

    fn is_warm(&self, range: &FileRange) -> bool {
        if !range.is_cached() {
            self.cold_until.set(Some(Instant::now() + COLD_SPELL));
        } else if self.cold_until.get().is_some_and(|until| until < Instant::now()) {
            self.cold_until.set(None);
        }
        self.cold_until.get().is_none()
    }

    fn timed<T>(&self, read: impl FnOnce() -> T) -> T {
        let (started, outcome) = (Instant::now(), read());
        if started.elapsed() > STALL {
            self.cold_until.set(Some(started + COLD_SPELL));
        }
        outcome
    }

    /// Sends the start of `step`, and returns how much.
    async fn splice(
        &self,
        pipe: Rc<Pipe>,
        step: &FileRange,
        is_warm: bool,
        bytes_left: usize,
    ) -> io::Result<usize> {
        let filled = self.fill(&pipe, step, is_warm).await?;
        let flags = if filled < bytes_left { SpliceFlags::MORE } else { SpliceFlags::empty() };
        let mut in_pipe = filled;
        while in_pipe > 0 {
            let attempt = pipe::splice(&pipe.reader, None, &*self.stream, None, in_pipe, flags);
            in_pipe -= self.sent_or_wait(attempt).await?;
        }
        PIPES.with_borrow_mut(|pipes| pipes.spares.push(pipe));
        Ok(filled)
    }

    /// Moves the start of `range` into the empty pipe, and returns how much.
    async fn fill(&self, pipe: &Rc<Pipe>, range: &FileRange, is_warm: bool) -> io::Result<usize> {
        let filled = if is_warm {
            let (from, flags) = (Some(&mut { range.start.0 }), SpliceFlags::empty());
            self.timed(|| {
                pipe::splice(&*range.file, from, &pipe.writer, None, range.length, flags)
            })?
        } else {
            let (from, to) = (Fd(range.file.as_raw_fd()), Fd(pipe.writer.as_raw_fd()));
            let entry =
                opcode::Splice::new(from, range.start.0 as i64, to, -1, range.length as u32);
            let held = (Arc::clone(&range.file), Rc::clone(pipe));
            // SAFETY: the file and the pipe are held.
            unsafe { driver::submit(entry.build(), held) }.await.0?
        };
        if filled == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(filled) }
    }
}
