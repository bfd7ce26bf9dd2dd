//! TLS by Kafka's settings: key stores in, `rustls` configurations out, replaced while in use.
//!
//! No error or `Debug` output here holds a password or a key.

mod build;
mod context;
mod names;
mod settings;
mod stores;
mod transport;

#[cfg(test)]
mod tests;

pub use context::{ClientContext, Reload, ServerContext};
pub use settings::{CLIENT_AUTH, KEYS, Settings, TlsError};
pub use transport::{Transport, accept, connect};

/// The name of a peer that has shown neither a certificate nor a password.
pub const ANONYMOUS: &str = "ANONYMOUS";
