//! `ringroad serve`.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::anyhow;
use ringroad::server::Ready;
use ringroad::{config, server};
use tracing::Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::local_cluster;

#[derive(clap::Args)]
pub struct Args {
    /// A Kafka server.properties. Without one: 127.0.0.1:9092, and data in ./ringroad-data
    #[arg(value_name = "server.properties")]
    properties: Option<PathBuf>,
    /// Set a property, over the file's value. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Run a cluster of this many nodes on this machine, on ports from 9092 up
    #[arg(long, value_name = "COUNT", conflicts_with = "properties")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: Option<u16>,
    /// Stop when this process ends
    #[arg(long, hide = true, value_parser = clap::value_parser!(i32).range(1..))]
    child_of: Option<i32>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(count) = args.nodes {
        return local_cluster::run(count, &args.overrides);
    }
    args.child_of.map(local_cluster::follow_parent).transpose()?;
    let chosen = filter_fn(config::loggers::is_enabled);
    let to_stderr = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    to_stderr.log_internal_errors(false).with_max_level(Level::TRACE).finish().with(chosen).init();

    // These errors state their causes themselves.
    let loaded =
        config::load(args.properties.as_deref(), &args.overrides).map_err(|e| anyhow!("{e}"))?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    server::run(loaded.config, announce).map_err(|error| anyhow!("{error}"))?;
    Ok(ExitCode::SUCCESS)
}

fn announce(ready: &Ready) {
    let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(", ");
    let listeners = list(&mut ready.endpoints.iter().map(|at| match at.host.contains(':') {
        true => format!("{}://[{}]:{}", at.listener, at.host, at.port),
        false => format!("{}://{}:{}", at.listener, at.host, at.port),
    }));
    let cores = match ready.cpus.len() {
        0 => "none, since it is only a controller".to_owned(),
        count => format!("{count} (CPU {})", list(&mut ready.cpus.iter().map(usize::to_string))),
    };
    let folders = list(&mut ready.folders.iter().map(|folder| folder.display().to_string()));
    let http = ready.http.map_or(String::new(), |at| format!("  metrics:   http://{at}/metrics\n"));
    let text = format!(
        "ringroad {} is ready\n  node:      {} of cluster {}\n  listeners: {listeners}\n  \
         cores:     {cores}\n  data:      {folders}\n{http}",
        env!("CARGO_PKG_VERSION"),
        ready.node,
        ready.cluster,
    );
    // A closed standard output is no reason to stop serving.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// Starts a node that ends with this process. It has a process group of its own, so that Ctrl-C
/// reaches only this one.
pub fn child_command(settings: &[String]) -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--child-of", &std::process::id().to_string()]);
    command.args(settings.iter().flat_map(|setting| ["--override", setting]));
    command.process_group(0).stdin(Stdio::null());
    Ok(command)
}
