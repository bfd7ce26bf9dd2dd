//! What a handler knows of the node and of its connection.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::Sessions;
use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::metadata::Image;
use crate::shard::Shard;
use crate::types::ClusterId;

pub struct Context {
    pub config: Arc<NodeConfig>,
    pub cluster: Cluster,
    pub cluster_id: ClusterId,
    /// The name of the listener that the connection came through.
    pub listener: String,
    /// The connection's core.
    pub shard: Rc<Shard>,
    pub sessions: RefCell<Sessions>,
}

impl Context {
    /// The metadata that this core serves. Every partition in it has been opened.
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.shard.view().image)
    }
}
