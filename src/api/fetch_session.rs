//! Fetch sessions: the partitions that a reader follows, so that requests and replies need list
//! only what has changed. A session belongs to its connection. A client that reconnects is told
//! that its session is gone, and opens another.
//!
//! A partition that had nothing to give is parked: no fetch visits it again until the reader or
//! the session's [`Watch`] names it. So a fetch costs the same however many are quiet.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::StrBytes;
use slab::Slab;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::guard::Stamp;
use crate::metadata::Acls;
use crate::net::{Account, Held};
use crate::shard::{Answer, Fetcher, Read, ReadRequest, Reading, Shard, Watch};
use crate::types::{LeaderEpoch, Offset, TopicId};
use crate::wire::{FetchReply, FetchedPartition, TopicKey};

const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
const OPENING_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;
/// Clients keep one. Opening more closes the oldest.
const SESSIONS_PER_CONNECTION_MAX: usize = 4;
/// A session that would grow past this ends; its client goes on with full requests.
const PARTITIONS_MAX: usize = 200_000;
/// What a partition takes in a session, beside its topic's name.
const PARTITION_BYTES: usize = 256;

/// One connection's sessions.
pub struct Sessions {
    open: VecDeque<Session>,
    /// The node's `max.incremental.fetch.session.cache.slots`, which only consumers take.
    slots: Arc<Semaphore>,
    held: Held,
}

pub struct Session {
    /// Zero for a fetch outside any session.
    id: i32,
    _slot: Option<OwnedSemaphorePermit>,
    /// The epoch of the latest request. Zero while that is the full one.
    epoch: i32,
    uses_topic_ids: bool,
    pub(super) watch: Arc<Watch>,
    tokens: HashMap<(TopicKey, i32), usize>,
    partitions: Slab<Wanted>,
    /// The tokens of the partitions that are not parked.
    listed: Vec<usize>,
    next_rank: u64,
    name_bytes_max: usize,
    /// The ACLs under which the parked partitions were allowed.
    allowed_under: Stamp,
}

pub struct Wanted {
    pub topic: TopicKey,
    pub index: i32,
    pub request: ReadRequest,
    pub bytes_max: usize,
    /// `None` until it has been read, and again once it has changed.
    pub answer: Option<Answer<Read>>,
    /// The high watermark, last stable offset and log start that the client has.
    pub told: Option<[Offset; 3]>,
    /// The least is served first.
    rank: u64,
    is_listed: bool,
}

impl Sessions {
    pub fn new(slots: Arc<Semaphore>, account: &Account) -> Self {
        Self { open: VecDeque::new(), slots, held: account.force(0) }
    }

    /// Takes out the request's session, brought up to date. [`Self::finish`] puts it back.
    pub(super) fn begin(
        &mut self,
        request: &FetchRequest,
        version: i16,
        fetcher: &Fetcher,
        shard: &Shard,
    ) -> Answer<Session> {
        let uses_topic_ids = version >= FIRST_VERSION_WITH_TOPIC_IDS;
        let at = self.open.iter().position(|session| session.id == request.session_id);
        let mut session = if matches!(request.session_epoch, OPENING_EPOCH | SESSIONLESS_EPOCH) {
            at.map(|at| self.open.remove(at));
            let (id, slot) = match request.session_epoch {
                OPENING_EPOCH => self.make_room(fetcher),
                _ => (0, None),
            };
            Session {
                id,
                _slot: slot,
                epoch: OPENING_EPOCH,
                uses_topic_ids,
                watch: Watch::new(shard),
                tokens: HashMap::default(),
                partitions: Slab::new(),
                listed: Vec::new(),
                next_rank: 0,
                name_bytes_max: 0,
                allowed_under: Stamp::default(),
            }
        } else {
            let at = at.ok_or(ResponseError::FetchSessionIdNotFound)?;
            if request.session_epoch != self.open[at].epoch.checked_add(1).unwrap_or(1) {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            if uses_topic_ids != self.open[at].uses_topic_ids {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
            let session = self.open.remove(at).expect("it was just found");
            Session { epoch: request.session_epoch, ..session }
        };
        session.update(request);
        Ok(session)
    }

    /// A new session's id, or zero if there is no slot for it.
    fn make_room(&mut self, fetcher: &Fetcher) -> (i32, Option<OwnedSemaphorePermit>) {
        self.open.drain(..(self.open.len() + 1).saturating_sub(SESSIONS_PER_CONNECTION_MAX));
        match fetcher {
            Fetcher::Follower(..) => (fastrand::i32(1..), None),
            Fetcher::Consumer { .. } => match Arc::clone(&self.slots).try_acquire_owned() {
                Ok(slot) => (fastrand::i32(1..), Some(slot)),
                Err(_) => (0, None),
            },
        }
    }

    /// `fetched` has an entry for each of [`Session::listed`], in its order.
    pub(super) fn finish(
        &mut self,
        mut session: Session,
        fetched: Vec<FetchedPartition>,
    ) -> FetchReply {
        let mut reply = FetchReply { partitions: fetched, ..FetchReply::default() };
        let emptied = session.epoch != OPENING_EPOCH && session.partitions.is_empty();
        let others: usize = self.open.iter().map(Session::bytes).sum();
        let is_kept = session.is_kept() && !emptied && session.partitions.len() <= PARTITIONS_MAX;
        if is_kept && self.held.try_resize(others + session.bytes()) {
            session.keep_only_news(&mut reply.partitions);
            reply.session_id = session.id;
            self.open.push_back(session);
        } else {
            self.held.try_resize(others);
        }
        reply
    }
}

impl Session {
    pub(super) fn is_kept(&self) -> bool {
        self.id != 0
    }

    fn bytes(&self) -> usize {
        self.partitions.capacity() * (PARTITION_BYTES + self.name_bytes_max)
    }

    /// Parked ones too.
    pub(super) fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// Lists every partition if the ACLs have changed, so that each is checked again.
    pub(super) fn review(&mut self, acls: &Arc<Acls>) {
        if self.allowed_under.renew(acls) {
            let tokens: Vec<_> = self.tokens.values().copied().collect();
            tokens.into_iter().for_each(|token| self.list(token));
        }
    }

    /// Lists the partitions that have changed, and begins to count towards `min_bytes`.
    pub(super) fn rearm(&mut self, min_bytes: usize) {
        let watch = Arc::clone(&self.watch);
        watch.rearm(min_bytes).for_each(|token| self.list(token));
        self.listed.sort_unstable_by_key(|&token| self.partitions[token].rank);
    }

    /// With their tokens, in the order in which to serve them.
    pub(super) fn listed(&self) -> impl Iterator<Item = (usize, &Wanted)> {
        self.listed.iter().map(|&token| (token, &self.partitions[token]))
    }

    /// Takes an answer for each listed partition that has none, in order.
    pub(super) fn answer(&mut self, answers: Vec<Answer<Read>>) {
        let mut answers = answers.into_iter();
        for &token in &self.listed {
            let answer = &mut self.partitions[token].answer;
            *answer = answer.take().or_else(|| answers.next());
        }
    }

    /// The token may be that of a partition since forgotten.
    fn list(&mut self, token: usize) {
        let Some(wanted) = self.partitions.get_mut(token) else { return };
        wanted.answer = None;
        if !std::mem::replace(&mut wanted.is_listed, true) {
            self.listed.push(token);
        }
    }

    /// A name is copied, or it would keep the whole receive buffer alive.
    fn key(&self, name: &str, id: Uuid) -> TopicKey {
        if self.uses_topic_ids {
            TopicKey::Id(TopicId(id))
        } else {
            TopicKey::Name(StrBytes::from_string(name.to_owned()))
        }
    }

    fn update(&mut self, request: &FetchRequest) {
        for topic in &request.topics {
            self.name_bytes_max = self.name_bytes_max.max(topic.topic.len());
            let key = self.key(&topic.topic, topic.topic_id);
            for partition in &topic.partitions {
                let request = ReadRequest {
                    offset: Offset(partition.fetch_offset),
                    current_epoch: LeaderEpoch(partition.current_leader_epoch.max(-1)),
                    last_fetched_epoch: LeaderEpoch(partition.last_fetched_epoch.max(-1)),
                    log_start: Offset(partition.log_start_offset),
                };
                let bytes_max = partition.partition_max_bytes.max(0) as usize;
                let token = self.token(&key, partition.partition, request);
                let wanted = &mut self.partitions[token];
                (wanted.request, wanted.bytes_max) = (request, bytes_max);
                self.list(token);
            }
        }
        if self.epoch != OPENING_EPOCH && !request.forgotten_topics_data.is_empty() {
            for topic in &request.forgotten_topics_data {
                let key = self.key(&topic.topic, topic.topic_id);
                for &index in &topic.partitions {
                    self.tokens.remove(&(key.clone(), index)).map(|it| self.partitions.remove(it));
                }
            }
            self.listed.retain(|&token| self.partitions.contains(token));
        }
    }

    fn token(&mut self, topic: &TopicKey, index: i32, request: ReadRequest) -> usize {
        *self.tokens.entry((topic.clone(), index)).or_insert_with(|| {
            self.next_rank += 1;
            self.partitions.insert(Wanted {
                topic: topic.clone(),
                index,
                request,
                bytes_max: 0,
                answer: None,
                told: None,
                rank: self.next_rank,
                is_listed: false,
            })
        })
    }

    /// Drops from `fetched` what the client already knows, and parks what had nothing to give.
    /// After the first reply, partitions that gave records go to the back, so that a busy one
    /// cannot starve the others.
    fn keep_only_news(&mut self, fetched: &mut Vec<FetchedPartition>) {
        let mut listed = std::mem::take(&mut self.listed).into_iter();
        fetched.retain(|partition| {
            let token = listed.next().expect("one for each");
            let wanted = &mut self.partitions[token];
            if partition.records.is_some() && self.epoch != OPENING_EPOCH {
                self.next_rank += 1;
                wanted.rank = self.next_rank;
            }
            let answer = wanted.answer.take();
            wanted.is_listed = !matches!(answer, Some(Ok(Read { reading: Reading::Nothing, .. })));
            self.listed.extend(wanted.is_listed.then_some(token));
            let marks = [partition.high_watermark, partition.last_stable, partition.log_start];
            wanted.told.replace(marks) != Some(marks)
                || partition.records.is_some()
                || partition.error_code != 0
                || partition.diverging.is_some()
                || partition.preferred_replica.is_some()
        });
    }
}
