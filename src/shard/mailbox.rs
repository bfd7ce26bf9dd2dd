//! How cores reach each other: a lock-free queue of closures each, and a doorbell.
//!
//! A mailbox never refuses, so a reply always has room and two cores cannot deadlock. It is bounded
//! at the source instead: a connection admits only so many requests, and each has at most one
//! message in a mailbox.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use futures_util::future::join_all;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, oneshot};

use super::{Shard, View};
use crate::io::{Doorbell, ring};
use crate::types::CoreId;

/// After this many messages the core's sockets and disk get a turn.
const MESSAGES_PER_TURN: usize = 256;

type Message = Box<dyn FnOnce(&Rc<Shard>) + Send>;

/// Every core's mailbox.
#[derive(Clone)]
pub struct Mailboxes {
    boxes: Arc<[(SegQueue<Message>, Doorbell)]>,
    /// Held for writing while replicas are between cores. No request for records takes it.
    moves: Arc<RwLock<()>>,
}

impl Mailboxes {
    pub fn new(cores: usize) -> Self {
        let mailboxes = (0..cores).map(|_| Default::default());
        Self { boxes: mailboxes.collect(), moves: Arc::default() }
    }

    pub fn cores(&self) -> impl ExactSizeIterator<Item = CoreId> + Clone + use<> {
        (0..self.boxes.len()).map(CoreId)
    }

    /// Messages from one thread to one core run in the order sent.
    pub fn send(&self, core: CoreId, message: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        let (queue, doorbell) = &self.boxes[core.0];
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

    /// Has every core adopt `view`, and then serve it.
    pub async fn publish(&self, view: &View) {
        let view = view.clone();
        self.on_every_core(move |shard| shard.adopt(view)).await;
        self.on_every_core(Shard::serve_adopted_view).await;
    }

    async fn on_every_core(&self, step: impl FnOnce(&Shard) + Clone + Send + 'static) {
        let call = |core| {
            let step = step.clone();
            self.call(core, async move |shard| step(&shard))
        };
        join_all(self.cores().map(call)).await;
    }

    pub async fn begin_moves(&self) -> RwLockWriteGuard<'_, ()> {
        self.moves.write().await
    }

    /// While this is held, a round of all cores meets every replica exactly once.
    pub async fn hold_still(&self) -> RwLockReadGuard<'_, ()> {
        self.moves.read().await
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

    pub async fn deliver_to(&self, shard: &Rc<Shard>, delivered: &Cell<u64>) {
        let (queue, doorbell) = &self.mailboxes.boxes[self.here.0];
        loop {
            for run in std::iter::from_fn(|| queue.pop()).take(MESSAGES_PER_TURN) {
                delivered.update(|count| count + 1);
                run(shard);
            }
            // A bell that is rung as fast as it is answered must not keep the core here.
            if !queue.is_empty() || doorbell.is_rung() {
                doorbell.ring();
                ring::take_turn().await;
            }
            doorbell.wait().await;
        }
    }
}
