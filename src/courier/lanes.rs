//! One core's connections to other brokers, for one kind of request.
//!
//! A broker serves a connection's requests in turn, so each kind has connections of its own: a
//! question may be waiting for markers. What is queued while all are busy goes in one request.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Request;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::client::CoreLink;
use crate::shard::{Answer, MARKER_TIMEOUT, Shard};
use crate::types::NodeId;
use crate::wire;

/// To each broker. More would spare little waiting, and make the requests smaller.
const CONNECTIONS_MAX: usize = 3;
/// A request takes no further transaction once it names this many partitions.
const PARTITIONS_PER_REQUEST: usize = 10_000;
const REPLY_BYTES_MAX: usize = 64 << 20;
const PATIENCE: Duration = MARKER_TIMEOUT.saturating_mul(2);

/// A request that speaks of several transactions, and gets a result for each of their partitions.
pub(super) trait Bundle: Request + 'static {
    type Item;
    const VERSION: i16;
    fn of(items: Vec<Self::Item>) -> Self;
    /// In the order of the request.
    fn results(response: Self::Response) -> Vec<Vec<Answer<()>>>;
}

pub(super) struct Lanes<R: Bundle>(RefCell<HashMap<NodeId, Rc<Lane<R>>>>);

struct Lane<R: Bundle> {
    node: NodeId,
    state: RefCell<LaneState<R>>,
}

struct LaneState<R: Bundle> {
    /// At most one for each client's connection, or for each transaction that is ending.
    queue: VecDeque<Queued<R>>,
    idle: Vec<CoreLink>,
    /// The tasks that have a request in flight, and whether one has yet to take the queue.
    busy: usize,
    is_starting: bool,
}

struct Queued<R: Bundle> {
    item: R::Item,
    partitions: usize,
    reply: oneshot::Sender<Vec<Answer<()>>>,
}

impl<R: Bundle> Lanes<R> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// Queues `item` at once. Resolves to a result for each of its `partitions`.
    pub fn send(
        &self,
        shard: &Rc<Shard>,
        node: NodeId,
        item: R::Item,
        partitions: usize,
    ) -> impl Future<Output = Vec<Answer<()>>> + use<R> {
        let mut lanes = self.0.borrow_mut();
        let lane = lanes.entry(node).or_insert_with(|| {
            let (queue, idle) = Default::default();
            Rc::new(Lane {
                node,
                state: RefCell::new(LaneState { queue, idle, busy: 0, is_starting: false }),
            })
        });
        let ((reply, replied), mut state) = (oneshot::channel(), lane.state.borrow_mut());
        state.queue.push_back(Queued { item, partitions, reply });
        if !state.is_starting && state.busy < CONNECTIONS_MAX {
            // It starts after the other tasks that are ready, so their items join its request.
            (state.is_starting, state.busy) = (true, state.busy + 1);
            spawn_local(Rc::clone(lane).carry(Rc::clone(shard)));
        }
        async move {
            let results = replied.await.ok().filter(|it| it.len() == partitions);
            results.unwrap_or_else(|| vec![Err(ResponseError::NetworkException); partitions])
        }
    }
}

impl<R: Bundle> Lane<R> {
    async fn carry(self: Rc<Self>, shard: Rc<Shard>) {
        self.state.borrow_mut().is_starting = false;
        loop {
            let (items, replies): (Vec<_>, Vec<_>) = {
                let (queue, mut named) = (&mut self.state.borrow_mut().queue, 0);
                let taken = std::iter::from_fn(|| {
                    queue.pop_front_if(|it| {
                        let has_room = named < PARTITIONS_PER_REQUEST;
                        named += it.partitions;
                        has_room
                    })
                });
                taken.map(|it| (it.item, it.reply)).unzip()
            };
            if items.is_empty() {
                break;
            }
            if let Ok(Ok(response)) = timeout(PATIENCE, self.call(&shard, &R::of(items))).await {
                // Whoever asked may have gone.
                replies
                    .into_iter()
                    .zip(R::results(response))
                    .for_each(|(to, it)| drop(to.send(it)));
            }
        }
        self.state.borrow_mut().busy -= 1;
    }

    async fn call(&self, shard: &Shard, request: &R) -> io::Result<R::Response> {
        let frame = wire::encode_request(request, R::VERSION, 0, "ringroad-transactions");
        let frame = frame.map_err(io::Error::other)?;
        let idle = self.state.borrow_mut().idle.pop();
        if let Some(link) = idle {
            match self.exchange(link, &frame).await {
                Ok(response) => return Ok(response),
                // The broker may have restarted since, or have closed what lay idle.
                Err(_) => self.state.borrow_mut().idle.clear(),
            }
        }
        let endpoint = {
            let (view, listener) = (shard.adopted_view(), &shard.config().inter_broker_listener);
            let endpoint = view.image.broker(self.node).and_then(|it| it.endpoint(listener));
            endpoint.cloned().ok_or(io::ErrorKind::AddrNotAvailable)?
        };
        let link =
            CoreLink::open(&endpoint, shard.config().to_brokers, None, REPLY_BYTES_MAX).await?;
        self.exchange(link, &frame).await
    }

    /// A call that fails or is dropped closes its connection, so no reply is taken for another's.
    async fn exchange(&self, mut link: CoreLink, frame: &[u8]) -> io::Result<R::Response> {
        link.begin(frame).await?;
        let response = wire::decode_response::<R>(link.receive().await?, R::VERSION);
        let response = response.map_err(io::Error::other)?;
        self.state.borrow_mut().idle.push(link);
        Ok(response)
    }
}
