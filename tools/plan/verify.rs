//! `--verify`: runs the planned load on a real cluster, in topics of its own.

use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use ringroad::client::{Address, Cluster};
use serde::Serialize;

use super::answer::Answer;
use super::hardware::Hardware;
use super::load::{self, Flow, Report};
use super::model::{self, Model, Resource, Supply};
use super::quantity::{round_up, show, size};
use super::workload::Topic;
use super::{probe, stop};
use crate::bench::BUSY_CPU_SHARE;

/// Each is a process.
const TOPICS_MAX: usize = 32;
/// Producers for a topic, and members of each of its groups.
const CONNECTIONS_MAX: u64 = 64;
const IN_FLIGHT_MAX: u64 = 1024;
/// Bench stamps each record that is to be read.
const RECORD_BYTES_MIN: f64 = 28.0;
/// The load is carried if this much of it is.
const CARRIED_SHARE: f64 = 0.95;
/// Or if all of it is done this soon after the end: a slow topic has too few records for a rate.
const LATENESS_MAX: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Checking the plan")]
pub struct VerifyFlags {
    /// Run the planned peak on a real cluster, in topics that are then deleted
    #[arg(long, requires = "bootstrap_server")]
    pub verify: bool,
    /// Brokers to start from, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', requires = "verify")]
    bootstrap_server: Vec<Address>,
    /// A file of client settings, for TLS and SASL
    #[arg(long, value_name = "FILE", requires = "verify")]
    command_config: Option<std::path::PathBuf>,
    /// Then saturate the cluster, to measure its ceiling
    #[arg(long, requires = "verify")]
    flat_out: bool,
    /// How long each run lasts
    #[arg(long, value_name = "TIME", default_value = "10s", requires = "verify")]
    #[arg(value_parser = probe::duration::<86_400>)]
    duration: Duration,
    /// End a run once it has written this much, before replication
    #[arg(long, value_name = "SIZE", default_value = "10GB", requires = "verify")]
    #[arg(value_parser = size)]
    max_bytes: f64,
}

#[derive(Debug, Serialize)]
pub struct Verification {
    /// Whether the cluster carried the planned peak.
    pub passed: bool,
    /// The cluster's own count, which the predicted ceiling is for.
    pub brokers: u64,
    pub topics: Vec<Carried>,
    pub predicted_ceiling_bytes_per_second: Option<f64>,
    pub predicted_bottleneck: Option<Resource>,
    pub measured_ceiling_bytes_per_second: Option<f64>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Carried {
    name: String,
    predicted_bytes_per_second: f64,
    measured_bytes_per_second: f64,
    produce_p99_ms: Option<f64>,
}

pub fn run(
    flags: &VerifyFlags,
    answer: &Answer,
    hardware: &Hardware,
) -> anyhow::Result<Verification> {
    let mut workload = answer.workload.clone();
    ensure!(workload.topics.len() <= TOPICS_MAX, "--verify runs {TOPICS_MAX} topics at most");
    let brokers = count_brokers(flags)?;
    let replicas = workload.replicas_max();
    ensure!(
        brokers >= replicas.into(),
        "the cluster has {}, too few for replication-factor {replicas}",
        show::counted(brokers, "broker")
    );
    for (topic, plan) in workload.topics.iter_mut().zip(&answer.topics) {
        topic.partitions = Some(plan.partitions.try_into().context("too many partitions")?);
        // Bench is not the client that the plan describes.
        topic.given_client_rate = None;
    }
    let limits = Model { workload: &workload, hardware }.limits(Supply::flat_out(brokers));
    let predicted = model::ceiling(&limits);

    stop::listen()?;
    let topics = &workload.topics;
    let mut notes = Vec::new();
    let mut load = |what: &'static str, pace: &dyn Fn(&Topic) -> String| {
        let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        line.set_message(format!("running {what}"));
        let share = |topic: &Topic| topic.peak / answer.peak_bytes_per_second;
        let loads =
            topics.iter().map(|it| format!("{} {}", bench_flags(flags, it, share(it)), pace(it)));
        let addresses: Vec<_> = flags.bootstrap_server.iter().map(Address::to_string).collect();
        let tick = || {
            line.tick();
            Ok(())
        };
        let reports = load::run(
            &addresses.join(","),
            flags.command_config.as_deref(),
            &loads.collect::<Vec<_>>(),
            tick,
        )?;
        if reports.iter().any(|report| report.load_cpu_share > BUSY_CPU_SHARE) {
            notes
                .push(format!("Running {what} filled a core here, which may have been the limit."));
        }
        anyhow::Ok(reports)
    };

    let reports =
        load("the planned peak", &|topic| format!("--rate {}", records_per_second(topic)))?;
    let carried = topics.iter().zip(&reports).map(|(topic, report)| {
        let records = sustained(topic, report, |flow| flow.records_per_second);
        Carried {
            name: topic.name.clone(),
            predicted_bytes_per_second: topic.peak,
            measured_bytes_per_second: records * record_bytes(topic) * topic.compression,
            produce_p99_ms: report
                .produce
                .as_ref()
                .and_then(|it| Some(it.latency_ms.as_ref()?.p99)),
        }
    });
    let carried: Vec<_> = carried.collect();
    let passed = carried.iter().zip(&reports).all(|(it, report)| {
        it.measured_bytes_per_second >= it.predicted_bytes_per_second * CARRIED_SHARE
            || kept_up(report, flags.duration)
    });
    let mut measured = None;
    if flags.flat_out {
        let reports = load("flat out", &|_| String::new())?;
        let each = topics.iter().zip(&reports).map(|(topic, report)| {
            sustained(topic, report, |flow| flow.bytes_per_second) * topic.compression
        });
        measured = Some(each.sum());
    }

    if brokers != answer.brokers {
        notes.push(format!(
            "The plan is for {}; the cluster has {brokers}.",
            show::counted(answer.brokers, "broker")
        ));
    }
    if !flags.flat_out {
        notes.push("Add --flat-out to measure the ceiling too.".to_owned());
    } else if topics.len() > 1 {
        notes.push("Flat out, the topics do not keep to their planned shares.".to_owned());
    }
    notes.push(format!(
        "The cluster {} the planned peak.",
        if passed { "carried" } else { "did NOT carry" }
    ));
    Ok(Verification {
        passed,
        brokers,
        topics: carried,
        predicted_ceiling_bytes_per_second: predicted.map(|(_, most)| most),
        predicted_bottleneck: predicted.map(|(resource, _)| resource),
        measured_ceiling_bytes_per_second: measured,
        notes,
    })
}

fn count_brokers(flags: &VerifyFlags) -> anyhow::Result<u64> {
    let settings =
        crate::scripts::client_settings(flags.command_config.as_deref(), "ringroad-plan", TIMEOUT)?;
    let cluster = Cluster { bootstrap: flags.bootstrap_server.clone(), settings };
    let runtime = crate::runtime()?;
    Ok(runtime.block_on(cluster.brokers())?.len() as u64)
}

/// Records are sent plain, at the size that they would have after compression.
fn record_bytes(topic: &Topic) -> f64 {
    (topic.message_bytes / topic.compression).round().max(RECORD_BYTES_MIN)
}

fn records_per_second(topic: &Topic) -> u64 {
    round_up(topic.peak / topic.compression / record_bytes(topic)).max(1)
}

fn bench_flags(flags: &VerifyFlags, topic: &Topic, share: f64) -> String {
    let partitions = topic.partitions.unwrap_or(1);
    let mut words = format!(
        "--partitions {partitions} --replication-factor {} --connections {} --record-size {} \
         --batch-size {:.0} --fetch-size {:.0} --duration {}ms --warm-up {}ms --max-bytes {:.0}",
        topic.replicas,
        u64::from(partitions).min(CONNECTIONS_MAX),
        record_bytes(topic),
        topic.batch_bytes,
        topic.fetch_bytes,
        flags.duration.as_millis(),
        flags.duration.as_millis() / 5,
        (flags.max_bytes * share).max(1.0),
    );
    if topic.replicas == 1 {
        words += " --topic-config min.insync.replicas=1";
    }
    if topic.syncs {
        // As in the model, each batch has a sync to itself.
        let in_flight = u64::from(partitions).div_ceil(CONNECTIONS_MAX).min(IN_FLIGHT_MAX);
        words += &format!(" --topic-config flush.messages=1 --in-flight {in_flight}");
    }
    match topic.groups {
        0 => words,
        // One reader needs no group, and so no wait for it to form.
        1 => words + " --mode end-to-end",
        groups => words + &format!(" --mode end-to-end --groups {groups}"),
    }
}

fn kept_up(report: &Report, duration: Duration) -> bool {
    let mut flows = report.produce.iter().chain(&report.consume);
    report.ended_by == "duration"
        && report.overdue_records == 0
        && flows.all(|flow| flow.seconds <= (duration + LATENESS_MAX).as_secs_f64())
}

/// What was both written and read by every group.
fn sustained(topic: &Topic, report: &Report, pace: impl Fn(&Flow) -> f64) -> f64 {
    let read = report.consume.as_ref().map(|flow| pace(flow) / f64::from(topic.groups));
    report.produce.as_ref().map_or(0.0, pace).min(read.unwrap_or(f64::INFINITY))
}

impl Verification {
    /// The table, with its header first.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let row =
            |name: String, predicted: Option<f64>, measured: Option<f64>, p99: Option<f64>| {
                let ratio =
                    predicted.zip(measured).map(|(predicted, it)| show::percent(it / predicted));
                let p99 = p99.map(|ms| show::time(ms / 1e3));
                let cells =
                    [Some(name), predicted.map(show::rate), measured.map(show::rate), ratio, p99];
                cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec()
            };
        let header = ["", "predicted", "measured", "measured ÷ predicted", "produce p99"];
        let mut rows = vec![header.map(str::to_owned).to_vec()];
        for topic in &self.topics {
            let (planned, got) =
                (topic.predicted_bytes_per_second, topic.measured_bytes_per_second);
            rows.push(row(
                format!("peak, {}", topic.name),
                Some(planned),
                Some(got),
                topic.produce_p99_ms,
            ));
        }
        let mut name = format!("ceiling of {}, no margins", show::counted(self.brokers, "broker"));
        name.extend(self.predicted_bottleneck.map(|resource| format!(" ({})", resource.name())));
        let (predicted, measured) =
            (self.predicted_ceiling_bytes_per_second, self.measured_ceiling_bytes_per_second);
        rows.push(row(name, predicted, measured, None));
        rows
    }
}
