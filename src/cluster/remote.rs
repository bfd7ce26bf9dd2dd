//! A node's dealings with the active controller, whichever that is at the time, itself included:
//! it forwards requests there, and follows the metadata from there.
//!
//! A controller follows too, rather than wait for its own copy of the log. So what its broker
//! serves is up to date however slow its disk, and whether or not it votes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::links::{ActiveController, Links};
use super::protocol::{Answer, Ask, News, Request};
use crate::controller::Refusal;
use crate::metadata::{Image, ReplayError};
use crate::peer::Client;

/// Requests that are with the controller at once, apart from urgent ones.
const FORWARDED_MAX: usize = 16;
const RETRY_DELAY: Duration = Duration::from_millis(10);
/// Long enough for a whole image.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Remote {
    pub links: Arc<Links>,
    turns: Semaphore,
    idle: Mutex<Vec<Client>>,
}

impl Remote {
    pub(super) fn new(links: Arc<Links>) -> Self {
        Self { links, turns: Semaphore::new(FORWARDED_MAX), idle: Mutex::default() }
    }

    /// Keeps asking until a controller answers as the active one. The caller enforces `deadline`.
    pub(super) async fn ask(&self, ask: Ask, deadline: Instant) -> Result<Answer, Refusal> {
        let _turn = match &ask {
            Ask::Command(command) if command.is_urgent() => None,
            _ => Some(self.turns.acquire().await),
        };
        let mut request = Request::Ask { ask, within: Duration::ZERO };
        loop {
            let (active, replaced) = self.await_active().await;
            let left = deadline.saturating_duration_since(Instant::now());
            if let Request::Ask { within, .. } = &mut request {
                *within = left;
            }
            let mut client = self.client(&active);
            let reply = tokio::select! {
                biased;
                reply = client.call::<Result<Answer, Refusal>>(&request, left) => reply,
                () = replaced => continue,
            };
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(client);
            match reply {
                Ok(Err(refusal)) if refusal.error == ResponseError::NotController => {}
                Ok(answer) => return answer,
                Err(_) => {}
            }
            sleep(RETRY_DELAY).await;
        }
    }

    pub(super) async fn follow(self: Arc<Self>, images: watch::Sender<Arc<Image>>) {
        let mut version = None;
        loop {
            let (active, replaced) = self.await_active().await;
            let mut client = Client::new(active.address, self.links.caller);
            let following = async {
                loop {
                    let request = Request::Follow { version };
                    match client.call(&request, FOLLOW_TIMEOUT).await.map(|it| apply(&images, it)) {
                        Ok(Ok(())) => version = Some(images.borrow().version()),
                        Ok(Err(error)) => {
                            tracing::error!("cannot follow the metadata: {error}");
                            version = None;
                            sleep(Duration::from_secs(1)).await;
                        }
                        Err(_) => sleep(RETRY_DELAY).await,
                    }
                }
            };
            tokio::select! { () = following => {}, () = replaced => {} }
        }
    }

    /// The active controller, and a future that resolves when it no longer is.
    async fn await_active(&self) -> (ActiveController, impl Future<Output = ()> + use<>) {
        let mut changes = self.links.active();
        let active = changes.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        (active.expect("the links outlive this call"), async move { drop(changes.changed().await) })
    }

    fn client(&self, active: &ActiveController) -> Client {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|client| *client.address() == active.address);
        idle.pop().unwrap_or_else(|| Client::new(active.address.clone(), self.links.caller))
    }
}

/// A new active controller may be behind this node for a moment, and the image never goes back.
fn apply(images: &watch::Sender<Arc<Image>>, news: News) -> Result<(), ReplayError> {
    let old = Arc::clone(&images.borrow());
    let new = match news {
        News::Image { version, records } => Image::restore(version, &records)?,
        News::Changes(changes) => {
            changes.iter().try_fold(Image::clone(&old), |image, change| image.apply(change))?
        }
    };
    // The links are about to stop the node. To it, what a recovery has lost would look deleted.
    if old.version() > 0 && new.generation() != old.generation() {
        return Err(ReplayError::Stale { base: new.version(), current: old.version() });
    }
    if new.version() > old.version() {
        images.send_replace(Arc::new(new));
    }
    Ok(())
}
