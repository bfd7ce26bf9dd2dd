use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::*;
use crate::types::{Codec, Offset, Timestamp, TimestampType};

const RULES: Rules = Rules {
    batch_bytes_max: 1 << 20,
    decompressed_bytes_max: 1 << 20,
    keys_required: false,
    timestamp_type: TimestampType::CreateTime,
    earliest: Timestamp(i64::MIN),
    latest: Timestamp(i64::MAX),
    compression: None,
};

type Field = Option<Vec<u8>>;
type Plain = (i64, Field, Field, Vec<(Vec<u8>, Field)>);

fn build(records: &[Plain], codec: Codec) -> Bytes {
    let mut builder = BatchBuilder::new();
    for (time, key, value, headers) in records {
        let headers: Vec<_> = headers.iter().map(|(k, v)| (&k[..], v.as_deref())).collect();
        builder.push(Timestamp(*time), key.as_deref(), value.as_deref(), &headers);
    }
    builder.finish(codec.into(), None)
}

fn timed(times: &[i64]) -> Vec<Plain> {
    times.iter().map(|&time| (time, None, Some(b"value".to_vec()), vec![])).collect()
}

fn read(bytes: &[u8]) -> Vec<Plain> {
    let batch = single_batch(bytes).unwrap();
    assert!(batch.checksum_holds());
    let own = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    let plain = |record: Record| {
        let headers = record.headers().map(|(k, v)| (k.to_vec(), own(v))).collect();
        (record.timestamp.0, own(record.key), own(record.value), headers)
    };
    batch.records(&mut Vec::new(), 1 << 20).unwrap().map(|record| plain(record.unwrap())).collect()
}

fn check(bytes: &Bytes, rules: &Rules) -> Result<Batch, Rejection> {
    validate(single_batch(bytes)?.header, bytes, rules, &mut Vec::new())
}

/// Changes a batch and mends its length and checksum, as a faulty client would.
fn edited(bytes: &Bytes, edit: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let (mut header, mut body) =
        (single_batch(bytes).unwrap().header, bytes[HEADER_BYTES..].to_vec());
    edit(&mut header, &mut body);
    header.body_bytes = body.len() as u32;
    let mut batch = Batch { header, body: body.into() };
    batch.reseal();
    batch.to_bytes()
}

fn any_records() -> impl Strategy<Value = Vec<Plain>> {
    let field = || option::of(vec(any::<u8>(), 0..200));
    let headers = vec((vec(b'a'..=b'z', 0..9), field()), 0..3);
    vec((0..1i64 << 45, field(), field(), headers), 1..12)
}

fn any_codec() -> impl Strategy<Value = Codec> {
    proptest::sample::select(&Codec::ALL[..])
}

proptest! {
    #![proptest_config(crate::seeded::cases(300))]

    #[test]
    fn records_survive_validation_from_any_codec_to_any(
        records in any_records(), from in any_codec(), to in option::of(any_codec()),
    ) {
        let sent = build(&records, from);
        let stored = check(&sent, &Rules { compression: to.map(Into::into), ..RULES }).unwrap();
        prop_assert_eq!(stored.header.codec().unwrap(), to.unwrap_or(from));
        prop_assert_eq!(read(&stored.to_bytes()), records);
        if to.is_none_or(|to| to == from) {
            prop_assert_eq!(stored.body.as_ptr(), sent[HEADER_BYTES..].as_ptr(), "the body was copied");
        }
    }

    #[test]
    fn another_decoder_reads_what_the_builder_writes(records in any_records()) {
        let theirs = RecordBatchDecoder::decode(&mut build(&records, Codec::None)).unwrap().records;
        prop_assert_eq!(theirs.len(), records.len());
        for (theirs, (time, key, value, _)) in theirs.iter().zip(&records) {
            prop_assert_eq!(theirs.timestamp, *time);
            prop_assert_eq!(theirs.key.as_deref(), key.as_deref());
            prop_assert_eq!(theirs.value.as_deref(), value.as_deref());
        }
    }

    #[test]
    fn a_mutated_batch_is_refused_or_is_readable(
        records in any_records(),
        codec in any_codec(),
        edits in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let sound = build(&records, codec);
        let mutate = |bytes: &mut Vec<u8>| edits.iter().for_each(|(at, byte)| *at.get_mut(bytes) = *byte);
        let mut raw = sound.to_vec();
        mutate(&mut raw);
        batches(&raw).for_each(drop);
        for mutated in [raw.into(), edited(&sound, |_, body| mutate(body))] {
            if let Ok(batch) = check(&mutated, &RULES) {
                prop_assert_eq!(read(&batch.to_bytes()).len(), records.len());
            }
        }
    }
}

#[test]
fn a_header_that_disagrees_with_its_records_is_invalid() {
    let sound = build(&timed(&[1, 2, 3]), Codec::None);
    let edits: [fn(&mut BatchHeader, &mut Vec<u8>); 8] = [
        |header, _| header.base_offset = Offset(5),
        |header, _| header.last_offset_delta = 3,
        |header, _| (header.record_count, header.last_offset_delta) = (4, 3),
        |header, _| (header.record_count, header.last_offset_delta) = (2, 1),
        |header, body| (header.record_count, header.last_offset_delta, *body) = (0, -1, vec![]),
        |header, _| header.attributes |= 0x20,
        |header, _| header.producer_id.0 = 7,
        |_, body| body[3] = 2, // the first record's offset
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        let outcome = check(&edited(&sound, edit), &RULES);
        assert!(matches!(outcome, Err(Rejection::Invalid(_))), "edit {number}: {outcome:?}");
    }
}

#[test]
fn a_wrong_max_timestamp_is_corrected() {
    for claimed in [-1, 99] {
        let sent =
            edited(&build(&timed(&[5, 9, 7]), Codec::Gzip), |h, _| h.max_timestamp.0 = claimed);
        let stored = check(&sent, &RULES).unwrap();
        assert_eq!(stored.header.max_timestamp, Timestamp(9));
        assert_eq!(read(&stored.to_bytes()), timed(&[5, 9, 7]));
    }
}

#[test]
fn each_record_out_of_the_time_bounds_is_named() {
    let rules = Rules { earliest: Timestamp(10), latest: Timestamp(20), ..RULES };
    let outcome = check(&build(&timed(&[9, 10, -1, 20, 21]), Codec::None), &rules);
    let Err(Rejection::Records(faults)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(faults.iter().map(|fault| fault.0).collect::<Vec<_>>(), [0, 4]);
}

#[test]
fn no_codec_decompresses_past_the_limit() {
    let bomb = [(0, None, Some(vec![0; 4 << 20]), vec![])];
    for codec in &Codec::ALL[1..] {
        let (sent, mut scratch) = (build(&bomb, *codec), Vec::new());
        let outcome = validate(single_batch(&sent).unwrap().header, &sent, &RULES, &mut scratch);
        assert!(matches!(outcome, Err(Rejection::Codec(CodecError::TooLarge(_)))), "{codec:?}");
        assert!(scratch.len() <= RULES.decompressed_bytes_max + 1);
        // The codec's context is as good as new afterwards.
        check(&build(&timed(&[1]), *codec), &RULES).unwrap();
    }
}

#[test]
fn snappy_may_be_one_bare_block_whose_length_is_not_trusted() {
    let with_body = |compress: fn(&[u8]) -> Vec<u8>| {
        edited(&build(&timed(&[1, 2]), Codec::None), |header, body| {
            header.set_codec(Codec::Snappy);
            *body = compress(body);
        })
    };
    let bare = with_body(|plain| snap::raw::Encoder::new().compress_vec(plain).unwrap());
    assert_eq!(read(&check(&bare, &RULES).unwrap().to_bytes()), timed(&[1, 2]));

    let (boastful, mut scratch) = (with_body(|_| vec![0xff, 0xff, 0x3f, 0]), Vec::new());
    let header = single_batch(&boastful).unwrap().header;
    assert!(validate(header, &boastful, &RULES, &mut scratch).is_err());
    assert_eq!(scratch.capacity(), 0);
}
