//! Why a log cannot be opened or read.

use std::io;
use std::path::{Path, PathBuf};

use crate::types::{Offset, Position};

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("{path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    /// Never retried: the kernel may have dropped the pages, and would report success next time.
    #[error("{path:?} could not be flushed: {source}")]
    Flush { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(
        "{path:?} has format version {version}, which a newer ringroad wrote; run that release"
    )]
    NewerFormat { path: PathBuf, version: u16 },
}

/// Records that were written and are no longer as they were.
#[derive(Debug, thiserror::Error)]
#[error("{file:?} is damaged at byte {position}, near offset {offset}: {cause}")]
pub struct Damage {
    pub file: PathBuf,
    pub position: Position,
    /// The first offset that cannot be trusted.
    pub offset: Offset,
    pub cause: String,
}

impl LogError {
    /// Whether the same work may succeed later, once there is room.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::Io { source, .. } if crate::io::file::is_shortage(source))
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }

    /// Whether a read with `Access::Cached` has to be run again where it may block.
    pub fn would_block(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::WouldBlock)
    }
}

/// Names the file in an I/O error.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T, LogError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, LogError> {
        self.map_err(|source| LogError::Io { path: path.to_owned(), source })
    }
}
