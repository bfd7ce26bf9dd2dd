//! A way into each parser, for `.ci/fuzz/run`. No input may panic, hang or take much memory.
//!
//! Checksums are put right first, or a fuzzer would never get past them.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use crate::config::{self, NodeConfig};
use crate::controller::{AnyCommand, Draft};
use crate::coordinator::{self, Now, Tick};
use crate::io::Access;
use crate::log::{self, Derived, Log};
use crate::metadata::{Image, Record};
use crate::partition::Producers;
use crate::record::{self, BatchBuilder, HEADER_BYTES, Marker, Rules};
use crate::sasl::{
    Jaas, Login, Mechanism, Passwords, ScramCredential, ScramHash, Users, Verdict, Verifier,
};
use crate::types::{Codec, Offset, Secret, Timestamp, TimestampType};
use crate::{api, cluster, peer, quorum, wire};

const BYTES_MAX: usize = 1 << 20;
const NOW: Timestamp = Timestamp(1000);
const SEGMENT: &str = "00000000000000000000";

pub struct Parser {
    pub name: &'static str,
    /// Says whether the input was taken as sound.
    pub run: fn(&[u8]) -> bool,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static PARSERS: &[Parser] = &[
    Parser { name: "requests", run: request, seeds: api::sample_requests },
    Parser { name: "batches", run: batch, seeds: || CODECS.map(sample_batch).into() },
    Parser { name: "segments", run: segment, seeds: || vec![sample_segment(3)] },
    Parser { name: "indexes", run: index, seeds: || vec![INDEXED.1.clone()] },
    Parser { name: "snapshots", run: snapshot, seeds: || vec![producers().snapshot(), vec![0]] },
    Parser { name: "coordinators", run: stored, seeds: || vec![b"\x04\0\x02\0\0".into()] },
    Parser { name: "peers", run: peer_message, seeds: || vec![vec![1, 0], vec![1, 4]] },
    Parser { name: "sasl", run: sasl, seeds: || SASL_SEEDS.map(Vec::from).into() },
];

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const SASL_SEEDS: [&str; 4] = [
    "\0u\0p",
    "n,,n=u,r=x\nc=biws,r=xy,p=AAAA",
    "r=xy,s=AAAA,i=4096",
    "org.apache.kafka.common.security.plain.PlainLoginModule required user_u=\"p\";",
];

static CONFIG: LazyLock<NodeConfig> =
    LazyLock::new(|| config::load(None, &[]).expect("the defaults load").config);
/// A segment, and its offset index.
static INDEXED: LazyLock<(Vec<u8>, Vec<u8>)> = LazyLock::new(|| {
    let (bytes, positions) = (sample_segment(600), (1..600u32).map(|it| [2 * it + 1, it * size()]));
    (bytes, positions.flatten().flat_map(u32::to_be_bytes).collect())
});

fn size() -> u32 {
    sample_batch(Codec::None).len() as u32
}

fn sample_batch(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(NOW, Some(b"key"), Some(b"value"), &[]);
    builder.push(NOW, None, None, &[]);
    builder.finish(codec.into(), None).to_vec()
}

fn sample_segment(batches: i64) -> Vec<u8> {
    let rest = sample_batch(Codec::None).split_off(8);
    (0..batches).flat_map(|it| [&(2 * it).to_be_bytes()[..], &rest].concat()).collect()
}

fn producers() -> Producers {
    let (mut producers, bytes) = (Producers::default(), sample_batch(Codec::None));
    let mut header = record::single_batch(&bytes).expect("it was just built").header;
    (header.producer_id.0, header.producer_epoch, header.base_sequence) = (1, 0, 0);
    producers.observe(&header, NOW);
    producers
}

fn resealed(bytes: &[u8]) -> Bytes {
    let mut sealed = Vec::new();
    for mut batch in record::batches(bytes).map_while(Result::ok) {
        let body = &batch.bytes[HEADER_BYTES..];
        batch.header.crc = batch.header.checksum(body);
        sealed.extend(batch.header.encode().iter().chain(body));
    }
    sealed.extend(&bytes[sealed.len()..]);
    sealed.into()
}

fn request(bytes: &[u8]) -> bool {
    wire::peek_client_id(bytes);
    api::decodes(Bytes::copy_from_slice(bytes))
}

fn batch(bytes: &[u8]) -> bool {
    let bytes = resealed(bytes);
    let rules = Rules {
        batch_bytes_max: BYTES_MAX,
        decompressed_bytes_max: BYTES_MAX,
        keys_required: false,
        timestamp_type: TimestampType::CreateTime,
        earliest: Timestamp(0),
        latest: Timestamp(i64::MAX),
        compression: None,
    };
    let Ok(view) = record::single_batch(&bytes) else { return false };
    Marker::in_batch(&view.header, &view.bytes[HEADER_BYTES..]);
    let Ok(valid) = record::validate(view.header, &bytes, &rules, &mut Vec::new()) else {
        return false;
    };
    let stored = valid.to_bytes();
    let stored = record::single_batch(&stored).expect("what is stored can be read");
    assert!(stored.checksum_holds());
    true
}

fn in_folder<T>(files: &[(&str, &[u8])], work: impl FnOnce(&Path) -> T) -> T {
    let folder = std::env::temp_dir().join(format!("ringroad-fuzz-{}", uuid::Uuid::new_v4()));
    fs::create_dir(&folder).expect("the folder for temporary files takes more");
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(folder.join(name), bytes).expect("there is room"));
    let outcome = work(&folder);
    fs::remove_dir_all(folder).expect("it is this call's own");
    outcome
}

fn reads(log: &mut Log) -> bool {
    let (start, end) = (log.start(), log.end());
    let froms = [start, start + (end - start) / 2, end + -1];
    let mut is_sound = log.plan_time_search(NOW, start).run(BYTES_MAX).is_ok();
    for from in froms.into_iter().filter(|&from| start <= from && from < end) {
        is_sound &= log.plan_read(from, end).run(Access::Blocking).is_ok();
        is_sound &= log.plan_check(from).is_some_and(|it| it.run(1).is_ok());
    }
    is_sound
}

fn segment(bytes: &[u8]) -> bool {
    in_folder(&[(&format!("{SEGMENT}.log"), &resealed(bytes))], |folder| {
        let is_whole = matches!(log::find_damage(folder), Ok(None));
        let opened = Log::open::<Producers>(folder, 1, NOW);
        let is_read = opened.is_ok_and(|(mut log, _)| reads(&mut log));
        log::truncate(folder, Offset(3)).is_ok() && is_read && is_whole
    })
}

/// Opening checks an index by its checksum, so this one changes under an open log.
fn index(bytes: &[u8]) -> bool {
    in_folder(&[(&format!("{SEGMENT}.log"), &INDEXED.0)], |folder| {
        let (mut log, producers) = Log::open::<Producers>(folder, 1, NOW).expect("it is sound");
        let upkeep = log.plan_upkeep(|| producers.snapshot());
        upkeep.run().expect("there is room");
        log.finish_upkeep(upkeep);
        fs::write(folder.join(format!("{SEGMENT}.index")), bytes).expect("there is room");
        let is_read = reads(&mut log);
        fs::write(folder.join(format!("{SEGMENT}.timeindex")), bytes).expect("there is room");
        reads(&mut log);
        is_read
    })
}

/// Of producers, of the metadata, and of a log.
fn snapshot(bytes: &[u8]) -> bool {
    let producers = Producers::restore(bytes).map(|it| it.snapshot());
    let records = postcard::from_bytes::<Vec<Record>>(bytes).ok();
    let image = records.and_then(|it| Image::restore(1, &it).ok()).map(|it| it.to_records());
    let mut sealed = [b"RRLG\0\x02", bytes].concat();
    sealed.extend(crc32fast::hash(&sealed).to_be_bytes());
    let files =
        [("ringroad.checkpoint", &sealed[..]), (&format!("{SEGMENT}.log"), &sample_segment(3))];
    in_folder(&files, |it| Log::open::<Producers>(it, 1, NOW).map(|it| reads(&mut { it.0 })).ok());
    producers.is_some() || image.is_some()
}

/// A record of an internal topic: the key's length, the key, and the value.
fn stored(bytes: &[u8]) -> bool {
    let parts = bytes.split_first().and_then(|(&length, it)| it.split_at_checked(length.into()));
    let Some((key, value)) = parts else { return false };
    let replayed = coordinator::TOPICS.map(|topic| {
        let (topic, now) = (topic.parse().expect("it is a name"), Now { wall: NOW, tick: Tick(0) });
        let mut machine = coordinator::of_topic(&topic, &CONFIG, Arc::default(), now);
        let replayed = machine.replay(key, Some(value).filter(|it| !it.is_empty()));
        machine.loaded();
        replayed.is_ok()
    });
    replayed.contains(&true)
}

/// Every kind of message, and commands that a controller then decides in turn.
fn peer_message(bytes: &[u8]) -> bool {
    let mut image = Image::default();
    for command in postcard::from_bytes::<Vec<AnyCommand>>(bytes).unwrap_or_default() {
        let mut draft = Draft::new(&CONFIG, &image);
        command.decide(&mut draft);
        if let Some(change) = draft.finish() {
            image = image.apply(&change).expect("what was decided can be replayed");
        }
    }
    let decoded = [
        postcard::from_bytes::<peer::Hello>(bytes).is_ok(),
        postcard::from_bytes::<peer::Welcome>(bytes).is_ok(),
        postcard::from_bytes::<quorum::Message>(bytes).is_ok(),
        postcard::from_bytes::<quorum::Answer>(bytes).is_ok(),
        cluster::decodes(bytes),
    ];
    decoded.contains(&true) || image.version() > 0
}

/// Tokens with newlines between, or JAAS text.
fn sasl(bytes: &[u8]) -> bool {
    static USER: LazyLock<ScramCredential> =
        LazyLock::new(|| ScramCredential::derive(ScramHash::Sha256, &Secret::new("p"), b"s", 1));
    let jaas = |text: &str| Jaas::parse(&Secret::new(text));
    let plain = Passwords::of(&jaas(SASL_SEEDS[3]).expect("it is sound"));
    let users = Users { plain: &plain, scram: &|_, _| Some(USER.clone()) };
    let mut is_sound = jaas(&String::from_utf8_lossy(bytes)).is_ok();
    for mechanism in [Mechanism::Plain, Mechanism::Scram(ScramHash::Sha256)] {
        let mut verifier = Some(Verifier::new(mechanism));
        for token in bytes.split(|&it| it == b'\n') {
            let verdict = verifier.take().and_then(|it| it.judge(token, &users).ok());
            is_sound |= verdict.is_some();
            if let Some(Verdict::Challenge(_, next)) = verdict {
                verifier = Some(next);
            }
        }
        let (attempt, _) = Login::new(mechanism, "u", Secret::new("p")).begin_with("x".into());
        is_sound |= attempt.answer(bytes).is_ok() && mechanism != Mechanism::Plain;
    }
    is_sound
}

#[test]
fn every_parser_takes_its_seeds_and_survives_changes_to_them() {
    let mut random = fastrand::Rng::with_seed(0);
    for Parser { name, run, seeds } in PARSERS {
        let seeds = seeds();
        assert!(seeds.iter().all(|seed| run(seed)), "{name}");
        for mut changed in seeds.iter().cycle().take(100).cloned() {
            let at = random.usize(..changed.len());
            changed[at] = random.u8(..);
            run(&changed);
        }
    }
}

#[test]
fn a_stored_batch_that_ends_before_it_begins_is_damage() {
    let mut bytes = sample_segment(1);
    let mut header = record::single_batch(&bytes).unwrap().header;
    header.last_offset_delta = -5;
    bytes[..HEADER_BYTES].copy_from_slice(&header.encode());
    assert!(!segment(&bytes));
}
