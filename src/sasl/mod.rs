//! Logins by password: PLAIN (RFC 4616) and SCRAM (RFC 5802), from both ends, as bare tokens.
//!
//! Built on `aws-lc-rs` and not on `rsasl`, which keeps to the RFCs where Kafka does not: it applies
//! SASLprep to PLAIN's names and passwords, and refuses the nonce that librdkafka before 2.6.1
//! repeats. No error or `Debug` output here holds a password, a key or a token.

mod jaas;
mod login;
mod scram;
mod verifier;

#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

pub use jaas::{Jaas, JaasError};
pub use login::{Attempt, Derivation, Login, LoginError, Turn};
pub use scram::{
    ITERATIONS, NAME_BYTES_MAX, SALT_BYTES_MAX, ScramCredential, ScramHash, fresh_salt,
};
pub use verifier::{Denied, Passwords, Users, Verdict, Verifier};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(ScramHash),
}

#[derive(Debug, thiserror::Error)]
#[error("ringroad has only PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512")]
pub struct UnknownMechanism;

impl Mechanism {
    pub const ALL: [Self; 3] =
        [Self::Plain, Self::Scram(ScramHash::Sha256), Self::Scram(ScramHash::Sha512)];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(hash) => hash.name(),
        }
    }
}

/// For settings, so in any letter case. On the wire a name must be exact.
impl FromStr for Mechanism {
    type Err = UnknownMechanism;

    fn from_str(text: &str) -> Result<Self, UnknownMechanism> {
        let is_named = |it: &Self| it.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(is_named).ok_or(UnknownMechanism)
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
