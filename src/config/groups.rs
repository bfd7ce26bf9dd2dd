//! The settings of the group coordinator.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{ConfigError, quote};
use super::kind::items;
use super::statics::Statics;
use super::table::node as row;

/// The ways in which the broker can share partitions among the members of a consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Kafka's settings may also name its classes.
    fn named(text: &str) -> Option<Self> {
        let class = text.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
        let name = class.and_then(|class| class.strip_suffix("Assignor")).unwrap_or(text);
        [Self::Uniform, Self::Range].into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }
}

/// Which way a group that has members may change its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    Bidirectional,
    Upgrade,
    Downgrade,
    Disabled,
}

impl Migration {
    pub fn allows_upgrade(self) -> bool {
        matches!(self, Self::Bidirectional | Self::Upgrade)
    }

    pub fn allows_downgrade(self) -> bool {
        matches!(self, Self::Bidirectional | Self::Downgrade)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    pub classic_session_timeouts: RangeInclusive<Duration>,
    pub initial_rebalance_delay: Duration,
    pub classic_members_max: usize,
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub consumer_members_max: usize,
    pub assignment_interval: Duration,
    /// Never empty. The first is the default.
    pub assignors: Vec<Assignor>,
    pub migration: Migration,
    pub metadata_bytes_max: usize,
    pub retention: Duration,
    pub retention_check_interval: Duration,
    pub commit_timeout: Duration,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_segment_bytes: u64,
}

impl GroupConfig {
    pub(super) fn new(statics: &Statics) -> Result<Self, ConfigError> {
        let millis = |setting| Duration::from_millis(statics.get(setting));
        let config = Self {
            classic_session_timeouts: millis(&row::SESSION_MIN_MS)..=millis(&row::SESSION_MAX_MS),
            initial_rebalance_delay: millis(&row::INITIAL_DELAY_MS),
            classic_members_max: statics.get(&row::CLASSIC_SIZE_MAX),
            consumer_session_timeout: millis(&row::CONSUMER_SESSION_MS),
            consumer_heartbeat_interval: millis(&row::CONSUMER_HEARTBEAT_MS),
            consumer_members_max: statics.get(&row::CONSUMER_SIZE_MAX),
            assignment_interval: millis(&row::ASSIGNMENT_INTERVAL_MS),
            assignors: assignors(statics)?,
            migration: migration(statics)?,
            metadata_bytes_max: statics.get(&row::OFFSET_METADATA_MAX),
            retention: millis(&row::OFFSETS_RETENTION_MINUTES) * 60_000,
            retention_check_interval: millis(&row::OFFSETS_CHECK_MS),
            commit_timeout: millis(&row::COMMIT_TIMEOUT_MS),
            topic_partitions: statics.get(&row::OFFSETS_PARTITIONS),
            topic_replication_factor: statics.get(&row::OFFSETS_REPLICATION_FACTOR),
            topic_segment_bytes: statics.get(&row::OFFSETS_SEGMENT_BYTES),
        };
        let must_be = |setting, relation: &str, limit: &'static _| {
            let super::table::Setting { name, .. } = limit;
            Err(statics
                .invalid(setting, format!("must {relation} {name}, {}", statics.text(limit))))
        };
        if config.classic_session_timeouts.is_empty() {
            return must_be(&row::SESSION_MIN_MS, "not be above", &row::SESSION_MAX_MS);
        }
        if config.consumer_heartbeat_interval >= config.consumer_session_timeout {
            return must_be(&row::CONSUMER_HEARTBEAT_MS, "be below", &row::CONSUMER_SESSION_MS);
        }
        Ok(config)
    }
}

fn assignors(statics: &Statics) -> Result<Vec<Assignor>, ConfigError> {
    let text = statics.text(&row::ASSIGNORS);
    let known: Option<Vec<_>> = items(text).map(Assignor::named).collect();
    known.filter(|known| !known.is_empty()).ok_or_else(|| {
        let problem = format!("expected uniform, range or both, found {}", quote(text));
        statics.invalid(&row::ASSIGNORS, problem)
    })
}

fn migration(statics: &Statics) -> Result<Migration, ConfigError> {
    let text = statics.text(&row::MIGRATION);
    match text.to_ascii_lowercase().as_str() {
        "bidirectional" => Ok(Migration::Bidirectional),
        "upgrade" => Ok(Migration::Upgrade),
        "downgrade" => Ok(Migration::Downgrade),
        "disabled" => Ok(Migration::Disabled),
        _ => {
            let choices = "bidirectional, upgrade, downgrade or disabled";
            let problem = format!("expected {choices}, found {}", quote(text));
            Err(statics.invalid(&row::MIGRATION, problem))
        }
    }
}
