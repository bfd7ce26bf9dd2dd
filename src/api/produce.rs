//! Produce, on the connection's core: check each batch, hand it to its owner, gather the answers.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::Either;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ProduceRequest, TransactionalId};
use kafka_protocol::protocol::Message;

use super::allowance::Tab;
use super::context::millis;
use super::guard::Gate;
use super::leader_hints::LeaderHints;
use super::meters::{DataApi, note_refusals};
use super::transactional_writes::{self, Part};
use super::{Context, Hangup, Order, Pending, Setbacks};
use crate::config::TopicConfig;
use crate::io::blocking::{self, Lane};
use crate::io::ring;
use crate::metadata::Flow;
use crate::partition::Acks;
use crate::record::{self, Batch, BatchHeader, CodecError, RecordFault, Rejection, Rules};
use crate::shard::{self, Answer, Appended, Asks, Route, Wait};
use crate::types::{Codec, Offset, Timestamp};
use crate::wire::{self, Explanation, Preamble, Produce, ProducedPartition};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;
/// A core decompresses this much between turns. A batch that holds more goes to a helper thread.
const INLINE_CODEC_BYTES_MAX: usize = 2 << 20;
/// What each partition of a request takes until it is answered, beside its records.
const PARTITION_BYTES: usize = 256;

#[derive(Default)]
struct CodecWork {
    scratch: Vec<u8>,
    bytes_since_turn: usize,
}

thread_local! {
    static CODEC_WORK: RefCell<CodecWork> = RefCell::default();
}

/// Returns once every batch is on its way to its owner, which keeps a connection's writes in order.
pub async fn admit(
    context: &Rc<Context>,
    preamble: Preamble,
    frame: Bytes,
) -> Result<Pending, Hangup> {
    let Preamble { version, correlation_id, .. } = preamble;
    if version < ProduceRequest::VERSIONS.min {
        return Err(Hangup::Unserved(preamble));
    }
    let mut throttle_ms = 0;
    if Tab::is_needed(context) {
        let tab = Box::pin(Tab::open(context, &frame, Flow::Produce)).await;
        throttle_ms = tab.map_or(0, |tab| tab.charge(wire::LENGTH_BYTES + frame.len()));
    }
    let mut request = Produce::decode(&frame, version)?;
    let mut partitions = std::mem::take(&mut request.partitions);
    let memory = context.account.force(partitions.len() * PARTITION_BYTES);
    let (view, mut asks) = (context.shard.view(), Asks::default());
    // A transaction's batches are held until its coordinator has agreed.
    let mut held = request.transactional_id.clone().map(|id| (TransactionalId(id), Vec::new()));
    let gate = Gate::for_produce(context, request.transactional_id.as_deref(), &partitions);
    for partition in &mut partitions {
        let route = gate.route(&view, &partition.topic);
        let checked = match route.and_then(|route| Ok((route, route.locate(partition.index)?))) {
            Ok((route, owner)) => {
                let incoming = Incoming { context, request: &request, version, route };
                incoming.check(partition).await.map(|batch| (route, owner, batch))
            }
            Err(error) => Err(error),
        };
        match (checked, &mut held) {
            (Ok((_, owner, batch)), None) => asks.push(Ok(owner), batch),
            (Err(error), None) => asks.refuse(error),
            (checked, Some((_, parts))) => parts.push(checked.map(|(route, owner, batch)| Part {
                topic: route.topic.name.clone(),
                partition: owner.1,
                batch,
            })),
        }
    }

    let (context, acks) = (Rc::clone(context), request.acks);
    let wait = Wait {
        acks: if acks == -1 { Acks::All } else { Acks::Leader },
        timeout: millis(request.timeout_ms),
    };
    let answers =
        match held {
            None => Either::Left(asks.send(&context.shard, move |replica, batch, slot| {
                replica.append(batch, wait, slot)
            })),
            Some((id, parts)) => Either::Right(
                Box::pin(transactional_writes::produce(&context, id, parts, wait, version)).await,
            ),
        };
    let outcome = Box::pin(async move {
        let answers = answers.await;
        let first_error =
            fill_in(&mut partitions, answers, &mut context.setbacks.borrow_mut(), version);
        drop(memory);
        let mut endpoints = Vec::new();
        if first_error.is_some() && version >= FIRST_VERSION_WITH_LEADER_HINTS {
            let mut hints = LeaderHints::new(&context);
            for it in &mut partitions {
                it.current_leader = hints.after(it.error_code, &it.topic, it.index);
            }
            endpoints = hints.endpoints();
        }
        match (acks, first_error) {
            (0, None) => Ok(None),
            // Closing is the only way to tell this client to look again at the metadata.
            (0, Some(error)) => Err(Hangup::Unacknowledged(error)),
            _ => Ok(Some(wire::encode_produce_reply(
                correlation_id,
                &partitions,
                &endpoints,
                throttle_ms,
                version,
            )?)),
        }
    });
    Ok(Pending { outcome, order: Order::Overlaps })
}

/// Returns the first error.
fn fill_in(
    partitions: &mut [ProducedPartition],
    answers: Vec<Answer<Appended>>,
    setbacks: &mut Setbacks,
    version: i16,
) -> Option<ResponseError> {
    let mut first_error = None;
    setbacks.next_request();
    for (reply, answer) in partitions.iter_mut().zip(answers) {
        reply.log_start = answer.map_or(Offset::NONE, |appended| appended.log_start);
        let placed = answer.and_then(|appended| appended.placed);
        let placed = placed.map_err(|error| setbacks.word((&reply.topic, reply.index), error));
        (reply.base_offset, reply.append_time) = placed.unwrap_or((Offset::NONE, Timestamp::NONE));
        reply.error_code = match placed {
            Ok(_) => 0,
            // Version 3 predates the storage error.
            Err(ResponseError::KafkaStorageError) if version == 3 => {
                ResponseError::NotLeaderOrFollower.code()
            }
            Err(error) => error.code(),
        };
        note_refusals(DataApi::Produce, [reply.error_code].into_iter());
        first_error = first_error.or(placed.err());
    }
    first_error
}

/// One partition's part of a request.
struct Incoming<'a> {
    context: &'a Context,
    request: &'a Produce,
    version: i16,
    route: &'a Route,
}

impl Incoming<'_> {
    /// Explains any refusal in `reply`. Kafka's reply to an invalid record also carries the log's
    /// start, so that refusal is the inner error, which travels to the owner.
    async fn check(&self, reply: &mut ProducedPartition) -> Answer<Answer<Batch>> {
        let bytes = std::mem::take(&mut reply.records);
        let header = record::single_batch(&bytes).map_err(|why| explain(&why, reply))?.header;
        if let Err((error, why)) = self.check_request(&header) {
            reply.explanation =
                Some(Box::new(Explanation { message: why.to_owned(), records: Vec::new() }));
            return Err(error);
        }
        let rules = rules(&self.route.config, self.context.config.batch_decompressed_bytes_max);
        let validated = if rules.needs_codec(&header) {
            Box::pin(validate_with_codec(header, bytes, rules)).await
        } else {
            record::validate(header, &bytes, &rules, &mut Vec::new())
        };
        match validated.map_err(|why| explain(&why, reply)) {
            Ok(batch) if batch.header.size_bytes() as u64 > self.route.config.segment_bytes => {
                Err(ResponseError::RecordListTooLarge)
            }
            Err(error @ (ResponseError::MessageTooLarge | ResponseError::CorruptMessage)) => {
                Err(error)
            }
            batch => Ok(batch),
        }
    }

    fn check_request(&self, header: &BatchHeader) -> Result<(), (ResponseError, &'static str)> {
        Err(if header.is_transactional() && self.request.transactional_id.is_none() {
            let error = ResponseError::TransactionalIdAuthorizationFailed;
            (error, "a transactional batch needs the request to name its transactional id")
        } else if self.version < FIRST_VERSION_WITH_ZSTD
            && matches!(header.codec(), Ok(Codec::Zstd))
        {
            (ResponseError::UnsupportedCompressionType, "zstd needs Produce version 7")
        } else if !(-1..=1).contains(&self.request.acks) {
            (ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or -1")
        } else if self.route.topic.name.is_internal() {
            (ResponseError::InvalidTopicException, "a client may not write to an internal topic")
        } else {
            return Ok(());
        })
    }
}

fn rules(config: &TopicConfig, decompressed_bytes_max: usize) -> Rules {
    let now = shard::now().0;
    Rules {
        batch_bytes_max: config.message_bytes_max,
        decompressed_bytes_max,
        keys_required: config.cleanup.compact,
        timestamp_type: config.timestamp_type,
        earliest: Timestamp(now.saturating_sub(config.timestamp_before_max_ms)),
        latest: Timestamp(now.saturating_add(config.timestamp_after_max_ms)),
        compression: config.compression,
    }
}

/// Small batches are decompressed on the core. Large ones, and any to be compressed anew, hold
/// back only their own connection while a helper thread works.
async fn validate_with_codec(
    header: BatchHeader,
    bytes: Bytes,
    rules: Rules,
) -> Result<Batch, Rejection> {
    if CODEC_WORK.with_borrow(|work| work.bytes_since_turn >= INLINE_CODEC_BYTES_MAX) {
        CODEC_WORK.with_borrow_mut(|work| work.bytes_since_turn = 0);
        ring::take_turn().await;
    }
    if rules.compression.is_none_or(|target| header.codec().is_ok_and(|own| own == target.codec)) {
        let decompressed_bytes_max = rules.decompressed_bytes_max.min(INLINE_CODEC_BYTES_MAX);
        let inline = CODEC_WORK.with_borrow_mut(|work| {
            let rules = Rules { decompressed_bytes_max, ..rules };
            let validated = record::validate(header, &bytes, &rules, &mut work.scratch);
            work.bytes_since_turn += work.scratch.len();
            validated
        });
        if !matches!(inline, Err(Rejection::Codec(CodecError::TooLarge(_)))) {
            return inline;
        }
    }
    blocking::run(Lane::Codec, move || record::validate(header, &bytes, &rules, &mut Vec::new()))
        .await
}

fn explain(rejection: &Rejection, reply: &mut ProducedPartition) -> ResponseError {
    let explanation = Explanation { message: rejection.to_string(), records: Vec::new() };
    let explanation = reply.explanation.insert(Box::new(explanation));
    let faults = match rejection {
        Rejection::Records(faults) => faults,
        Rejection::Corrupt(_) => return ResponseError::CorruptMessage,
        Rejection::TooLarge { .. } | Rejection::Codec(CodecError::TooLarge(_)) => {
            return ResponseError::MessageTooLarge;
        }
        Rejection::Invalid(_) | Rejection::Malformed(_) | Rejection::Codec(_) => {
            return ResponseError::InvalidRecord;
        }
    };
    explanation.records = faults.iter().map(|(index, fault)| (*index, fault.to_string())).collect();
    if faults.iter().all(|&(_, fault)| fault == RecordFault::MissingKey) {
        ResponseError::InvalidRecord
    } else {
        ResponseError::InvalidTimestamp
    }
}
