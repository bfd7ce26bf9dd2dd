//! Why settings were refused. Users' text appears in these messages only escaped and clipped.

use std::fmt;
use std::io;
use std::path::PathBuf;

/// Longer than any real name or number, and far below what an error reply can carry.
const QUOTED_CHARS_MAX: usize = 120;

/// Why a node cannot start with the settings that it was given.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{origin}: {problem}")]
    Malformed { origin: Origin, problem: &'static str },
    #[error("{origin}: {setting}")]
    Invalid { origin: Origin, setting: InvalidSetting },
}

/// Where a static value was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Override,
    Default,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => {
                write!(f, "{}:{line}", path.to_string_lossy().escape_debug())
            }
            Self::Override => f.write_str("--override"),
            Self::Default => f.write_str("default value"),
        }
    }
}

/// A key, and what is wrong with it or with its value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", key.escape_debug())]
pub struct InvalidSetting {
    key: String,
    problem: String,
}

impl InvalidSetting {
    pub(super) fn new(key: &str, problem: impl Into<String>) -> Self {
        Self { key: clip(key), problem: problem.into() }
    }
}

pub(super) fn clip(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS_MAX) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub(super) fn quote(text: &str) -> String {
    format!("{:?}", clip(text))
}
