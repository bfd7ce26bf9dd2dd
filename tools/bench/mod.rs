//! `ringroad bench`: a load tool that speaks only Kafka's protocol. `docs/bench.md` is its manual.
//!
//! This file takes a run from claiming its topic to giving it back, whatever happens in between.

mod args;
mod checker;
mod clock;
mod consumer;
mod group;
mod load;
mod meter;
mod page;
mod payload;
mod producer;
mod progress;
mod report;
mod timeline;
mod topic;
mod worker;

#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use ringroad::client::{self, Cluster};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::files;
use crate::scripts::client_settings;
use crate::signals::Signals;
pub use args::Args;
use args::Mode;
use clock::Ending;
use group::Groups;
use load::Load;
use report::Report;
pub use report::{BUSY_CPU_SHARE, table};
use topic::Claim;
use worker::{Failure, Target};

const EXIT_USAGE: u8 = 2;
const EXIT_FINDING: u8 = 3;
/// What a shell reports for a command that Ctrl-C ended.
const EXIT_INTERRUPTED: u8 = 130;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Err(error) = args.check() {
        eprintln!("error: {error:#}");
        return Ok(EXIT_USAGE.into());
    }
    // The usual soft limit of 1,024 files is less than --connections allows.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let runtime = crate::runtime()?;
    runtime.block_on(with_topic(&args))
}

async fn with_topic(args: &Args) -> anyhow::Result<ExitCode> {
    let settings = client_settings(args.command_config.as_deref(), "ringroad-bench", args.timeout)?;
    let cluster = Cluster { bootstrap: args.bootstrap_server.clone(), settings };
    // Without retries: a mistyped address should fail at once.
    cluster.connect_to_any().await?;

    // From here on a signal waits its turn, so that none can leave the topic behind.
    let mut signals = Signals::listen()?;
    let claim = Claim::make(args, &cluster).await?;
    let outcome = with_groups(args, &cluster, &claim, &mut signals).await;

    if args.keep_topic {
        return outcome;
    }
    release(&format!("topic {}", claim.name), claim.release(&cluster), &mut signals, outcome).await
}

async fn with_groups(
    args: &Args,
    cluster: &Cluster,
    claim: &Claim,
    signals: &mut Signals,
) -> anyhow::Result<ExitCode> {
    let claiming = async {
        let target = ready_target(args, cluster, claim).await?;
        Groups::claim(args, &target).await.map(|groups| (target, groups))
    };
    let Some(claimed) = signals.unless_stopped(claiming).await else {
        return Ok(EXIT_INTERRUPTED.into());
    };
    let (target, mut groups) = claimed?;
    let outcome = measure(args, &target, &mut groups, signals).await;
    release("the run's groups", groups.release(&target), signals, outcome).await
}

/// Gives back what the run has claimed. Failing at that spoils only a run that had gone well.
async fn release(
    what: &str,
    deleting: impl Future<Output = Result<(), client::Error>>,
    signals: &mut Signals,
    outcome: anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let deleting = progress::showing(deleting, || format!("deleting {what}"));
    let left_behind = match signals.unless_stopped(deleting).await {
        Some(Ok(())) => return outcome,
        Some(Err(error)) => anyhow!(error),
        None => anyhow!("stopped by a signal"),
    };
    spoil(outcome, &format!("{what} may be left behind: {left_behind}"))
}

/// Reports a late error, which leaves a worse outcome as it is.
fn spoil(outcome: anyhow::Result<ExitCode>, error: &str) -> anyhow::Result<ExitCode> {
    eprintln!("error: {error}");
    outcome.map(|code| if code == ExitCode::SUCCESS { ExitCode::FAILURE } else { code })
}

async fn measure(
    args: &Args,
    target: &Target,
    groups: &mut Groups,
    signals: &mut Signals,
) -> anyhow::Result<ExitCode> {
    let preparing = async {
        progress::showing(groups.settle(args.timeout), || "joining".to_owned()).await?;
        Load::prepare(args, target).await
    };
    let Some(prepared) = signals.unless_stopped(preparing).await else {
        return Ok(EXIT_INTERRUPTED.into());
    };
    let (load, mut crew) = prepared?;

    let running =
        progress::showing(load.run(&mut crew, groups), progress::pace("measuring", &load));
    let mut outcome = signals.unless_stopped(running).await;
    match outcome {
        Some(Ok(())) => {}
        Some(Err(_)) => load.abandon(&mut crew, Ending::Error),
        None => load.abandon(&mut crew, Ending::Interrupt),
    }
    let mut report = Report::new(&load, groups.summary());

    // A broker that has lost records may well refuse the next ones, so a refusal is no reason
    // not to look.
    let out_of_reach =
        matches!(&outcome, Some(Err(Failure::Client(error))) if error.is_retriable());
    if args.verify && outcome.is_some() && !out_of_reach {
        let verifying = progress::showing(load.verify(&crew), || "verifying".to_owned());
        match signals.unless_stopped(verifying).await {
            Some(Ok(verdict)) => report.verify = Some(verdict),
            Some(Err(failure)) => outcome = outcome.map(|first| first.and(Err(failure))),
            None => outcome = None,
        }
    }
    let concluded = conclude(args, &report, outcome);
    let Some(path) = &args.html else { return concluded };
    match page::render(&report, &load).and_then(|page| files::write(path, &page)) {
        Ok(()) => concluded,
        Err(error) => spoil(concluded, &format!("{error:#}")),
    }
}

/// Waits for the topic to show in the metadata, and fills a new one that is to be consumed.
async fn ready_target(args: &Args, cluster: &Cluster, claim: &Claim) -> anyhow::Result<Target> {
    let name = &claim.name;
    let led = async || {
        let topic = cluster.topic(name).await?;
        (0..topic.partition_count()).try_for_each(|partition| topic.leader(partition).map(drop))?;
        Ok(topic)
    };
    let topic = cluster.retry(led).await.with_context(|| format!("topic {name} is not ready"))?;
    let target = Target { cluster: cluster.clone(), name: name.clone(), topic, retries: 0.into() };
    if args.mode == Mode::Consume && claim.created.is_some() {
        let args = args.for_filling();
        let (load, mut crew) = Load::prepare(&args, &target).await?;
        let no_groups = &mut Groups::default();
        let filling =
            progress::showing(load.run(&mut crew, no_groups), progress::pace("filling", &load));
        filling.await.with_context(|| format!("cannot fill topic {name}"))?;
    }
    Ok(target)
}

/// Prints the report and chooses the exit status. No `outcome` means that a signal came.
fn conclude(
    args: &Args,
    report: &Report,
    outcome: Option<Result<(), Failure>>,
) -> anyhow::Result<ExitCode> {
    match args.json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(report)?)?,
        false => write!(io::stdout(), "{report}")?,
    }
    if report.verify.as_ref().is_some_and(|verdict| !verdict.passed) {
        if let Some(Err(failure)) = outcome {
            eprintln!("error: {failure}");
        }
        return Ok(EXIT_FINDING.into());
    }
    match outcome {
        Some(outcome) => Ok(outcome.map(|()| ExitCode::SUCCESS)?),
        None => Ok(EXIT_INTERRUPTED.into()),
    }
}
