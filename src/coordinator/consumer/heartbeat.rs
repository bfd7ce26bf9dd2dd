//! ConsumerGroupHeartbeat, with which a member joins, changes its subscription, reports what it
//! holds, learns what it should hold, and leaves.

use std::borrow::Cow;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::target::{PATTERN_BYTES_MAX, compile};
use super::{Consumer, Member};
use crate::config::GroupConfig;
use crate::coordinator::classic::Identity;
use crate::coordinator::groups::Env;
use crate::coordinator::stored::{Change, Profile};
use crate::coordinator::timers::Timer;
use crate::coordinator::{
    Caller, NAME_BYTES_MAX, Name, Partitions, STORED_BYTES_MAX, by_topic, name, text,
};
use crate::types::{PartitionId, TopicId};

// In place of a member's epoch.
const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member will be back, and its partitions wait for it until its session ends.
const LEAVE_FOR_NOW: i32 = -2;

const UNCHANGED_TIMEOUT: i32 = -1;
const FIRST_VERSION_WITH_OWN_IDS: i16 = 1;

pub(in crate::coordinator) struct Refusal(pub ResponseError, pub Cow<'static, str>);

impl Refusal {
    pub fn into_response(self) -> ConsumerGroupHeartbeatResponse {
        ConsumerGroupHeartbeatResponse::default()
            .with_error_code(self.0.code())
            .with_error_message(Some(text(&self.1)))
    }
}

pub(in crate::coordinator) fn not_found(message: &'static str) -> Refusal {
    Refusal(ResponseError::GroupIdNotFound, message.into())
}

/// A heartbeat that is valid whatever the group's state.
pub(in crate::coordinator) struct Beat<'a> {
    request: &'a ConsumerGroupHeartbeatRequest,
    caller: &'a Caller,
    owned: Option<Partitions>,
}

impl<'a> Beat<'a> {
    pub fn new(
        request: &'a ConsumerGroupHeartbeatRequest,
        caller: &'a Caller,
        config: &GroupConfig,
    ) -> Result<Self, Refusal> {
        if let Some(fault) = fault(request, caller.version) {
            return Err(Refusal(ResponseError::InvalidRequest, fault.into()));
        }
        if let Some(asked) = &request.server_assignor
            && config.assignors.iter().all(|it| it.name() != asked.as_str())
        {
            let names: Vec<_> = config.assignors.iter().map(|it| it.name()).collect();
            let message = format!("The assignors on offer are: {}.", names.join(", "));
            return Err(Refusal(ResponseError::UnsupportedAssignor, message.into()));
        }
        if let Some(Err(error)) = request.subscribed_topic_regex.as_deref().map(compile) {
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let message = format!("The regular expression is not valid: {cause}");
            return Err(Refusal(ResponseError::InvalidRegularExpression, message.into()));
        }
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|it| {
                it.partitions
                    .iter()
                    .map(|&index| PartitionId { topic: TopicId(it.topic_id), index })
            });
            partitions.collect()
        });
        Ok(Self { request, caller, owned })
    }

    pub fn is_join(&self) -> bool {
        self.request.member_epoch == JOIN
    }

    pub fn is_leave(&self) -> bool {
        self.request.member_epoch < 0
    }

    fn who(&self) -> Identity<'a> {
        Identity { member: &self.request.member_id, instance: self.request.instance_id.as_deref() }
    }

    /// A client sends every field again when it may have missed an answer.
    fn is_full(&self) -> bool {
        let request = self.request;
        request.rebalance_timeout_ms != UNCHANGED_TIMEOUT
            && subscribes(request)
            && self.owned.is_some()
    }

    /// `None` if the heartbeat changes nothing, as most do not.
    fn profile(&self, old: Option<&Profile>) -> Option<Profile> {
        let (request, caller) = (self.request, self.caller);
        let is_bare = !subscribes(request)
            && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT
            && request.rack_id.is_none()
            && request.server_assignor.is_none();
        let is_same_client =
            |old: &Profile| *old.client.id == *caller.client_id && old.client.host == caller.host();
        if is_bare && old.is_some_and(|old| old.classic.is_none() && is_same_client(old)) {
            return None;
        }
        let mut new = old.cloned().unwrap_or_default();
        (new.client.id, new.client.host) = (name(&caller.client_id), caller.host());
        new.client.instance = request.instance_id.as_deref().map(name).or(new.client.instance);
        if request.rebalance_timeout_ms != UNCHANGED_TIMEOUT {
            new.client.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        new.rack = request.rack_id.as_deref().map(name).or(new.rack);
        new.assignor = request.server_assignor.as_deref().map(name).or(new.assignor);
        new.pattern = request.subscribed_topic_regex.as_deref().map_or(new.pattern, name);
        if let Some(topics) = &request.subscribed_topic_names {
            new.topics = topics.iter().map(|topic| name(topic)).collect();
        }
        new.classic = None;
        Some(new)
    }
}

fn subscribes(request: &ConsumerGroupHeartbeatRequest) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

fn fault(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let is_blank = |text: &str| text.trim().is_empty();
    let (instance, rack) = (request.instance_id.as_deref(), request.rack_id.as_deref());
    let topics = request.subscribed_topic_names.iter().flatten().map(|topic| topic.as_str());
    let names = topics.chain([request.member_id.as_str()]).chain(instance).chain(rack);
    let pattern = request.subscribed_topic_regex.as_deref().unwrap_or_default();
    let joins = request.member_epoch == JOIN;
    let faults = [
        (
            is_blank(&request.member_id) && (!joins || version >= FIRST_VERSION_WITH_OWN_IDS),
            "The member id is empty.",
        ),
        (is_blank(&request.group_id), "The group id is empty."),
        (instance.is_some_and(is_blank), "The instance id is empty."),
        (rack.is_some_and(is_blank), "The rack id is empty."),
        (names.clone().any(|it| it.len() > NAME_BYTES_MAX), "An id or a name is too long."),
        (names.map(str::len).sum::<usize>() > STORED_BYTES_MAX, "The subscription is too large."),
        (pattern.len() > PATTERN_BYTES_MAX, "The regular expression is too long."),
        (
            joins && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT,
            "A member that joins must give its rebalance timeout.",
        ),
        (
            joins && request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()),
            "A member that joins must give an empty list of partitions.",
        ),
        (joins && !subscribes(request), "A member that joins must give its subscription."),
        (
            request.member_epoch == LEAVE_FOR_NOW && instance.is_none(),
            "Only a static member may leave for now.",
        ),
        (request.member_epoch < LEAVE_FOR_NOW, "The member epoch is below -2."),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}

impl Consumer {
    pub fn heartbeat(
        &mut self,
        beat: Beat,
        env: &mut Env,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = if beat.is_join() { self.admit(&beat, env)? } else { self.recognise(&beat)? };
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(text(&id)));
        if beat.is_leave() {
            self.leave(&id, beat.request.member_epoch, env);
            return Ok(response.with_member_epoch(beat.request.member_epoch));
        }

        let profile = beat.profile(self.members.get(&id).map(|member| &member.profile));
        let is_changed = profile.is_some_and(|profile| self.set_profile(&id, profile, env));
        let is_changed = self.rematch(&id, beat.caller, env) || is_changed;
        if is_changed {
            self.advance_epoch(env);
        }
        self.retarget(env);
        let is_due = is_changed || !self.is_settled(&self.members[&id]);
        let is_reassigned = is_due && self.reconcile(&id, beat.owned.as_ref(), env);
        self.keep_alive(&id, env);

        let current = &self.members[&id].current;
        let assignment = (beat.is_full() || is_reassigned).then(|| {
            let topics = by_topic(current.assigned.keys()).map(|(topic, indexes)| {
                TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Ok(response
            .with_member_epoch(current.epoch)
            .with_heartbeat_interval_ms(env.config.consumer_heartbeat_interval.as_millis() as i32)
            .with_assignment(assignment))
    }

    /// Gives the id under which a member joins.
    fn admit(&mut self, beat: &Beat, env: &mut Env) -> Result<Name, Refusal> {
        let who = beat.who();
        let id = match who.member {
            "" => TopicId(beat.caller.unique).to_string().into(),
            id => name(id),
        };
        let earlier = who.instance.and_then(|it| self.sums.by_instance.get(it)).cloned();
        let Some(earlier) = earlier else {
            if self.is_full(env) && !self.members.contains_key(&id) {
                let message = "The group has reached group.consumer.max.size.";
                return Err(Refusal(ResponseError::GroupMaxSizeReached, message.into()));
            }
            return Ok(id);
        };
        let Member { profile, current } = &self.members[&earlier];
        // A classic member has no way to leave for now.
        let is_released = current.epoch == LEAVE_FOR_NOW || profile.classic.is_some();
        if earlier != id && (!is_released || self.members.contains_key(&id)) {
            let message = "Another member has this instance id, and has not left.";
            return Err(Refusal(ResponseError::UnreleasedInstanceId, message.into()));
        }
        if is_released {
            self.rename(&earlier, &id, env);
        }
        Ok(id)
    }

    fn recognise(&self, beat: &Beat) -> Result<Name, Refusal> {
        let (id, Member { current, .. }) = self.identify(beat.who()).map_err(|error| {
            let message = match error {
                ResponseError::FencedInstanceId => "Another member has taken this instance id.",
                _ => "The group has no such member.",
            };
            Refusal(error, message.into())
        })?;
        let epoch = beat.request.member_epoch;
        // The answer that moved it on may have been lost. That is harmless if it has nothing extra.
        let missed_an_answer = epoch == current.previous_epoch
            && epoch < current.epoch
            && beat.owned.as_ref().is_some_and(|owned| {
                owned.iter().all(|partition| current.assigned.contains_key(partition))
            });
        if beat.is_leave() || epoch == current.epoch || missed_an_answer {
            return Ok(id.clone());
        }
        let message = format!(
            "The member is at epoch {}, not {epoch}. It must give up its partitions and join again.",
            current.epoch
        );
        Err(Refusal(ResponseError::FencedMemberEpoch, message.into()))
    }

    fn leave(&mut self, id: &Name, epoch: i32, env: &mut Env) {
        if epoch == LEAVE {
            return self.remove(id, env);
        }
        let mut current = self.members[id].current.clone();
        current.epoch = LEAVE_FOR_NOW;
        current.revoking.clear();
        current.assigned.values_mut().for_each(|since| *since = 0);
        env.cancel(&self.id, Timer::Rebalance(id.clone()));
        self.write(Change::Current(id.clone(), Some(current)), env);
    }
}
