//! The process's log levels. As in Kafka, a change is stored nowhere and lasts until it stops.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use tracing::Metadata;
use tracing::level_filters::LevelFilter;

use super::Edit;
use super::error::InvalidSetting;

const ROOT: &str = "root";
/// At DEBUG, a line for each request.
pub const REQUESTS: &str = "kafka.request.logger";
/// At DEBUG, a line whenever a replica takes up a role.
pub const STATE_CHANGES: &str = "state.change.logger";
/// At INFO, a line for each denial. At DEBUG, one for each permission too.
pub const AUTHORIZER: &str = "kafka.authorizer.logger";
/// The rest are this crate's modules. One that is not listed goes by the root.
const LOGGERS: [&str; 10] = [
    ROOT,
    AUTHORIZER,
    REQUESTS,
    STATE_CHANGES,
    "ringroad.cluster",
    "ringroad.log",
    "ringroad.quorum",
    "ringroad.replication",
    "ringroad.server",
    "ringroad.shard",
];

type Level = (&'static str, LevelFilter);

const DEFAULT: Level = ("INFO", LevelFilter::INFO);
const LEVELS: [Level; 6] = [
    ("FATAL", LevelFilter::OFF),
    ("ERROR", LevelFilter::ERROR),
    ("WARN", LevelFilter::WARN),
    DEFAULT,
    ("DEBUG", LevelFilter::DEBUG),
    ("TRACE", LevelFilter::TRACE),
];

static CHOSEN: RwLock<BTreeMap<&str, Level>> = RwLock::new(BTreeMap::new());

/// A checked set of changes. `None` lets a logger go by the root again.
pub struct Changes(Vec<(&'static str, Option<Level>)>);

#[derive(Debug, thiserror::Error)]
pub enum BadChange {
    #[error(transparent)]
    Unknown(InvalidSetting),
    #[error("A logger's level can only be set or deleted, and the root's only set.")]
    Operation,
}

impl Changes {
    pub fn check(edits: &BTreeMap<String, Edit>) -> Result<Self, BadChange> {
        let check = |(name, edit): (&String, &Edit)| {
            let expected = |what: &str, names: &[&str]| {
                let problem = format!("the {what} are {}", names.join(", "));
                BadChange::Unknown(InvalidSetting::new(name, problem))
            };
            let logger = LOGGERS.into_iter().find(|it| it == name);
            let logger = logger.ok_or_else(|| expected("loggers", &LOGGERS));
            match edit {
                Edit::Set(text) => {
                    let level = LEVELS.into_iter().find(|it| it.0 == text);
                    let level = level.ok_or_else(|| expected("levels", &LEVELS.map(|it| it.0)));
                    Ok((logger?, Some(level?)))
                }
                Edit::Delete if name != ROOT => Ok((logger?, None)),
                _ => Err(BadChange::Operation),
            }
        };
        edits.iter().map(check).collect::<Result<_, _>>().map(Self)
    }

    pub fn apply(self) {
        let mut chosen = CHOSEN.write().unwrap_or_else(PoisonError::into_inner);
        for (logger, level) in self.0 {
            match level {
                Some(level) => chosen.insert(logger, level),
                None => chosen.remove(logger),
            };
        }
        drop(chosen);
        tracing::callsite::rebuild_interest_cache();
    }
}

/// Each logger, with its level.
pub fn levels() -> impl Iterator<Item = (&'static str, &'static str)> {
    LOGGERS.into_iter().map(|logger| (logger, level_of(logger).0))
}

/// For the subscriber, which asks once for each place in the code, and again after a change.
pub fn is_enabled(event: &Metadata) -> bool {
    let mut path = event.target().split("::");
    let logger = match (path.next(), path.next()) {
        (Some("ringroad"), module) => format!("ringroad.{}", module.unwrap_or_default()),
        (Some(name @ (AUTHORIZER | REQUESTS | STATE_CHANGES)), _) => name.to_owned(),
        _ => return false,
    };
    *event.level() <= level_of(&logger).1
}

fn level_of(logger: &str) -> Level {
    let chosen = CHOSEN.read().unwrap_or_else(PoisonError::into_inner);
    chosen.get(logger).or(chosen.get(ROOT)).copied().unwrap_or(DEFAULT)
}
