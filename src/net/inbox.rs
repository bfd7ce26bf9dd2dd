//! Cuts a connection's incoming bytes into frames, which share the receive buffer.
//!
//! Memory follows the bytes received: a buffer is never much larger than what the connection has
//! already sent, whatever size a frame declares.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

use super::{Account, Held, Stream};
use crate::io::buffers;

const LENGTH_BYTES: usize = size_of::<i32>();
const WINDOW_BYTES_MIN: usize = 4 << 10;
const WINDOW_BYTES_MAX: usize = 128 << 10;
/// A larger frame gets a buffer to itself, so that only its first few bytes are ever copied.
const SHARED_FRAME_BYTES_MAX: usize = 32 << 10;
/// A large frame's buffer is at most this many times the bytes that have earned it.
const GROWTH: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("a frame declares {declared} bytes, and the limit is {bytes_max}")]
pub struct BadLength {
    declared: i32,
    bytes_max: usize,
}

pub struct Inbox {
    buffer: BytesMut,
    /// The size at which `buffer` was taken from the pool. Zero while it rests.
    held: Held,
    /// The size of a shared buffer. It follows how much each receive brings.
    window_bytes: usize,
    largest_frame_bytes: usize,
    pub frame_bytes_max: usize,
}

impl Inbox {
    pub fn new(frame_bytes_max: usize, account: &Account) -> Self {
        Self {
            buffer: BytesMut::new(),
            held: account.force(0),
            window_bytes: WINDOW_BYTES_MIN,
            largest_frame_bytes: 0,
            frame_bytes_max,
        }
    }

    /// What `take_frame` would return.
    pub fn peek_frame(&self) -> Result<Option<&[u8]>, BadLength> {
        Ok(self.next_frame_bytes()?.and_then(|size| self.buffer.get(LENGTH_BYTES..size)))
    }

    /// The next whole frame, without its length.
    pub fn take_frame(&mut self) -> Result<Option<Bytes>, BadLength> {
        let Some(size) = self.next_frame_bytes()?.filter(|&size| size <= self.buffer.len()) else {
            return Ok(None);
        };
        self.largest_frame_bytes = self.largest_frame_bytes.max(size);
        if size > SHARED_FRAME_BYTES_MAX {
            self.window_bytes = WINDOW_BYTES_MIN;
        }
        self.buffer.advance(LENGTH_BYTES);
        Ok(Some(self.buffer.split_to(size - LENGTH_BYTES).freeze()))
    }

    /// Waits for more bytes, and returns how many came: zero at the end of the stream. Call it only
    /// after `take_frame` has returned `None`. If it is cancelled, the next call carries on.
    pub async fn receive(&mut self, stream: &Stream) -> io::Result<usize> {
        let received = loop {
            stream.readable().await;
            let (new_size, bytes_max) = self.plan();
            if let Some(size) = new_size {
                let held = self.held.account().hold(size.next_power_of_two()).await;
                self.move_to_buffer(held);
            }
            if let Some(received) = stream.try_receive(&mut self.buffer, bytes_max)? {
                break received;
            }
        };
        if received >= self.window_bytes / 2 {
            self.window_bytes = (self.window_bytes * 2).min(WINDOW_BYTES_MAX);
        } else if received < self.window_bytes / 16 {
            self.window_bytes = (self.window_bytes / 2).max(WINDOW_BYTES_MIN);
        }
        Ok(received)
    }

    /// Gives the buffer back if it is empty, so that a quiet connection holds none.
    pub fn rest(&mut self) {
        if self.buffer.is_empty() && self.held.bytes() > 0 {
            buffers::give_back(self.held.bytes(), std::mem::take(&mut self.buffer));
            self.held = self.held.account().force(0);
        }
    }

    /// With its length.
    fn next_frame_bytes(&self) -> Result<Option<usize>, BadLength> {
        let Some(&length) = self.buffer.first_chunk() else { return Ok(None) };
        let (declared, bytes_max) = (i32::from_be_bytes(length), self.frame_bytes_max);
        match usize::try_from(declared) {
            Ok(size) if size <= bytes_max => Ok(Some(LENGTH_BYTES + size)),
            _ => Err(BadLength { declared, bytes_max }),
        }
    }

    /// The least size of the buffer to move to, if any, and the most that a receive should bring.
    fn plan(&self) -> (Option<usize>, usize) {
        let (held, capacity) = (self.buffer.len(), self.buffer.capacity());
        let frame = self.next_frame_bytes().ok().flatten().unwrap_or(0);
        if frame > SHARED_FRAME_BYTES_MAX {
            let earned = GROWTH * held.max(self.largest_frame_bytes).max(SHARED_FRAME_BYTES_MAX);
            let wanted = frame.min(earned);
            let is_short =
                capacity < wanted.min(2 * held).max(self.largest_frame_bytes.min(wanted));
            // The next frame's length comes along, so that it too goes straight to its own buffer.
            return (is_short.then_some(wanted + LENGTH_BYTES), frame + LENGTH_BYTES - held);
        }
        let size = self.window_bytes.max(frame);
        let needed = if frame > 0 { frame } else { size / 2 };
        ((capacity < needed || self.held.bytes() > 4 * size).then_some(size), usize::MAX)
    }

    fn move_to_buffer(&mut self, held: Held) {
        let mut buffer = buffers::take(held.bytes());
        buffer.extend_from_slice(&self.buffer);
        let old = std::mem::replace(&mut self.buffer, buffer);
        match std::mem::replace(&mut self.held, held).bytes() {
            0 => {}
            size => buffers::give_back(size, old),
        }
    }
}
