//! Makes what a replica has written survive a power loss, for `flush.messages` and `flush.ms`.

use std::io;
use std::rc::Rc;

use tokio::time::sleep;

use super::Replica;
use super::keeper::SHORTAGE_RETRY_DELAY;
use crate::io::blocking::{self, Lane};
use crate::io::ring;
use crate::log::LogError;

impl Replica {
    /// Any failure is final: the writer cannot go on until it has flushed. So it waits for as long
    /// as there is no descriptor to flush with.
    pub(super) async fn flush(self: &Rc<Self>) -> Result<(), LogError> {
        while let Err(error) = self.try_flush().await {
            if !error.is_shortage() {
                return Err(error);
            }
            if self.check_online().is_err() {
                return Err(self.unflushed(io::Error::other(error)));
            }
            sleep(SHORTAGE_RETRY_DELAY).await;
        }
        self.give_way_to_writers();
        Ok(())
    }

    async fn try_flush(&self) -> Result<(), LogError> {
        let (mut flush, corrections) = {
            let state = self.state.borrow();
            (state.log.plan_flush(), state.corrections)
        };
        if let Some(sync) = flush.sync_earlier() {
            blocking::run(Lane::Foreground, sync).await?;
        }
        if let Some(file) = &flush.active {
            ring::sync_data(file).await.map_err(|source| self.unflushed(source))?;
        }
        let state = &mut *self.state.borrow_mut();
        if state.corrections == corrections {
            state.log.finish_flush(&flush);
        }
        Ok(())
    }

    fn unflushed(&self, source: io::Error) -> LogError {
        LogError::Flush { path: self.folder().to_path_buf(), source }
    }
}
