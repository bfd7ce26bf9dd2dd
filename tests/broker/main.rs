//! Tests against real `ringroad serve` processes.

mod harness;

mod versions;
