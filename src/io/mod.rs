//! The ring, or epoll in its place, and the system calls around them. Only this module names `io-uring`,
//! and only it may use `unsafe`. It knows nothing of Kafka.

#![allow(unsafe_code)]

mod anchor;
pub mod blocking;
pub mod buffers;
mod doorbell;
mod driver;
mod epoll;
pub mod file;
pub mod gauge;
mod lull;
pub mod process;
pub mod ring;
mod socket;
mod uring;
mod write;
mod zero_copy;

#[cfg(test)]
mod tests;

pub use anchor::Anchor;
pub use doorbell::Doorbell;
pub use file::{Access, FileRange};
pub use socket::Socket;
