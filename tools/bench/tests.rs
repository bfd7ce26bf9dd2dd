//! The parts of the tool that need no broker. `tests/broker/bench.rs` runs the whole.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use clap::Parser;
use proptest::prelude::*;
use ringroad::record;
use ringroad::types::{Offset, Timestamp};

use super::args::Args;
use super::checker::{Checker, Written};
use super::clock::{Ending, Schedule, Window};
use super::meter::Meter;
use super::payload::{Order, Payload, Workbench};
use super::timeline::Timeline;
use super::worker::shares;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

fn parse(flags: &str) -> anyhow::Result<Args> {
    let words = "bench --bootstrap-server localhost:1".split(' ').chain(flags.split_whitespace());
    let args = Command::try_parse_from(words)?.args;
    args.check().map(|()| args)
}

fn batch(payload: &Payload, lane: u32, partition: i32, numbers: Range<u64>) -> Bytes {
    let order = Order { lane, numbers, partition, timestamp: Timestamp(0), producer: None };
    payload.batch(&mut Workbench::default(), &order, |_| Duration::ZERO)
}

/// Lane 0 sent 12 records to partition 0 and had 10 acknowledged. Returns the counts of lost,
/// doubled, reordered and corrupt records, when `partition` holds `log`.
fn findings(partition: i32, log: impl Fn(&Payload) -> Vec<Bytes>) -> [u64; 4] {
    let payload = Payload::new(&parse("--verify --record-size 64").unwrap(), 2);
    let mut checker =
        Checker::new(&payload, [Written { partition: 0, sent: 12, acknowledged: 10 }]);
    for view in record::batches(&log(&payload).concat()) {
        checker.read(partition, Offset(0), &view.unwrap(), &mut Vec::new());
    }
    let verdict = checker.finish();
    let counts = [verdict.lost, verdict.doubled, verdict.reordered, verdict.corrupt];
    assert_eq!(verdict.passed, counts == [0; 4]);
    assert_eq!(verdict.passed, verdict.examples.is_empty());
    counts
}

fn findings_in(batches: &[(u64, u64)]) -> [u64; 4] {
    findings(0, |payload| {
        batches.iter().map(|&(from, to)| batch(payload, 0, 0, from..to)).collect()
    })
}

#[test]
fn the_checker_passes_a_sound_log_with_or_without_unacknowledged_records() {
    assert_eq!(findings_in(&[(0, 4), (4, 10)]), [0; 4]);
    assert_eq!(findings_in(&[(0, 12)]), [0; 4]);
    assert_eq!(findings_in(&[(0, 10), (11, 12)]), [0; 4]);
}

#[test]
fn the_checker_finds_records_lost_anywhere() {
    assert_eq!(findings_in(&[(2, 10)]), [2, 0, 0, 0]);
    assert_eq!(findings_in(&[(0, 4), (7, 10)]), [3, 0, 0, 0]);
    assert_eq!(findings_in(&[(0, 9)]), [1, 0, 0, 0]);
    assert_eq!(findings_in(&[(0, 8), (11, 12)]), [2, 0, 0, 0]);
    assert_eq!(findings_in(&[]), [10, 0, 0, 0]);
}

#[test]
fn the_checker_finds_doubled_records() {
    assert_eq!(findings_in(&[(0, 4), (0, 4), (4, 10)]), [0, 4, 0, 0]);
    assert_eq!(findings_in(&[(0, 12), (11, 12)]), [0, 1, 0, 0]);
}

#[test]
fn the_checker_finds_reordered_records() {
    assert_eq!(findings_in(&[(0, 2), (5, 10), (2, 5)]), [0, 0, 3, 0]);
    assert_eq!(findings_in(&[(0, 2), (5, 10), (3, 4), (3, 4)]), [2, 1, 1, 0]);
}

#[test]
fn the_checker_finds_damage_with_or_without_a_matching_checksum() {
    let flipped = |payload: &Payload| {
        let mut bytes = batch(payload, 0, 0, 0..10).to_vec();
        let last_value_byte = bytes.len() - 2;
        bytes[last_value_byte] ^= 1;
        Bytes::from(bytes)
    };
    assert_eq!(findings(0, |payload| vec![flipped(payload)]), [10, 0, 0, 10]);
    let resealed = |payload: &Payload| {
        let bytes = flipped(payload);
        let header = record::batches(&bytes).next().unwrap().unwrap().header;
        let mut batch = record::Batch { header, body: bytes.slice(record::HEADER_BYTES..) };
        batch.reseal();
        vec![batch.to_bytes()]
    };
    assert_eq!(findings(0, resealed), [1, 0, 0, 1]);
}

#[test]
fn the_checker_finds_records_that_were_never_sent_there() {
    assert_eq!(findings(1, |payload| vec![batch(payload, 0, 0, 0..10)]), [10, 0, 0, 10]);
    assert_eq!(findings_in(&[(0, 13)]), [0, 0, 0, 1]);
}

#[test]
fn the_checker_does_not_take_another_runs_records_for_ours() {
    let other = Payload::new(&parse("--verify --record-size 64").unwrap(), 2);
    assert_eq!(findings(0, |_| vec![batch(&other, 0, 0, 0..10)]), [10, 0, 0, 0]);
}

#[test]
fn a_stall_counts_against_every_record_that_it_held_up() {
    let mut meter = Meter::default();
    let schedule = Schedule { records_per_second: 100, lane: 0, lanes: 1 };
    meter.time_scheduled(schedule, 0..100, Duration::from_secs(1));
    let millis = |quantile| meter.latency_nanos.value_at_quantile(quantile) / 1_000_000;
    assert_eq!([millis(0.01), millis(0.5), millis(1.0)], [10, 500, 1000]);

    meter.time_scheduled(schedule, 0..5_000_000_001, Duration::from_secs(1));
    assert_eq!(meter.latency_nanos.len(), 5_000_000_101);
}

#[test]
fn the_limit_on_bytes_shortens_the_warm_up_and_then_the_run() {
    let seconds = Duration::from_secs;
    let window = Window::new(seconds(5), seconds(10), Some(400));
    window.count_written(seconds(1), 99);
    assert_eq!((window.opens_at(), window.closes_at()), (seconds(5), seconds(15)));
    window.count_written(seconds(2), 1);
    assert_eq!((window.opens_at(), window.closes_at()), (seconds(2), seconds(12)));
    assert_eq!(window.ending(), Ending::Duration);
    window.count_written(seconds(7), 300);
    assert_eq!((window.closes_at(), window.ending()), (seconds(7), Ending::MaxBytes));
}

#[test]
fn only_a_run_without_a_stated_length_has_a_limit_on_bytes_by_default() {
    assert_eq!(parse("").unwrap().written_bytes_max(), Some(2 << 30));
    assert_eq!(parse("--duration 1m").unwrap().written_bytes_max(), None);
    assert_eq!(parse("--duration 1m").unwrap().for_filling().written_bytes_max(), Some(2 << 30));
}

#[test]
fn workers_cover_every_partition() {
    assert_eq!(shares(2, 5), [vec![0, 2, 4], vec![1, 3]]);
    assert_eq!(shares(3, 2), [[0], [1], [0]]);
}

#[test]
fn a_key_stays_in_one_partition() {
    let payload = Payload::new(&parse("--keys 7 --record-size 1").unwrap(), 3);
    let bytes = batch(&payload, 0, 1, 0..500);
    let view = record::batches(&bytes).next().unwrap().unwrap();
    let mut scratch = Vec::new();
    let records = view.records(&mut scratch, usize::MAX).unwrap();
    let keys: std::collections::BTreeSet<_> = records.map(|record| record.unwrap().key).collect();
    assert_eq!(keys, [Some(&b"00000001"[..]), Some(b"00000004")].into());
}

#[test]
fn bad_flags_are_refused_by_name() {
    for (flags, named) in [
        ("--verify --acks 0", "--acks 1 or all"),
        ("--verify --mode consume", "--mode produce"),
        ("--idempotent --in-flight 6", "--in-flight"),
        ("--mode end-to-end --record-size 27", "--record-size"),
        ("--fan-out 2", "--fan-out"),
        ("--duration 0s", "--duration"),
        ("--duration 10", "unit"),
        ("--max-bytes 0", "--max-bytes"),
        ("--rate 0", "--rate"),
        ("--batch-size 1GiB", "64.0 MiB"),
        ("--batch-size 64MiB --connections 100", "would be in flight"),
        ("--compression brotli", "zstd"),
        ("--topic a/b", "Topic name is invalid"),
        ("--topic-config retention.ms", "KEY=VALUE"),
    ] {
        let error = parse(flags).unwrap_err().to_string();
        assert!(error.contains(named), "{flags}: {error}");
    }
    parse("--acks -1 --compression LZ4 --warm-up 0").unwrap();
}

#[test]
fn a_long_timeline_has_few_slices_and_loses_nothing() {
    let mut meter = Meter { timeline: Some(Timeline::default()), ..Meter::default() };
    for second in 0..3600 {
        let now = Duration::from_secs(second + 10);
        meter.count_request(now, 1, 10);
        meter.time(now - Duration::from_millis(if second == 1000 { 5000 } else { 1 }), now, 1);
    }
    let timeline = meter.timeline.unwrap();
    let window = Duration::from_secs(10)..Duration::from_secs(3610);
    let slices: Vec<_> = timeline.within(window).collect();
    assert!((200..=400).contains(&slices.len()));
    assert_eq!(slices.iter().map(|(_, slice)| slice.bytes).sum::<u64>(), 36_000);
    let slow = slices.iter().filter(|(_, slice)| slice.latency_nanos.max() > 4_000_000_000);
    assert_eq!(slow.map(|(span, _)| span.contains(&1000.0)).collect::<Vec<_>>(), [true]);
}

proptest! {
    #[test]
    fn due_before_counts_the_records_that_are_due(
        records_per_second in 1..2_000_000u64, lanes in 1..40u32, lane: u32, nanos in 0..1u64 << 34,
    ) {
        let schedule = Schedule { records_per_second, lane: lane % lanes, lanes };
        let moment = Duration::from_nanos(nanos);
        let count = schedule.due_before(moment);
        prop_assert!(schedule.due(count) >= moment);
        prop_assert!(count == 0 || schedule.due(count - 1) < moment);
    }

    #[test]
    fn a_full_batch_keeps_to_the_batch_size(
        record in 0..20_000usize, size in 0..40_000usize, keys in "(--keys 9)?",
    ) {
        let args = parse(&format!("--record-size {record} --batch-size {size} {keys}")).unwrap();
        let payload = Payload::new(&args, 1);
        let bytes = batch(&payload, 0, 0, 0..payload.records_per_batch).len();
        prop_assert!(bytes <= size || payload.records_per_batch == 1);
    }
}
