//! The latest offset of each key, in a table whose size is fixed when it is made.

use std::hash::{BuildHasher, RandomState};

use siphasher::sip128::SipHasher13;

use crate::types::Offset;

/// A key's 128-bit hash, and its offset plus one. All zero while unused, so that the kernel need
/// not supply pages that no key reaches.
type Slot = [u64; 3];
/// Four slots in five are used at most, which keeps the searches short.
const SLOTS_PER_SPARE: usize = 5;

pub(super) struct KeyMap {
    /// Secretly keyed: two keys with one hash would cost the older its record, so producers must
    /// have no way to find such a pair.
    hasher: SipHasher13,
    slots: Vec<Slot>,
    room: usize,
}

#[derive(Debug)]
pub(super) struct Full;

impl KeyMap {
    /// For up to `keys_max` keys, or as many as fit in `bytes_max`, and at least one.
    pub fn new(keys_max: usize, bytes_max: usize) -> Self {
        let wanted = keys_max.saturating_mul(2);
        let slots = wanted.min(bytes_max / size_of::<Slot>()).max(2);
        let secret = RandomState::new();
        Self {
            hasher: SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1)),
            slots: vec![[0; 3]; slots],
            room: slots - slots.div_ceil(SLOTS_PER_SPARE),
        }
    }

    /// Offsets must rise.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> Result<(), Full> {
        let (at, [high, low]) = self.find(key);
        if self.slots[at][2] == 0 {
            self.room = self.room.checked_sub(1).ok_or(Full)?;
        }
        self.slots[at] = [high, low, offset.0 as u64 + 1];
        Ok(())
    }

    pub fn latest(&self, key: &[u8]) -> Option<Offset> {
        self.slots[self.find(key).0][2].checked_sub(1).map(|offset| Offset(offset as i64))
    }

    /// The slot that holds `key` or would, and the key's hash.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let hash: [u64; 2] = self.hasher.hash(key).as_u64().into();
        let mut at = ((u128::from(hash[0]) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != hash {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        (at, hash)
    }
}
