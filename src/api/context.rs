//! What a handler knows of the node and of its connection.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::{Allowance, LoginGate, Permits, Sessions, Setbacks};
use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::metadata::Image;
use crate::net::Account;
use crate::security::{Principal, Subject};
use crate::shard::Shard;
use crate::types::ClusterId;

pub struct Context {
    pub config: Arc<NodeConfig>,
    pub cluster: Cluster,
    pub cluster_id: ClusterId,
    /// The name of the listener that the connection came through.
    pub listener: String,
    pub peer: SocketAddr,
    /// Set by the TLS handshake and by each login.
    pub principal: RefCell<Principal>,
    pub gate: LoginGate,
    pub permits: RefCell<Permits>,
    pub allowance: Allowance,
    /// Its share of the core's memory.
    pub account: Account,
    /// The connection's core.
    pub shard: Rc<Shard>,
    pub sessions: RefCell<Sessions>,
    pub setbacks: RefCell<Setbacks>,
    /// The correlation id of the last request admitted, other than a produce.
    pub latest_request: watch::Sender<i32>,
}

impl Context {
    /// Who the caller is to the ACLs. `None` while they are off.
    pub(super) fn subject(&self) -> Option<Subject> {
        let authorizer = self.config.authorizer.as_ref()?;
        Some(Subject::new(authorizer, &self.principal.borrow(), self.peer.ip()))
    }

    /// The metadata that this core serves. Every partition in it has been opened.
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.shard.view().image)
    }
}

/// A request's timeout, which may be negative.
pub(super) fn millis(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.max(0) as u64)
}
