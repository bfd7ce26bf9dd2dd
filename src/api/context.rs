//! What a handler knows of the node and of its connection.

use std::sync::Arc;

use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::metadata::Image;
use crate::types::ClusterId;

pub struct Context {
    pub config: Arc<NodeConfig>,
    pub cluster: Cluster,
    pub cluster_id: ClusterId,
    /// The name of the listener that the connection came through.
    pub listener: String,
}

impl Context {
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.cluster.images().borrow())
    }
}
