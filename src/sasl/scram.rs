//! SCRAM's keys, and what both ends' messages share.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::types::Secret;

/// What Kafka allows. The least is the default.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
pub const NAME_BYTES_MAX: usize = 1024;
pub const SALT_BYTES_MAX: usize = 1024;
const RANDOM_BYTES: usize = 24;

/// Part of stored records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramHash {
    #[serde(rename = "SCRAM-SHA-256")]
    Sha256 = 1,
    #[serde(rename = "SCRAM-SHA-512")]
    Sha512 = 2,
}

impl ScramHash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// From its number in Kafka's protocol, which `as i8` gives.
    pub fn of_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|&hash| hash as i8 == code)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    /// PBKDF2, which takes milliseconds: never on a core.
    pub fn salted_password(self, password: &Secret, salt: &[u8], iterations: u32) -> Vec<u8> {
        let (algorithm, bytes) = match self {
            Self::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, digest::SHA256_OUTPUT_LEN),
            Self::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, digest::SHA512_OUTPUT_LEN),
        };
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; bytes];
        pbkdf2::derive(algorithm, iterations, salt, password.expose().as_bytes(), &mut salted);
        salted
    }

    pub(super) fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        let key = hmac::Key::new(self.algorithm(), key);
        hmac::sign(&key, message.as_bytes()).as_ref().to_vec()
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }

    pub(super) fn client_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.sign(salted_password, "Client Key")
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

/// What a server keeps of a password. It is not enough to log in with. Part of stored records.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramCredential {
    pub iterations: u32,
    pub(super) salt: Vec<u8>,
    pub(super) stored_key: Vec<u8>,
    pub(super) server_key: Vec<u8>,
}

impl ScramCredential {
    pub fn new(hash: ScramHash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Self {
        Self {
            iterations,
            salt: salt.to_vec(),
            stored_key: hash.digest(&hash.client_key(salted_password)),
            server_key: hash.sign(salted_password, "Server Key"),
        }
    }

    /// Runs PBKDF2.
    pub fn derive(hash: ScramHash, password: &Secret, salt: &[u8], iterations: u32) -> Self {
        Self::new(hash, &hash.salted_password(password, salt, iterations), salt, iterations)
    }
}

impl fmt::Debug for ScramCredential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}

pub fn fresh_salt() -> Vec<u8> {
    let mut bytes = vec![0; RANDOM_BYTES];
    rand::fill(&mut bytes).expect("the system has random bytes");
    bytes
}

/// In hexadecimal, since some clients split a message at every `=`.
pub(super) fn fresh_nonce() -> String {
    fresh_salt().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

/// In a time that depends only on the lengths.
pub(super) fn are_equal(left: &[u8], right: &[u8]) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(left, right).is_ok()
}

pub(super) fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

pub(super) fn escape_name(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub(super) fn unescape_name(text: &str) -> Option<String> {
    let name = text.replace("=2C", ",").replace("=3D", "=");
    (!name.is_empty() && escape_name(&name) == text).then_some(name)
}
