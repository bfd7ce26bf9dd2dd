//! Defends `kafka-protocol`'s decoders, which reserve whatever array length a peer declares.
//!
//! A buffer cannot tell an array length from any other number, so it shows the decoder a small
//! stand-in for each number too large to be an honest length, and watches what happens next:
//! - bytes are taken: it was a byte length, and the true length is used;
//! - elements are read: they run out before the stand-in does, and decoding fails;
//! - neither: it was a plain value. The message is then known to be safe, and is decoded again
//!   without the guard.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::WireError;

/// Bounds the memory and time that one message takes. A fetch of 100,000 partitions needs 700,000.
pub(super) const READS_MAX: usize = 1 << 20;
/// Numbers up to this pass untouched, so that a Produce with its usual timeout is decoded once.
/// As an array length it reserves a few megabytes, untouched and at once freed.
const HARMLESS_MAX: usize = 32_768;
/// The stand-in for a large varint: one byte, or one element, in the compact encodings.
const VARINT_STAND_IN: u8 = 2;

/// Decodes a `T` from the front of `bytes`. Its strings and records share `bytes`' memory.
pub fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, WireError> {
    let mut guard = Guard { bytes: bytes.clone(), reads_left: READS_MAX, hidden: None, lies: 0 };
    let guarded = T::decode(&mut guard, version);
    let outcome = match guarded {
        Err(_) if guard.reads_left == 0 => return Err(WireError::TooManyFields),
        Ok(_) if guard.owes_bytes() => return Err(WireError::Malformed("bad length".to_owned())),
        Ok(_) if guard.lies > 0 => T::decode(bytes, version),
        outcome => {
            *bytes = guard.bytes;
            outcome
        }
    };
    outcome.map_err(|error| WireError::Malformed(error.to_string()))
}

/// By how much the number just read exceeds its stand-in.
#[derive(Clone, Copy)]
enum Hidden {
    Int(usize),
    /// No plain value is a varint, so anything but taking bytes next is an error.
    Varint(usize),
}

struct Guard {
    bytes: Bytes,
    reads_left: usize,
    hidden: Option<Hidden>,
    /// Stand-ins that did not turn out to be byte lengths.
    lies: usize,
}

impl Guard {
    /// An array longer than this cannot be read to its end: each element takes a byte and a read.
    fn honest_max(&self) -> usize {
        self.bytes.len().min(self.reads_left).max(HARMLESS_MAX)
    }

    fn owes_bytes(&self) -> bool {
        matches!(self.hidden, Some(Hidden::Varint(_)))
    }

    fn require(&self, requested: usize) -> Result<(), TryGetError> {
        let available = self.remaining();
        if available < requested { Err(TryGetError { requested, available }) } else { Ok(()) }
    }

    /// The value and width of the varint ahead, as the decoder would read it.
    fn peek_varint(&self) -> (usize, usize) {
        let (mut value, mut width) = (0u32, 0);
        for &byte in self.bytes.iter().take(5) {
            value |= u32::from(byte & 0x7f) << (7 * width);
            width += 1;
            if byte < 0x80 {
                break;
            }
        }
        (value as usize, width)
    }
}

impl Buf for Guard {
    /// Zero once the message is refused, which fails the decoder's next read.
    fn remaining(&self) -> usize {
        if self.reads_left == 0 || self.owes_bytes() { 0 } else { self.bytes.len() }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.hidden = None;
        self.bytes.advance(count);
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.require(4)?;
        let value = self.chunk().get_i32();
        self.advance(4);
        let stand_in = self.honest_max() + 1;
        if value <= stand_in as i32 {
            return Ok(value);
        }
        self.hidden = Some(Hidden::Int(value as usize - stand_in));
        self.lies += 1;
        Ok(stand_in as i32)
    }

    /// The decoder reads varints, and booleans, through this.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.require(1)?;
        let byte = self.bytes[0];
        if byte >= 0x80 {
            let (value, width) = self.peek_varint();
            if value > self.honest_max() + 1 {
                self.advance(width);
                self.hidden = Some(Hidden::Varint(value - usize::from(VARINT_STAND_IN)));
                self.lies += 1;
                return Ok(VARINT_STAND_IN);
            }
        }
        self.advance(1);
        Ok(byte)
    }
}

impl ByteBuf for Guard {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let bytes = self.bytes.slice(..size);
        self.advance(size);
        bytes
    }

    fn try_get_bytes(&mut self, mut size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if let Some(Hidden::Int(excess) | Hidden::Varint(excess)) = self.hidden.take() {
            size += excess;
            self.lies -= 1;
        }
        self.require(size).map_err(|_| NotEnoughBytesError)?;
        Ok(self.get_bytes(size))
    }
}
