//! One client's connection: admit requests in order, let them complete side by side, reply in order.
//!
//! While a reply waits for a slow client, or too much is in flight, nothing more is read. So a
//! client holds back only itself, and only a bounded amount of memory.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::api::meters::Metered;
use crate::api::{self, Context, Hangup, Order, Outcome, Pending};
use crate::io::file::read_exact_at;
use crate::io::{Access, FileRange, Socket, ring};
use crate::net::{BadLength, Held, Inbox, Stream, TURN_BYTES};
use crate::security::Principal;
use crate::tls::ServerContext;
use crate::wire::Response;

const IN_FLIGHT_REQUESTS_MAX: usize = 128;
/// Admission stops past this, so one request may be larger.
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;
/// Replies that are ready together are sent together, up to this.
const GATHERED_REPLY_BYTES_MAX: usize = 64 << 10;
/// A reply this small may wait for its reader even while the core is short of memory.
const UNCOUNTED_REPLY_BYTES_MAX: usize = 8 << 10;
/// A range this small costs less to copy into the reply than to send by itself.
const COPIED_RANGE_BYTES_MAX: usize = 4 << 10;
/// A request other than a produce takes up to this many times its size once it is decoded,
const DECODED_GROWTH: usize = 16;
/// and up to this much more than its size.
const DECODED_BYTES_MAX: usize = 64 << 20;
/// What a request counts for, towards the turn of the core's other tasks.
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
    #[error("it did not finish TLS and its login within ringroad.handshake.timeout.ms")]
    Handshake,
    #[error("it stalled with memory that others need (queued.max.request.bytes)")]
    Memory,
}

pub async fn serve(stream: TcpStream, tls: Option<&ServerContext>, context: Context) {
    let context = Rc::new(context);
    match converse(stream, tls, &context).await {
        // Clients vanish all the time; only what they got wrong is worth a line.
        Err(Closed::Socket(error)) if error.kind() != io::ErrorKind::InvalidData => {}
        Err(error) => tracing::info!("closing the connection from {}: {error}", context.peer),
        Ok(()) => {}
    }
}

async fn converse(
    stream: TcpStream,
    tls: Option<&ServerContext>,
    context: &Rc<Context>,
) -> Result<(), Closed> {
    let (config, mut stream) = (&context.config, Stream::plain(Socket::new(stream)?));
    let deadline = Instant::now() + config.handshake_timeout;
    if let Some(tls) = tls {
        let user = Box::pin(timeout_at(deadline, stream.accept_tls(tls))).await;
        context.principal.replace(Principal::user(&user.map_err(|_| Closed::Handshake)??));
    }
    let mut connection = Connection {
        stream: &stream,
        inbox: Inbox::new(config.socket_request_bytes_max, &context.account),
        context,
        in_flight: VecDeque::new(),
        in_flight_bytes: 0,
        bytes_since_turn: 0,
    };
    let overstays = async {
        if !context.gate.has_logged_in() {
            sleep_until(deadline).await;
            if !context.gate.has_logged_in() {
                return Err(Closed::Handshake);
            }
        }
        falls_idle(&stream, config.connection_idle_max).await;
        Ok(())
    };
    tokio::select! {
        biased;
        ended = connection.run() => ended,
        ended = overstays => ended,
        () = context.account.evicted() => Err(Closed::Memory),
    }
}

async fn falls_idle(stream: &Stream, idle_max: Option<Duration>) {
    let Some(idle_max) = idle_max else { return pending().await };
    let mut quiet_checks = 0;
    while quiet_checks < IDLE_CHECKS {
        let before = stream.activity();
        sleep(idle_max / IDLE_CHECKS).await;
        quiet_checks = if stream.activity() == before { quiet_checks + 1 } else { 0 };
    }
}

struct Connection<'a> {
    stream: &'a Stream,
    context: &'a Rc<Context>,
    inbox: Inbox,
    /// Oldest first.
    in_flight: VecDeque<InFlight>,
    in_flight_bytes: usize,
    bytes_since_turn: usize,
}

struct InFlight {
    pending: Pending,
    metered: Metered,
    _held: Held,
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<(), Closed> {
        let ended = loop {
            let wants_more = match self.admit_received().await {
                Ok(wants_more) => wants_more,
                Err(error) => break Err(error.into()),
            };
            tokio::select! {
                biased;
                outcome = oldest(&mut self.in_flight) => self.reply(outcome).await?,
                received = self.inbox.receive(self.stream), if wants_more => {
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
            && self.in_flight.back().is_none_or(|newest| newest.pending.order == Order::Overlaps)
    }

    /// Returns whether to read on. If not, something is in flight.
    async fn admit_received(&mut self) -> Result<bool, BadLength> {
        let Context { account, config, gate, allowance, .. } = &**self.context;
        while self.has_room() {
            let is_alone = self.in_flight.is_empty();
            if is_alone {
                self.inbox.rest();
            }
            if allowance.is_muted() {
                if !is_alone {
                    break;
                }
                Box::pin(allowance.wait_out()).await;
            }
            let bytes_max = config.socket_request_bytes_max;
            self.inbox.frame_bytes_max = gate.frame_bytes_max().unwrap_or(bytes_max).min(bytes_max);
            let Some(bytes) = self.inbox.peek_frame()?.map(memory_for) else { return Ok(true) };
            // Its own replies may be what frees the memory.
            let held =
                if is_alone { Some(account.hold(bytes).await) } else { account.try_hold(bytes) };
            let Some(_held) = held else { break };
            let frame = self.inbox.take_frame()?.expect("it was just seen");
            account.note_admission();
            let metered = Metered::begin(&frame);
            self.in_flight_bytes += frame.len();
            let pending = api::admit(self.context, frame).await;
            self.in_flight.push_back(InFlight { pending, metered, _held });
            self.note_work(REQUEST_SHARE_BYTES).await;
        }
        Ok(false)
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
        let (mut gathered, mut next) = (Response::default(), Some(first));
        while let Some(outcome) = next.take() {
            let answered = self.in_flight.pop_front().expect("the outcome is the oldest's");
            self.in_flight_bytes -= answered.metered.end(&outcome);
            if outcome.is_ok() && self.context.gate.has_logged_in() {
                self.context.account.note_answer();
            }
            match outcome {
                Ok(response) => response.into_iter().for_each(|next| gathered.append(next)),
                Err(hangup) => {
                    gathered.memory.extend_from_slice(hangup.last_words());
                    return self.send(gathered).await.and(Err(hangup.into()));
                }
            }
            if gathered.files.is_empty() && gathered.memory.len() < GATHERED_REPLY_BYTES_MAX {
                next = oldest(&mut self.in_flight).now_or_never();
            }
        }
        self.send(gathered).await
    }

    async fn send(&mut self, response: Response) -> Result<(), Closed> {
        let account = &self.context.account;
        let Response { memory, files } =
            if account.is_short() { response } else { copy_small_ranges(response) };
        let bytes = memory.len() + size_of_val(&files[..]);
        let sending = self.stream.send(&memory, &files, account);
        match account.spare(bytes) {
            Some(_held) => sending.await?,
            None if bytes <= UNCOUNTED_REPLY_BYTES_MAX => sending.await?,
            // There is no memory to keep it in, so it goes at once or not at all.
            None => sending.now_or_never().ok_or(Closed::Memory)??,
        }
        self.note_work(memory.len() + files.iter().map(|(_, it)| it.length).sum::<usize>()).await;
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

/// What a request takes until it is answered. A produce's buffer may be twice its size.
fn memory_for(frame: &[u8]) -> usize {
    match frame.starts_with(&ProduceRequest::KEY.to_be_bytes()) {
        true => 2 * frame.len(),
        false => (DECODED_GROWTH * frame.len()).min(frame.len() + DECODED_BYTES_MAX),
    }
}

/// Never resolves while nothing is in flight.
async fn oldest(in_flight: &mut VecDeque<InFlight>) -> Outcome {
    match in_flight.front_mut() {
        Some(it) => it.pending.outcome.as_mut().await,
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
