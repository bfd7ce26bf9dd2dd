//! Tests against real `ringroad serve` processes.

mod harness;

mod bench;
mod cluster;
mod configs;
mod topics;
mod versions;
