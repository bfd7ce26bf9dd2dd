//! Cuts a connection's incoming bytes into frames, which share the receive buffer.
//!
//! Memory follows the bytes received: a buffer is never much larger than what the connection has
//! already sent, whatever size a frame declares.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

use super::Stream;
use crate::io::{Receive, buffers};

const LENGTH_BYTES: usize = size_of::<i32>();
const WINDOW_BYTES_MIN: usize = 4 << 10;
const WINDOW_BYTES_MAX: usize = 128 << 10;
/// A larger frame gets a buffer to itself, so that only its first few bytes are ever copied.
const SHARED_FRAME_BYTES_MAX: usize = 32 << 10;
/// A large frame's buffer is at most this many times the bytes that have earned it.
const GROWTH: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("a frame declares {declared} bytes, and socket.request.max.bytes is {bytes_max}")]
pub struct BadLength {
    declared: i32,
    bytes_max: usize,
}

pub struct Inbox {
    /// Empty while a receive has it.
    buffer: BytesMut,
    /// The size at which `buffer` was taken from the pool.
    buffer_bytes: usize,
    receiving: Option<Receive>,
    /// The size of a shared buffer. It follows how much each receive brings.
    window_bytes: usize,
    largest_frame_bytes: usize,
    frame_bytes_max: usize,
}

impl Inbox {
    pub fn new(frame_bytes_max: usize) -> Self {
        Self {
            buffer: buffers::take(WINDOW_BYTES_MIN),
            buffer_bytes: WINDOW_BYTES_MIN,
            receiving: None,
            window_bytes: WINDOW_BYTES_MIN,
            largest_frame_bytes: 0,
            frame_bytes_max,
        }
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
        if self.receiving.is_none() {
            let bytes_max = self.make_room();
            self.receiving =
                Some(stream.socket.receive(std::mem::take(&mut self.buffer), bytes_max));
        }
        let (received, buffer) = self.receiving.as_mut().expect("it was just ensured").await;
        (self.buffer, self.receiving) = (buffer, None);
        let received = received?;
        if received >= self.window_bytes / 2 {
            self.window_bytes = (self.window_bytes * 2).min(WINDOW_BYTES_MAX);
        } else if received < self.window_bytes / 16 {
            self.window_bytes = (self.window_bytes / 2).max(WINDOW_BYTES_MIN);
        }
        Ok(received)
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

    /// Returns the most that the next receive should bring.
    fn make_room(&mut self) -> usize {
        let held = self.buffer.len();
        let frame = self.next_frame_bytes().ok().flatten().unwrap_or(0);
        if frame > SHARED_FRAME_BYTES_MAX {
            let earned = GROWTH * held.max(self.largest_frame_bytes).max(SHARED_FRAME_BYTES_MAX);
            let wanted = frame.min(earned);
            if self.buffer.capacity()
                < wanted.min(2 * held).max(self.largest_frame_bytes.min(wanted))
            {
                self.move_to_buffer(wanted + LENGTH_BYTES);
            }
            // The next frame's length comes along, so that it too goes straight to its own buffer.
            return frame + LENGTH_BYTES - held;
        }
        let size = self.window_bytes.max(frame);
        let needed = if frame > 0 { frame } else { size / 2 };
        if self.buffer.capacity() < needed || self.buffer_bytes > 4 * size {
            self.move_to_buffer(size);
        }
        usize::MAX
    }

    fn move_to_buffer(&mut self, bytes_min: usize) {
        let size = bytes_min.next_power_of_two();
        let mut buffer = buffers::take(size);
        buffer.extend_from_slice(&self.buffer);
        let old = std::mem::replace(&mut self.buffer, buffer);
        buffers::give_back(std::mem::replace(&mut self.buffer_bytes, size), old);
    }
}
