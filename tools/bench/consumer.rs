//! Fetches, one request at a time on each connection, and hands the batches to a `Reader`.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ringroad::client::{self, Connection, Isolation, Topic, check, fetch};
use ringroad::record::BatchView;
use ringroad::types::Offset;

use super::checker::{Checker, PLAIN_BYTES_MAX};
use super::clock::{Alarm, Schedule};
use super::load::Load;
use super::worker::{self, Failure};

/// Short, because a follower learns only between fetches that the producers have finished.
const FETCH_WAIT: Duration = Duration::from_millis(100);

/// Why a topic is being read.
#[derive(Clone, Copy)]
pub enum Reader<'a, 'b> {
    /// Reads each lane's range over and over until the window closes, and times the fetches.
    /// Looks only at the batches' headers.
    Replay,
    /// Follows the producers until they have finished, and times their records.
    Follow,
    /// Reads each lane's range once, for the checker.
    Check(&'a RefCell<Checker<'b>>),
}

#[derive(Debug)]
pub struct Lane {
    partition: i32,
    range: Range<Offset>,
    /// Shared with the group member that commits it.
    position: Rc<Cell<Offset>>,
    schedule: Option<Schedule>,
    records: u64,
}

impl worker::Lane for Lane {
    fn partition(&self) -> i32 {
        self.partition
    }

    fn progress(&self) -> u64 {
        self.records
    }
}

impl Lane {
    pub fn new(partition: i32, range: Range<Offset>, schedule: Option<Schedule>) -> Self {
        Self { partition, position: Rc::new(range.start.into()), range, schedule, records: 0 }
    }

    /// Goes on from where the partition's last owner stopped. Returns a view of the position.
    pub fn take_over(&mut self, committed: Option<Offset>, now: Duration) -> Rc<Cell<Offset>> {
        self.position.set(committed.unwrap_or(self.range.start));
        self.records = self.schedule.map_or(0, |schedule| schedule.due_before(now));
        self.position.clone()
    }

    /// When to fetch next, or `None` if the lane is finished.
    fn next_due(&self, load: &Load, reader: Reader<'_, '_>, now: Duration) -> Option<Duration> {
        let due = self.schedule.map_or(now, |schedule| schedule.due(self.records));
        let unfinished = match reader {
            Reader::Replay => !self.range.is_empty() && due.max(now) < load.window.closes_at(),
            Reader::Follow => load
                .final_offsets
                .get()
                .is_none_or(|end| self.position.get() < end[self.partition as usize]),
            Reader::Check(_) => self.position.get() < self.range.end,
        };
        unfinished.then_some(due)
    }

    /// Passes the new batches to `each`, and returns their size.
    fn take(
        &mut self,
        data: &PartitionData,
        mut each: impl FnMut(&BatchView<'_>),
    ) -> Result<usize, Failure> {
        check(data.error_code, None).map_err(|error| match error.is_retriable() {
            true => error.into(),
            false => self.unreadable(error),
        })?;
        let mut bytes = 0;
        for batch in fetch::batches(data, self.position.get()) {
            let batch = batch.map_err(|reason| self.unreadable(reason))?;
            self.position.set(batch.header.next_offset());
            self.records += batch.header.record_count.max(0) as u64;
            bytes += batch.bytes.len();
            each(&batch);
        }
        Ok(bytes)
    }

    fn unreadable(&self, reason: impl ToString) -> Failure {
        let (partition, offset) = (self.partition, self.position.get());
        Failure::Unreadable { partition, offset, reason: reason.to_string() }
    }
}

/// Fetches until every lane is finished.
pub async fn consume(
    load: &Load<'_>,
    reader: Reader<'_, '_>,
    mut connection: Connection,
    topic: &Topic,
    mut lanes: Vec<&mut Lane>,
) -> Result<(), Failure> {
    let paced = lanes.iter().any(|lane| lane.schedule.is_some());
    let alarm = paced.then(Alarm::new).transpose()?;
    let mut scratch = Vec::new();
    let mut last_data_at = load.now();
    loop {
        let now = load.now();
        let due = |lane: &Lane| lane.next_due(load, reader, now);
        let Some(earliest) = lanes.iter().filter_map(|lane| due(lane)).min() else { return Ok(()) };
        if let Some(alarm) = alarm.as_ref().filter(|_| earliest > now) {
            alarm.sleep(earliest - now).await?;
            continue;
        }
        let wanted = lanes.iter().filter(|lane| due(lane).is_some_and(|due| due <= now));
        let reply = connection.call(&request(load, topic, wanted.map(|lane| &**lane))).await?;
        let arrived = load.now();
        let (records, bytes) = deliver(load, reader, &reply, &mut lanes, arrived, &mut scratch)?;

        let writing = matches!(reader, Reader::Follow) && load.final_offsets.get().is_none();
        if bytes > 0 || writing {
            last_data_at = arrived;
        } else if arrived - last_data_at > load.args.timeout {
            let stuck = lanes.iter().find(|lane| due(lane).is_some()).unwrap_or(&lanes[0]);
            return Err(stuck.unreadable("the broker sends nothing, though the log ends later"));
        }
        if bytes > 0 && arrived >= load.window.opens_at() && !matches!(reader, Reader::Check(_)) {
            let mut meter = load.consumed.borrow_mut();
            meter.count_request(arrived, records, bytes);
            if matches!(reader, Reader::Replay) {
                meter.time(earliest, arrived, 1);
            }
        }
        // A broker fills a reply in the order asked, so the first lane could starve the rest.
        lanes.rotate_left(1);
    }
}

fn request<'a>(load: &Load, topic: &Topic, lanes: impl Iterator<Item = &'a Lane>) -> FetchRequest {
    let bytes_max = load.args.fetch_size as i32;
    let limits = fetch::Limits {
        bytes_min: 1,
        bytes_max,
        partition_bytes_max: bytes_max,
        wait: FETCH_WAIT,
        isolation: Isolation::ReadUncommitted,
    };
    fetch::request(&limits, lanes.map(|lane| (topic, lane.partition, lane.position.get())))
}

/// Moves the lanes past a reply's batches. Returns how many records and bytes those were.
fn deliver(
    load: &Load<'_>,
    reader: Reader<'_, '_>,
    reply: &FetchResponse,
    lanes: &mut [&mut Lane],
    arrived: Duration,
    scratch: &mut Vec<u8>,
) -> Result<(u64, usize), Failure> {
    check(reply.error_code, None)?;
    let (mut records, mut bytes) = (0, 0);
    for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
        let partition = data.partition_index;
        let lane = lanes.iter_mut().find(|lane| lane.partition == partition);
        let lane = lane.ok_or(client::Error::Omitted("the partition asked for"))?;
        let (before, start) = (lane.records, lane.range.start);
        bytes += lane.take(data, |batch| match reader {
            Reader::Replay => {}
            Reader::Follow => time_records(load, batch, arrived, scratch),
            Reader::Check(checker) => checker.borrow_mut().read(partition, start, batch, scratch),
        })?;
        records += lane.records - before;
        if matches!(reader, Reader::Replay) && lane.position.get() >= lane.range.end {
            lane.position.set(lane.range.start);
        }
    }
    Ok((records, bytes))
}

/// Passes over what it cannot read: finding damage is the checker's job.
fn time_records(load: &Load, batch: &BatchView<'_>, arrived: Duration, scratch: &mut Vec<u8>) {
    if arrived < load.window.opens_at() {
        return;
    }
    let mut meter = load.consumed.borrow_mut();
    for record in batch.records(scratch, PLAIN_BYTES_MAX).into_iter().flatten().flatten() {
        if let Some(stamp) = record.value.and_then(|value| load.payload.stamp_of(value)) {
            meter.time(stamp.born, arrived, 1);
        }
    }
}
