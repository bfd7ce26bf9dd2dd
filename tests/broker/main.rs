//! Tests against real `ringroad serve` processes.

mod harness;

mod cluster;
mod configs;
mod topics;
mod versions;
