//! Writes batches, one a request, and keeps each until it is acknowledged.
//!
//! Flat out, every batch is full. At a fixed rate a batch holds the records that are due when
//! there is room to send it, like a Kafka producer with `linger.ms=0`.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use ringroad::client::{self, Connection, Ticket, Topic, produce};
use ringroad::record::ProducerStamp;

use super::args::Acks;
use super::checker::Written;
use super::clock::{Alarm, Ending, Schedule};
use super::load::Load;
use super::payload::Order;
use super::worker::{self, Failure};

/// How long after the window closes overdue records may still be sent.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);
/// How long a batch may be sent again in place of a new one, with its timestamps ageing.
const REUSE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Lane {
    number: u32,
    partition: i32,
    schedule: Option<Schedule>,
    producer: Option<ProducerStamp>,
    sent: u64,
    acknowledged: u64,
    unacknowledged: VecDeque<Batch>,
}

#[derive(Clone, Debug)]
pub struct Batch {
    bytes: Bytes,
    numbers: Range<u64>,
    made_at: Duration,
}

impl worker::Lane for Lane {
    fn partition(&self) -> i32 {
        self.partition
    }

    fn progress(&self) -> u64 {
        self.acknowledged
    }
}

impl Lane {
    pub fn new(
        number: u32,
        partition: i32,
        schedule: Option<Schedule>,
        producer: Option<ProducerStamp>,
    ) -> Self {
        let unacknowledged = VecDeque::new();
        Self { number, partition, schedule, producer, sent: 0, acknowledged: 0, unacknowledged }
    }

    pub fn written(&self) -> Written {
        Written { partition: self.partition, sent: self.sent, acknowledged: self.acknowledged }
    }

    /// Counts the records that were due but never acknowledged, and times them until now: left
    /// out, they would hide the very stall that held them up.
    pub fn write_off_overdue(&mut self, load: &Load) -> u64 {
        let Some(schedule) = self.schedule.take() else { return 0 };
        let overdue = self.acknowledged..schedule.due_before(load.window.closes_at());
        load.produced.borrow_mut().time_scheduled(schedule, overdue.clone(), load.now());
        overdue.end.saturating_sub(overdue.start)
    }

    /// When the next record may be sent. `None` if never, or not before an acknowledgement.
    fn next_due(&self, load: &Load, now: Duration) -> Option<Duration> {
        // A broker takes any sequence from a producer that it does not know. Were the first batch
        // refused and the second taken, the first could never be retried.
        if self.producer.is_some() && self.acknowledged == 0 && self.sent > 0 {
            return None;
        }
        let closes_at = load.window.closes_at();
        let due = self.schedule.map_or(now, |schedule| schedule.due(self.sent));
        let may_send = load.window.ending() == Ending::Duration && now < closes_at + CATCH_UP_TIME;
        (may_send && due < closes_at).then_some(due)
    }

    /// Makes a batch of the records that are due. One must be.
    fn next_batch(&mut self, load: &Load, now: Duration) -> Batch {
        let full = self.sent + load.payload.records_per_batch;
        let end = self.schedule.map_or(full, |schedule| {
            schedule.due_before(now.min(load.window.closes_at())).clamp(self.sent + 1, full)
        });
        let numbers = self.sent..end;
        self.sent = end;
        let bytes = self.encode(load, numbers.clone(), now);
        load.window.count_written(now, bytes.len());
        Batch { bytes, numbers, made_at: now }
    }

    /// Reuses a recent batch where that is as good as a new one, since making and compressing a
    /// batch costs more than a broker spends on it.
    fn encode(&self, load: &Load, numbers: Range<u64>, now: Duration) -> Bytes {
        let mut last = load.last_batch.borrow_mut();
        if let Some(last) = &*last
            && last.numbers.end - last.numbers.start == numbers.end - numbers.start
            && now < last.made_at + REUSE_TIME
        {
            return last.bytes.clone();
        }
        let order = Order {
            lane: self.number,
            numbers: numbers.clone(),
            partition: self.partition,
            timestamp: load.timestamp(now),
            producer: self.producer.map(|producer| produce::stamp_after(producer, numbers.start)),
        };
        let born = |number| self.schedule.map_or(now, |schedule| schedule.due(number));
        let bytes = load.payload.batch(&mut load.workbench.borrow_mut(), &order, born);
        if load.payload.is_uniform() && self.producer.is_none() {
            *last = Some(Batch { bytes: bytes.clone(), numbers, made_at: now });
        }
        bytes
    }

    fn acknowledge_oldest(&mut self, load: &Load) {
        let Some(Batch { bytes, numbers, made_at }) = self.unacknowledged.pop_front() else {
            unreachable!("every request in flight has its batch in its lane");
        };
        self.acknowledged = numbers.end;
        let (now, records) = (load.now(), numbers.end - numbers.start);
        if now >= load.window.opens_at() {
            let mut meter = load.produced.borrow_mut();
            meter.count_request(now, records, bytes.len());
            match self.schedule {
                Some(schedule) => meter.time_scheduled(schedule, numbers, now),
                None => meter.time(made_at, now, records),
            }
        }
    }
}

/// A connection, and the lanes that write through it.
struct Sender<'a> {
    load: &'a Load<'a>,
    connection: Connection,
    lanes: Vec<&'a mut Lane>,
    /// The lane that is offered the next free place.
    turn: usize,
    /// Kept from request to request, with only the partition and its records changed.
    request: ProduceRequest,
    /// Each request in flight, with its lane's place in `lanes`.
    in_flight: VecDeque<(Ticket<ProduceRequest>, usize)>,
}

/// Produces until the window has closed and everything sent is acknowledged.
pub async fn produce(
    load: &Load<'_>,
    connection: Connection,
    topic: &Topic,
    lanes: Vec<&mut Lane>,
) -> Result<(), Failure> {
    let (cluster, acks) = (&load.target.cluster, load.args.acks as i16);
    let request = produce::request(cluster, topic, acks, [(0, Bytes::new())]);
    let lanes = lanes.into_iter().map(|lane| &mut *lane).collect();
    let mut sender =
        Sender { load, connection, lanes, turn: 0, request, in_flight: VecDeque::new() };
    sender.resend()?;
    sender.run().await?;
    if load.args.acks == Acks::None {
        sender.connection.catch_up().await?;
    }
    Ok(())
}

impl Sender<'_> {
    /// Sends again what an earlier connection left unanswered, unchanged and in order.
    fn resend(&mut self) -> Result<(), client::Error> {
        for place in 0..self.lanes.len() {
            for batch in self.lanes[place].unacknowledged.clone() {
                self.send(place, batch.bytes)?;
            }
        }
        Ok(())
    }

    async fn run(&mut self) -> Result<(), Failure> {
        let load = self.load;
        let alarm = load.args.rate.map(|_| Alarm::new()).transpose()?;
        loop {
            let next_due = self.fill()?;
            let ringing = async {
                match alarm.as_ref().zip(next_due) {
                    Some((alarm, due)) => alarm.sleep(due.saturating_sub(load.now())).await,
                    None => std::future::pending().await,
                }
            };
            match self.in_flight.front() {
                None if next_due.is_none() => return Ok(()),
                None => ringing.await?,
                Some(_) if load.args.acks == Acks::None => {
                    self.connection.flush().await?;
                    while let Some((_, place)) = self.in_flight.pop_front() {
                        self.lanes[place].acknowledge_oldest(load);
                    }
                    // Nothing here need ever wait, and the other workers want their turn.
                    tokio::task::yield_now().await;
                }
                Some(&(ref ticket, place)) => tokio::select! {
                    biased;
                    reply = self.connection.receive(ticket) => {
                        let verdict = produce::verdicts(&reply?).next();
                        verdict.ok_or(client::Error::Omitted("the partition"))?.1?;
                        self.in_flight.pop_front();
                        self.lanes[place].acknowledge_oldest(load);
                    }
                    rung = ringing => rung?,
                },
            }
        }
    }

    /// Sends what is due, as far as there is room. If room is left, says when more will be due.
    fn fill(&mut self) -> Result<Option<Duration>, client::Error> {
        let (mut earliest, mut idle_lanes) = (None, 0);
        while self.in_flight.len() < self.load.args.in_flight as usize {
            if idle_lanes == self.lanes.len() {
                return Ok(earliest);
            }
            let (place, now) = (self.turn, self.load.now());
            self.turn = (place + 1) % self.lanes.len();
            match self.lanes[place].next_due(self.load, now) {
                Some(due) if due <= now => {
                    let batch = self.lanes[place].next_batch(self.load, now);
                    self.lanes[place].unacknowledged.push_back(batch.clone());
                    self.send(place, batch.bytes)?;
                    (earliest, idle_lanes) = (None, 0);
                }
                later => {
                    earliest = earliest.into_iter().chain(later).min();
                    idle_lanes += 1;
                }
            }
        }
        Ok(None)
    }

    fn send(&mut self, place: usize, batch: Bytes) -> Result<(), client::Error> {
        let data = &mut self.request.topic_data[0].partition_data[0];
        data.index = self.lanes[place].partition;
        data.records = Some(batch);
        self.in_flight.push_back((self.connection.send(&self.request)?, place));
        Ok(())
    }
}
