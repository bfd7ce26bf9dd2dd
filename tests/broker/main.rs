//! Tests against real `ringroad serve` processes.

mod harness;

mod cluster;
mod topics;
mod versions;
