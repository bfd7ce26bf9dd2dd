//! JoinGroup: who may join, and whether that takes a rebalance.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Classic, Identity, Member, State};
use crate::config::GroupConfig;
use crate::coordinator::groups::{Env, millis};
use crate::coordinator::stored::{Client, Protocols};
use crate::coordinator::timers::Timer;
use crate::coordinator::{
    Caller, MEMBERS_MAX, NAME_BYTES_MAX, Name, Reply, STORED_BYTES_MAX, name, text,
};

const FIRST_VERSION_WITH_REBALANCE_TIMEOUT: i16 = 1;
const FIRST_VERSION_THAT_NEEDS_AN_ID: i16 = 4;
const FIRST_VERSION_THAT_SKIPS_ASSIGNMENT: i16 = 9;
/// Of one member.
const PROTOCOLS_MAX: usize = 64;
/// Of the client id with which a member id begins.
const ID_PREFIX_BYTES_MAX: usize = 512;

/// A JoinGroup request that is valid whatever the group's state.
pub(in crate::coordinator) struct Join<'a> {
    pub who: Identity<'a>,
    pub protocol_type: &'a str,
    pub member: Member,
    caller: &'a Caller,
}

impl<'a> Join<'a> {
    pub fn new(
        request: &'a JoinGroupRequest,
        caller: &'a Caller,
        config: &GroupConfig,
    ) -> Result<Self, ResponseError> {
        let instance = request.group_instance_id.as_deref();
        let names = request.protocols.iter().map(|it| it.name.as_str());
        let mut names = names.chain([&*request.member_id, &*request.protocol_type]).chain(instance);
        if !config.classic_session_timeouts.contains(&millis(request.session_timeout_ms)) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        if request.protocols.len() > PROTOCOLS_MAX || names.any(|it| it.len() > NAME_BYTES_MAX) {
            return Err(ResponseError::InvalidRequest);
        }
        let mut protocols = Protocols::new();
        for protocol in &request.protocols {
            if protocols.iter().all(|(name, _)| **name != *protocol.name) {
                protocols.push((name(&protocol.name), Bytes::copy_from_slice(&protocol.metadata)));
            }
        }
        let client = Client {
            instance: instance.map(name),
            id: name(&caller.client_id),
            host: caller.host(),
            rebalance_timeout_ms: match caller.version {
                ..FIRST_VERSION_WITH_REBALANCE_TIMEOUT => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
        };
        Ok(Self {
            who: Identity { member: &request.member_id, instance },
            protocol_type: &request.protocol_type,
            member: Member::new(client, request.session_timeout_ms, protocols),
            caller,
        })
    }

    /// Whether the client must first be given its id, so that a retry adds no second member.
    pub fn needs_id(&self) -> bool {
        let is_nameless = self.who.member.is_empty() && self.who.instance.is_none();
        is_nameless && self.caller.version >= FIRST_VERSION_THAT_NEEDS_AN_ID
    }

    pub fn fresh_id(&self) -> Name {
        let prefix = self.who.instance.unwrap_or(&self.caller.client_id);
        let prefix = &prefix[..prefix.floor_char_boundary(ID_PREFIX_BYTES_MAX)];
        format!("{prefix}-{}", self.caller.unique).into()
    }
}

impl Classic {
    pub fn join(&mut self, join: Join, reply: Reply<JoinGroupResponse>, env: &mut Env) {
        let earlier = match self.admit(&join, env) {
            Ok(earlier) => earlier,
            Err(error @ ResponseError::GroupMaxSizeReached) => {
                self.turn_out(join.who, env);
                return env.out.reply(reply, refuse_join(error, ""));
            }
            Err(error) => return env.out.reply(reply, refuse_join(error, join.who.member)),
        };
        let id = if join.who.member.is_empty() { join.fresh_id() } else { name(join.who.member) };
        if join.needs_id() {
            let session = millis(join.member.session_timeout_ms);
            env.start(&self.id, Timer::Session(id.clone()), session);
            env.out.reply(reply, refuse_join(ResponseError::MemberIdRequired, &id));
            self.pending.insert(id);
            return;
        }
        match earlier {
            None => self.add(id, join, reply, env),
            Some(earlier) if earlier == id => self.rejoin(id, join.member, reply, env),
            Some(earlier) => self.replace_static(&earlier, id, join, reply, env),
        }
    }

    /// Gives the id under which the one who joins is a member already.
    fn admit(&self, join: &Join, env: &Env) -> Result<Option<Name>, ResponseError> {
        let earlier = match (join.who.member, join.who.instance) {
            ("", instance) => Ok(instance.and_then(|it| self.members.of_instance(it))),
            (id, None) if self.pending.contains(id) => Ok(None),
            _ => self.members.identify(join.who).map(Some),
        };
        let known = earlier.as_ref().ok().and_then(|id| self.members.get(id.as_ref()?));
        if !self.has_room(join, known, env) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let mut names = join.member.protocols.iter().map(|(name, _)| name);
        let fits = match self.state {
            State::Empty => !join.protocol_type.is_empty(),
            _ => join.protocol_type == &*self.protocol_type,
        };
        // After a load only the chosen protocol is known, so a member's own old list must not count.
        if !fits || !names.any(|name| self.members.all_support(name, known)) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        earlier
    }

    fn has_room(&self, join: &Join, known: Option<&Member>, env: &Env) -> bool {
        let others_bytes = self.members.size_bytes() - known.map_or(0, Member::size_bytes);
        let is_counted = known.is_some() || self.pending.contains(join.who.member);
        if others_bytes + join.member.size_bytes() > STORED_BYTES_MAX
            || (!is_counted && self.members.len() + self.pending.len() >= MEMBERS_MAX)
        {
            return false;
        }
        let max = env.config.classic_members_max;
        match self.state {
            // Counting those that have joined lets a group shrink to a limit that was lowered.
            State::Gathering { .. } | State::Joining => {
                known.is_some_and(Member::is_joining) || self.members.joining() < max
            }
            _ => known.is_some() || self.members.len() < max,
        }
    }

    fn turn_out(&mut self, who: Identity, env: &mut Env) {
        let pending = self.pending.get(who.member).cloned();
        if let Some(id) = pending.or_else(|| self.members.identify(who).ok()) {
            self.expel(&id, env);
        }
    }

    fn add(&mut self, id: Name, join: Join, reply: Reply<JoinGroupResponse>, env: &mut Env) {
        self.pending.remove(&id);
        if self.is_empty() {
            self.protocol_type = name(join.protocol_type);
        }
        if let State::Gathering { has_grown, .. } = &mut self.state {
            *has_grown = true;
        }
        self.members.insert(id.clone(), join.member);
        self.await_generation(&id, reply, env);
    }

    fn rejoin(
        &mut self,
        id: Name,
        mut new: Member,
        reply: Reply<JoinGroupResponse>,
        env: &mut Env,
    ) {
        let is_same = self.members.get(&id).is_some_and(|it| it.protocols == new.protocols);
        // A leader joins again to say that the topics have changed. Others have missed the answer.
        let is_repeat = match self.state {
            State::Syncing => is_same,
            State::Stable => is_same && self.leader.as_ref() != Some(&id),
            _ => false,
        };
        if is_repeat {
            return env.out.reply(reply, self.joined(&id));
        }
        if let Some(mut old) = self.members.remove(&id) {
            old.turn_away(&id, ResponseError::RebalanceInProgress, &mut env.out);
            new.client.instance.clone_from(&old.client.instance);
            self.members.insert(id.clone(), new.succeed(old));
        }
        self.await_generation(&id, reply, env);
    }

    /// A static member has restarted. In a stable group it gets its partitions back, and no more
    /// happens.
    fn replace_static(
        &mut self,
        old_id: &Name,
        id: Name,
        join: Join,
        reply: Reply<JoinGroupResponse>,
        env: &mut Env,
    ) {
        let old_leader = self.leader.clone();
        let Some(old) = self.remove(old_id, ResponseError::FencedInstanceId, env) else { return };
        self.members.insert(id.clone(), join.member.succeed(old));
        let leads = old_leader.as_ref() == Some(old_id);
        if leads {
            self.leader = Some(id.clone());
        }
        if !self.is_stable() || self.members.vote() != self.protocol {
            return self.await_generation(&id, reply, env);
        }
        self.store(env);
        self.keep_alive(&id, env);
        let mut response = self.joined(&id);
        if join.caller.version >= FIRST_VERSION_THAT_SKIPS_ASSIGNMENT {
            response.skip_assignment = leads;
        } else {
            // A client that took itself for the leader would assign, and nobody would hear of it.
            response.leader = text(&old_leader.unwrap_or_default());
            response.members.clear();
        }
        env.out.reply(reply, response);
    }

    fn await_generation(&mut self, id: &Name, reply: Reply<JoinGroupResponse>, env: &mut Env) {
        self.members.await_join(id, reply);
        self.keep_alive(id, env);
        self.rebalance(env);
    }

    /// Tells a member of the current generation. Only the leader learns of the others.
    pub(super) fn joined(&self, id: &Name) -> JoinGroupResponse {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let describe = |(id, member): (&Name, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.client.instance.as_deref().map(text))
                .with_metadata(member.metadata(protocol))
        };
        let leads = self.leader.as_ref() == Some(id);
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(protocol)))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(id))
            .with_members(if leads { self.members.iter().map(describe).collect() } else { vec![] })
    }
}

pub(in crate::coordinator) fn refuse_join(error: ResponseError, id: &str) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_protocol_name(None)
        .with_member_id(text(if id.len() > NAME_BYTES_MAX { "" } else { id }))
}
