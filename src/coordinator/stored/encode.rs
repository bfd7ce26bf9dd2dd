//! Writes each record at the version that Kafka 4 writes.

use super::fields::{Encoding, Writer};
use super::*;
use crate::coordinator::by_topic;

pub(in crate::coordinator) struct Encoded {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

impl Encoded {
    fn new(key: Writer, value: Option<Writer>) -> Self {
        Self { key: key.bytes, value: value.map(|value| value.bytes) }
    }
}

fn key(kind: i16, names: &[&str]) -> Writer {
    let mut key = Writer::new(kind, Encoding::Plain);
    names.iter().fold(&mut key, |key, name| key.string(name));
    key
}

impl OffsetRecord {
    pub fn encode(&self, group: &str) -> Encoded {
        let mut key = key(OFFSET, &[group, &self.topic]);
        key.int32(self.partition);
        Encoded::new(key, self.committed.as_ref().map(committed))
    }
}

fn committed(it: &Committed) -> Writer {
    let metadata = it.metadata.as_deref().unwrap_or_default();
    if let Some(expires) = it.expires {
        let mut out = Writer::new(1, Encoding::Plain);
        out.int64(it.offset.0).string(metadata).int64(it.time.0).int64(expires.0);
        return out;
    }
    let mut out = Writer::new(4, Encoding::Flexible);
    out.int64(it.offset.0).int32(it.leader_epoch.0).string(metadata).int64(it.time.0);
    match it.topic_id {
        Some(id) => out.end_tagged(|tag| tag.uuid(id.0)),
        None => out.end(),
    };
    out
}

impl Generation {
    pub fn tombstone(group: &str) -> Encoded {
        Encoded::new(key(CLASSIC_GROUP, &[group]), None)
    }

    pub fn encode(&self, group: &str) -> Encoded {
        let mut out = Writer::new(3, Encoding::Plain);
        out.string(&self.protocol_type).int32(self.number);
        out.nullable(self.protocol.as_deref()).nullable(self.leader.as_deref());
        out.int64(self.since.0).array(&self.members, |out, member| {
            let client = &member.client;
            out.string(&member.id).nullable(client.instance.as_deref());
            out.string(&client.id).string(&client.host);
            out.int32(client.rebalance_timeout_ms).int32(member.session_timeout_ms);
            out.blob(&member.subscription).blob(&member.assignment)
        });
        Encoded::new(key(CLASSIC_GROUP, &[group]), Some(out))
    }
}

impl Change {
    pub fn encode(&self, group: &str) -> Encoded {
        match self {
            Self::Epoch(it) => change(key(GROUP_EPOCH, &[group]), it, |out, it| {
                out.int32(it.number).end_tagged(|tag| tag.int64(it.topics_hash));
            }),
            Self::TargetEpoch(it) => change(key(TARGET_EPOCH, &[group]), it, |out, it| {
                out.int32(it.number).end_tagged(|tag| tag.int64(it.time.0));
            }),
            Self::Member(id, it) => change(key(MEMBER, &[group, id]), it, profile),
            Self::Target(id, it) => change(key(TARGET, &[group, id]), it, target),
            Self::Current(id, it) => change(key(CURRENT, &[group, id]), it, |out, it| {
                out.int32(it.epoch).int32(it.previous_epoch).int8(it.progress as i8);
                held(out, &it.assigned);
                held(out, &it.revoking);
                out.end();
            }),
            Self::Pattern(text, it) => change(key(PATTERN, &[group, text]), it, |out, it| {
                out.array(&it.topics, |out, topic| out.string(topic));
                out.int64(it.image_version).int64(it.time.0).end();
            }),
        }
    }
}

fn change<T>(key: Writer, value: &Option<T>, write: impl FnOnce(&mut Writer, &T)) -> Encoded {
    let value = value.as_ref().map(|value| {
        let mut out = Writer::new(0, Encoding::Flexible);
        write(&mut out, value);
        out
    });
    Encoded::new(key, value)
}

fn profile(out: &mut Writer, it: &Profile) {
    out.nullable(it.client.instance.as_deref()).nullable(it.rack.as_deref());
    out.string(&it.client.id).string(&it.client.host);
    out.array(&it.topics, |out, topic| out.string(topic)).string(&it.pattern);
    out.int32(it.client.rebalance_timeout_ms).nullable(it.assignor.as_deref());
    match &it.classic {
        None => out.end(),
        Some(classic) => out.end_tagged(|tag| {
            // Says that the struct is not null.
            tag.varint(1);
            tag.int32(classic.session_timeout_ms);
            tag.array(&classic.protocols, |tag, (name, data)| tag.string(name).blob(data).end());
            tag.end()
        }),
    };
}

fn target(out: &mut Writer, partitions: &Partitions) {
    out.array(by_topic(partitions).collect::<Vec<_>>(), |out, (topic, indexes)| {
        out.uuid(topic.0).array(indexes, Writer::int32).end()
    });
    out.end();
}

fn held(out: &mut Writer, partitions: &Held) {
    let partitions: Vec<_> = partitions.iter().collect();
    let topics: Vec<_> = partitions.chunk_by(|a, b| a.0.topic == b.0.topic).collect();
    out.array(topics, |out, topic| {
        out.uuid(topic[0].0.topic.0).array(topic, |out, (id, _)| out.int32(id.index));
        out.end_tagged(|tag| tag.array(topic, |tag, (_, epoch)| tag.int32(**epoch)))
    });
}
