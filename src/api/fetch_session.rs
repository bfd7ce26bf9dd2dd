//! Fetch sessions: the partitions that a consumer follows, so that requests and replies need list
//! only what has changed. A session belongs to its connection. A client that reconnects is told
//! that its session is gone, and opens another.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use crate::shard::{Answer, ReadRequest};
use crate::types::{LeaderEpoch, Offset, TopicId};
use crate::wire::{FetchReply, FetchedPartition, TopicKey};

const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
const OPENING_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;
/// Clients keep one. Opening more closes the oldest.
const SESSIONS_PER_CONNECTION_MAX: usize = 4;
/// A session that would grow past this ends; its client goes on with full requests.
const PARTITIONS_MAX: usize = 200_000;

/// One connection's sessions.
pub struct Sessions {
    open: VecDeque<Session>,
    /// The node's `max.incremental.fetch.session.cache.slots`.
    slots: Arc<Semaphore>,
}

/// The partitions of one fetch, in the order in which to serve them.
#[derive(Default)]
pub struct Session {
    id: i32,
    /// `None` for a fetch outside any session.
    slot: Option<OwnedSemaphorePermit>,
    /// The epoch of the latest request. Zero while that is the full one.
    epoch: i32,
    uses_topic_ids: bool,
    partitions: IndexMap<(TopicKey, i32), Wanted, foldhash::fast::RandomState>,
}

pub struct Wanted {
    pub request: ReadRequest,
    pub bytes_max: usize,
    /// The high watermark, last stable offset and log start that the client has.
    told: Option<[Offset; 3]>,
}

impl Sessions {
    pub fn new(slots: Arc<Semaphore>) -> Self {
        Self { open: VecDeque::new(), slots }
    }

    /// Takes out the request's session, brought up to date. [`Self::finish`] puts it back.
    pub(super) fn begin(&mut self, request: &FetchRequest, version: i16) -> Answer<Session> {
        let uses_topic_ids = version >= FIRST_VERSION_WITH_TOPIC_IDS;
        let at = self.open.iter().position(|session| session.id == request.session_id);
        let mut session = Session { uses_topic_ids, ..Session::default() };
        if matches!(request.session_epoch, OPENING_EPOCH | SESSIONLESS_EPOCH) {
            at.map(|at| self.open.remove(at));
            if request.session_epoch == OPENING_EPOCH {
                self.open
                    .drain(..(self.open.len() + 1).saturating_sub(SESSIONS_PER_CONNECTION_MAX));
                session.slot = Arc::clone(&self.slots).try_acquire_owned().ok();
                session.id = fastrand::i32(1..);
            }
        } else {
            let at = at.ok_or(ResponseError::FetchSessionIdNotFound)?;
            if request.session_epoch != self.open[at].epoch.checked_add(1).unwrap_or(1) {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            if uses_topic_ids != self.open[at].uses_topic_ids {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
            session = self.open.remove(at).expect("it was just found");
            session.epoch = request.session_epoch;
        }
        session.update(request);
        Ok(session)
    }

    /// `fetched` has an entry for each of the session's partitions, in its order.
    pub(super) fn finish(
        &mut self,
        mut session: Session,
        fetched: Vec<FetchedPartition>,
    ) -> FetchReply {
        let mut reply = FetchReply { partitions: fetched, ..FetchReply::default() };
        let emptied = session.epoch != OPENING_EPOCH && session.partitions.is_empty();
        if session.slot.is_some() && !emptied && session.partitions.len() <= PARTITIONS_MAX {
            session.keep_only_news(&mut reply.partitions);
            reply.session_id = session.id;
            self.open.push_back(session);
        }
        reply
    }
}

impl Session {
    pub(super) fn partitions(&self) -> impl Iterator<Item = (&TopicKey, i32, &Wanted)> {
        self.partitions.iter().map(|((topic, index), wanted)| (topic, *index, wanted))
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
            let key = self.key(&topic.topic, topic.topic_id);
            for partition in &topic.partitions {
                let request = ReadRequest {
                    offset: Offset(partition.fetch_offset),
                    current_epoch: LeaderEpoch(partition.current_leader_epoch.max(-1)),
                    last_fetched_epoch: LeaderEpoch(partition.last_fetched_epoch.max(-1)),
                };
                let bytes_max = partition.partition_max_bytes.max(0) as usize;
                let entry = self.partitions.entry((key.clone(), partition.partition));
                let wanted = entry.or_insert(Wanted { request, bytes_max, told: None });
                (wanted.request, wanted.bytes_max) = (request, bytes_max);
            }
        }
        if self.epoch != OPENING_EPOCH && !request.forgotten_topics_data.is_empty() {
            let mut forgotten = foldhash::HashSet::default();
            for topic in &request.forgotten_topics_data {
                let key = self.key(&topic.topic, topic.topic_id);
                forgotten.extend(topic.partitions.iter().map(|&index| (key.clone(), index)));
            }
            self.partitions.retain(|key, _| !forgotten.contains(key));
        }
    }

    /// Drops from `fetched` what the client already knows. After the first reply, partitions that
    /// gave records go to the back, so that a busy one cannot starve the others.
    fn keep_only_news(&mut self, fetched: &mut Vec<FetchedPartition>) {
        let mut wanted = self.partitions.values_mut();
        let mut served = Vec::with_capacity(fetched.len());
        fetched.retain(|partition| {
            let marks =
                Some([partition.high_watermark, partition.last_stable, partition.log_start]);
            let told = std::mem::replace(&mut wanted.next().expect("one for each").told, marks);
            served.push(partition.records.is_some());
            told != marks
                || partition.records.is_some()
                || partition.error_code != 0
                || partition.diverging.is_some()
        });
        if self.epoch != OPENING_EPOCH && !served.is_sorted() {
            let mut served = served.into_iter();
            let back: Vec<_> =
                self.partitions.extract_if(.., |_, _| served.next() == Some(true)).collect();
            self.partitions.extend(back);
        }
    }
}
