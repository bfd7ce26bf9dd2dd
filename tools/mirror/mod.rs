//! `ringroad mirror`: copies topics, their settings and group offsets from one cluster to another.
//! `docs/mirror.md` is its manual.
//!
//! It keeps nothing on its own disk: where to go on is read from the target. On one thread, the
//! survey finds and prepares topics, the router deals their partitions out to lanes, and each lane
//! copies from one source broker to one target broker.

mod access;
mod committed;
mod groups;
mod lane;
mod ledger;
mod resume;
mod router;
mod settings;
mod state;
mod status;
mod survey;
mod write;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kafka_protocol::messages::MetadataRequest;
use regex::bytes::Regex;
use ringroad::client::{Address, Cluster, Error};
use ringroad::compile_pattern;
use ringroad::wire::own::mirror::MirrorAppendRequest;
use tokio::task::LocalSet;
use tokio::time::sleep;
use tracing::Level;

use crate::admin::Admin;
use crate::scripts::client_settings;
use crate::scripts::flags::topic_pattern;
use crate::signals::Signals;
use groups::Groups;
use ledger::Ledger;
use router::Router;
use state::{Mirror, Side, TargetKind};
use status::Status;

const TIME_MIN: Duration = Duration::from_millis(10);
const TIME_MAX: Duration = Duration::from_secs(3600);
const END_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Brokers of the cluster to copy from, separated by commas
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    source: Vec<Address>,
    /// Brokers of the cluster to copy to, separated by commas
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    target: Vec<Address>,
    /// A file of client settings for the source, for TLS and SASL
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
    /// The same for the target
    #[arg(long, value_name = "FILE")]
    target_config: Option<PathBuf>,
    /// At the start, copy every ACL, and list the SCRAM users to make again
    #[arg(long)]
    acls: bool,
    /// At the start, copy every quota, and list those users too
    #[arg(long)]
    quotas: bool,
    /// The topics to copy, now or later. It must match a whole name; a comma means |
    #[arg(long, value_name = "REGEX", value_parser = topic_pattern)]
    topics: Regex,
    /// The groups whose offsets are copied into ringroad. '' copies none
    #[arg(long, value_name = "REGEX", value_parser = compile_pattern, default_value = ".*")]
    groups: Regex,
    /// A setting that every copy gets, whatever the source has. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = settings::parse)]
    config: Vec<(String, String)>,
    /// For the topics that it creates [default: the source's, or as many as there are brokers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Stop once all that the source held at the start is copied
    #[arg(long)]
    until_caught_up: bool,
    /// How often to look for new topics and settings, copy group offsets, and print the lag
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    interval: Duration,
    /// How long to wait for a reply, and for both clusters at the start
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((TIME_MIN..=TIME_MAX).contains(&duration), "it must be from 10ms to 1h");
    Ok(duration)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let notes = tracing_subscriber::fmt().with_max_level(Level::INFO).with_target(false);
    notes.with_writer(std::io::stderr).log_internal_errors(false).init();
    let runtime = crate::runtime()?;
    LocalSet::new().block_on(&runtime, async {
        let mirror = Rc::new(connect(args).await?);
        copy(&mirror).await
    })
}

async fn connect(args: Args) -> anyhow::Result<Mirror> {
    let cluster = |bootstrap: &[Address], file: &Option<PathBuf>| {
        let settings = client_settings(file.as_deref(), "ringroad-mirror", args.timeout)?;
        anyhow::Ok(Cluster { bootstrap: bootstrap.to_vec(), settings })
    };
    let source = cluster(&args.source, &args.source_config)?;
    let target = cluster(&args.target, &args.target_config)?;
    let (source_id, _) = source.retry(|| greet(&source)).await.context("the source")?;
    let (target_id, kind) = target.retry(|| greet(&target)).await.context("the target")?;
    ensure!(
        source_id != target_id,
        "the source and the target are the same cluster: both have the id {source_id:?}"
    );
    tracing::info!(
        "copying from cluster {source_id:?} to {target_id:?}, {}",
        match kind {
            TargetKind::Ringroad => "exactly once and at the same offsets",
            TargetKind::Kafka => "at least once, at new offsets and without group offsets",
        }
    );
    access::copy(&args, &Admin::new(source.clone()), &Admin::new(target.clone())).await?;
    Ok(Mirror::new(args, Side::new(source), Side::new(target), source_id, kind))
}

/// A cluster's id, and what it would be as a target.
async fn greet(cluster: &Cluster) -> Result<(String, TargetKind), Error> {
    let mut connection = cluster.connect_to_any().await?;
    let reply = connection.call(&MetadataRequest::default().with_topics(Some(Vec::new()))).await?;
    let kind = match connection.version::<MirrorAppendRequest>() {
        Ok(_) => TargetKind::Ringroad,
        Err(_) => TargetKind::Kafka,
    };
    Ok((reply.cluster_id.ok_or(Error::Omitted("the cluster's id"))?.to_string(), kind))
}

async fn copy(mirror: &Rc<Mirror>) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let (mut router, mut status) = (Router::default(), Status::new());
    let (mut groups, mut ledger) = (Groups::default(), Ledger::default());
    let keep_offsets = async {
        match mirror.kind {
            TargetKind::Ringroad => groups.keep_copying(mirror).await,
            TargetKind::Kafka => ledger.keep_saving(mirror).await,
        }
    };
    let outcome = tokio::select! {
        error = survey::keep_surveying(mirror) => Err(error.into()),
        never = router.keep_routing(mirror) => match never {},
        never = keep_offsets => match never {},
        never = status.keep_printing(mirror) => match never {},
        ended = await_end(mirror) => ended.map(|()| ExitCode::SUCCESS),
        // Only a mirror that was asked to finish something has failed by being stopped.
        code = signals.next() => {
            Ok(if mirror.args.until_caught_up { code } else { ExitCode::SUCCESS })
        }
    };

    let finish = async {
        router.finish(mirror).await;
        let target = mirror.target.admin().cluster;
        match mirror.kind {
            TargetKind::Ringroad => {
                target.retry(|| groups.copy(mirror)).await.context("cannot copy group offsets")
            }
            TargetKind::Kafka => ledger.save(mirror).await.context("cannot save its progress"),
        }
    };
    let finished = signals.unless_stopped(finish).await;
    status.print(mirror);
    let code = outcome?;
    finished.context("it was stopped before it had stored the last offsets")??;
    ensure!(!mirror.is_incomplete.get(), "not everything was copied: see the errors above");
    Ok(code)
}

/// Returns once there is nothing more to do.
async fn await_end(mirror: &Mirror) -> anyhow::Result<()> {
    loop {
        sleep(END_CHECK_INTERVAL).await;
        if !mirror.is_surveyed.get() {
            continue;
        }
        let is_over = match (mirror.topics.borrow().is_empty(), mirror.args.until_caught_up) {
            (true, true) => bail!("no topic at the source matches --topics"),
            (true, false) => false,
            (false, true) => mirror.partitions().iter().all(|it| it.progress.get().is_caught_up()),
            (false, false) => mirror.topics.borrow().values().all(|it| it.pair.is_stopped.get()),
        };
        if is_over {
            return Ok(());
        }
    }
}
