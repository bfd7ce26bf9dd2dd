//! Names the new leader in a refusal, so that the client goes there without asking (KIP-951).

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::Context;
use crate::metadata::Image;
use crate::types::{LeaderEpoch, NodeId};
use crate::wire::{NodeEndpoint, TopicKey};

pub(super) struct LeaderHints<'a> {
    listener: &'a str,
    /// The newest, which a replica may have acted on before this core serves it.
    image: Arc<Image>,
    named: BTreeSet<NodeId>,
}

impl<'a> LeaderHints<'a> {
    pub fn new(context: &'a Context) -> Self {
        let image = Arc::clone(&context.cluster.images().borrow());
        Self { listener: &context.listener, image, named: BTreeSet::new() }
    }

    pub fn apply_to(error_code: i16) -> bool {
        let moved = [ResponseError::NotLeaderOrFollower, ResponseError::FencedLeaderEpoch];
        moved.iter().any(|error| error.code() == error_code)
    }

    /// The leader to name beside `error_code`, if any.
    pub fn after(
        &mut self,
        error_code: i16,
        topic: &TopicKey,
        index: i32,
    ) -> Option<(NodeId, LeaderEpoch)> {
        let topic = match topic {
            TopicKey::Name(name) => self.image.topic(name),
            TopicKey::Id(id) => self.image.topic_by_id(*id),
        };
        let partition = topic.filter(|_| Self::apply_to(error_code))?.partition(index)?;
        self.named.insert(partition.leader?);
        Some((partition.leader?, partition.leader_epoch))
    }

    /// Where the named leaders are.
    pub fn endpoints(self) -> Vec<NodeEndpoint> {
        let describe = |&id: &NodeId| {
            let broker = self.image.broker(id)?;
            let endpoint = broker.endpoint(self.listener)?;
            let described = NodeEndpoint::default()
                .with_node_id(id.0.into())
                .with_host(endpoint.host.clone().into())
                .with_port(endpoint.port.into());
            Some(described.with_rack(broker.rack.clone().map(Into::into)))
        };
        self.named.iter().filter_map(describe).collect()
    }
}
