//! The ringroad broker. This library exists for the `ringroad` binary, its tests and its
//! benchmarks, and offers no API to other programs. `docs/architecture.md` maps the modules.

#![doc(hidden)]

pub mod balance;
pub mod client;
pub mod config;
pub mod io;
pub mod log;
pub mod record;
pub mod sasl;
pub mod security;
pub mod server;
pub mod tls;
pub mod types;
pub mod wire;

mod api;
mod cluster;
mod controller;
mod coordinator;
mod courier;
mod metadata;
mod monitor;
mod net;
mod partition;
mod peer;
mod quorum;
mod replication;
mod shard;

pub use coordinator::compile_pattern;

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
#[cfg(test)]
mod seeded;
#[cfg(test)]
mod simulation;
