//! Runs `ringroad bench` as child processes. It has one thread, so several loads need several.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use super::stop;

pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What is needed of bench's JSON.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub ended_by: String,
    pub overdue_records: u64,
    pub load_cpu_share: f64,
    pub produce: Option<Flow>,
    pub consume: Option<Flow>,
}

#[derive(Debug, Deserialize)]
pub struct Flow {
    pub started_unix_us: u64,
    pub seconds: f64,
    pub requests: u64,
    pub records: u64,
    pub bytes: u64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
    pub latency_ms: Option<Latency>,
}

#[derive(Debug, Deserialize)]
pub struct Latency {
    pub mean: f64,
    pub p99: f64,
}

/// Dropping it ends the run, and waits until it has deleted its topic.
struct Bench(Option<Child>);

impl Drop for Bench {
    fn drop(&mut self) {
        let Some(mut child) = self.0.take() else { return };
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(&child), Signal::TERM);
        }
        if let Ok(output) = child.wait_with_output() {
            eprint!("{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}

/// Runs one bench for each line of flags, side by side, and calls `tick` while they last.
pub fn run(
    bootstrap: &str,
    command_config: Option<&std::path::Path>,
    loads: &[String],
    mut tick: impl FnMut() -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Report>> {
    let mut running = Vec::new();
    for flags in loads {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bench", "--json", "--bootstrap-server", bootstrap]);
        if let Some(file) = command_config {
            command.arg("--command-config").arg(file);
        }
        // In a group of its own: to a bench, a second signal means leaving its topic behind.
        command.args(flags.split_whitespace()).process_group(0).stdin(Stdio::null());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        running.push(Bench(Some(child.context("cannot start ringroad bench")?)));
    }
    let mut reports: Vec<_> = loads.iter().map(|_| None).collect();
    while reports.iter().any(Option::is_none) {
        thread::sleep(POLL_INTERVAL);
        stop::check()?;
        for (bench, report) in running.iter_mut().zip(&mut reports) {
            let ended = bench.0.take_if(|child| !matches!(child.try_wait(), Ok(None)));
            let Some(child) = ended else { continue };
            let output = child.wait_with_output()?;
            let complaint = String::from_utf8_lossy(&output.stderr);
            let complaint = complaint.trim().trim_start_matches("error: ");
            ensure!(output.status.success(), "the load failed: {complaint}");
            *report = Some(serde_json::from_slice(&output.stdout)?);
        }
        tick()?;
    }
    Ok(reports.into_iter().flatten().collect())
}
