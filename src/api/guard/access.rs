//! What one request's caller may do, and the log of those decisions.

use std::any::type_name;
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use tracing::Level;

use crate::api::Context;
use crate::config::NodeConfig;
use crate::config::loggers::AUTHORIZER;
use crate::controller::Refusal;
use crate::metadata::{CLUSTER_NAME, Image, Operation, ResourceType};
use crate::security::{AuditLine, Subject};

/// On each core. One request can name a hundred thousand topics.
const DENIALS_LOGGED_PER_SECOND_MAX: u32 = 1000;

pub(in crate::api) struct Access {
    pub subject: Subject,
    /// Its ACLs decide the whole request.
    pub image: Arc<Image>,
    pub config: Arc<NodeConfig>,
    /// The name of the request's Rust type.
    request: &'static str,
}

impl Access {
    /// `None` while ACLs are off.
    pub fn of<R>(context: &Context) -> Option<Self> {
        Some(Self {
            subject: context.subject()?,
            image: context.image(),
            config: Arc::clone(&context.config),
            request: type_name::<R>(),
        })
    }

    /// A denial is logged at INFO, and leave at DEBUG.
    pub fn may(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        let line = || self.decide(operation, resource, name);
        let is_allowed = self.subject.decide(self.image.acls(), operation, resource, name).allows();
        if is_allowed {
            tracing::debug!(target: AUTHORIZER, "{}", line());
        } else if tracing::enabled!(target: AUTHORIZER, Level::INFO) && has_room_in_log() {
            tracing::info!(target: AUTHORIZER, "{}", line());
        }
        is_allowed
    }

    /// Where a "no" refuses nothing that was asked for, so that it is logged only at TRACE.
    pub fn has(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        tracing::trace!(target: AUTHORIZER, "{}", self.decide(operation, resource, name));
        self.subject.decide(self.image.acls(), operation, resource, name).allows()
    }

    pub fn may_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    pub fn has_on_cluster(&self, operation: Operation) -> bool {
        self.has(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    /// As [`Self::may`], with the refusal for a reply that has room for a message.
    pub fn require(
        &self,
        operation: Operation,
        resource: ResourceType,
        name: &str,
    ) -> Result<(), Refusal> {
        if self.may(operation, resource, name) {
            return Ok(());
        }
        let (error, noun) = match resource {
            ResourceType::Topic => (ResponseError::TopicAuthorizationFailed, "topic"),
            ResourceType::Group => (ResponseError::GroupAuthorizationFailed, "group"),
            ResourceType::TransactionalId => {
                (ResponseError::TransactionalIdAuthorizationFailed, "transactional id")
            }
            _ => (ResponseError::ClusterAuthorizationFailed, "cluster"),
        };
        Err(Refusal::new(error, format!("This needs the permission {operation:?} on the {noun}.")))
    }

    /// The error code, if it is denied.
    pub fn denial(&self, operation: Operation, resource: ResourceType, name: &str) -> Option<i16> {
        self.require(operation, resource, name).err().map(|refusal| refusal.error.code())
    }

    /// A reply's set of authorized operations.
    pub fn operations(&self, resource: ResourceType, name: &str) -> i32 {
        let held = resource.operations().iter().filter(|&&it| self.has(it, resource, name));
        held.fold(0, |set, &operation| set | 1 << operation as i32)
    }

    /// Empty for a caller who may not describe the cluster.
    pub fn cluster_operations(&self) -> i32 {
        match self.may_on_cluster(Operation::Describe) {
            true => self.operations(ResourceType::Cluster, CLUSTER_NAME),
            false => 0,
        }
    }

    fn decide<'a>(
        &'a self,
        operation: Operation,
        resource: ResourceType,
        name: &'a str,
    ) -> AuditLine<'a> {
        let rule = self.subject.decide(self.image.acls(), operation, resource, name);
        let request = self.request.rsplit("::").next().unwrap_or_default();
        let request = request.trim_end_matches("Request");
        AuditLine { subject: &self.subject, operation, resource, name, request, rule }
    }
}

fn has_room_in_log() -> bool {
    thread_local! {
        /// When the present second began, and its denials.
        static WINDOW: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
    }
    let window = WINDOW.get().filter(|(since, _)| since.elapsed() < Duration::from_secs(1));
    let (since, earlier) = window.unwrap_or_else(|| (Instant::now(), 0));
    WINDOW.set(Some((since, earlier.saturating_add(1))));
    if earlier == DENIALS_LOGGED_PER_SECOND_MAX {
        tracing::warn!(target: AUTHORIZER, "{earlier} denials within a second; the rest of them are not logged");
    }
    earlier < DENIALS_LOGGED_PER_SECOND_MAX
}
