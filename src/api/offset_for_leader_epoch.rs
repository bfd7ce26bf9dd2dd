//! OffsetForLeaderEpoch: where an epoch ended, from which a reader learns of truncation.

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Context;
use crate::shard::Asks;
use crate::types::{LeaderEpoch, Offset};

pub async fn handle(
    context: &Context,
    request: OffsetForLeaderEpochRequest,
    _version: i16,
) -> OffsetForLeaderEpochResponse {
    let (view, mut asks) = (context.shard.view(), Asks::default());
    for topic in &request.topics {
        for asked in &topic.partitions {
            let epochs = (LeaderEpoch(asked.leader_epoch), LeaderEpoch(asked.current_leader_epoch));
            asks.push(view.locate(&topic.topic, asked.partition), epochs);
        }
    }
    let answers = asks.send(&context.shard, |replica, (asked, current), slot| {
        slot.fill(replica.epoch_end(asked, current));
    });
    let mut answers = answers.await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let (epoch, end) = answer.ok().flatten().unwrap_or((LeaderEpoch::NONE, Offset::NONE));
            EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(answer.err().map_or(0, |error| error.code()))
                .with_leader_epoch(epoch.0)
                .with_end_offset(end.0)
        });
        let partitions = partitions.collect();
        OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
