//! TLS over a core's socket. Records must pass through this process to be encrypted, so a file
//! range is read a step at a time, and a slow reader holds one step.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, ErrorKind, Write};

use bytes::{Buf, BytesMut};
use rustls::{CommonState, Connection};

use super::{Account, TURN_BYTES};
use crate::io::blocking::{self, Lane};
use crate::io::file::read_exact_at;
use crate::io::{Access, FileRange, Socket, ring};

const RECORD_BYTES: usize = 16 << 10;
const RECEIVED_BYTES_MAX: usize = 256 << 10;
/// While the core is short of memory, a step is one record.
const STEP_BYTES: usize = 256 << 10;

thread_local! {
    static RECEIVED: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(RECEIVED_BYTES_MAX));
    static STEP: RefCell<Vec<u8>> = RefCell::new(vec![0; STEP_BYTES]);
}

pub(super) struct Session {
    connection: RefCell<Connection>,
    /// Received when the reader had no more room, and not yet decrypted.
    leftover: RefCell<BytesMut>,
    /// Whether a read may bring something without the socket.
    has_unread: Cell<bool>,
}

/// What is left of a reply.
#[derive(Clone, Copy)]
struct Rest<'a> {
    memory: &'a [u8],
    files: &'a [(usize, FileRange)],
    memory_sent: usize,
    /// Of the first of `files`.
    range_sent: usize,
}

impl Session {
    /// A handshake that either side refuses fails with `InvalidData`.
    pub async fn open(mut connection: Connection, socket: &Socket) -> io::Result<Box<Self>> {
        connection.set_buffer_limit(None);
        let (connection, leftover) = (RefCell::new(connection), RefCell::default());
        let session = Box::new(Self { connection, leftover, has_unread: Cell::new(true) });
        loop {
            session.flush(socket).await?;
            if !session.inspect(CommonState::is_handshaking) {
                return Ok(session);
            }
            socket.readable().await;
            session.receive_with(socket, RECORD_BYTES, |connection, received| {
                while !received.is_empty() && connection.is_handshaking() {
                    decrypt(connection, received, socket)?;
                }
                Ok(())
            })?;
        }
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&CommonState) -> T) -> T {
        look(&self.connection.borrow())
    }

    pub fn has_unread(&self) -> bool {
        self.has_unread.get()
    }

    pub fn try_receive(
        &self,
        socket: &Socket,
        buffer: &mut BytesMut,
        bytes_max: usize,
    ) -> io::Result<Option<usize>> {
        let start = buffer.len();
        let end = start + bytes_max.min(buffer.capacity() - start);
        let mut is_over = false;
        let mut fill = |connection: &mut Connection, received: &mut &[u8]| {
            while buffer.len() < end && !is_over {
                let mut reader = connection.reader();
                match reader.fill_buf() {
                    Ok([]) => is_over = true,
                    Ok(plain) => {
                        let count = plain.len().min(end - buffer.len());
                        buffer.extend_from_slice(&plain[..count]);
                        reader.consume(count);
                    }
                    Err(_) if received.is_empty() => break,
                    Err(_) => decrypt(connection, received, socket)?,
                }
            }
            Ok(())
        };
        if self.has_unread.get() {
            let mut leftover = self.leftover.take();
            let mut rest = &leftover[..];
            fill(&mut self.connection.borrow_mut(), &mut rest)?;
            if !rest.is_empty() {
                leftover.advance(leftover.len() - rest.len());
                self.leftover.replace(leftover);
            }
        } else {
            // The excess is for the records' headers and tags.
            let wanted = (end - start + RECORD_BYTES / 4).min(RECEIVED_BYTES_MAX);
            match self.receive_with(socket, wanted, fill) {
                // Kafka's clients often close without a word, and frames have their lengths.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Some(0)),
                other => other?,
            }
        }
        let has_plain = || self.connection.borrow_mut().reader().fill_buf().is_ok();
        self.has_unread.set(!self.leftover.borrow().is_empty() || has_plain());
        Ok(Some(buffer.len() - start).filter(|&count| count > 0 || is_over))
    }

    /// Keeps what `consume` leaves.
    fn receive_with(
        &self,
        socket: &Socket,
        bytes_max: usize,
        consume: impl FnOnce(&mut Connection, &mut &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        RECEIVED.with_borrow_mut(|received| {
            received.clear();
            if socket.try_receive(received, bytes_max)? == Some(0) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let mut rest = &received[..];
            consume(&mut self.connection.borrow_mut(), &mut rest)?;
            self.leftover.replace(rest.into());
            Ok(())
        })
    }

    pub async fn send(
        &self,
        socket: &Socket,
        memory: &[u8],
        files: &[(usize, FileRange)],
        account: &Account,
    ) -> io::Result<()> {
        let mut rest = Rest { memory, files, memory_sent: 0, range_sent: 0 };
        let mut left = memory.len() + files.iter().map(|(_, it)| it.length).sum::<usize>();
        let mut bytes_since_turn = 0;
        while left > 0 {
            let held = account.spare(left.min(STEP_BYTES));
            let bytes_max = held.as_ref().map_or(RECORD_BYTES, |it| it.bytes());
            let (mut count, cold) = STEP.with_borrow_mut(|step| {
                let (count, cold) = rest.gather(&mut step[..bytes_max]);
                self.encrypt(&step[..count]).map(|()| (count, cold))
            })?;
            if let Some(FileRange { file, start, length }) = cold {
                let read = move || {
                    let mut bytes = vec![0; length];
                    read_exact_at(&file, &mut bytes, start, Access::Blocking).map(|()| bytes)
                };
                self.encrypt(&blocking::run(Lane::Foreground, read).await?)?;
                count += length;
            }
            self.flush(socket).await?;
            (left, bytes_since_turn) = (left - count, bytes_since_turn + count);
            if bytes_since_turn > TURN_BYTES {
                bytes_since_turn = 0;
                ring::take_turn().await;
            }
        }
        Ok(())
    }

    fn encrypt(&self, plain: &[u8]) -> io::Result<()> {
        self.connection.borrow_mut().writer().write_all(plain)
    }

    async fn flush(&self, mut socket: &Socket) -> io::Result<()> {
        while self.inspect(CommonState::wants_write) {
            let attempt = self.connection.borrow_mut().write_tls(&mut socket);
            match attempt {
                Err(error) if error.kind() == ErrorKind::WouldBlock => socket.writable().await?,
                other => drop(other?),
            }
        }
        Ok(())
    }

    /// Without waiting.
    pub fn say_goodbye(&self, mut socket: &Socket) {
        let mut connection = self.connection.borrow_mut();
        connection.send_close_notify();
        let _ = connection.write_tls(&mut socket);
    }
}

fn decrypt(
    connection: &mut Connection,
    received: &mut &[u8],
    mut socket: &Socket,
) -> io::Result<()> {
    if connection.read_tls(received)? == 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    connection.process_new_packets().map(drop).map_err(|error| {
        // The alert tells the peer why.
        let _ = connection.write_tls(&mut socket);
        io::Error::new(ErrorKind::InvalidData, error)
    })
}

impl Rest<'_> {
    /// Fills the start of `step`, and returns how much. If it stops at bytes that are not in
    /// memory, it returns those too, and counts them as taken.
    fn gather(&mut self, step: &mut [u8]) -> (usize, Option<FileRange>) {
        let mut count = 0;
        loop {
            let until = self.files.first().map_or(self.memory.len(), |(at, _)| *at);
            let copied = (until - self.memory_sent).min(step.len() - count);
            step[count..][..copied].copy_from_slice(&self.memory[self.memory_sent..][..copied]);
            (self.memory_sent, count) = (self.memory_sent + copied, count + copied);
            let Some((_, range)) = self.files.first().filter(|_| count < step.len()) else {
                return (count, None);
            };
            let start = range.start + self.range_sent as u64;
            let length = (range.length - self.range_sent).min(step.len() - count);
            self.range_sent += length;
            if self.range_sent == range.length {
                (self.files, self.range_sent) = (&self.files[1..], 0);
            }
            let room = &mut step[count..][..length];
            if read_exact_at(&range.file, room, start, Access::Cached).is_err() {
                return (count, Some(FileRange { start, length, ..range.clone() }));
            }
            count += length;
        }
    }
}
