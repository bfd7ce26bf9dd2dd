//! The command line, and the settings that it and the properties come to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ValueEnum, value_parser};
use ringroad::client::produce::IDEMPOTENT_IN_FLIGHT_MAX;
use ringroad::client::{Address, Cluster, Partitioner, Prefix, ProducerSettings};
use ringroad::types::{Codec, Compression, TopicName};

use super::lines::LineFormat;
use crate::scripts::properties::{INT_MAX, Properties};

const LINE_READER: &str = "org.apache.kafka.tools.LineMessageReader";
const ROUND_ROBIN: &str = "org.apache.kafka.clients.producer.RoundRobinPartitioner";
const IN_FLIGHT_MAX: u64 = 1024;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Brokers to start from, separated by commas
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap_server: Vec<Address>,
    #[arg(long, value_name = "NAME")]
    pub(super) topic: TopicName,
    /// Wait for each line's acknowledgement before sending the next
    #[arg(long)]
    sync: bool,

    /// Write every record to this partition
    #[arg(long, value_name = "N", help_heading = "Partitions", conflicts_with = "partitioner")]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    pub(super) partition: Option<i32>,
    #[arg(long, value_enum, value_name = "NAME", help_heading = "Partitions")]
    partitioner: Option<PartitionerName>,
    /// For key-prefix: the prefix ends before this [default: a colon]
    #[arg(long, value_name = "TEXT", help_heading = "Partitions", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key_prefix_separator: Option<String>,
    /// For key-prefix: the prefix is this many bytes
    #[arg(long, value_name = "N", help_heading = "Partitions")]
    #[arg(conflicts_with = "key_prefix_separator", value_parser = value_parser!(u32).range(1..))]
    key_prefix_length: Option<u32>,

    /// How to read a line: parse.key, key.separator, parse.headers, headers.delimiter,
    /// headers.separator, headers.key.separator, null.marker, ignore.error
    #[arg(long, alias = "property", value_name = "KEY=VALUE", help_heading = "Input")]
    reader_property: Vec<String>,
    /// A file of reader properties
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    reader_config: Option<PathBuf>,
    #[arg(long, hide = true, value_name = "CLASS", value_parser = [LINE_READER])]
    line_reader: Option<String>,

    /// A producer setting; may be repeated
    #[arg(long, alias = "producer-property", value_name = "KEY=VALUE", help_heading = "Settings")]
    command_property: Vec<String>,
    /// A file of producer settings
    #[arg(long, alias = "producer.config", value_name = "FILE", help_heading = "Settings")]
    command_config: Option<PathBuf>,
    /// compression.type: none, gzip, snappy, lz4 or zstd. Without a value, gzip
    #[arg(long, value_name = "CODEC", help_heading = "Settings")]
    #[arg(num_args = 0..=1, default_missing_value = "gzip")]
    compression_codec: Option<String>,
    /// acks: 0, 1, or -1 for all [default: -1]
    #[arg(long, value_name = "ACKS", help_heading = "Settings", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// batch.size [default: 16384]
    #[arg(long, value_name = "BYTES", help_heading = "Settings")]
    batch_size: Option<u64>,
    #[arg(long, hide = true)]
    max_partition_memory_bytes: Option<u64>,
    /// linger.ms [default: 5]
    #[arg(long, value_name = "MS", help_heading = "Settings")]
    timeout: Option<u64>,
    /// buffer.memory [default: 33554432]
    #[arg(long, value_name = "BYTES", help_heading = "Settings")]
    max_memory_bytes: Option<u64>,
    /// retries [default: until delivery.timeout.ms]
    #[arg(long, value_name = "N", help_heading = "Settings")]
    message_send_max_retries: Option<u64>,
    /// retry.backoff.ms [default: from 2, rising to 250]
    #[arg(long, value_name = "MS", help_heading = "Settings")]
    retry_backoff_ms: Option<u64>,
    /// request.timeout.ms [default: 30000]
    #[arg(long, value_name = "MS", help_heading = "Settings")]
    request_timeout_ms: Option<u64>,
    /// metadata.max.age.ms [default: 300000]
    #[arg(long, value_name = "MS", help_heading = "Settings")]
    metadata_expiry_ms: Option<u64>,
    /// max.block.ms [default: 60000]
    #[arg(long, value_name = "MS", help_heading = "Settings")]
    max_block_ms: Option<u64>,
    /// send.buffer.bytes [default: the kernel's]
    #[arg(long, value_name = "BYTES", help_heading = "Settings", allow_negative_numbers = true)]
    socket_buffer_size: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum PartitionerName {
    /// By the key's murmur2 hash, as the Java client; without a key, a batch to each in turn
    Default,
    /// A record to each partition in turn, whatever its key
    RoundRobin,
    /// Each record to a partition drawn at random
    Random,
    /// As default, by the key's prefix alone
    KeyPrefix,
}

pub struct Plan {
    pub cluster: Cluster,
    pub producer: ProducerSettings,
    pub format: LineFormat,
    /// How long a line may wait for others to share its request.
    pub linger: Duration,
    /// Send once this much is held.
    pub held_bytes_max: usize,
}

impl Args {
    pub(super) fn plan(&self) -> anyhow::Result<Plan> {
        let reader = self.reader_config.as_deref();
        let format =
            LineFormat::new(Properties::load(reader, "--reader-property", &self.reader_property)?)?;
        let mut properties = self.properties()?;
        let cluster = properties.cluster(&self.bootstrap_server, "console-producer")?;
        let producer = producer_settings(self.partitioner(&mut properties)?, &mut properties)?;
        ensure!(
            format.has_keys() || !matches!(producer.partitioner, Partitioner::KeyPrefix(_)),
            "--partitioner key-prefix needs keys: add --reader-property parse.key=true"
        );
        let linger = properties.millis("linger.ms", 0)?.unwrap_or(Duration::from_millis(5));
        let memory = properties.number("buffer.memory", 0..=i64::MAX as u64)?.unwrap_or(32 << 20);
        // Kafka's script overrides these too: a line's bytes are the record's.
        properties.take("key.serializer");
        properties.take("value.serializer");
        properties.finish_client()?;
        let held_bytes_max = if self.sync { 0 } else { memory as usize };
        Ok(Plan { cluster, producer, format, linger, held_bytes_max })
    }

    fn properties(&self) -> anyhow::Result<Properties> {
        let file = self.command_config.as_deref();
        let mut properties = Properties::load(file, "--command-property", &self.command_property)?;
        properties.set("compression.type", self.compression_codec.as_ref(), "--compression-codec");
        properties.set("acks", self.request_required_acks.as_ref(), "--request-required-acks");
        properties.set("send.buffer.bytes", self.socket_buffer_size, "--socket-buffer-size");
        for (key, value, flag) in [
            ("batch.size", self.batch_size, "--batch-size"),
            ("batch.size", self.max_partition_memory_bytes, "--max-partition-memory-bytes"),
            ("linger.ms", self.timeout, "--timeout"),
            ("buffer.memory", self.max_memory_bytes, "--max-memory-bytes"),
            ("retries", self.message_send_max_retries, "--message-send-max-retries"),
            ("retry.backoff.ms", self.retry_backoff_ms, "--retry-backoff-ms"),
            ("request.timeout.ms", self.request_timeout_ms, "--request-timeout-ms"),
            ("metadata.max.age.ms", self.metadata_expiry_ms, "--metadata-expiry-ms"),
            ("max.block.ms", self.max_block_ms, "--max-block-ms"),
        ] {
            properties.set(key, value, flag);
        }
        Ok(properties)
    }

    fn partitioner(&self, properties: &mut Properties) -> anyhow::Result<Partitioner> {
        let class =
            properties.choice("partitioner.class", &[(ROUND_ROBIN, Partitioner::RoundRobin)])?;
        let keyless = properties.switch("partitioner.ignore.keys")?.filter(|&ignore| ignore);
        let separator = self.key_prefix_separator.clone().map(|text| Prefix::Before(text.into()));
        let prefix =
            separator.or(self.key_prefix_length.map(|bytes| Prefix::Bytes(bytes as usize)));
        Ok(match (self.partitioner, self.partition) {
            (Some(PartitionerName::KeyPrefix), _) => {
                Partitioner::KeyPrefix(prefix.unwrap_or(Prefix::Before(":".into())))
            }
            _ if prefix.is_some() => bail!("a key prefix needs --partitioner key-prefix"),
            (_, Some(partition)) => Partitioner::Named(partition),
            (Some(PartitionerName::Default), _) => Partitioner::Key,
            (Some(PartitionerName::RoundRobin), _) => Partitioner::RoundRobin,
            (Some(PartitionerName::Random), _) => Partitioner::Random,
            (None, None) => {
                class.or(keyless.map(|_| Partitioner::Spread)).unwrap_or(Partitioner::Key)
            }
        })
    }
}

fn producer_settings(
    partitioner: Partitioner,
    properties: &mut Properties,
) -> anyhow::Result<ProducerSettings> {
    let acks = properties.choice("acks", &[("all", -1), ("-1", -1), ("1", 1), ("0", 0)])?;
    let acks = acks.unwrap_or(-1);
    let idempotence = properties.switch("enable.idempotence")?;
    ensure!(idempotence != Some(true) || acks == -1, "enable.idempotence=true needs acks=all");
    let idempotent = idempotence.unwrap_or(acks == -1);
    let in_flight_max = if idempotent { IDEMPOTENT_IN_FLIGHT_MAX as u64 } else { IN_FLIGHT_MAX };
    let in_flight =
        properties.number("max.in.flight.requests.per.connection", 1..=in_flight_max)?;
    let request_bytes = properties.number("max.request.size", 1..=INT_MAX)?.unwrap_or(1 << 20);
    let batch_bytes = properties.number("batch.size", 0..=INT_MAX)?.unwrap_or(16 << 10);
    // As in Java, -1 leaves it to the kernel.
    let send_buffer = properties.parse("send.buffer.bytes", str::parse::<i32>)?;
    let mut time = |key, default_seconds| {
        anyhow::Ok(properties.millis(key, 0)?.unwrap_or(Duration::from_secs(default_seconds)))
    };
    Ok(ProducerSettings {
        partitioner,
        acks,
        idempotent,
        batch_bytes: batch_bytes.min(request_bytes) as usize,
        request_bytes: request_bytes as usize,
        in_flight: in_flight.map_or(IDEMPOTENT_IN_FLIGHT_MAX, |count| count as usize),
        send_buffer_bytes: send_buffer.and_then(|bytes| bytes.try_into().ok()),
        start_timeout: time("max.block.ms", 60)?,
        delivery_timeout: time("delivery.timeout.ms", 120)?,
        metadata_interval: time("metadata.max.age.ms", 300)?,
        retries: properties.number("retries", 0..=INT_MAX)?.unwrap_or(u64::MAX),
        retry_pause: properties.millis("retry.backoff.ms", 0)?,
        compression: compression(properties)?,
    })
}

fn compression(properties: &mut Properties) -> anyhow::Result<Compression> {
    let codec = properties.choice("compression.type", &Codec::ALL.map(|it| (it.name(), it)))?;
    let (key, levels) = match codec.unwrap_or(Codec::None) {
        Codec::Gzip => ("compression.gzip.level", -1..=9),
        Codec::Zstd => ("compression.zstd.level", -131_072..=22),
        codec => return Ok(codec.into()),
    };
    let level = properties.parse(key, |text| {
        let level = text.parse().ok().filter(|level| levels.contains(level));
        level.ok_or(format!("expected a level from {} to {}", levels.start(), levels.end()))
    })?;
    Ok(Compression { codec: codec.unwrap_or(Codec::None), level })
}
