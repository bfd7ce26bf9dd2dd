//! Carries what transactions need between a coordinator and the leaders of their partitions:
//! markers one way, and the other way the question whether a partition may be written.
//!
//! Within a node that is a message between cores. Between nodes it is Kafka's own two requests,
//! on the inter-broker listener. Decides nothing about a transaction.

mod enlist;
mod lanes;
mod markers;

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use tokio::task::spawn_local;

pub use enlist::{Enlistment, enlist, enlist_here};
pub use markers::{ending_in, write_here};

use crate::shard::{Answer, Shard};
use crate::types;

/// Runs on the shard's core for ever.
pub async fn run(shard: Rc<Shard>) {
    loop {
        spawn_local(markers::deliver(Rc::clone(&shard), shard.next_errand().await));
    }
}

/// Neighbours of the same topic go under one heading.
fn by_topic(partitions: &[(types::TopicName, i32)]) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    partitions.chunk_by(|a, b| a.0 == b.0).map(|same| {
        let name = TopicName(StrBytes::from_string(same[0].0.as_str().to_owned()));
        (name, same.iter().map(|it| it.1).collect())
    })
}

fn result_of(code: i16) -> Answer<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}
