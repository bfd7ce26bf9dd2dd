//! The request handlers, a file for each API or small family.

mod admin;
pub mod alter_configs;
mod config_resource;
mod context;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_topic_partitions;
mod description;
pub mod init_producer_id;
pub mod metadata;

pub use context::Context;
