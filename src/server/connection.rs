//! One client's connection: admit requests in order, let them complete side by side, reply in order.
//!
//! While a reply waits for a slow client, or too much is in flight, nothing more is read. So a
//! client holds back only itself, and only a bounded amount of memory.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use crate::api::meters::Metered;
use crate::api::{self, Context, Hangup, Order, Outcome, Pending};
use crate::io::file::read_exact_at;
use crate::io::{Access, FileRange, Socket, ring};
use crate::net::{BadLength, Inbox, Stream};
use crate::wire::Response;

const IN_FLIGHT_REQUESTS_MAX: usize = 128;
/// Admission stops past this, so one request may be larger.
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;
/// Replies that are ready together are sent together, up to this.
const GATHERED_REPLY_BYTES_MAX: usize = 64 << 10;
/// A range this small costs less to copy into the reply than to send by itself.
const COPIED_RANGE_BYTES_MAX: usize = 4 << 10;
/// A cork joins ranges that are smaller on average into whole packets. Around larger ones it has
/// little to join, and under BBR it doubles the sender's CPU time.
const CORKED_RANGE_BYTES_MAX: usize = 32 << 10;
/// The core's other tasks get a turn after this much is sent. A request counts as its share.
const TURN_BYTES: usize = 2 << 20;
const REQUEST_SHARE_BYTES: usize = TURN_BYTES / 128;
/// How long a client that has finished sending is still given its replies.
const LINGER: Duration = Duration::from_secs(1);
/// An idle connection closes at most this fraction late.
const IDLE_CHECKS: u32 = 8;

#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Length(#[from] BadLength),
    #[error(transparent)]
    Request(#[from] Hangup),
}

pub async fn serve(stream: TcpStream, peer: SocketAddr, context: Context) {
    let Ok(socket) = Socket::new(stream) else { return };
    let stream = Stream::plain(socket);
    let idle_max = context.config.connection_idle_max;
    let mut connection = Connection {
        stream: &stream,
        inbox: Inbox::new(context.config.socket_request_bytes_max),
        context: Rc::new(context),
        in_flight: VecDeque::new(),
        in_flight_bytes: 0,
        bytes_since_turn: 0,
    };
    let ended = tokio::select! {
        biased;
        ended = connection.run() => ended,
        () = falls_idle(stream.socket(), idle_max) => Ok(()),
    };
    // Clients vanish all the time; only what they got wrong is worth a line.
    if let Err(error @ (Closed::Length(_) | Closed::Request(_))) = ended {
        tracing::info!("closing the connection from {peer}: {error}");
    }
}

async fn falls_idle(socket: &Socket, idle_max: Option<Duration>) {
    let Some(idle_max) = idle_max else { return pending().await };
    let mut quiet_checks = 0;
    while quiet_checks < IDLE_CHECKS {
        let before = socket.activity();
        sleep(idle_max / IDLE_CHECKS).await;
        quiet_checks = if socket.activity() == before { quiet_checks + 1 } else { 0 };
    }
}

struct Connection<'a> {
    stream: &'a Stream,
    context: Rc<Context>,
    inbox: Inbox,
    /// Oldest first.
    in_flight: VecDeque<(Pending, Metered)>,
    in_flight_bytes: usize,
    bytes_since_turn: usize,
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<(), Closed> {
        let ended = loop {
            if let Err(error) = self.admit_received().await {
                break Err(error.into());
            }
            let has_room = self.has_room();
            tokio::select! {
                biased;
                outcome = oldest(&mut self.in_flight) => self.reply(outcome).await?,
                received = self.inbox.receive(self.stream), if has_room => {
                    self.bytes_since_turn = 0;
                    if received? == 0 {
                        break Ok(());
                    }
                }
            }
        };
        let _ = Box::pin(timeout(LINGER, self.reply_to_the_rest())).await;
        ended
    }

    fn has_room(&self) -> bool {
        self.in_flight.len() < IN_FLIGHT_REQUESTS_MAX
            && self.in_flight_bytes < IN_FLIGHT_BYTES_MAX
            && self.in_flight.back().is_none_or(|(newest, _)| newest.order == Order::Overlaps)
    }

    async fn admit_received(&mut self) -> Result<(), BadLength> {
        while self.has_room()
            && let Some(frame) = self.inbox.take_frame()?
        {
            let metered = Metered::begin(&frame);
            self.in_flight_bytes += frame.len();
            self.in_flight.push_back((api::admit(&self.context, frame).await, metered));
            self.note_work(REQUEST_SHARE_BYTES).await;
        }
        Ok(())
    }

    async fn reply_to_the_rest(&mut self) -> Result<(), Closed> {
        while !self.in_flight.is_empty() {
            let outcome = oldest(&mut self.in_flight).await;
            self.reply(outcome).await?;
        }
        Ok(())
    }

    /// Sends the oldest request's outcome, and with it those behind it that are ready.
    async fn reply(&mut self, first: Outcome) -> Result<(), Closed> {
        let mut gathered = Response::default();
        let mut next = Some(first);
        while let Some(outcome) = next.take() {
            self.in_flight_bytes -=
                self.in_flight.pop_front().map_or(0, |(_, it)| it.end(&outcome));
            match outcome {
                Ok(response) => response.into_iter().for_each(|next| gathered.append(next)),
                Err(hangup) => return self.send(gathered).await.and(Err(hangup.into())),
            }
            if gathered.files.is_empty() && gathered.memory.len() < GATHERED_REPLY_BYTES_MAX {
                next = oldest(&mut self.in_flight).now_or_never();
            }
        }
        self.send(gathered).await
    }

    async fn send(&mut self, response: Response) -> Result<(), Closed> {
        let Response { memory, files } = copy_small_ranges(response);
        let socket = self.stream.socket();
        let mut sent = 0;
        let file_bytes: usize = files.iter().map(|(_, range)| range.length).sum();
        let is_corked = file_bytes < files.len() * CORKED_RANGE_BYTES_MAX;
        if is_corked {
            socket.cork()?;
        }
        for (at, range) in &files {
            socket.send_ahead(&memory[sent..*at]).await?;
            socket.send_file(range).await?;
            self.note_work(range.length).await;
            sent = *at;
        }
        socket.send(&memory[sent..]).await?;
        if is_corked {
            socket.uncork()?;
        }
        self.note_work(memory.len()).await;
        Ok(())
    }

    async fn note_work(&mut self, bytes: usize) {
        self.bytes_since_turn += bytes;
        if self.bytes_since_turn > TURN_BYTES {
            self.bytes_since_turn = 0;
            ring::take_turn().await;
        }
    }
}

/// Never resolves while nothing is in flight.
async fn oldest(in_flight: &mut VecDeque<(Pending, Metered)>) -> Outcome {
    match in_flight.front_mut() {
        Some((pending, _)) => pending.outcome.as_mut().await,
        None => pending().await,
    }
}

/// Moves small ranges into the reply's memory, where that takes no wait for the disk.
fn copy_small_ranges(response: Response) -> Response {
    let is_small = |range: &FileRange| range.length <= COPIED_RANGE_BYTES_MAX;
    if !response.files.iter().any(|(_, range)| is_small(range)) {
        return response;
    }
    let (mut copied, mut from) = (Response::default(), 0);
    for (at, range) in response.files {
        copied.memory.extend_from_slice(&response.memory[from..at]);
        from = at;
        let end = copied.memory.len();
        if is_small(&range) && end < TURN_BYTES {
            copied.memory.resize(end + range.length, 0);
            let room = &mut copied.memory[end..];
            if read_exact_at(&range.file, room, range.start, Access::Cached).is_ok() {
                continue;
            }
            copied.memory.truncate(end);
        }
        copied.files.push((end, range));
    }
    copied.memory.extend_from_slice(&response.memory[from..]);
    copied
}
