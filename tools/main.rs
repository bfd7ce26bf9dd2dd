//! The `ringroad` command line.

mod bench;
mod dump_log;
mod local_cluster;
mod repair_log;
mod serve;

use std::process::ExitCode;

use clap::Parser;

/// A Kafka-compatible log broker for Linux.
#[derive(Parser)]
#[command(name = "ringroad", version)]
enum Command {
    /// Run a node, or a local cluster to try
    Serve(serve::Args),
    /// Load a ringroad or Kafka cluster, and report throughput and latency
    Bench(bench::Args),
    /// Print and verify segment and index files
    DumpLog(dump_log::Args),
    /// Cut a stopped node's damaged partition back to its last good record
    RepairLog(repair_log::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Bench(args) => bench::run(args),
        Command::DumpLog(args) => dump_log::run(args),
        Command::RepairLog(args) => repair_log::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
