//! Integers that must not be mixed up.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// A node's `node.id`.
    NodeId(i32)
);
number!(
    /// One of this process's cores, counted from zero. Never stored, so the count may change.
    CoreId(usize)
);
number!(
    /// A record's place in its partition.
    Offset(i64)
);
number!(
    /// A byte's place in its segment file.
    Position(u64)
);
number!(
    /// Counts a partition's changes of leader.
    LeaderEpoch(i32)
);
number!(
    /// Tells one registration of a broker from the next: the version of the image that first has it.
    BrokerEpoch(i64)
);
number!(
    /// An idempotent producer's identity.
    ProducerId(i64)
);
number!(
    /// Milliseconds since the Unix epoch.
    Timestamp(i64)
);

impl Offset {
    /// What the protocol sends for "no offset".
    pub const NONE: Self = Self(-1);
}

impl LeaderEpoch {
    /// What the protocol sends for "no epoch".
    pub const NONE: Self = Self(-1);
}

impl ProducerId {
    /// What a producer that is not idempotent sends.
    pub const NONE: Self = Self(-1);
}

impl Timestamp {
    /// What the protocol sends for "no timestamp".
    pub const NONE: Self = Self(-1);

    /// Saturates, because clients choose timestamps.
    pub fn millis_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<i64> for Offset {
    type Output = Self;
    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;
    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<u64> for Position {
    type Output = Self;
    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

impl Position {
    /// The bytes from here to `end`, or zero if `end` comes first.
    pub fn bytes_until(self, end: Self) -> u64 {
        end.0.saturating_sub(self.0)
    }
}
