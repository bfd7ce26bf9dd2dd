//! What every core knows of the topics: the metadata, their settings, and who owns each partition.

use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::Answer;
use crate::config::TopicConfig;
use crate::metadata::{Image, Topic};
use crate::types::{CoreId, PartitionId, TopicId, TopicName};

/// Immutable. A partition appears in a view only after its core has opened it.
#[derive(Clone, Default)]
pub struct View {
    pub image: Arc<Image>,
    routes: Arc<Routes>,
}

#[derive(Default)]
struct Routes {
    by_id: HashMap<TopicId, Arc<Route>>,
    by_name: HashMap<TopicName, Arc<Route>>,
}

pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// One for each partition.
    pub homes: Vec<Home>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Home {
    pub core: CoreId,
    /// An index into `log.dirs`.
    pub folder: usize,
}

impl View {
    pub fn new(image: Arc<Image>, routes: impl IntoIterator<Item = Arc<Route>>) -> Self {
        let by_id: HashMap<_, _> =
            routes.into_iter().map(|route| (route.topic.id, route)).collect();
        let by_name =
            by_id.values().map(|route| (route.topic.name.clone(), route.clone())).collect();
        Self { image, routes: Arc::new(Routes { by_id, by_name }) }
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.by_id.values()
    }

    pub fn by_name(&self, name: &str) -> Answer<&Arc<Route>> {
        self.routes.by_name.get(name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub fn by_id(&self, id: TopicId) -> Answer<&Arc<Route>> {
        self.routes.by_id.get(&id).ok_or(ResponseError::UnknownTopicId)
    }

    pub fn locate(&self, topic: &str, index: i32) -> Answer<(CoreId, PartitionId)> {
        self.by_name(topic)?.locate(index)
    }
}

impl Route {
    pub fn locate(&self, index: i32) -> Answer<(CoreId, PartitionId)> {
        let home = usize::try_from(index).ok().and_then(|index| self.homes.get(index));
        let home = home.ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok((home.core, PartitionId { topic: self.topic.id, index }))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, Home)> {
        (0..)
            .zip(&self.homes)
            .map(|(index, &home)| (PartitionId { topic: self.topic.id, index }, home))
    }
}
