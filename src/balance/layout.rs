//! An image as the planners and the tools see it.

use std::collections::BTreeSet;

use crate::metadata::Image;
use crate::types::TopicId;
use crate::wire::own::layout::{BrokerLayout, Layout, PartitionLayout};

pub(crate) fn layout_of(
    image: &Image,
    listener: &str,
    topics: Option<&BTreeSet<TopicId>>,
) -> Layout {
    let brokers = image.brokers().map(|broker| BrokerLayout {
        id: broker.id,
        rack: broker.rack.clone(),
        address: broker.endpoint(listener).map(|it| (it.host.clone(), it.port)),
        is_live: broker.is_active(),
        is_cordoned: image.is_cordoned(broker.id),
    });
    let wanted = image.topics().filter(|topic| topics.is_none_or(|ids| ids.contains(&topic.id)));
    let partitions = wanted.flat_map(|topic| {
        (0..).zip(&topic.partitions).map(|(index, partition)| PartitionLayout {
            topic: topic.name.clone(),
            topic_id: topic.id,
            partition: index,
            replicas: partition.target().to_vec(),
            adding: partition.adding().collect(),
            removing: partition.removing().collect(),
            isr: partition.isr.clone(),
            leader: partition.leader,
        })
    });
    Layout {
        error_code: 0,
        version: image.version(),
        brokers: brokers.collect(),
        partitions: partitions.collect(),
    }
}
