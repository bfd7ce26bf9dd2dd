//! A member of a consumer group under the classic protocol, with eager rebalances.
//!
//! Its owner goes round: `join`, read the partitions while awaiting `attend`, stop reading when
//! that returns, `commit`. Every call is safe to cancel.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::{
    IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
    UnknownTopicOrPartition,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest,
    OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;
use regex::bytes::Regex;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::assignor::{
    decode_assignment, decode_subscription, encode_assignment, encode_subscription,
};
use super::backoff::retry_for;
use super::cluster::millis;
use super::{Assignor, Bookmarks, Coordinator, Error, IfMissing, TopicPartition, check};
use crate::types::TopicName;

pub(super) const PROTOCOL_TYPE: &str = "consumer";

#[derive(Clone, Debug)]
pub enum Subscription {
    Topic(TopicName, IfMissing),
    /// Every topic that matches, apart from the brokers' own.
    Pattern(Regex),
}

/// The defaults are the Java client's.
#[derive(Clone, Debug)]
pub struct MemberSettings {
    /// Makes it a static member, which keeps its partitions across a restart.
    pub instance_id: Option<String>,
    /// In order of preference.
    pub assignors: Vec<Assignor>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub heartbeat_interval: Duration,
    /// `None` never commits.
    pub commit_interval: Option<Duration>,
    /// How often to look for new topics and partitions.
    pub metadata_interval: Duration,
}

impl Default for MemberSettings {
    fn default() -> Self {
        Self {
            instance_id: None,
            assignors: vec![Assignor::Range, Assignor::RoundRobin],
            session_timeout: Duration::from_secs(45),
            rebalance_timeout: Duration::from_secs(300),
            heartbeat_interval: Duration::from_secs(3),
            commit_interval: Some(Duration::from_secs(5)),
            metadata_interval: Duration::from_secs(300),
        }
    }
}

#[derive(Debug)]
pub struct Member {
    coordinator: Coordinator,
    subscription: Subscription,
    settings: MemberSettings,
    /// Empty until the coordinator has given one.
    id: StrBytes,
    /// `None` while it owns no partitions, and so must not commit.
    generation: Option<i32>,
    /// What the subscription came to at the last join.
    topics: BTreeSet<TopicName>,
    /// If it leads: every member's topics, and the partition counts that it divided.
    divided: Option<(BTreeSet<TopicName>, BTreeMap<TopicName, i32>)>,
    commits: u64,
}

impl Member {
    pub fn new(
        coordinator: Coordinator,
        subscription: Subscription,
        settings: MemberSettings,
    ) -> Self {
        let (id, topics) = Default::default();
        let (generation, divided) = (None, None);
        Self { coordinator, subscription, settings, id, generation, topics, divided, commits: 0 }
    }

    pub fn generation(&self) -> Option<i32> {
        self.generation
    }

    pub fn commits(&self) -> bool {
        self.settings.commit_interval.is_some()
    }

    /// How many of its commits the coordinator has taken.
    pub fn commit_count(&self) -> u64 {
        self.commits
    }

    /// Goes through a rebalance. Returns its partitions, and what the group has committed for them.
    pub async fn join(&mut self) -> Result<(Vec<TopicPartition>, Bookmarks), Error> {
        self.generation = None;
        let (generation, partitions) = loop {
            match self.try_join().await {
                Ok(joined) => break joined,
                Err(error) => self.expect_rebalance(error)?,
            }
        };
        let stable = OffsetFetchRequest::default().with_require_stable(true);
        let mut committed = self.coordinator.fetch_offsets(stable).await?;
        committed.retain(|partition, _| partitions.binary_search(partition).is_ok());
        self.generation = Some(generation);
        Ok((partitions, committed))
    }

    /// Heartbeats, and commits `progress()` now and then, until it has to join again.
    pub async fn attend(&mut self, progress: impl Fn() -> Bookmarks) -> Result<(), Error> {
        let MemberSettings { session_timeout, heartbeat_interval, .. } = self.settings;
        let [mut heard_at, mut committed_at, mut looked_at] = [Instant::now(); 3];
        while self.generation.is_some() {
            let beat_at = heard_at + heartbeat_interval;
            let commit_at = self.settings.commit_interval.map(|interval| committed_at + interval);
            sleep_until(commit_at.map_or(beat_at, |commit_at| commit_at.min(beat_at))).await;
            let (now, expires_at) = (Instant::now(), heard_at + session_timeout);
            let round = async {
                if now < beat_at {
                    committed_at = now;
                    return self.commit(&progress()).await.map(|()| false);
                }
                self.heartbeat().await?;
                heard_at = now;
                if now < looked_at + self.settings.metadata_interval && !self.awaits_a_topic() {
                    return Ok(false);
                }
                looked_at = now;
                self.topics_have_changed().await
            };
            match timeout_at(expires_at, round).await {
                Ok(Ok(false)) => {}
                Ok(Ok(true)) => break,
                Ok(Err(error)) => return self.expect_rebalance(error),
                // By now the coordinator may have given its partitions to others.
                Err(_) => self.generation = None,
            }
        }
        Ok(())
    }

    /// Does nothing if it never commits. If the group has moved on without it, only warns: the
    /// partitions' next owner then reads some records again.
    pub async fn commit(&mut self, bookmarks: &Bookmarks) -> Result<(), Error> {
        let Some(generation) = self.generation else { return Ok(()) };
        if !self.commits() || bookmarks.is_empty() {
            return Ok(());
        }
        let request = OffsetCommitRequest::default()
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id());
        match self.coordinator.commit(request, bookmarks).await {
            Ok(()) => self.commits += 1,
            Err(error) if error.code() == Some(UnknownTopicOrPartition) => {}
            Err(error) => {
                let warning = format!("offsets were not committed: {error}");
                self.expect_rebalance(error)?;
                tracing::warn!("{warning}");
            }
        }
        Ok(())
    }

    /// Spares the others the wait for its session to end. A static member stays.
    pub async fn leave(&mut self) {
        self.generation = None;
        if self.id.is_empty() || self.settings.instance_id.is_some() {
            return;
        }
        let id = std::mem::take(&mut self.id);
        let request = LeaveGroupRequest::default().with_group_id(self.coordinator.group.clone());
        let patience = self.coordinator.cluster.settings.timeout;
        let leaving = self.coordinator.ask(async |_, connection| {
            let mut request = request.clone();
            match connection.version::<LeaveGroupRequest>()? {
                ..3 => request.member_id = id.clone(),
                _ => request.members.push(MemberIdentity::default().with_member_id(id.clone())),
            }
            check(connection.call(&request).await?.error_code, None)
        });
        // If this fails, the session's end does the same.
        let _ = timeout(patience, leaving).await;
    }

    /// Hands back any error that joining again would not mend.
    fn expect_rebalance(&mut self, error: Error) -> Result<(), Error> {
        match error.code() {
            Some(RebalanceInProgress | MemberIdRequired) => {}
            Some(IllegalGeneration) => self.generation = None,
            Some(UnknownMemberId) => (self.id, self.generation) = Default::default(),
            _ => return Err(error),
        }
        Ok(())
    }

    async fn try_join(&mut self) -> Result<(i32, Vec<TopicPartition>), Error> {
        self.topics = self.subscribed_topics().await?;
        let wait = self.settings.rebalance_timeout;
        let (request, id) = (self.join_request(), &mut self.id);
        let joining = self.coordinator.ask(async |_, connection| {
            let ticket = connection.send(&request)?.held_for(wait);
            let reply = connection.receive(&ticket).await?;
            if !reply.member_id.is_empty() {
                *id = reply.member_id.clone();
            }
            check(reply.error_code, None).map(|()| reply)
        });
        let joined = joining.await?;

        self.divided = None;
        let shares = if joined.leader == self.id { self.divide(&joined).await? } else { vec![] };
        let request = SyncGroupRequest::default()
            .with_group_id(self.coordinator.group.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(joined.protocol_name)
            .with_assignments(if joined.skip_assignment { vec![] } else { shares });
        let syncing = self.coordinator.ask(async |_, connection| {
            let ticket = connection.send(&request)?.held_for(wait);
            let reply = connection.receive(&ticket).await?;
            check(reply.error_code, None).map(|()| reply.assignment)
        });
        Ok((joined.generation_id, decode_assignment(syncing.await?)?))
    }

    fn join_request(&self) -> JoinGroupRequest {
        let subscription = encode_subscription(&self.topics);
        let protocols = self.settings.assignors.iter().map(|assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(assignor.name().into())
                .with_metadata(subscription.clone())
        });
        JoinGroupRequest::default()
            .with_group_id(self.coordinator.group.clone())
            .with_session_timeout_ms(millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(millis(self.settings.rebalance_timeout))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect())
    }

    /// The leader's part in a rebalance.
    async fn divide(
        &mut self,
        joined: &JoinGroupResponse,
    ) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let chosen =
            |assignor: &&Assignor| joined.protocol_name.as_deref() == Some(assignor.name());
        let assignor = self.settings.assignors.iter().find(chosen).copied();
        let assignor = assignor.ok_or(Error::Omitted("an assignor that this member offered"))?;
        // Java's order: static members first, so that theirs does not change on a restart.
        let mut members: Vec<_> = joined.members.iter().collect();
        members.sort_by_key(|member| {
            (member.group_instance_id.is_none(), &member.group_instance_id, &member.member_id)
        });
        let wishes = members.iter().map(|member| decode_subscription(member.metadata.clone()));
        let wishes = wishes.collect::<Result<Vec<_>, _>>()?;
        let topics = wishes.iter().flatten().cloned().collect();
        let counts = self.partition_counts(&topics).await?;
        let shares =
            members.iter().zip(assignor.assign(&wishes, &counts)).map(|(member, share)| {
                SyncGroupRequestAssignment::default()
                    .with_member_id(member.member_id.clone())
                    .with_assignment(encode_assignment(&share))
            });
        self.divided = Some((topics, counts));
        Ok(shares.collect())
    }

    async fn heartbeat(&mut self) -> Result<(), Error> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.coordinator.group.clone())
            .with_generation_id(self.generation.unwrap_or(-1))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id());
        let beating = async |_, connection: &mut super::Connection| {
            check(connection.call(&request).await?.error_code, None)
        };
        self.coordinator.ask(beating).await
    }

    /// Whether it, or a member that it leads, is idle for want of a topic.
    fn awaits_a_topic(&self) -> bool {
        let short = self.divided.as_ref().is_some_and(|(all, found)| found.len() < all.len());
        short || self.topics.is_empty()
    }

    async fn topics_have_changed(&self) -> Result<bool, Error> {
        if let Some((topics, counts)) = &self.divided
            && self.partition_counts(topics).await? != *counts
        {
            return Ok(true);
        }
        Ok(self.subscribed_topics().await? != self.topics)
    }

    async fn subscribed_topics(&self) -> Result<BTreeSet<TopicName>, Error> {
        let Coordinator { cluster, patience, .. } = &self.coordinator;
        let look = async || match &self.subscription {
            Subscription::Topic(topic, IfMissing::Leave) => Ok([topic.clone()].into()),
            Subscription::Topic(topic, create) => {
                cluster.topics([topic], *create).await.map(|_| [topic.clone()].into())
            }
            Subscription::Pattern(pattern) => {
                let all = cluster.all_topics().await?.into_keys();
                Ok(all
                    .filter(|name| {
                        !name.is_internal() && pattern.is_match(name.as_str().as_bytes())
                    })
                    .collect())
            }
        };
        retry_for(*patience, look).await
    }

    async fn partition_counts(
        &self,
        topics: &BTreeSet<TopicName>,
    ) -> Result<BTreeMap<TopicName, i32>, Error> {
        let Coordinator { cluster, patience, .. } = &self.coordinator;
        let look = async || cluster.topics(topics, IfMissing::Leave).await;
        let found = retry_for(*patience, look).await?.into_iter();
        Ok(found.map(|(name, topic)| (name, topic.partition_count())).collect())
    }

    fn instance_id(&self) -> Option<StrBytes> {
        self.settings.instance_id.clone().map(StrBytes::from)
    }
}
