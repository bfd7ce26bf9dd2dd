//! What the cluster knows about itself: the records that the controller commits, and the immutable
//! image that replaying them gives.
//!
//! Pure. The same code changes the image in service and on load, so the two cannot disagree. The
//! serde forms here are a stored format: see `docs/metadata.md` before changing one.

mod entities;
mod image;
mod record;

#[cfg(test)]
mod tests;

pub use entities::{Broker, BrokerEpoch, Endpoint, Partition, PartitionEpoch, Settings, Topic};
pub use image::{Image, ReplayError};
pub use record::{Change, Record};
