//! What every core knows of the topics: the metadata, their settings, and who owns each partition.

use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::{Answer, FolderRequest, Throttles};
use crate::config::{LiveConfig, TopicConfig};
use crate::metadata::{Image, Report, Topic};
use crate::types::{BrokerEpoch, CoreId, PartitionId, TopicId, TopicName};

/// Immutable. A partition appears in a view only after its core has opened it.
#[derive(Clone, Default)]
pub struct View {
    pub image: Arc<Image>,
    /// This process's epoch in `image`. Without one its replicas are idle.
    pub standing: Option<BrokerEpoch>,
    /// The node settings that can change, as they are in `image`.
    pub live: Arc<LiveConfig>,
    pub throttles: Throttles,
    routes: Arc<Routes>,
    notices: Option<Notices>,
}

/// What a core has to tell the rest of the node.
pub enum Notice {
    /// For the controller.
    Report(BrokerEpoch, Report),
    /// Something that was written may have been lost.
    DiskFault,
    /// This replica has gone offline, and needs a new log.
    Damaged(PartitionId),
    /// This replica has gone offline, and its log needs to be opened again.
    Stale(PartitionId),
    /// A client wants these partitions in other data folders.
    Folders(FolderRequest),
}

/// Must not block.
pub type Notices = Arc<dyn Fn(Notice) + Send + Sync>;

#[derive(Clone, Default)]
struct Routes {
    by_id: HashMap<TopicId, Arc<Route>>,
    by_name: HashMap<TopicName, Arc<Route>>,
}

#[derive(Clone)]
pub struct Route {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// For each partition, unless this node holds no replica of it.
    pub homes: Vec<Option<Home>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Home {
    pub core: CoreId,
    /// An index into `log.dirs`.
    pub folder: usize,
}

impl View {
    pub fn new(
        image: Arc<Image>,
        standing: Option<BrokerEpoch>,
        (live, throttles): (Arc<LiveConfig>, Throttles),
        routes: impl IntoIterator<Item = Arc<Route>>,
        notices: Notices,
    ) -> Self {
        let by_id: HashMap<_, _> =
            routes.into_iter().map(|route| (route.topic.id, route)).collect();
        let by_name =
            by_id.values().map(|route| (route.topic.name.clone(), route.clone())).collect();
        Self {
            image,
            standing,
            live,
            throttles,
            routes: Arc::new(Routes { by_id, by_name }),
            notices: Some(notices),
        }
    }

    /// The same, but for the cores of these partitions.
    pub fn with_cores(&self, moved: impl Iterator<Item = (PartitionId, CoreId)>) -> Self {
        let mut routes = Routes::clone(&self.routes);
        for (id, core) in moved {
            let Some(route) = routes.by_id.get_mut(&id.topic) else { continue };
            if let Some(home) = &mut Arc::make_mut(route).homes[id.index as usize] {
                home.core = core;
            }
            routes.by_name.insert(route.topic.name.clone(), Arc::clone(route));
        }
        Self { routes: Arc::new(routes), ..self.clone() }
    }

    pub(super) fn notify(&self, notice: Notice) {
        if let Some(notices) = &self.notices {
            notices(notice);
        }
    }

    /// The same, but for one partition's data folder.
    pub fn with_folder(&self, id: PartitionId, folder: usize) -> Self {
        let mut routes = Routes::clone(&self.routes);
        if let Some(route) = routes.by_id.get_mut(&id.topic) {
            let home = &mut Arc::make_mut(route).homes[id.index as usize];
            *home = home.map(|home| Home { folder, ..home });
            routes.by_name.insert(route.topic.name.clone(), Arc::clone(route));
        }
        Self { routes: Arc::new(routes), ..self.clone() }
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

    /// `None` unless this node holds a replica.
    pub fn home_of(&self, id: PartitionId) -> Option<Home> {
        *self.by_id(id.topic).ok()?.homes.get(usize::try_from(id.index).ok()?)?
    }

    pub fn core_of(&self, id: PartitionId) -> Option<CoreId> {
        Some(self.by_id(id.topic).ok()?.locate(id.index).ok()?.0)
    }

    pub fn locate(&self, topic: &str, index: i32) -> Answer<(CoreId, PartitionId)> {
        self.by_name(topic)?.locate(index)
    }
}

impl Route {
    pub fn locate(&self, index: i32) -> Answer<(CoreId, PartitionId)> {
        let home = usize::try_from(index).ok().and_then(|index| self.homes.get(index));
        let home = home.ok_or(ResponseError::UnknownTopicOrPartition)?;
        let home = home.ok_or(ResponseError::NotLeaderOrFollower)?;
        Ok((home.core, PartitionId { topic: self.topic.id, index }))
    }

    /// Those of which this node holds a replica.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, Home)> {
        (0..)
            .zip(&self.homes)
            .filter_map(|(index, &home)| Some((PartitionId { topic: self.topic.id, index }, home?)))
    }
}
