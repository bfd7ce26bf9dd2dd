//! The `ringroad` command line.

mod admin;
mod balance;
mod bench;
mod dump_log;
mod files;
mod html;
mod local_cluster;
mod mirror;
mod plan;
mod recover_quorum;
mod repair_log;
mod scripts;
mod serve;
mod signals;
mod top;
mod tune;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use scripts::Script;

/// A Kafka-compatible log broker for Linux.
#[derive(Parser)]
#[command(name = "ringroad", version)]
enum Command {
    /// Run a node, or a local cluster to try
    Serve(serve::Args),
    #[command(flatten)]
    Script(Script),
    /// Show each broker's load and the moves that would even it out, or make them
    Balance(balance::Args),
    /// Move everything off a broker, live or dead
    Decommission(balance::decommission::Args),
    /// Watch brokers, cores, hot partitions and consumer lag
    Top(top::Args),
    /// Load a ringroad or Kafka cluster, and report throughput and latency
    Bench(bench::Args),
    /// Size a cluster for a workload, and measure the hardware for it
    Plan(Box<plan::Args>),
    /// Check this host's kernel settings, and change them with --apply
    Tune(tune::Args),
    /// Copy topics and group offsets between clusters, or migrate from Kafka
    Mirror(mirror::Args),
    /// Print and verify segment and index files
    DumpLog(dump_log::Args),
    /// Cut a stopped node's damaged partition back to its last good record
    RepairLog(repair_log::Args),
    /// Make a stopped controller the only voter, after most of them are lost
    RecoverQuorum(recover_quorum::Args),
    /// Print a script that lets a shell complete these commands and their flags
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    ManPages { folder: PathBuf },
}

fn main() -> ExitCode {
    let name = std::env::args_os().nth(1).unwrap_or_default();
    let command = match Command::try_parse() {
        Ok(command) => command,
        // Kafka's scripts answer bad flags with status 1.
        Err(error) if error.use_stderr() && Script::has_subcommand(&name.to_string_lossy()) => {
            match scripts::flags::advice(&error) {
                Some(advice) => eprintln!("error: {advice}"),
                None => drop(error.print()),
            }
            return ExitCode::FAILURE;
        }
        Err(error) => error.exit(),
    };
    let outcome = match command {
        Command::Serve(args) => serve::run(args),
        Command::Script(script) => scripts::run(script),
        Command::Balance(args) => balance::run(args),
        Command::Decommission(args) => balance::decommission::run(args),
        Command::Top(args) => top::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Plan(args) => plan::run(*args),
        Command::Tune(args) => tune::run(args),
        Command::Mirror(args) => mirror::run(args),
        Command::DumpLog(args) => dump_log::run(args),
        Command::RepairLog(args) => repair_log::run(args),
        Command::RecoverQuorum(args) => recover_quorum::run(args),
        Command::Completions { shell } => completions(shell),
        Command::ManPages { folder } => man_pages(&folder),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // Gathered first, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ringroad", &mut script);
    scripts::output::say(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}

fn man_pages(folder: &Path) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Command::command(), folder))
        .with_context(|| format!("cannot write in {folder:?}"))?;
    Ok(ExitCode::SUCCESS)
}

/// A tool does all its waiting on the thread that calls it.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
