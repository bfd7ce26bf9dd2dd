//! The ringroad broker. This library exists for the `ringroad` binary, its tests and its
//! benchmarks, and offers no API to other programs. `docs/architecture.md` maps the modules.

pub mod api;
pub mod client;
pub mod cluster;
pub mod config;
pub mod controller;
pub mod coordinator;
pub mod io;
pub mod log;
pub mod metadata;
pub mod net;
pub mod partition;
pub mod peer;
pub mod quorum;
pub mod record;
pub mod replication;
pub mod server;
pub mod shard;
pub mod types;
pub mod wire;

#[cfg(test)]
mod seeded;
#[cfg(test)]
mod simulation;
