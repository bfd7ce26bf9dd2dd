//! The checks of Produce and Fetch. A connection remembers what it was allowed, for as long as the
//! ACLs and its principal stay the same. Denials are decided, and logged, each time.

use std::sync::{Arc, Weak};

use foldhash::HashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::Access;
use crate::api::Context;
use crate::metadata::{Acls, Operation, ResourceType};
use crate::security::Principal;
use crate::shard::{Answer, Route, View};
use crate::types::TopicId;
use crate::wire::{ProducedPartition, TopicKey};

/// Past this, a connection forgets them all. A power of two would double the table for one entry.
const TOPICS_REMEMBERED_MAX: usize = 7000;
/// The byte of a batch that has the lower attributes, and the one for a transaction.
const ATTRIBUTES_AT: usize = 22;
const TRANSACTIONAL_BIT: u8 = 0x10;

/// Tells whether the ACLs have changed, without keeping the old ones.
#[derive(Default)]
pub(in crate::api) struct Stamp(Weak<Acls>);

impl Stamp {
    /// True if they differ from the last that it was shown.
    pub fn renew(&mut self, acls: &Arc<Acls>) -> bool {
        let is_stale = self.0.as_ptr() != Arc::as_ptr(acls);
        if is_stale {
            self.0 = Arc::downgrade(acls);
        }
        is_stale
    }
}

#[derive(Default)]
pub struct Permits {
    stamp: Stamp,
    principal: Option<Principal>,
    topics: HashSet<(TopicId, Operation)>,
    transactional_id: Option<Box<str>>,
    may_replicate: bool,
}

/// Decides for the partitions of one request.
#[derive(Clone, Copy)]
pub(in crate::api) struct Gate<'a> {
    context: &'a Context,
    mode: Mode,
}

#[derive(Clone, Copy)]
enum Mode {
    Open,
    /// Each topic needs this.
    Checking(Operation),
    Shut(ResponseError),
}

impl<'a> Gate<'a> {
    #[inline]
    pub fn for_produce(
        context: &'a Context,
        transactional_id: Option<&str>,
        partitions: &[ProducedPartition],
    ) -> Self {
        let is_transactional = |partition: &ProducedPartition| {
            partition.records.get(ATTRIBUTES_AT).is_some_and(|it| it & TRANSACTIONAL_BIT != 0)
        };
        let mode = if context.config.authorizer.is_none() {
            Mode::Open
        } else if partitions.iter().any(is_transactional)
            && !transactional_id.is_some_and(|id| may_transact(context, id))
        {
            Mode::Shut(ResponseError::TransactionalIdAuthorizationFailed)
        } else {
            Mode::Checking(Operation::Write)
        };
        Self { context, mode }
    }

    /// A negative `replica` is a consumer's.
    #[inline]
    pub fn for_fetch(context: &'a Context, replica: i32) -> Self {
        let mode = match context.config.authorizer {
            None => Mode::Open,
            Some(_) if replica < 0 => Mode::Checking(Operation::Read),
            Some(_) if may_replicate(context) => Mode::Open,
            Some(_) => Mode::Shut(ResponseError::TopicAuthorizationFailed),
        };
        Self { context, mode }
    }

    pub fn is_shut(self) -> bool {
        matches!(self.mode, Mode::Shut(_))
    }

    /// A name that the caller may not use is refused whether or not a topic has it.
    #[inline]
    pub fn route<'v>(self, view: &'v View, topic: &TopicKey) -> Answer<&'v Arc<Route>> {
        let route = match topic {
            TopicKey::Id(id) => view.by_id(*id),
            TopicKey::Name(name) => view.by_name(name),
        };
        match self.mode {
            Mode::Open => route,
            Mode::Checking(operation) => self.check(operation, topic, route.ok()).and(route),
            Mode::Shut(error) => Err(error),
        }
    }

    fn check(self, operation: Operation, key: &TopicKey, route: Option<&Arc<Route>>) -> Answer<()> {
        let may = |name: &str| {
            let access = match operation {
                Operation::Write => Access::of::<ProduceRequest>(self.context),
                _ => Access::of::<FetchRequest>(self.context),
            };
            access.is_some_and(|it| it.may(operation, ResourceType::Topic, name))
        };
        let is_allowed = match (route, key) {
            (Some(route), _) => with_permits(self.context, |Permits { topics, .. }| {
                let permit = (route.topic.id, operation);
                if topics.contains(&permit) {
                    return true;
                }
                if topics.len() >= TOPICS_REMEMBERED_MAX {
                    topics.clear();
                }
                may(route.topic.name.as_str()) && topics.insert(permit)
            }),
            (None, TopicKey::Name(name)) => may(name),
            // It is reported as unknown.
            (None, TopicKey::Id(_)) => true,
        };
        if is_allowed { Ok(()) } else { Err(ResponseError::TopicAuthorizationFailed) }
    }
}

fn with_permits<T>(context: &Context, act: impl FnOnce(&mut Permits) -> T) -> T {
    let (mut permits, principal) = (context.permits.borrow_mut(), context.principal.borrow());
    let is_stale = permits.stamp.renew(context.shard.view().image.acls());
    if is_stale || permits.principal.as_ref() != Some(&principal) {
        let stamp = std::mem::take(&mut permits.stamp);
        *permits = Permits { stamp, principal: Some(principal.clone()), ..Permits::default() };
    }
    act(&mut permits)
}

fn may_transact(context: &Context, id: &str) -> bool {
    with_permits(context, |Permits { transactional_id, .. }| {
        if transactional_id.as_deref() != Some(id) {
            let may = |it: Access| it.may(Operation::Write, ResourceType::TransactionalId, id);
            let is_allowed = Access::of::<ProduceRequest>(context).is_some_and(may);
            *transactional_id = is_allowed.then(|| id.into());
        }
        transactional_id.is_some()
    })
}

fn may_replicate(context: &Context) -> bool {
    with_permits(context, |Permits { may_replicate, .. }| {
        let may = |access: Access| access.may_on_cluster(Operation::ClusterAction);
        *may_replicate = *may_replicate || Access::of::<FetchRequest>(context).is_some_and(may);
        *may_replicate
    })
}
