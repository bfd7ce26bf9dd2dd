//! One run of the load, on one thread: its shared state, and the order in which its parts run.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use ringroad::client::{self, LogEdge};
use ringroad::types::{Offset, Timestamp};
use rustix::time::{ClockId, clock_gettime};

use super::args::{Args, Mode};
use super::checker::{Checker, Verdict};
use super::clock::{Ending, Schedule, Window};
use super::consumer::{self, Reader};
use super::group::Groups;
use super::meter::Meter;
use super::payload::{Payload, Workbench};
use super::producer;
use super::timeline::Timeline;
use super::worker::{Failure, Target, Worker, shares};

/// What the workers share.
#[derive(Debug)]
pub struct Load<'a> {
    pub args: &'a Args,
    pub target: &'a Target,
    pub payload: Payload,
    pub window: Window,
    pub produced: RefCell<Meter>,
    pub consumed: RefCell<Meter>,
    /// Records that were due in the window and never acknowledged.
    pub overdue_records: Cell<u64>,
    /// Where each partition ended once the producers had finished.
    pub final_offsets: OnceCell<Vec<Offset>>,
    pub workbench: RefCell<Workbench>,
    pub last_batch: RefCell<Option<producer::Batch>>,
    /// Each partition's offsets before the run.
    pub logs: Vec<Range<Offset>>,
    began: Instant,
    began_unix: Duration,
    began_cpu: Duration,
}

/// The workers, connected.
#[derive(Debug, Default)]
pub struct Crew {
    producers: Vec<Worker<producer::Lane>>,
    consumers: Vec<Worker<consumer::Lane>>,
}

impl<'a> Load<'a> {
    /// Connects every worker, and then starts the clock.
    pub async fn prepare(args: &'a Args, target: &'a Target) -> anyhow::Result<(Self, Crew)> {
        let logs = logs(target).await?;
        let mut crew = Crew::default();
        match args.mode {
            Mode::Produce => crew.producers = producers(args, target).await?,
            Mode::EndToEnd if args.group_count() > 0 => {
                crew.producers = producers(args, target).await?
            }
            Mode::Consume => {
                let empty = logs.iter().all(Range::is_empty);
                anyhow::ensure!(!empty, "topic {} has no records to consume", target.name);
                if args.group_count() == 0 {
                    crew.consumers = consumers(target, args.connections, &logs, args.rate).await?;
                }
            }
            Mode::EndToEnd => {
                crew.producers = producers(args, target).await?;
                let tails: Vec<_> = logs.iter().map(|log| log.end..log.end).collect();
                let readers = sole_readers(args, target);
                for _ in 0..args.fan_out {
                    crew.consumers.extend(consumers(target, readers, &tails, None).await?);
                }
            }
        }
        let meter = || Meter {
            timeline: args.html.as_ref().map(|_| Timeline::default()),
            ..Meter::default()
        };
        let load = Self {
            args,
            target,
            payload: Payload::new(args, target.topic.partition_count()),
            window: Window::new(args.warm_up, args.measured_time(), args.written_bytes_max()),
            produced: meter().into(),
            consumed: meter().into(),
            overdue_records: Cell::default(),
            final_offsets: OnceCell::new(),
            workbench: RefCell::default(),
            last_batch: RefCell::default(),
            logs,
            began_cpu: process_cpu(),
            began_unix: SystemTime::UNIX_EPOCH.elapsed()?,
            began: Instant::now(),
        };
        Ok((load, crew))
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn unix_time(&self, moment: Duration) -> Duration {
        self.began_unix + moment
    }

    pub fn timestamp(&self, moment: Duration) -> Timestamp {
        Timestamp(self.unix_time(moment).as_millis() as i64)
    }

    /// The share of one core that this process has used since the run began.
    pub fn cpu_share(&self) -> f64 {
        (process_cpu() - self.began_cpu).div_duration_f64(self.now())
    }

    /// Runs until the window has closed and the work in flight is done, or a worker fails.
    pub async fn run(&self, crew: &mut Crew, groups: &mut Groups) -> Result<(), Failure> {
        let Crew { producers, consumers } = crew;
        let writing = async {
            let work = async |connection, topic: &_, lanes: Vec<&mut _>| {
                producer::produce(self, connection, topic, lanes).await
            };
            all(producers.iter_mut().map(|worker| worker.drive(self.target, &work))).await?;
            self.write_off_overdue(producers);
            if self.args.mode == Mode::EndToEnd {
                let ends = logs(self.target).await?.into_iter().map(|log| log.end).collect();
                self.final_offsets.get_or_init(|| ends);
            }
            Ok(())
        };
        let reader = if self.args.mode == Mode::Consume { Reader::Replay } else { Reader::Follow };
        tokio::try_join!(writing, self.read(consumers, reader), groups.read(self, reader)).map(drop)
    }

    /// Closes the window on a run that did not reach its end.
    pub fn abandon(&self, crew: &mut Crew, ending: Ending) {
        self.window.close(self.now(), ending);
        self.write_off_overdue(&mut crew.producers);
    }

    /// Reads back everything written since the run began.
    pub async fn verify(&self, crew: &Crew) -> Result<Verdict, Failure> {
        let lanes = crew.producers.iter().flat_map(|worker| &worker.lanes);
        let checker = RefCell::new(Checker::new(&self.payload, lanes.map(producer::Lane::written)));
        let added = logs(self.target).await?.into_iter().zip(&self.logs);
        let added: Vec<_> = added.map(|(now, then)| now.start.max(then.end)..now.end).collect();
        let workers = sole_readers(self.args, self.target);
        let mut readers = consumers(self.target, workers, &added, None).await?;
        self.read(&mut readers, Reader::Check(&checker)).await?;
        Ok(checker.into_inner().finish())
    }

    async fn read(
        &self,
        consumers: &mut [Worker<consumer::Lane>],
        reader: Reader<'_, '_>,
    ) -> Result<(), Failure> {
        let work = async |connection, topic: &_, lanes: Vec<&mut _>| {
            consumer::consume(self, reader, connection, topic, lanes).await
        };
        all(consumers.iter_mut().map(|worker| worker.drive(self.target, &work))).await
    }

    fn write_off_overdue(&self, producers: &mut [Worker<producer::Lane>]) {
        for lane in producers.iter_mut().flat_map(|worker| &mut worker.lanes) {
            self.overdue_records.update(|records| records + lane.write_off_overdue(self));
        }
    }
}

/// Ends at the first failure.
pub async fn all(
    jobs: impl Iterator<Item = impl Future<Output = Result<(), Failure>>>,
) -> Result<(), Failure> {
    // tokio rations the I/O of a task, and here one task is all the workers.
    tokio::task::unconstrained(jobs.collect::<FuturesUnordered<_>>().try_collect()).await
}

/// Each partition's offsets. Waits for every leader, so also shows that a new topic is ready.
async fn logs(target: &Target) -> Result<Vec<Range<Offset>>, client::Error> {
    let cluster = &target.cluster;
    let attempt = async || {
        let topic = cluster.topic(&target.name).await?;
        let starts = cluster.offsets(&topic, LogEdge::Start).await?;
        let ends = cluster.offsets(&topic, LogEdge::End).await?;
        // Partitions added since the run began are none of its business.
        let count = target.topic.partition_count() as usize;
        if ends.len() < count {
            return Err(client::Error::Omitted("a partition"));
        }
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).take(count).collect())
    };
    cluster.retry(attempt).await
}

/// As many workers as can read without any record being read twice.
fn sole_readers(args: &Args, target: &Target) -> u32 {
    args.connections.min(target.topic.partition_count() as u32)
}

async fn producers(
    args: &Args,
    target: &Target,
) -> Result<Vec<Worker<producer::Lane>>, client::Error> {
    let shares = shares(args.connections, target.topic.partition_count());
    let lanes = shares.iter().flatten().count() as u32;
    let mut numbers = 0..lanes;
    let mut workers = Vec::new();
    for share in shares {
        let mut stamp = None;
        if args.is_idempotent() {
            stamp = Some(target.cluster.retry(async || target.cluster.new_producer().await).await?);
        }
        let own = share.into_iter().zip(&mut numbers).map(|(partition, lane)| {
            producer::Lane::new(lane, partition, schedule(args.rate, lane, lanes), stamp)
        });
        workers.push(Worker::connect(target, own.collect()).await?);
    }
    Ok(workers)
}

async fn consumers(
    target: &Target,
    count: u32,
    logs: &[Range<Offset>],
    rate: Option<u64>,
) -> Result<Vec<Worker<consumer::Lane>>, client::Error> {
    let shares = shares(count, target.topic.partition_count());
    let lanes = shares.iter().flatten().count() as u32;
    let mut numbers = 0..lanes;
    let mut workers = Vec::new();
    for share in shares {
        let own = share.into_iter().zip(&mut numbers).map(|(partition, lane)| {
            let log = logs[partition as usize].clone();
            consumer::Lane::new(partition, log, schedule(rate, lane, lanes))
        });
        workers.push(Worker::connect(target, own.collect()).await?);
    }
    Ok(workers)
}

pub fn schedule(rate: Option<u64>, lane: u32, lanes: u32) -> Option<Schedule> {
    rate.map(|records_per_second| Schedule { records_per_second, lane, lanes })
}

fn process_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
