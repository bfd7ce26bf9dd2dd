//! The requests of members, each passed to whichever kind of group it meets.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::classic::{Identity, Join, refuse_join, refuse_sync};
use super::consumer::{self, Beat, Refusal};
use super::groups::{Env, Group, Kind};
use super::timers::Timer;
use super::{Caller, Groups, Reply};

impl Groups {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        reply: Reply<JoinGroupResponse>,
    ) {
        let id = request.group_id.as_str();
        let checked = named(id).and(self.check_room(id)).and_then(|()| {
            let join = Join::new(request, caller, &self.env.config)?;
            let is_possible = join.who.member.is_empty() || self.groups.contains_key(id);
            is_possible.then_some(join).ok_or(ResponseError::UnknownMemberId)
        });
        match checked {
            Ok(join) => self.with_group(id, |group, env| group.join(join, reply, env)),
            Err(error) => self.env.out.reply(reply, refuse_join(error, &request.member_id)),
        }
    }

    pub fn sync(&mut self, request: &SyncGroupRequest, reply: Reply<SyncGroupResponse>) {
        let result = match self.of_member(&request.group_id) {
            Ok((Kind::Classic(classic), env)) => return classic.sync(request, reply, env),
            Ok((Kind::Consumer(consumer), env)) => consumer.classic_sync(request, env),
            Err(error) => Err(error),
        };
        self.env.out.reply(reply, result.unwrap_or_else(refuse_sync));
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest) -> Result<(), ResponseError> {
        let instance = request.group_instance_id.as_deref();
        let (who, generation) =
            (Identity { member: &request.member_id, instance }, request.generation_id);
        match self.of_member(&request.group_id)? {
            (Kind::Classic(classic), env) => classic.heartbeat(who, generation, env),
            (Kind::Consumer(consumer), env) => consumer.classic_heartbeat(who, generation, env),
        }
    }

    /// A result for each member.
    pub fn leave(
        &mut self,
        group: &str,
        members: &[MemberIdentity],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        named(group)?;
        let Some((group, env)) = self.find(group) else {
            return Ok(vec![Err(ResponseError::UnknownMemberId); members.len()]);
        };
        let leavers: Vec<_> = members
            .iter()
            .map(|it| Identity { member: &it.member_id, instance: it.group_instance_id.as_deref() })
            .collect();
        let results = match &mut group.kind {
            Kind::Classic(classic) => classic.leave(&leavers, env),
            Kind::Consumer(consumer) => consumer.classic_leave(&leavers, env),
        };
        group.downgrade_if_due(env);
        Ok(results)
    }

    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        caller: &Caller,
    ) -> ConsumerGroupHeartbeatResponse {
        let id = request.group_id.as_str();
        let result = Beat::new(request, caller, &self.env.config).and_then(|beat| {
            self.check_room(id).map_err(|error| {
                Refusal(error, "The group id is too long, or there are too many groups.".into())
            })?;
            self.with_group(id, |group, env| group.consumer_heartbeat(beat, env))
        });
        result.unwrap_or_else(Refusal::into_response)
    }

    fn of_member(&mut self, id: &str) -> Result<(&mut Kind, &mut Env), ResponseError> {
        named(id)?;
        let (group, env) = self.find(id).ok_or(ResponseError::UnknownMemberId)?;
        Ok((&mut group.kind, env))
    }
}

/// Only offsets may be stored under an empty id.
pub(super) fn named(id: &str) -> Result<(), ResponseError> {
    if id.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(()) }
}

impl Group {
    fn join(&mut self, join: Join, reply: Reply<JoinGroupResponse>, env: &mut Env) {
        if matches!(self.kind, Kind::Consumer(_)) && self.is_empty() {
            if !join.who.member.is_empty() {
                let refusal = refuse_join(ResponseError::UnknownMemberId, join.who.member);
                return env.out.reply(reply, refusal);
            }
            self.erase_kind(env);
        }
        match &mut self.kind {
            Kind::Classic(classic) => classic.join(join, reply, env),
            Kind::Consumer(consumer) => {
                let id = join.who.member;
                let response = consumer.classic_join(join, env);
                env.out.reply(reply, response.unwrap_or_else(|error| refuse_join(error, id)));
            }
        }
    }

    fn consumer_heartbeat(
        &mut self,
        beat: Beat,
        env: &mut Env,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        if beat.is_join() {
            self.upgrade(env)?;
        }
        let Kind::Consumer(consumer) = &mut self.kind else {
            return Err(consumer::not_found("There is no such group of the consumer protocol."));
        };
        let is_leave = beat.is_leave();
        let response = consumer.heartbeat(beat, env)?;
        if is_leave {
            self.downgrade_if_due(env);
        }
        Ok(response)
    }

    pub(super) fn expire(&mut self, timer: Timer, env: &mut Env) {
        match &mut self.kind {
            Kind::Classic(classic) => classic.expire(timer, env),
            Kind::Consumer(consumer) => consumer.expire(timer, env),
        }
        self.downgrade_if_due(env);
    }
}
