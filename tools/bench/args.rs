//! The command line, and the checks on flags that must agree with each other.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ValueEnum, value_parser};
use ringroad::client::Address;
use ringroad::client::produce::IDEMPOTENT_IN_FLIGHT_MAX;
use ringroad::types::{Codec, TopicName};
use serde::Serialize;

use super::payload::STAMP_BYTES;

const DURATION_DEFAULT: Duration = Duration::from_secs(10);
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
const WRITTEN_BYTES_DEFAULT: u64 = 2 << 30;
const SIZE_BYTES_MAX: u64 = 64 << 20;
/// Batches are kept until they are acknowledged.
const IN_FLIGHT_BYTES_MAX: u64 = 4 << 30;
/// In all groups together.
const MEMBERS_MAX: u32 = 10_000;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Brokers to start from, separated by commas
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    pub(super) bootstrap_server: Vec<Address>,
    /// A file of client settings, for TLS and SASL
    #[arg(long, value_name = "FILE")]
    pub(super) command_config: Option<std::path::PathBuf>,
    #[arg(long, value_enum, default_value = "produce")]
    pub(super) mode: Mode,
    /// Check afterwards that nothing acknowledged was lost, doubled or reordered
    #[arg(long)]
    pub(super) verify: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Also write a page with charts of throughput and latency over time
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,

    /// An existing topic to use and leave, or the name for a new one [default: a random name]
    #[arg(long, value_name = "NAME", help_heading = "Topic")]
    pub(super) topic: Option<TopicName>,
    /// Partitions of a new topic [default: 4]
    #[arg(long, value_name = "N", help_heading = "Topic")]
    #[arg(value_parser = value_parser!(i32).range(1..=100_000))]
    pub(super) partitions: Option<i32>,
    /// Replicas of a new topic [default: the broker's]
    #[arg(long, value_name = "N", help_heading = "Topic")]
    #[arg(value_parser = value_parser!(i16).range(1..))]
    pub(super) replication_factor: Option<i16>,
    /// A setting for a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting, help_heading = "Topic")]
    pub(super) topic_config: Vec<(String, String)>,
    /// Do not delete a new topic afterwards
    #[arg(long, help_heading = "Topic")]
    pub(super) keep_topic: bool,

    /// Bytes in each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", help_heading = "Load")]
    #[arg(value_parser = size)]
    pub(super) record_size: usize,
    /// The largest batch, before compression; a batch always holds one record at least
    #[arg(long, value_name = "SIZE", default_value = "16KiB", help_heading = "Load")]
    #[arg(value_parser = size)]
    pub(super) batch_size: usize,
    /// The most that one fetch asks for
    #[arg(long, value_name = "SIZE", default_value = "1MiB", help_heading = "Load")]
    #[arg(value_parser = size)]
    pub(super) fetch_size: usize,
    /// Producers or consumers, each with a connection to every leader that it needs
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub(super) connections: u32,
    /// In end-to-end mode, read each record this many times, each time on connections of its own
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=100))]
    pub(super) fan_out: u32,
    /// Unanswered produce requests on each connection
    #[arg(long, value_name = "N", default_value_t = 5, help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..=1024))]
    pub(super) in_flight: u32,
    #[arg(long, value_enum, default_value = "all", help_heading = "Load")]
    #[arg(allow_negative_numbers = true, ignore_case = true)]
    pub(super) acks: Acks,
    #[arg(long, value_name = "CODEC", default_value = "none", help_heading = "Load")]
    #[arg(value_parser = codec(), ignore_case = true)]
    pub(super) compression: Codec,
    /// Give records keys, drawn from this many [default: no keys]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) keys: Option<u32>,
    /// Produce with producer ids and sequence numbers; --verify implies it
    #[arg(long, help_heading = "Load")]
    pub(super) idempotent: bool,
    /// Records a second, over all connections [default: flat out]
    #[arg(long, value_name = "N", help_heading = "Load")]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub(super) rate: Option<u64>,

    /// Consume as members of a new group of this name, which is deleted afterwards
    #[arg(long, value_name = "ID", help_heading = "Groups")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(super) group: Option<String>,
    /// Consume as this many groups, each with --connections members
    #[arg(long, value_name = "N", help_heading = "Groups")]
    #[arg(value_parser = value_parser!(u32).range(1..=MEMBERS_MAX as i64))]
    groups: Option<u32>,

    /// How long to measure, such as 30s or 5m [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Limits")]
    pub(super) duration: Option<Duration>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "2s", help_heading = "Limits")]
    #[arg(value_parser = duration)]
    pub(super) warm_up: Duration,
    /// Stop after writing this much [default: 2GiB, or no limit if --duration is given]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub(super) max_bytes: Option<ByteSize>,
    /// How long to wait for a reply, and to keep retrying after a failure
    #[arg(long, value_name = "TIME", default_value = "30s", help_heading = "Limits")]
    #[arg(value_parser = duration)]
    pub(super) timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Write records
    Produce,
    /// Read the topic from its start, over and over; a new topic is filled first
    Consume,
    /// Write records and read them as they arrive
    EndToEnd,
}

impl Mode {
    /// What the reports call the consumers' figures.
    pub(super) fn reading(self) -> &'static str {
        if self == Self::Consume { "consume" } else { "end to end" }
    }
}

/// The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
pub enum Acks {
    #[value(name = "0")]
    #[serde(rename = "0")]
    None = 0,
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    #[serde(rename = "all")]
    All = -1,
}

impl fmt::Display for Acks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Args {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.measured_time().is_zero(), "--duration must be more than zero");
        ensure!(self.written_bytes_max() != Some(0), "--max-bytes must be more than zero");
        ensure!(self.fetch_size > 0, "--fetch-size must be more than zero");
        ensure!(self.timeout >= TIMEOUT_MIN, "--timeout must be at least {TIMEOUT_MIN:?}");
        ensure!(
            !(self.verify && self.mode == Mode::Consume),
            "--verify checks what this run writes: use --mode produce or end-to-end"
        );
        ensure!(
            !self.stamps_records() || self.record_size >= STAMP_BYTES,
            "--verify and --mode end-to-end need a --record-size of at least {STAMP_BYTES}"
        );
        ensure!(
            self.group_count() == 0 || self.mode != Mode::Produce,
            "--group and --groups need --mode consume or end-to-end"
        );
        ensure!(
            self.group_count() * self.connections <= MEMBERS_MAX,
            "--groups times --connections may be {MEMBERS_MAX} at most"
        );
        ensure!(
            self.fan_out == 1 || (self.mode == Mode::EndToEnd && self.group_count() == 0),
            "--fan-out needs --mode end-to-end, without groups"
        );
        if self.is_idempotent() {
            ensure!(self.acks != Acks::None, "--verify and --idempotent need --acks 1 or all");
            ensure!(
                self.in_flight as usize <= IDEMPOTENT_IN_FLIGHT_MAX,
                "--verify and --idempotent need an --in-flight of at most {IDEMPOTENT_IN_FLIGHT_MAX}"
            );
        }
        let batches = u64::from(self.connections) * u64::from(self.in_flight);
        let held = ByteSize(batches * self.batch_size.max(self.record_size) as u64);
        ensure!(
            held.0 <= IN_FLIGHT_BYTES_MAX,
            "{held} would be in flight, and the limit is {}: lower --connections, --in-flight or \
             --batch-size",
            ByteSize(IN_FLIGHT_BYTES_MAX)
        );
        self.html.as_deref().map_or(Ok(()), crate::files::check_writable)
    }

    pub(super) fn group_count(&self) -> u32 {
        self.groups.unwrap_or(self.group.is_some().into())
    }

    pub(super) fn is_idempotent(&self) -> bool {
        self.idempotent || self.verify
    }

    /// Whether each record must say who sent it and when.
    pub(super) fn stamps_records(&self) -> bool {
        self.verify || self.mode == Mode::EndToEnd
    }

    pub(super) fn measured_time(&self) -> Duration {
        self.duration.unwrap_or(DURATION_DEFAULT)
    }

    pub(super) fn written_bytes_max(&self) -> Option<u64> {
        let default = self.duration.is_none().then_some(WRITTEN_BYTES_DEFAULT);
        self.max_bytes.map(|size| size.0).or(default)
    }

    /// The run that fills a new topic for consume mode. Only its size matters, within reason.
    pub(super) fn for_filling(&self) -> Self {
        Self {
            mode: Mode::Produce,
            acks: Acks::All,
            rate: None,
            html: None,
            warm_up: Duration::ZERO,
            duration: Some(self.measured_time().max(DURATION_DEFAULT)),
            max_bytes: self.max_bytes.or(Some(ByteSize(WRITTEN_BYTES_DEFAULT))),
            ..self.clone()
        }
    }
}

fn size(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse().map_err(|_| "expected a size, such as 100, 16KiB or 1MB")?;
    if size.0 > SIZE_BYTES_MAX {
        return Err(format!("the limit is {}", ByteSize(SIZE_BYTES_MAX)));
    }
    Ok(size.0 as usize)
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if duration > DURATION_MAX {
        return Err("the limit is 365 days".to_owned());
    }
    Ok(duration)
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(Codec::ALL.map(Codec::name)).try_map(|name| {
        let named = |codec: &Codec| codec.name().eq_ignore_ascii_case(&name);
        Codec::ALL.into_iter().find(named).ok_or("unknown codec")
    })
}
