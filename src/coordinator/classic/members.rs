//! The members of a classic group, with the sums that let a join cost the same in any size of group.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use super::{Identity, refuse_join, refuse_sync};
use crate::coordinator::stored::{Client, Protocols};
use crate::coordinator::{Name, Output, Reply, Tally};

pub(in crate::coordinator) struct Member {
    pub client: Client,
    pub session_timeout_ms: i32,
    /// No name comes twice.
    pub protocols: Protocols,
    pub assignment: Bytes,
    /// Counts up in the order of joining. The oldest member is the first choice for leader.
    seniority: u64,
    joining: Option<Reply<JoinGroupResponse>>,
    syncing: Option<Reply<SyncGroupResponse>>,
}

impl Member {
    pub fn new(client: Client, session_timeout_ms: i32, protocols: Protocols) -> Self {
        let (assignment, seniority, joining, syncing) = Default::default();
        Self { client, session_timeout_ms, protocols, assignment, seniority, joining, syncing }
    }

    pub fn metadata(&self, protocol: &str) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| &**name == protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    pub fn size_bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, data)| name.len() + data.len());
        self.client.id.len() + protocols.sum::<usize>()
    }

    pub(super) fn is_joining(&self) -> bool {
        self.joining.is_some()
    }

    /// A member cannot send heartbeats while it waits for an answer.
    pub(super) fn is_waiting(&self) -> bool {
        self.joining.is_some() || self.syncing.is_some()
    }

    /// Takes over from an earlier self.
    pub(super) fn succeed(self, earlier: Self) -> Self {
        Self { assignment: earlier.assignment, seniority: earlier.seniority, ..self }
    }

    pub(super) fn turn_away(&mut self, id: &str, error: ResponseError, out: &mut Output) {
        if let Some(reply) = self.joining.take() {
            let id = if error == ResponseError::UnknownMemberId { "" } else { id };
            out.reply(reply, refuse_join(error, id));
        }
        if let Some(reply) = self.syncing.take() {
            out.reply(reply, refuse_sync(error));
        }
    }
}

#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<Name, Member>,
    by_instance: HashMap<Name, Name>,
    support: Tally<Name>,
    joining: usize,
    bytes: usize,
    arrivals: u64,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn joining(&self) -> usize {
        self.joining
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Member)> {
        self.by_id.iter()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub fn of_instance(&self, instance: &str) -> Option<Name> {
        self.by_instance.get(instance).cloned()
    }

    pub fn identify(&self, who: Identity) -> Result<Name, ResponseError> {
        match who.instance.map(|instance| self.by_instance.get(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(id)) if &**id != who.member => Err(ResponseError::FencedInstanceId),
            _ => match self.by_id.get_key_value(who.member) {
                Some((id, _)) => Ok(id.clone()),
                None => Err(ResponseError::UnknownMemberId),
            },
        }
    }

    /// Whether every member supports the protocol, leaving out the one that is to be replaced.
    pub fn all_support(&self, protocol: &str, but: Option<&Member>) -> bool {
        let lacks = but.is_some_and(|it| it.protocols.iter().all(|(name, _)| &**name != protocol));
        self.support.count(protocol) + usize::from(lacks) == self.len()
    }

    /// Of the protocols that all support, the one that most prefer.
    pub fn vote(&self) -> Option<Name> {
        let mut votes = Tally::default();
        for member in self.by_id.values() {
            let mut names = member.protocols.iter().map(|(name, _)| name);
            votes.add(names.find(|name| self.all_support(name, None)));
        }
        votes.keys().max_by_key(|&name| (votes.count(name), name)).cloned()
    }

    pub fn oldest_joining(&self) -> Option<Name> {
        let joining = self.by_id.iter().filter(|(_, member)| member.is_joining());
        joining.min_by_key(|(_, member)| member.seniority).map(|(id, _)| id.clone())
    }

    pub fn rebalance_timeout_ms(&self) -> i32 {
        self.by_id.values().map(|member| member.client.rebalance_timeout_ms).max().unwrap_or(0)
    }

    pub fn insert(&mut self, id: Name, mut member: Member) {
        self.remove(&id);
        if member.seniority == 0 {
            self.arrivals += 1;
            member.seniority = self.arrivals;
        }
        self.by_instance.extend(member.client.instance.clone().map(|it| (it, id.clone())));
        self.support.add(member.protocols.iter().map(|(name, _)| name));
        self.bytes += member.size_bytes();
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.client.instance {
            self.by_instance.remove(instance);
        }
        self.support.remove(member.protocols.iter().map(|(name, _)| name));
        self.joining -= usize::from(member.is_joining());
        self.bytes -= member.size_bytes();
        Some(member)
    }

    /// For a member that has just been inserted.
    pub fn await_join(&mut self, id: &str, reply: Reply<JoinGroupResponse>) {
        if let Some(member) = self.by_id.get_mut(id) {
            self.joining += usize::from(member.joining.replace(reply).is_none());
        }
    }

    /// Gives back the request that this one replaces.
    pub fn await_sync(
        &mut self,
        id: &str,
        reply: Reply<SyncGroupResponse>,
    ) -> Option<Reply<SyncGroupResponse>> {
        self.by_id.get_mut(id)?.syncing.replace(reply)
    }

    pub fn take_joins(&mut self) -> Vec<(Name, Reply<JoinGroupResponse>)> {
        self.joining = 0;
        let members = self.by_id.iter_mut();
        members.filter_map(|(id, member)| Some((id.clone(), member.joining.take()?))).collect()
    }

    pub fn take_syncs(&mut self) -> Vec<(Name, Reply<SyncGroupResponse>)> {
        let members = self.by_id.iter_mut();
        members.filter_map(|(id, member)| Some((id.clone(), member.syncing.take()?))).collect()
    }

    /// A member that is left out gets nothing.
    pub fn assign<'a>(&mut self, assignments: impl Iterator<Item = (&'a str, &'a [u8])>) {
        self.by_id.values_mut().for_each(|member| member.assignment = Bytes::new());
        for (id, assignment) in assignments {
            if let Some(member) = self.by_id.get_mut(id) {
                member.assignment = Bytes::copy_from_slice(assignment);
            }
        }
    }
}
