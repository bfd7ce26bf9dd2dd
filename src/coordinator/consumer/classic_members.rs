//! Members that speak the classic protocol in a group of the consumer protocol.
//!
//! A member's generation is its epoch. None leads: a join reports what the member holds, a sync
//! fetches what it may hold, and a heartbeat tells it to join when those two should change.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};

use super::Consumer;
use crate::coordinator::classic::{Identity, Join, refuse_join};
use crate::coordinator::embedded::{self, CONSUMER};
use crate::coordinator::groups::Env;
use crate::coordinator::stored::{ClassicProfile, Profile, Progress};
use crate::coordinator::timers::Timer;
use crate::coordinator::{Name, STORED_BYTES_MAX, name, text};

impl Consumer {
    pub fn classic_join(
        &mut self,
        join: Join,
        env: &mut Env,
    ) -> Result<JoinGroupResponse, ResponseError> {
        let who = join.who;
        let earlier = match (who.member, who.instance) {
            ("", instance) => instance.and_then(|it| self.sums.by_instance.get(it)),
            (_, Some(_)) => Some(self.identify(who)?.0),
            (id, None) => self.members.get_key_value(id).map(|(id, _)| id),
        };
        let earlier = earlier.cloned();
        if (earlier.is_none() && self.is_full(env)) || join.member.size_bytes() > STORED_BYTES_MAX {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        // They must have one in common, for the day when the group is a classic one again.
        let protocols = &join.member.protocols;
        let is_common = |name| self.sums.protocols.count(name) == self.sums.classic_members;
        if join.protocol_type != CONSUMER || !protocols.iter().any(|(name, _)| is_common(name)) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let id = if who.member.is_empty() { join.fresh_id() } else { name(who.member) };
        if join.needs_id() {
            return Ok(refuse_join(ResponseError::MemberIdRequired, &id));
        }
        let (protocol, metadata) = protocols[0].clone();
        let subscription = embedded::subscription(&metadata, &env.image)
            .ok_or(ResponseError::InconsistentGroupProtocol)?;

        if let Some(earlier) = earlier.filter(|earlier| *earlier != id) {
            self.rename(&earlier, &id, env);
        }
        let (session_timeout_ms, protocols) = (join.member.session_timeout_ms, protocols.clone());
        let profile = Profile {
            client: join.member.client,
            rack: subscription.rack,
            topics: subscription.topics,
            classic: Some(ClassicProfile { session_timeout_ms, protocols }),
            ..Profile::default()
        };
        if self.set_profile(&id, profile, env) {
            self.advance_epoch(env);
        }
        self.retarget(env);
        self.reconcile(&id, Some(&subscription.owned), env);
        self.keep_alive(&id, env);
        // It must sync in this time.
        self.start_rebalance_timer(&id, env);
        Ok(JoinGroupResponse::default()
            .with_member_id(text(&id))
            .with_generation_id(self.members[&id].current.epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(Some(text(&protocol))))
    }

    pub fn classic_sync(
        &mut self,
        request: &SyncGroupRequest,
        env: &mut Env,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let instance = request.group_instance_id.as_deref();
        let who = Identity { member: &request.member_id, instance };
        let (id, classic) = self.identify_classic(who, request.generation_id)?;
        let (protocol, subscription) =
            classic.protocols.first().ok_or(ResponseError::InconsistentGroupProtocol)?;
        if request.protocol_type.as_deref().is_some_and(|asked| asked != CONSUMER)
            || request.protocol_name.as_deref().is_some_and(|asked| asked != &**protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let current = &self.members[&id].current;
        self.keep_alive(&id, env);
        if current.epoch < self.target_epoch.number && current.progress != Progress::Revoking {
            return Err(self.ask_to_join(&id, env));
        }
        env.cancel(&self.id, Timer::Rebalance(id.clone()));
        let assignment =
            embedded::encode_assignment(current.assigned.keys(), subscription, &env.image);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(assignment))
    }

    pub fn classic_heartbeat(
        &mut self,
        who: Identity,
        generation: i32,
        env: &mut Env,
    ) -> Result<(), ResponseError> {
        let (id, _) = self.identify_classic(who, generation)?;
        self.keep_alive(&id, env);
        self.retarget(env);
        let member = &self.members[&id];
        let must_join = member.current.epoch < self.target_epoch.number
            || match member.current.progress {
                Progress::Stable => false,
                Progress::Revoking => true,
                Progress::Waiting => self.can_complete(&id, member, &env.image),
            };
        if must_join { Err(self.ask_to_join(&id, env)) } else { Ok(()) }
    }

    /// Admins remove members of either protocol with this request.
    pub fn classic_leave(
        &mut self,
        leavers: &[Identity],
        env: &mut Env,
    ) -> Vec<Result<(), ResponseError>> {
        let mut leave = |who: &Identity| {
            let id = match who.instance {
                Some(instance) if who.member.is_empty() => {
                    self.sums.by_instance.get(instance).ok_or(ResponseError::UnknownMemberId)?
                }
                _ => self.identify(*who)?.0,
            };
            self.erase_member(&id.clone(), env);
            Ok(())
        };
        let results: Vec<_> = leavers.iter().map(&mut leave).collect();
        if results.iter().any(Result::is_ok) {
            self.erase_unused_patterns(env);
            self.advance_epoch(env);
        }
        results
    }

    fn identify_classic(
        &self,
        who: Identity,
        generation: i32,
    ) -> Result<(Name, &ClassicProfile), ResponseError> {
        let (id, member) = self.identify(who)?;
        let classic = member.profile.classic.as_ref().ok_or(ResponseError::UnknownMemberId)?;
        member.check_epoch(generation).map(|()| (id.clone(), classic))
    }

    /// Its time to do so runs from when it is first asked.
    fn ask_to_join(&self, id: &Name, env: &mut Env) -> ResponseError {
        if !env.timers.is_set(&(self.id.clone(), Timer::Rebalance(id.clone()))) {
            self.start_rebalance_timer(id, env);
        }
        ResponseError::RebalanceInProgress
    }
}
