//! `ringroad console-consumer`: prints records.
//!
//! An offset is committed only once its record has been written out. Writing happens on another
//! thread, so a slow reader of the output does not stop the heartbeats.

mod args;
mod format;
mod printer;

use std::cell::RefCell;
use std::future::pending;
use std::pin::{Pin, pin};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ringroad::client::{
    self, Bookmarks, Cluster, Coordinator, Fetcher, FetcherSettings, Member, TopicPartition,
};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use crate::signals::Signals;
pub use args::Args;
use args::{Plan, Source, Start};
use printer::{Halt, Printer};

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let Plan { cluster, source, fetcher, format } = args.plan()?;
    let mut signals = Signals::listen()?;
    let printer = Arc::new(Printer::new(args, format)?);
    let bookmarks = RefCell::default();
    let mut reader = Reader {
        cluster: &cluster,
        settings: fetcher,
        bookmarks: &bookmarks,
        printer: printer.clone(),
        idle_time_max: args.idle_time_max(),
        idle_since: Instant::now(),
    };
    let mut member = None;
    let reading = async {
        match source {
            _ if args.records_max() == 0 => Err(Halt::Done),
            Source::Partition(partition, start) => reader.read_alone(partition, start).await,
            Source::Group(group, subscription, settings) => {
                let coordinator = Coordinator::new(&cluster, &group, Duration::MAX);
                reader
                    .read_as(member.insert(Member::new(coordinator, subscription, settings)))
                    .await
            }
        }
    };
    let mut outcome = tokio::select! {
        halt = reading => match halt {
            Err(Halt::Failed(error)) => Err(error),
            Ok(()) | Err(Halt::Done) => Ok(ExitCode::SUCCESS),
        },
        status = signals.next() => {
            printer.settle(&bookmarks).await;
            Ok(status)
        }
    };
    if let Some(member) = &mut member {
        let parting = part(member, bookmarks.take(), cluster.settings.timeout);
        let parted = signals.unless_stopped(parting).await.context("stopped by a signal").flatten();
        outcome =
            outcome.and_then(|status| parted.context("cannot commit offsets").map(|()| status));
    }
    eprintln!("Processed a total of {} messages", printer.count());
    if args.enable_systest_events {
        println!("shutdown_complete");
    }
    outcome
}

async fn part(member: &mut Member, last: Bookmarks, patience: Duration) -> anyhow::Result<()> {
    let committed = timeout(patience, member.commit(&last)).await;
    let committed = committed.ok().context("the coordinator is out of reach")?;
    member.leave().await;
    Ok(committed?)
}

struct Reader<'a> {
    cluster: &'a Cluster,
    settings: FetcherSettings,
    bookmarks: &'a RefCell<Bookmarks>,
    printer: Arc<Printer>,
    idle_time_max: Duration,
    idle_since: Instant,
}

impl Reader<'_> {
    async fn read_alone(&mut self, partition: TopicPartition, start: Start) -> Result<(), Halt> {
        let (cluster, settings) = (self.cluster, self.settings);
        let context = || format!("cannot read {partition}");
        let finding = cluster.retry(async || {
            let topic = cluster.find_topic(&partition.topic, settings.missing).await?;
            let (indexes, isolation) = ([partition.index], settings.limits.isolation);
            Ok(match start {
                _ if partition.index >= topic.partition_count() => Err(topic.partition_count()),
                Start::At(offset) => Ok(offset),
                Start::Edge(edge) => {
                    Ok(cluster.offsets_at(&topic, &indexes, edge.into(), isolation).await?[0])
                }
            })
        });
        let found = self.unless_idle(finding).await?.with_context(context)?;
        let offset = found.map_err(|count| {
            anyhow::anyhow!("the partitions of topic {} are 0 to {}", partition.topic, count - 1)
        })?;
        self.bookmarks.borrow_mut().insert(partition.clone(), offset.into());
        self.read(vec![partition], pin!(pending())).await
    }

    async fn read_as(&mut self, member: &mut Member) -> Result<(), Halt> {
        let bookmarks = self.bookmarks;
        loop {
            let joined = self.unless_idle(member.join()).await?;
            let (partitions, mut starts) = joined.context("cannot join the group")?;
            if !member.commits() {
                // Else every rebalance would send it back to the start, or on to the end.
                starts.extend(bookmarks.take().into_iter().filter(|it| partitions.contains(&it.0)));
            }
            bookmarks.replace(starts);
            self.read(partitions, pin!(member.attend(|| bookmarks.borrow().clone()))).await?;
            let reached = bookmarks.borrow().clone();
            self.unless_idle(member.commit(&reached)).await?.context("cannot commit offsets")?;
        }
    }

    /// Prints the partitions' records until `owning` ends.
    async fn read(
        &mut self,
        partitions: Vec<TopicPartition>,
        mut owning: Pin<&mut impl Future<Output = Result<(), client::Error>>>,
    ) -> Result<(), Halt> {
        let mut fetcher = Fetcher::new(self.cluster, self.settings, partitions, self.bookmarks);
        let mut ended = None;
        while ended.is_none() {
            let deliveries = tokio::select! {
                biased;
                end = &mut owning => {
                    ended = Some(end);
                    break;
                }
                got = self.unless_idle(fetcher.next()) => got?.map_err(anyhow::Error::from)?,
            };
            let (printer, before) = (self.printer.clone(), self.printer.count());
            let mut printing = spawn_blocking(move || printer.print(deliveries));
            let printed = tokio::select! {
                printed = &mut printing => printed,
                end = &mut owning => {
                    ended = Some(end);
                    printing.await
                }
            };
            self.printer.move_on(self.bookmarks);
            printed.map_err(anyhow::Error::from)??;
            if self.printer.count() > before {
                self.idle_since = Instant::now();
            }
        }
        Ok(ended.transpose().map(drop).context("cannot stay in the group")?)
    }

    async fn unless_idle<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let left = self.idle_time_max.saturating_sub(self.idle_since.elapsed());
        timeout(left, work).await.map_err(|_| {
            eprintln!("No message came within {} ms.", self.idle_time_max.as_millis());
            Halt::Done
        })
    }
}
