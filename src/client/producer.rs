//! Writes records to one topic.
//!
//! A batch gets its sequence numbers once, and is kept and sent again unchanged until it is
//! acknowledged. So if the producer is idempotent, a change of leader loses and doubles nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::backoff::retry_for;
use super::partitioner::Chooser;
use super::{Address, Backoff, Cluster, Connection, Error, IfMissing, Partitioner, Topic, produce};
use crate::record::{BatchBuilder, HEADER_BYTES, ProducerStamp};
use crate::types::{Compression, Timestamp, TopicName};

/// The most that a record's lengths, deltas and attributes take, and a header's two lengths.
const RECORD_OVERHEAD_BYTES: usize = 36;
const HEADER_OVERHEAD_BYTES: usize = 10;

#[derive(Clone, Debug)]
pub struct ProducerSettings {
    pub partitioner: Partitioner,
    pub compression: Compression,
    /// As the protocol has it: 0, 1 or -1.
    pub acks: i16,
    pub idempotent: bool,
    /// Before compression. A batch always holds one record at least.
    pub batch_bytes: usize,
    /// A request always holds one batch at least.
    pub request_bytes: usize,
    pub in_flight: usize,
    pub send_buffer_bytes: Option<usize>,
    /// How long to wait at the start for the cluster and the topic.
    pub start_timeout: Duration,
    /// How long, and how often in a row, a delivery may fail.
    pub delivery_timeout: Duration,
    pub retries: u64,
    /// `None` pauses in proportion to the outage.
    pub retry_pause: Option<Duration>,
    pub metadata_interval: Duration,
}

#[derive(Debug)]
pub struct NewRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl NewRecord<'_> {
    /// The most that a batch of this record alone takes, before compression.
    pub fn batch_bytes(&self) -> usize {
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers = self.headers.iter();
        let headers =
            headers.map(|(name, value)| HEADER_OVERHEAD_BYTES + name.len() + length(*value));
        let fields = length(self.key) + length(self.value) + headers.sum::<usize>();
        HEADER_BYTES + RECORD_OVERHEAD_BYTES + fields
    }
}

/// One partition's records that are not yet acknowledged.
#[derive(Debug, Default)]
struct Outbox {
    open: BatchBuilder,
    /// Each batch, and how many records it holds.
    sealed: VecDeque<(Bytes, u64)>,
    records_sealed: u64,
    records_acknowledged: u64,
}

#[derive(Debug)]
pub struct Producer {
    cluster: Cluster,
    name: TopicName,
    settings: ProducerSettings,
    stamp: Option<ProducerStamp>,
    topic: Topic,
    /// When `topic` was read. `None` after a failure.
    looked_at: Option<Instant>,
    chooser: Chooser,
    outboxes: BTreeMap<i32, Outbox>,
    connections: Vec<Connection>,
    held_bytes: usize,
}

impl Producer {
    /// Waits until the topic exists, and asks the broker to create it if it does not.
    pub async fn start(
        cluster: &Cluster,
        name: &TopicName,
        settings: ProducerSettings,
    ) -> Result<Self, Error> {
        let attempt = async || {
            let topic = cluster.find_topic(name, IfMissing::Create).await?;
            let stamp =
                if settings.idempotent { Some(cluster.new_producer().await?) } else { None };
            Ok((topic, stamp))
        };
        let (topic, stamp) = retry_for(settings.start_timeout, attempt).await?;
        let mut chooser = Chooser::new(settings.partitioner.clone(), settings.batch_bytes);
        chooser.set_partitions(topic.partition_count(), |index| topic.leader(index).is_ok());
        Ok(Self {
            cluster: cluster.clone(),
            name: name.clone(),
            settings,
            stamp,
            topic,
            looked_at: Some(Instant::now()),
            chooser,
            outboxes: BTreeMap::new(),
            connections: Vec::new(),
            held_bytes: 0,
        })
    }

    pub fn partition_count(&self) -> i32 {
        self.topic.partition_count()
    }

    /// The most that the records pushed since the last flush take. The caller bounds it.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn acknowledged(&self) -> u64 {
        self.outboxes.values().map(|outbox| outbox.records_acknowledged).sum()
    }

    /// Only queues the record, with the present time.
    pub fn push(&mut self, record: &NewRecord<'_>) {
        let bytes = record.batch_bytes() - HEADER_BYTES;
        let outbox = self.outboxes.entry(self.chooser.choose(record.key, bytes)).or_default();
        if outbox.open.size_bytes() + bytes > self.settings.batch_bytes {
            outbox.seal(self.settings.compression, self.stamp);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        outbox.open.push(Timestamp(now), record.key, record.value, &record.headers);
        self.held_bytes += bytes;
    }

    /// Returns once everything pushed has been acknowledged. Safe to cancel, if idempotent.
    pub async fn flush(&mut self) -> Result<(), Error> {
        for outbox in self.outboxes.values_mut() {
            outbox.seal(self.settings.compression, self.stamp);
        }
        let patience = self.settings.delivery_timeout;
        let (mut backoff, mut failures) = (Backoff::new(patience), 0);
        while self.outboxes.values().any(|outbox| !outbox.sealed.is_empty()) {
            let before = self.acknowledged();
            let outcome = self.round().await;
            if self.acknowledged() > before {
                (backoff, failures) = (Backoff::new(patience), 0);
            }
            let Err(error) = outcome else { continue };
            (self.looked_at, failures) = (None, failures + 1);
            if failures > self.settings.retries {
                return Err(error);
            }
            let pause = backoff.judge_aloud(error)?;
            sleep(self.settings.retry_pause.unwrap_or(pause)).await;
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// Sends each leader as much as may be in flight, and waits for all the replies.
    async fn round(&mut self) -> Result<(), Error> {
        if self.looked_at.is_none_or(|then| then.elapsed() >= self.settings.metadata_interval) {
            // Among them may be some that the broker has closed for being idle.
            self.connections.clear();
            self.topic = self.cluster.find_topic(&self.name, IfMissing::Create).await?;
            let has_leader = |index| self.topic.leader(index).is_ok();
            self.chooser.set_partitions(self.topic.partition_count(), has_leader);
            self.looked_at = Some(Instant::now());
        }
        let Self { cluster, topic, settings, outboxes, connections, .. } = self;
        let mut errors = Vec::new();
        let mut errands: Vec<Errand> = Vec::new();
        for (&index, outbox) in outboxes.iter_mut().filter(|(_, it)| !it.sealed.is_empty()) {
            let Ok(leader) = topic.leader(index).map_err(|error| errors.push(error)) else {
                continue;
            };
            let place = errands.iter().position(|errand| errand.leader == leader);
            let place = place.unwrap_or_else(|| {
                errands.push(Errand {
                    cluster,
                    topic,
                    settings,
                    leader,
                    outboxes: BTreeMap::new(),
                });
                errands.len() - 1
            });
            errands[place].outboxes.insert(index, outbox);
        }
        let running = errands.into_iter().map(|errand| {
            let open = connections.extract_if(.., |open| open.address() == errand.leader).next();
            errand.run(open)
        });
        for outcome in join_all(running.collect::<Vec<_>>()).await {
            match outcome {
                Ok(connection) => connections.push(connection),
                Err(error) => errors.push(error),
            }
        }
        gravest(errors)
    }
}

impl Outbox {
    fn seal(&mut self, compression: Compression, producer: Option<ProducerStamp>) {
        let records = self.open.record_count() as u64;
        if records > 0 {
            let stamp = producer.map(|stamp| produce::stamp_after(stamp, self.records_sealed));
            let batch = std::mem::take(&mut self.open).finish(compression, stamp);
            self.sealed.push_back((batch, records));
            self.records_sealed += records;
        }
    }

    fn acknowledge_oldest(&mut self) {
        self.records_acknowledged += self.sealed.pop_front().map_or(0, |(_, records)| records);
    }
}

/// One leader's part in a round.
struct Errand<'a> {
    cluster: &'a Cluster,
    topic: &'a Topic,
    settings: &'a ProducerSettings,
    leader: &'a Address,
    outboxes: BTreeMap<i32, &'a mut Outbox>,
}

impl Errand<'_> {
    async fn run(mut self, open: Option<Connection>) -> Result<Connection, Error> {
        let mut connection = match open {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut sent = Vec::new();
        for batches in self.requests() {
            let partitions: Vec<i32> = batches.iter().map(|(partition, _)| *partition).collect();
            let request = produce::request(self.cluster, self.topic, self.settings.acks, batches);
            sent.push((connection.send(&request)?, partitions));
        }
        if self.settings.acks == 0 {
            connection.catch_up().await?;
            sent.iter().flat_map(|(_, partitions)| partitions).for_each(|&it| self.acknowledge(it));
            return Ok(connection);
        }
        // What follows a refused batch is out of sequence, and its verdict means nothing.
        let (mut refused, mut errors) = (BTreeSet::new(), Vec::new());
        for (ticket, partitions) in sent {
            let reply = connection.receive(&ticket).await?;
            let mut verdicts: BTreeMap<_, _> = produce::verdicts(&reply).collect();
            for partition in partitions {
                match verdicts.remove(&partition).unwrap_or(Err(Error::Omitted("a partition"))) {
                    _ if refused.contains(&partition) => {}
                    Ok(()) => self.acknowledge(partition),
                    Err(error) => {
                        refused.insert(partition);
                        errors.push(error);
                    }
                }
            }
        }
        gravest(errors).map(|()| connection)
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let connection = Connection::open(self.leader, self.cluster.settings).await?;
        if let Some(bytes) = self.settings.send_buffer_bytes {
            connection.set_send_buffer(bytes)?;
        }
        Ok(connection)
    }

    /// The batches for each request, with every partition's in order.
    fn requests(&self) -> Vec<Vec<(i32, Bytes)>> {
        let mut requests = vec![(0, Vec::new()); self.settings.in_flight];
        for (&partition, outbox) in &self.outboxes {
            // A broker takes any sequence from a producer that it does not know. Were the first
            // batch refused and the second taken, they would be out of order for good.
            let in_sequence = self.settings.idempotent && outbox.records_acknowledged > 0;
            let depth = if in_sequence || self.settings.acks == 0 { usize::MAX } else { 1 };
            let mut batches = outbox.sealed.iter().take(depth).peekable();
            for (bytes, request) in &mut requests {
                let fits = |size| *bytes == 0 || *bytes + size <= self.settings.request_bytes;
                if let Some((batch, _)) = batches.next_if(|(batch, _)| fits(batch.len())) {
                    *bytes += batch.len();
                    request.push((partition, batch.clone()));
                }
            }
        }
        requests.into_iter().map(|(_, batches)| batches).filter(|it| !it.is_empty()).collect()
    }

    fn acknowledge(&mut self, partition: i32) {
        self.outboxes.entry(partition).and_modify(|outbox| outbox.acknowledge_oldest());
    }
}

/// One that trying again cannot mend, if there is any.
fn gravest(errors: Vec<Error>) -> Result<(), Error> {
    errors.into_iter().min_by_key(Error::is_retriable).map_or(Ok(()), Err)
}
