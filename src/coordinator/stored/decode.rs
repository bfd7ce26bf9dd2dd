//! Reads every version of each record that Kafka has written.

use super::fields::{Encoding, Reader};
use super::*;
use crate::coordinator::Unreadable;

const LAST_VERSION_OF_OLD_RECORDS: i16 = 4;

/// The group's id and the record, or `None` for a kind of group that is not kept here.
pub(in crate::coordinator) fn decode(
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<Option<(Name, Record)>, Unreadable> {
    let mut key = Reader { rest: key, encoding: Encoding::Plain };
    let kind = key.int16().ok_or(Unreadable::Malformed)?;
    let (last_version, flexible_from) = match kind {
        LEGACY_OFFSET | OFFSET | CLASSIC_GROUP => {
            (LAST_VERSION_OF_OLD_RECORDS, LAST_VERSION_OF_OLD_RECORDS)
        }
        GROUP_EPOCH | MEMBER | TARGET_EPOCH | TARGET | CURRENT | PATTERN => (0, 0),
        _ => return Ok(None),
    };
    let mut value = value.map(|rest| Reader { rest, encoding: Encoding::Plain });
    let mut version = 0;
    if let Some(value) = &mut value {
        version = value.int16().ok_or(Unreadable::Malformed)?;
        if !(0..=last_version).contains(&version) {
            return Err(Unreadable::Version(version));
        }
        if version >= flexible_from {
            value.encoding = Encoding::Flexible;
        }
    }
    let group = key.string().ok_or(Unreadable::Malformed)?;
    let record = record(kind, key, value, version).ok_or(Unreadable::Malformed)?;
    Ok(Some((group, record)))
}

fn record(kind: i16, mut key: Reader, value: Option<Reader>, version: i16) -> Option<Record> {
    let change = match kind {
        LEGACY_OFFSET | OFFSET => {
            return Some(Record::Offset(OffsetRecord {
                topic: key.string()?,
                partition: key.int32()?,
                committed: optional(value, |it| committed(it, version))?,
            }));
        }
        CLASSIC_GROUP => return optional(value, |it| generation(it, version)).map(Record::Classic),
        GROUP_EPOCH => Change::Epoch(optional(value, |it| {
            Some(GroupEpoch { number: it.int32()?, topics_hash: tagged_number(it)? })
        })?),
        TARGET_EPOCH => Change::TargetEpoch(optional(value, |it| {
            Some(TargetEpoch { number: it.int32()?, time: Timestamp(tagged_number(it)?) })
        })?),
        MEMBER => Change::Member(key.string()?, optional(value, profile)?),
        TARGET => {
            let partitions = optional(value, |it| Some(held(it, 0)?.into_keys().collect()));
            Change::Target(key.string()?, partitions?)
        }
        CURRENT => Change::Current(key.string()?, optional(value, current)?),
        _ => Change::Pattern(key.string()?, optional(value, matches)?),
    };
    Some(Record::Consumer(change))
}

fn optional<'a, T>(
    reader: Option<Reader<'a>>,
    read: impl FnOnce(&mut Reader<'a>) -> Option<T>,
) -> Option<Option<T>> {
    reader.map_or(Some(None), |mut reader| read(&mut reader).map(Some))
}

fn tagged_number(it: &mut Reader) -> Option<i64> {
    optional(it.end()?, Reader::int64).map(Option::unwrap_or_default)
}

fn committed(it: &mut Reader, version: i16) -> Option<Committed> {
    Some(Committed {
        offset: Offset(it.int64()?),
        leader_epoch: if version >= 3 { LeaderEpoch(it.int32()?) } else { LeaderEpoch::NONE },
        metadata: Some(it.string()?).filter(|text| !text.is_empty()),
        time: Timestamp(it.int64()?),
        expires: match version {
            1 => Some(Timestamp(it.int64()?)).filter(|&time| time != Timestamp::NONE),
            _ => None,
        },
        topic_id: optional(it.end()?, Reader::uuid)?.filter(|id| !id.is_nil()).map(TopicId),
    })
}

fn generation(it: &mut Reader, version: i16) -> Option<Generation> {
    let member = |it: &mut Reader| {
        let id = it.string()?;
        let instance = if version >= 3 { it.nullable()? } else { None };
        let (client_id, host) = (it.string()?, it.string()?);
        let rebalance_timeout_ms = if version >= 1 { Some(it.int32()?) } else { None };
        let session_timeout_ms = it.int32()?;
        let rebalance_timeout_ms = rebalance_timeout_ms.unwrap_or(session_timeout_ms);
        let (subscription, assignment) = (it.blob()?, it.blob()?);
        it.end()?;
        let client = Client { instance, id: client_id, host, rebalance_timeout_ms };
        Some(GenerationMember { id, client, session_timeout_ms, subscription, assignment })
    };
    Some(Generation {
        protocol_type: it.string()?,
        number: it.int32()?,
        protocol: it.nullable()?,
        leader: it.nullable()?,
        since: if version >= 2 { Timestamp(it.int64()?) } else { Timestamp::NONE },
        members: it.array(member)?,
    })
}

fn profile(it: &mut Reader) -> Option<Profile> {
    let (instance, rack) = (it.nullable()?, it.nullable()?);
    let (id, host) = (it.string()?, it.string()?);
    let (topics, pattern) = (it.array(Reader::string)?, it.nullable()?.unwrap_or_default());
    let client = Client { instance, id, host, rebalance_timeout_ms: it.int32()? };
    let assignor = it.nullable()?;
    let classic = optional(it.end()?, classic_profile)?.flatten();
    Some(Profile { client, rack, topics, pattern, assignor, classic })
}

fn classic_profile(it: &mut Reader) -> Option<Option<ClassicProfile>> {
    if it.varint()? == 0 {
        return Some(None);
    }
    let session_timeout_ms = it.int32()?;
    let protocols = it.array(|it| {
        let protocol = (it.string()?, it.blob()?);
        it.end().map(|_| protocol)
    })?;
    Some(Some(ClassicProfile { session_timeout_ms, protocols }))
}

fn current(it: &mut Reader) -> Option<Current> {
    let (epoch, previous_epoch) = (it.int32()?, it.int32()?);
    let progress = match it.int8()? {
        0 => Progress::Stable,
        1 => Progress::Revoking,
        2 => Progress::Waiting,
        _ => return None,
    };
    let (assigned, revoking) = (held(it, epoch.max(0))?, held(it, epoch.max(0))?);
    Some(Current { epoch, previous_epoch, progress, assigned, revoking })
}

/// `epoch` stands in where a record does not say when each partition was given.
fn held(it: &mut Reader, epoch: i32) -> Option<Held> {
    let topics: Vec<_> = it.array(|it| {
        let topic = TopicId(it.uuid()?);
        let indexes: Vec<i32> = it.array(Reader::int32)?;
        let epochs: Option<Vec<i32>> = optional(it.end()?, |tag| tag.array(Reader::int32))?;
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(epoch));
        Some(indexes.into_iter().map(move |index| PartitionId { topic, index }).zip(epochs))
    })?;
    Some(topics.into_iter().flatten().collect())
}

fn matches(it: &mut Reader) -> Option<Matches> {
    Some(Matches {
        topics: it.array(Reader::string)?,
        image_version: it.int64()?,
        time: Timestamp(it.int64()?),
    })
}
