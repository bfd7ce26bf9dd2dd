//! Fetch, on the connection's core. The owners return file ranges; this holds the deadline and the
//! byte limits across all of them.

use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use tokio::time::{Instant, sleep_until};

use super::allowance::Tab;
use super::context::millis;
use super::fetch_session::{Session, Wanted};
use super::guard::Gate;
use super::leader_hints::LeaderHints;
use super::meters::{DataApi, note_refusals};
use super::{Context, Outcome};
use crate::io::FileRange;
use crate::log::Located;
use crate::metadata::{Broker, Flow};
use crate::partition::Reader;
use crate::shard::{Answer, Asks, Fetcher, Isolation, Read, Reading};
use crate::types::{BrokerEpoch, NodeId, Offset, PartitionId};
use crate::wire::{self, FetchReply, FetchedPartition, Preamble, TopicKey};

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_VERSION_WITH_FOLLOWER_READS: i16 = 11;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 16;

struct Fetch<'a> {
    context: &'a Context,
    preamble: Preamble,
    fetcher: Fetcher,
    gate: Gate<'a>,
    bytes_max: usize,
}

/// The reply as it would be now.
#[derive(Default)]
struct Draft {
    partitions: Vec<FetchedPartition>,
    bytes: usize,
    /// Whether a partition has anything to say that waiting would not improve.
    urgent: bool,
    unknown_count: usize,
}

pub async fn handle(context: Rc<Context>, preamble: Preamble, frame: Bytes) -> Outcome {
    let Preamble { version, correlation_id, .. } = preamble;
    let request: FetchRequest = wire::decode_request(frame.clone(), version)?;
    let replica = request.replica_id.0.max(request.replica_state.replica_id.0);
    let gate = Gate::for_fetch(&context, replica);
    // One who only claims to be a follower must get none of a follower's privileges.
    let follower = (replica >= 0 && !gate.is_shut()).then_some(NodeId(replica));
    let mut tab = None;
    if follower.is_none() && Tab::is_needed(&context) {
        tab = Box::pin(Tab::open(&context, &frame, Flow::Fetch)).await;
    }
    let opened = fetcher_of(&context, &request, follower, version).and_then(|fetcher| {
        let mut sessions = context.sessions.borrow_mut();
        Ok((sessions.begin(&request, version, &fetcher, &context.shard)?, fetcher))
    });
    let (mut session, fetcher) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let reply = FetchReply { error_code: error.code(), ..FetchReply::default() };
            return Ok(Some(reply.encode(correlation_id, version)?));
        }
    };
    if context.config.authorizer.is_some() {
        session.review(context.shard.view().image.acls());
    }
    let bytes_max = context.config.fetch_bytes_max.min(request.max_bytes.max(0) as usize);
    let bytes_max = tab.as_ref().map_or(bytes_max, |tab| tab.burst_bytes().min(bytes_max));
    let min_bytes = bytes_max.min(request.min_bytes.max(0) as usize);
    let wait = (request.max_wait_ms > 0).then(|| millis(request.max_wait_ms));
    drop((request, frame));

    let fetch = Fetch { context: &context, preamble, fetcher, gate, bytes_max };
    let partitions = fetch.poll(&mut session, min_bytes, wait).await;
    fetch.charge_throttle(&partitions);
    context.shard.note_sent(&fetch.fetcher, &partitions);
    note_refusals(DataApi::Fetch, partitions.iter().map(|it| it.error_code));
    let mut reply = context.sessions.borrow_mut().finish(session, partitions);
    if version >= FIRST_VERSION_WITH_LEADER_HINTS {
        fetch.name_leaders(&mut reply);
    }
    if let Some(tab) = tab {
        let ranges = reply.partitions.iter().filter_map(|it| it.records.as_ref());
        reply.throttle_ms = tab.charge(ranges.map(|range| range.length).sum());
    }
    Ok(Some(reply.encode(correlation_id, version)?))
}

pub(super) fn isolation_of(level: i8) -> Answer<Isolation> {
    match level {
        0 => Ok(Isolation::Uncommitted),
        1 => Ok(Isolation::Committed),
        _ => Err(ResponseError::InvalidRequest),
    }
}

fn fetcher_of(
    context: &Context,
    request: &FetchRequest,
    follower: Option<NodeId>,
    version: i16,
) -> Answer<Fetcher> {
    let isolation = isolation_of(request.isolation_level)?;
    if let Some(follower) = follower {
        let epoch = BrokerEpoch(request.replica_state.replica_epoch);
        return Ok(Fetcher::Follower(follower, epoch));
    }
    let (config, rack) = (&context.config, Some(request.rack_id.as_str()));
    let is_far = config.reads_from_rack && rack != Some("") && rack != config.rack.as_deref();
    let is_near = |broker: &&Broker| broker.is_active() && broker.rack.as_deref() == rack;
    let nearer =
        is_far.then(|| context.image().brokers().filter(is_near).map(|it| it.id).collect());
    let reader = match version {
        FIRST_VERSION_WITH_FOLLOWER_READS.. => Reader::TakesAnyReplica,
        _ => Reader::NeedsLeader,
    };
    Ok(Fetcher::Consumer { isolation, reader, nearer })
}

impl Fetch<'_> {
    fn name_leaders(&self, reply: &mut FetchReply) {
        if reply.partitions.iter().any(|partition| LeaderHints::apply_to(partition.error_code)) {
            let mut hints = LeaderHints::new(self.context);
            for it in &mut reply.partitions {
                it.current_leader = hints.after(it.error_code, &it.topic, it.index);
            }
            // A follower has the metadata.
            if !self.is_from_follower() {
                reply.endpoints = hints.endpoints();
            }
        }
    }

    fn charge_throttle(&self, partitions: &[FetchedPartition]) {
        let Fetcher::Follower(follower, _) = self.fetcher else { return };
        let (view, own) = (self.context.shard.view(), self.context.config.node_id);
        for partition in partitions {
            if let (&TopicKey::Id(topic), Some(range)) = (&partition.topic, &partition.records)
                && let id = (PartitionId { topic, index: partition.index })
                && let Some(throttle) = view.leader_throttle(id, own, follower)
            {
                throttle.charge(range.length);
            }
        }
    }

    fn is_from_follower(&self) -> bool {
        matches!(self.fetcher, Fetcher::Follower(..))
    }

    async fn poll(
        &self,
        session: &mut Session,
        min_bytes: usize,
        mut wait: Option<Duration>,
    ) -> Vec<FetchedPartition> {
        let mut deadline = None;
        loop {
            session.rearm(min_bytes);
            self.read(session, wait).await;
            let draft = self.draft(session);
            let is_final = draft.urgent
                || draft.bytes >= min_bytes
                || draft.unknown_count == session.partition_count();
            let Some(longest) = wait.filter(|_| !is_final) else { return draft.partitions };
            let now = Instant::now();
            let until = *deadline.get_or_insert(now + longest);
            // Or a stream of changes that never makes up the minimum could outlast it.
            if now >= until {
                return draft.partitions;
            }
            tokio::select! {
                biased;
                () = session.watch.satisfied(draft.bytes) => {}
                () = sleep_until(until) => wait = None,
                () = self.interrupted() => wait = None,
            }
        }
    }

    /// A follower that has more partitions to ask for ends its wait by sending any other request.
    async fn interrupted(&self) {
        if !self.is_from_follower() {
            return pending().await;
        }
        let mut latest = self.context.latest_request.subscribe();
        let _ = latest.wait_for(|&id| id != self.preamble.correlation_id).await;
    }

    /// Reads the listed partitions that have no answer.
    async fn read(&self, session: &mut Session, wait: Option<Duration>) {
        let (view, mut asks) = (self.context.shard.view(), Asks::default());
        for (token, wanted) in session.listed().filter(|(_, wanted)| wanted.answer.is_none()) {
            let owner =
                self.gate.route(&view, &wanted.topic).and_then(|it| it.locate(wanted.index));
            asks.push(owner, (wanted.request, token));
        }
        let watch = (session.is_kept() || wait.is_some()).then(|| Arc::clone(&session.watch));
        let fetcher = self.fetcher.clone();
        let answers = asks.send(&self.context.shard, move |replica, (request, token), slot| {
            replica.read(request, &fetcher, watch.as_ref().map(|watch| (watch, token)), slot);
        });
        session.answer(answers.await);
    }

    fn draft(&self, session: &Session) -> Draft {
        let mut draft = Draft::default();
        for (_, wanted) in session.listed() {
            let answer = wanted.answer.as_ref().expect("every listed partition has been read");
            draft.unknown_count += usize::from(is_unknown(answer));
            draft.urgent |= self.is_urgent(wanted, answer);
            let partition = self.describe(wanted, answer, draft.bytes);
            draft.bytes += partition.records.as_ref().map_or(0, |range| range.length);
            draft.partitions.push(partition);
        }
        draft
    }

    fn is_urgent(&self, wanted: &Wanted, answer: &Answer<Read>) -> bool {
        let Ok(read) = answer else { return self.is_from_follower() || !is_unknown(answer) };
        match &read.reading {
            Reading::Records(located) => located.continues,
            // DeleteRecords waits for followers to learn the start, and consumers the watermark.
            Reading::Nothing => {
                wanted.told.is_some_and(|[high_watermark, _, log_start]| {
                    let serves_consumers = self.context.config.reads_from_rack;
                    self.is_from_follower()
                        && (log_start != read.log_start
                            || (serves_consumers && high_watermark != read.high_watermark))
                }) || (wanted.told.is_none() && self.is_from_follower())
            }
            Reading::Diverged(..) | Reading::OutOfRange | Reading::Elsewhere(_) => true,
        }
    }

    fn describe(
        &self,
        wanted: &Wanted,
        answer: &Answer<Read>,
        bytes_before: usize,
    ) -> FetchedPartition {
        let mut partition = FetchedPartition {
            topic: wanted.topic.clone(),
            index: wanted.index,
            error_code: 0,
            high_watermark: Offset::NONE,
            last_stable: Offset::NONE,
            log_start: Offset::NONE,
            diverging: None,
            current_leader: None,
            preferred_replica: None,
            aborted: is_unknown(answer).then(Vec::new),
            records: None,
        };
        let read = match answer {
            Ok(read) => read,
            Err(error) => {
                return FetchedPartition { error_code: self.code_of(*error), ..partition };
            }
        };
        match read.reading {
            Reading::Nothing => {}
            Reading::Records(ref located) => {
                let limit = wanted.bytes_max.min(self.bytes_max.saturating_sub(bytes_before));
                partition.records = cut(located, limit, bytes_before);
            }
            Reading::Diverged(epoch, end) => partition.diverging = Some((epoch, end)),
            Reading::Elsewhere(node) => partition.preferred_replica = Some(node),
            Reading::OutOfRange => {
                partition.error_code = ResponseError::OffsetOutOfRange.code();
                // A follower that has fallen behind retention goes on from the log's start.
                if !self.is_from_follower() {
                    return partition;
                }
            }
        }
        let is_committed =
            matches!(self.fetcher, Fetcher::Consumer { isolation: Isolation::Committed, .. });
        let Read { high_watermark, last_stable, log_start, .. } = *read;
        let listed = read.aborted.iter().filter(|_| partition.records.is_some());
        let aborted = is_committed.then(|| listed.map(|&(id, first)| (id.0, first)).collect());
        FetchedPartition { high_watermark, last_stable, log_start, aborted, ..partition }
    }

    fn code_of(&self, error: ResponseError) -> i16 {
        let is_too_new = error == ResponseError::KafkaStorageError
            && self.preamble.version < FIRST_VERSION_WITH_STORAGE_ERROR;
        if is_too_new { ResponseError::NotLeaderOrFollower.code() } else { error.code() }
    }
}

/// A topic that is closed to the reader is answered like one that does not exist.
fn is_unknown(answer: &Answer<Read>) -> bool {
    use ResponseError::{TopicAuthorizationFailed, UnknownTopicId, UnknownTopicOrPartition};
    matches!(answer, Err(UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed))
}

/// The reply's first batch goes whole whatever the limit, or a consumer could never pass it. Other
/// data is cut at its tail, perhaps within a batch, which clients discard.
fn cut(located: &Located, limit: usize, bytes_before: usize) -> Option<FileRange> {
    let Located { range, first_batch_bytes, .. } = located;
    let limit = if bytes_before == 0 { limit.max(*first_batch_bytes) } else { limit };
    (*first_batch_bytes <= limit)
        .then(|| FileRange { length: range.length.min(limit), ..range.clone() })
}
