//! The rules of one partition: who may write what, and how far readers may see.
//!
//! Pure: told the time and what has been written, it does no I/O.

mod leadership;
mod producers;

#[cfg(test)]
mod tests;

pub use leadership::{Leadership, Placement};
pub use producers::Producers;
