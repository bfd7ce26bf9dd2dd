//! Consuming as groups: every consumer is a member, and reads what its group assigns to it.
//!
//! The groups are the run's own. It refuses one that exists, whose offsets it would ruin, and
//! deletes them at the end.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_protocol::ResponseError::GroupIdNotFound;
use ringroad::client::{
    self, Bookmarks, Coordinator, IfMissing, Member, MemberSettings, Subscription, TopicPartition,
};
use ringroad::types::Offset;
use serde::Serialize;
use tokio::sync::Notify;

use super::args::{Args, Mode};
use super::consumer::{self, Lane, Reader};
use super::load::{Load, all, schedule};
use super::worker::{Failure, Target, Worker};

/// For the calls that claim and delete groups.
const CALLS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Summary {
    pub groups: usize,
    pub members: usize,
    pub settle_seconds: f64,
    pub rejoins: u64,
    pub commits: u64,
}

#[derive(Default)]
pub struct Groups {
    names: Vec<String>,
    /// Each group's members.
    seats: Vec<Vec<Seat>>,
    settled_in: Duration,
    /// How often a member had to join again, once the groups had settled.
    rejoins: Cell<u64>,
}

struct Seat {
    member: Member,
    partitions: Vec<TopicPartition>,
    committed: Bookmarks,
}

impl Groups {
    /// None at all, unless the flags ask for them.
    pub async fn claim(args: &Args, target: &Target) -> anyhow::Result<Self> {
        let random = || format!("ringroad-bench-{:012x}", fastrand::u64(..1 << 48));
        let stem = args.group.clone().unwrap_or_else(random);
        let names: Vec<_> = match args.group_count() {
            1 => vec![stem],
            count => (0..count).map(|number| format!("{stem}-{number}")).collect(),
        };
        // The first look also waits for the brokers to set up their topic for offsets.
        let vacant = stream::iter(&names).map(async |name| {
            match coordinator(target, name).describe().await {
                Err(error) if error.code() == Some(GroupIdNotFound) => Ok(()),
                Ok(group) if group.state == "Dead" => Ok(()),
                Ok(_) => bail!("group {name:?} already exists, and the run would move its offsets"),
                Err(error) => Err(error).with_context(|| format!("cannot look up group {name:?}")),
            }
        });
        vacant.buffered(CALLS_AT_ONCE).try_collect::<()>().await?;

        let seat = |name: &str| {
            let topic = Subscription::Topic(target.name.clone(), IfMissing::Leave);
            let member = Member::new(coordinator(target, name), topic, MemberSettings::default());
            Seat { member, partitions: Vec::new(), committed: Bookmarks::new() }
        };
        let seats = names.iter().map(|name| (0..args.connections).map(|_| seat(name)).collect());
        Ok(Self { seats: seats.collect(), names, settled_in: Duration::ZERO, rejoins: 0.into() })
    }

    /// Joins every member at once, and waits until each group has all of them in one generation.
    pub async fn settle(&mut self, patience: Duration) -> anyhow::Result<()> {
        let began = Instant::now();
        let tally = &Tally::new(self.seats.len());
        let groups = self.seats.iter_mut().enumerate().map(async |(group, seats)| {
            let generations = RefCell::new(vec![None; seats.len()]);
            let note = |place: usize, generation| {
                let mut all = generations.borrow_mut();
                all[place] = generation;
                tally.set(group, generation.is_some() && all.iter().all(|it| *it == generation));
            };
            let members = seats.iter_mut().enumerate().map(async |(place, seat)| {
                loop {
                    seat.join().await?;
                    note(place, seat.member.generation());
                    seat.member.attend(Bookmarks::new).await?;
                    note(place, None);
                }
            });
            all(members).await
        });
        let settling = tokio::time::timeout(patience, tally.until_full(all(groups))).await;
        settling.ok().context("the groups did not settle within --timeout")??;
        self.settled_in = began.elapsed();
        Ok(())
    }

    /// Reads until every member has finished. One that is early stays, lest it cause a rebalance.
    pub async fn read(&mut self, load: &Load<'_>, reader: Reader<'_, '_>) -> Result<(), Failure> {
        let groups = self.seats.iter_mut().zip(0..);
        let seats: Vec<_> =
            groups.flat_map(|(seats, n)| seats.iter_mut().map(move |it| (it, n))).collect();
        let (tally, rejoins) = (&Tally::new(seats.len()), &self.rejoins);
        let members = seats.into_iter().enumerate().map(async |(place, (seat, group))| {
            loop {
                seat.read(load, reader, group, || tally.set(place, true)).await?;
                tally.set(place, false);
                rejoins.update(|count| count + 1);
                seat.join().await?;
            }
        });
        tally.until_full(all(members)).await
    }

    pub fn summary(&self) -> Option<Summary> {
        Some(Summary {
            groups: self.seats.len(),
            members: self.seats.first()?.len(),
            settle_seconds: self.settled_in.as_secs_f64(),
            rejoins: self.rejoins.get(),
            commits: self.seats.iter().flatten().map(|seat| seat.member.commit_count()).sum(),
        })
    }

    pub async fn release(&mut self, target: &Target) -> Result<(), client::Error> {
        let leaving = stream::iter(self.seats.iter_mut().flatten());
        leaving.for_each_concurrent(None, |seat| seat.member.leave()).await;
        let deleting = stream::iter(&self.names).map(async |name| {
            match coordinator(target, name).delete_group().await {
                Err(error) if error.code() == Some(GroupIdNotFound) => Ok(()),
                outcome => outcome,
            }
        });
        deleting.buffered(CALLS_AT_ONCE).try_collect().await
    }
}

impl Seat {
    async fn join(&mut self) -> Result<(), client::Error> {
        (self.partitions, self.committed) = self.member.join().await?;
        Ok(())
    }

    /// Reads its partitions, and calls `finished` if it gets to their end. Returns once it has to
    /// join again.
    async fn read(
        &mut self,
        load: &Load<'_>,
        reader: Reader<'_, '_>,
        group: u32,
        finished: impl Fn(),
    ) -> Result<(), Failure> {
        let (mut lanes, mut positions) = (Vec::new(), Vec::new());
        for partition in &self.partitions {
            // Partitions added since the run began are none of its business.
            let Some(log) = load.logs.get(partition.index as usize) else { continue };
            let mut lane = new_lane(load, group, partition.index, log);
            let committed = self.committed.get(partition).map(|bookmark| bookmark.offset);
            positions.push((partition.clone(), lane.take_over(committed, load.now())));
            lanes.push(lane);
        }
        let progress = || positions.iter().map(|(it, at)| (it.clone(), at.get().into())).collect();
        let reading = async {
            let work = async |connection, topic: &_, lanes: Vec<&mut _>| {
                consumer::consume(load, reader, connection, topic, lanes).await
            };
            Worker::unconnected(lanes).drive(load.target, &work).await?;
            finished();
            pending::<Result<(), Failure>>().await
        };
        tokio::select! {
            failed = reading => failed?,
            ended = self.member.attend(&progress) => ended?,
        }
        Ok(self.member.commit(&progress()).await?)
    }
}

fn new_lane(load: &Load<'_>, group: u32, partition: i32, log: &Range<Offset>) -> Lane {
    if load.args.mode == Mode::EndToEnd {
        return Lane::new(partition, log.end..log.end, None);
    }
    let partitions = load.logs.len() as u32;
    let (lane, lanes) =
        (group * partitions + partition as u32, load.args.group_count() * partitions);
    Lane::new(partition, log.clone(), schedule(load.args.rate, lane, lanes))
}

fn coordinator(target: &Target, group: &str) -> Coordinator {
    Coordinator::new(&target.cluster, group, target.cluster.settings.timeout)
}

/// Which of some jobs, that never end by themselves, are where they should be.
struct Tally {
    ready: RefCell<Vec<bool>>,
    missing: Cell<usize>,
    changed: Notify,
}

impl Tally {
    fn new(jobs: usize) -> Self {
        Self { ready: vec![false; jobs].into(), missing: jobs.into(), changed: Notify::new() }
    }

    fn set(&self, job: usize, ready: bool) {
        let before = std::mem::replace(&mut self.ready.borrow_mut()[job], ready);
        self.missing.update(|missing| missing + usize::from(before) - usize::from(ready));
        self.changed.notify_one();
    }

    async fn until_full(
        &self,
        jobs: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let full = async {
            while self.missing.get() > 0 {
                self.changed.notified().await;
            }
        };
        tokio::select! {
            failed = jobs => failed,
            () = full => Ok(()),
        }
    }
}
