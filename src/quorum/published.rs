//! The committed image, and the last changes that led to it, for the nodes that follow it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

use crate::metadata::{Change, Image};

#[derive(Default)]
pub(super) struct Published {
    pub images: watch::Sender<Arc<Image>>,
    /// Without gaps, and ending at the published image.
    recent: Mutex<VecDeque<Arc<Change>>>,
    recent_max: usize,
}

impl Published {
    pub(super) fn keeping(recent_max: usize) -> Self {
        Self { recent_max, ..Self::default() }
    }

    /// `change` is the one that gave `image`. A voter that starts again replays versions that were
    /// already published, and those are passed over.
    pub(super) fn offer(&self, image: &Arc<Image>, change: Option<&Arc<Change>>) {
        if image.version() <= self.images.borrow().version() {
            return;
        }
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        match change {
            Some(change) => recent.push_back(Arc::clone(change)),
            None => recent.clear(),
        }
        if recent.len() > self.recent_max {
            recent.pop_front();
        }
        self.images.send_replace(Arc::clone(image));
    }

    pub(super) fn changes_after(&self, version: u64) -> Option<Vec<Arc<Change>>> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let first = recent.iter().position(|change| change.base_version == version)?;
        Some(recent.range(first..).cloned().collect())
    }
}
