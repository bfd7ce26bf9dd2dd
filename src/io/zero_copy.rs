//! Sends a file range to a socket without bringing its bytes into this process.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use io_uring::opcode;
use io_uring::types::Fd;
use rustix::io::Errno;
use rustix::pipe::{self, PipeFlags};

use super::{FileRange, Socket, ring};

/// Below this, the hand-offs to the ring's workers cost more than the transfer.
const SPLICE_BYTES_MIN: usize = 512 << 10;
/// The default of `fs.pipe-max-size`.
const PIPE_BYTES: usize = 1 << 20;
const SPARE_PIPES_MAX: usize = 8;

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

thread_local! {
    /// All empty.
    static SPARE_PIPES: RefCell<Vec<Rc<Pipe>>> = RefCell::default();
}

fn take_pipe() -> io::Result<Rc<Pipe>> {
    if let Some(pipe) = SPARE_PIPES.with_borrow_mut(Vec::pop) {
        return Ok(pipe);
    }
    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // Past `fs.pipe-user-pages-soft` this is refused. A small pipe works, in more steps.
    let _ = pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
    Ok(Rc::new(Pipe { reader, writer }))
}

impl Socket {
    /// Never blocks the core: `sendfile` is used only for pages that are in memory.
    pub async fn send_file(&self, range: &FileRange) -> io::Result<()> {
        let mut rest = range.clone();
        while rest.length > 0 && rest.length < SPLICE_BYTES_MIN && rest.is_cached() {
            let from = Some(&mut rest.start.0);
            let attempt = rustix::fs::sendfile(&*self.stream, &*rest.file, from, rest.length);
            rest.length -= self.sent_or_wait(attempt).await?;
        }
        if rest.length > 0 { self.splice(rest).await } else { Ok(()) }
    }

    async fn splice(&self, mut rest: FileRange) -> io::Result<()> {
        let pipe = take_pipe()?;
        while rest.length > 0 {
            let mut in_pipe = fill(&pipe, &rest).await?;
            rest.start = rest.start + in_pipe as u64;
            rest.length -= in_pipe;
            while in_pipe > 0 {
                in_pipe -= self.sent_or_wait(self.drain(&pipe, in_pipe).await).await?;
            }
        }
        SPARE_PIPES.with_borrow_mut(|spares| {
            if spares.len() < SPARE_PIPES_MAX {
                spares.push(pipe);
            }
        });
        Ok(())
    }

    async fn drain(&self, pipe: &Rc<Pipe>, length: usize) -> Result<usize, Errno> {
        let (from, to) = (Fd(pipe.reader.as_raw_fd()), Fd(self.stream.as_raw_fd()));
        let entry = opcode::Splice::new(from, -1, to, -1, length as u32).build();
        // SAFETY: the pipe and the socket are held.
        let (result, _) = unsafe { ring::submit(entry, (pipe.clone(), self.stream.clone())) }.await;
        result.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

/// Moves the start of `range` into the empty pipe, and returns how much.
async fn fill(pipe: &Rc<Pipe>, range: &FileRange) -> io::Result<usize> {
    let (from, to) = (Fd(range.file.as_raw_fd()), Fd(pipe.writer.as_raw_fd()));
    let length = range.length.min(PIPE_BYTES) as u32;
    let entry = opcode::Splice::new(from, range.start.0 as i64, to, -1, length).build();
    // SAFETY: the file and the pipe are held.
    match unsafe { ring::submit(entry, (Arc::clone(&range.file), Rc::clone(pipe))) }.await.0? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        moved => Ok(moved),
    }
}
