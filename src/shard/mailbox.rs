//! How cores reach each other: a lock-free queue of closures each, and a doorbell.
//!
//! A mailbox never refuses, so a reply always has room and two cores cannot deadlock. It is bounded
//! at the source instead: a connection admits only so many requests, and each has at most one
//! message in a mailbox.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use tokio::sync::oneshot;

use super::Shard;
use crate::io::{Doorbell, ring};
use crate::types::CoreId;

/// After this many messages the core's sockets and disk get a turn.
const MESSAGES_PER_TURN: usize = 256;

type Message = Box<dyn FnOnce(&Rc<Shard>) + Send>;

/// Every core's mailbox.
#[derive(Clone)]
pub struct Mailboxes(Arc<[(SegQueue<Message>, Doorbell)]>);

impl Mailboxes {
    pub fn new(cores: usize) -> io::Result<Self> {
        let mailboxes = (0..cores).map(|_| Ok((SegQueue::new(), Doorbell::new()?)));
        mailboxes.collect::<io::Result<_>>().map(Self)
    }

    pub fn cores(&self) -> impl ExactSizeIterator<Item = CoreId> + Clone + use<> {
        (0..self.0.len()).map(CoreId)
    }

    /// Messages from one thread to one core run in the order sent.
    pub fn send(&self, core: CoreId, message: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let (queue, doorbell) = &self.0[core.0];
        queue.push(Box::new(message));
        doorbell.ring();
    }

    /// Starts `task` on `core` at once, and resolves to its result. For the control thread.
    pub fn call<T, F, Task>(
        &self,
        core: CoreId,
        task: Task,
    ) -> impl Future<Output = T> + use<T, F, Task>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Task: FnOnce(Rc<Shard>) -> F + Send + 'static,
    {
        let (tell, result) = oneshot::channel();
        self.send(core, move |shard| {
            let task = task(Rc::clone(shard));
            tokio::task::spawn_local(async move { tell.send(task.await).is_ok() });
        });
        async { result.await.expect("a core runs until the process ends") }
    }
}

/// The mailboxes as one core sees them.
pub(super) struct Post {
    pub here: CoreId,
    pub mailboxes: Mailboxes,
}

impl Post {
    /// Wakes something that waits on `core`. Doing so from that core's own thread takes no lock.
    pub fn wake_on(&self, core: CoreId, wake: impl FnOnce() + Send + 'static) {
        if core == self.here { wake() } else { self.mailboxes.send(core, move |_| wake()) }
    }

    pub async fn deliver_to(&self, shard: &Rc<Shard>) {
        let (queue, doorbell) = &self.mailboxes.0[self.here.0];
        loop {
            std::iter::from_fn(|| queue.pop()).take(MESSAGES_PER_TURN).for_each(|run| run(shard));
            if queue.is_empty() { doorbell.wait().await } else { ring::take_turn().await }
        }
    }
}
