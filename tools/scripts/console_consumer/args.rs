//! The command line, and the settings that it and the properties come to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::{ArgGroup, value_parser};
use regex::bytes::Regex;
use ringroad::client::fetch::Limits;
use ringroad::client::{
    Address, Assignor, Cluster, FetcherSettings, IfMissing, Isolation, LogEdge, MemberSettings,
    Reset, Subscription, TopicPartition,
};
use ringroad::compile_pattern;
use ringroad::types::{Offset, TopicName};

use super::format::Format;
use crate::scripts::properties::{self, INT_MAX, Properties, choose};
use crate::scripts::time;

const DEFAULT_FORMATTER: &str = "org.apache.kafka.tools.consumer.DefaultMessageFormatter";
const SILENT_FORMATTER: &str = "org.apache.kafka.tools.consumer.NoOpMessageFormatter";
const ASSIGNORS: [(&str, Assignor); 2] = [
    ("org.apache.kafka.clients.consumer.RangeAssignor", Assignor::Range),
    ("org.apache.kafka.clients.consumer.RoundRobinAssignor", Assignor::RoundRobin),
];
/// Half of the largest reply that the client takes, since a broker may add a batch.
const FETCH_BYTES_MAX: u64 = 128 << 20;

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("source").required(true).args(["topic", "include"])))]
pub struct Args {
    /// Brokers to start from, separated by commas
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap_server: Vec<Address>,
    #[arg(long, value_name = "NAME")]
    topic: Option<TopicName>,
    /// Read every topic whose whole name matches
    #[arg(long, value_name = "REGEX", value_parser = compile_pattern)]
    include: Option<Regex>,
    /// Read as a member of this group, and commit offsets [default: a group of its own]
    #[arg(long, value_name = "ID", value_parser = properties::name)]
    group: Option<String>,
    /// Where the group has no offset, start at the earliest record instead of the end
    #[arg(long)]
    from_beginning: bool,
    /// Read only this partition, outside any group
    #[arg(long, value_name = "N", conflicts_with = "include")]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Where to start in --partition: a number, earliest or latest [default: latest]
    #[arg(long, requires = "partition", conflicts_with = "from_beginning", value_parser = start)]
    offset: Option<Start>,
    /// Exit after this many records
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(i64).range(-1..))]
    max_messages: Option<i64>,
    /// Exit once no record has come for this long
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    timeout_ms: Option<i64>,
    /// read_committed or read_uncommitted [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL")]
    isolation_level: Option<String>,
    /// A consumer setting; may be repeated
    #[arg(long, alias = "consumer-property", value_name = "KEY=VALUE")]
    command_property: Vec<String>,
    /// A file of consumer settings
    #[arg(long, alias = "consumer.config", value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// How to print a record: print.timestamp, print.partition, print.offset, print.epoch,
    /// print.headers, print.key, print.value, key.separator, line.separator, headers.separator,
    /// null.literal, key.deserializer, value.deserializer, headers.deserializer
    #[arg(long, alias = "property", value_name = "KEY=VALUE", help_heading = "Output")]
    formatter_property: Vec<String>,
    /// A file of formatter properties
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    formatter_config: Option<PathBuf>,
    #[arg(long, value_name = "CLASS", help_heading = "Output")]
    #[arg(value_parser = [DEFAULT_FORMATTER, SILENT_FORMATTER])]
    formatter: Option<String>,
    /// One of Kafka's for strings, numbers, booleans or UUIDs
    #[arg(long, value_name = "CLASS", help_heading = "Output")]
    key_deserializer: Option<String>,
    /// As --key-deserializer
    #[arg(long, value_name = "CLASS", help_heading = "Output")]
    value_deserializer: Option<String>,
    /// Pass over a record that a deserializer cannot read, instead of stopping
    #[arg(long, help_heading = "Output")]
    pub(super) skip_message_on_error: bool,
    #[arg(long, hide = true)]
    pub(super) enable_systest_events: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Start {
    Edge(LogEdge),
    At(Offset),
}

pub enum Source {
    Partition(TopicPartition, Start),
    Group(String, Subscription, MemberSettings),
}

pub struct Plan {
    pub cluster: Cluster,
    pub source: Source,
    pub fetcher: FetcherSettings,
    pub format: Format,
}

impl Args {
    pub(super) fn records_max(&self) -> u64 {
        self.max_messages.and_then(|count| count.try_into().ok()).unwrap_or(u64::MAX)
    }

    pub(super) fn idle_time_max(&self) -> Duration {
        let millis = self.timeout_ms.and_then(|millis| millis.try_into().ok());
        millis.map_or(Duration::MAX, Duration::from_millis)
    }

    pub(super) fn plan(&self) -> anyhow::Result<Plan> {
        let file = self.command_config.as_deref();
        let mut properties = Properties::load(file, "--command-property", &self.command_property)?;
        properties.set("isolation.level", self.isolation_level.as_ref(), "--isolation-level");
        let cluster = properties.cluster(&self.bootstrap_server, "console-consumer")?;
        let fetcher = self.fetcher_settings(&mut properties)?;
        let source = self.source(fetcher.missing, &mut properties)?;
        // Kafka's script overrides these too: the formatter has its own.
        properties.take("key.deserializer");
        properties.take("value.deserializer");
        properties.finish_client()?;
        Ok(Plan { cluster, source, fetcher, format: self.format()? })
    }

    fn source(&self, missing: IfMissing, properties: &mut Properties) -> anyhow::Result<Source> {
        let group = match (self.group.clone(), properties.name("group.id")?) {
            (Some(one), Some(other)) if one != other => {
                bail!("--group is {one:?}, but group.id is {other:?}")
            }
            (one, other) => one.or(other),
        };
        let mut settings = member_settings(properties)?;
        let commits = properties.switch("enable.auto.commit")?;
        if !commits.unwrap_or(group.is_some()) {
            settings.commit_interval = None;
        }
        let subscription = match (&self.topic, &self.include, self.partition) {
            (Some(topic), _, Some(index)) => {
                ensure!(group.is_none(), "a group and --partition cannot be used together");
                ensure!(
                    commits != Some(true),
                    "--partition reads outside a group, so cannot commit"
                );
                let edge = if self.from_beginning { LogEdge::Start } else { LogEdge::End };
                let start = self.offset.unwrap_or(Start::Edge(edge));
                return Ok(Source::Partition(TopicPartition::new(topic, index), start));
            }
            (Some(topic), _, None) => Subscription::Topic(topic.clone(), missing),
            (None, Some(pattern), _) => Subscription::Pattern(pattern.clone()),
            (None, None, _) => unreachable!("clap requires one of them"),
        };
        // Kafka's script draws from 100,000, so that two now and then split a topic between them.
        let group =
            group.unwrap_or_else(|| format!("console-consumer-{}", fastrand::u64(..1 << 48)));
        ensure!(!group.trim().is_empty(), "a group's id may not be empty");
        Ok(Source::Group(group, subscription, settings))
    }

    fn fetcher_settings(&self, properties: &mut Properties) -> anyhow::Result<FetcherSettings> {
        let reset = properties.parse("auto.offset.reset", |text| match reset(text)? {
            Reset::Earliest => Ok(Reset::Earliest),
            _ if self.from_beginning => Err("cannot be used with --from-beginning".to_owned()),
            other => Ok(other),
        })?;
        let reset =
            reset.unwrap_or(if self.from_beginning { Reset::Earliest } else { Reset::Latest });
        let creates = properties.switch("allow.auto.create.topics")? != Some(false);
        let missing =
            if creates && self.topic.is_some() { IfMissing::Create } else { IfMissing::Leave };
        let levels = [
            ("read_uncommitted", Isolation::ReadUncommitted),
            ("read_committed", Isolation::ReadCommitted),
        ];
        let isolation = properties.choice("isolation.level", &levels)?;
        let wait = properties.millis("fetch.max.wait.ms", 0)?.unwrap_or(Duration::from_millis(500));
        let mut size = |key, most, default| {
            anyhow::Ok(properties.number(key, 0..=most)?.unwrap_or(default) as i32)
        };
        let limits = Limits {
            bytes_min: size("fetch.min.bytes", INT_MAX, 1)?,
            bytes_max: size("fetch.max.bytes", FETCH_BYTES_MAX, 50 << 20)?,
            partition_bytes_max: size("max.partition.fetch.bytes", INT_MAX, 1 << 20)?,
            wait,
            isolation: isolation.unwrap_or(Isolation::ReadUncommitted),
        };
        Ok(FetcherSettings { limits, reset, missing })
    }

    fn format(&self) -> anyhow::Result<Format> {
        let file = self.formatter_config.as_deref();
        let mut properties =
            Properties::load(file, "--formatter-property", &self.formatter_property)?;
        properties.set("key.deserializer", self.key_deserializer.as_ref(), "--key-deserializer");
        properties.set(
            "value.deserializer",
            self.value_deserializer.as_ref(),
            "--value-deserializer",
        );
        let format = Format::new(properties)?;
        Ok(if self.formatter.as_deref() == Some(SILENT_FORMATTER) {
            format.silenced()
        } else {
            format
        })
    }
}

fn member_settings(properties: &mut Properties) -> anyhow::Result<MemberSettings> {
    properties.choice("group.protocol", &[("classic", ())])?;
    let assignors = properties.parse("partition.assignment.strategy", |list| {
        list.split(',').map(|class| choose(class.trim(), &ASSIGNORS)).collect()
    })?;
    let usual = MemberSettings::default();
    let instance_id = properties.name("group.instance.id")?;
    let mut time = |key| properties.millis(key, 1);
    let settings = MemberSettings {
        instance_id,
        assignors: assignors.unwrap_or(usual.assignors),
        session_timeout: time("session.timeout.ms")?.unwrap_or(usual.session_timeout),
        rebalance_timeout: time("max.poll.interval.ms")?.unwrap_or(usual.rebalance_timeout),
        heartbeat_interval: time("heartbeat.interval.ms")?.unwrap_or(usual.heartbeat_interval),
        commit_interval: time("auto.commit.interval.ms")?.or(usual.commit_interval),
        metadata_interval: time("metadata.max.age.ms")?.unwrap_or(usual.metadata_interval),
    };
    ensure!(
        settings.heartbeat_interval < settings.session_timeout,
        "heartbeat.interval.ms must be less than session.timeout.ms"
    );
    Ok(settings)
}

fn reset(text: &str) -> Result<Reset, String> {
    if let Some(age) = text.strip_prefix("by_duration:") {
        return Ok(Reset::Ago(time::duration(age)?));
    }
    choose(text, &[("earliest", Reset::Earliest), ("latest", Reset::Latest), ("none", Reset::Fail)])
}

fn start(text: &str) -> Result<Start, &'static str> {
    let edge = choose(text, &[("earliest", LogEdge::Start), ("latest", LogEdge::End)]).ok();
    let offset = text.parse().ok().filter(|&offset| offset >= 0).map(Offset);
    let start = edge.map(Start::Edge).or(offset.map(Start::At));
    start.ok_or("expected earliest, latest, or a number that is not negative")
}
