//! The commands that stand in for Kafka's `bin/*.sh` scripts, with their flags and their output.
//! They speak only Kafka's protocol. `docs/commands.md` is their manual.

mod console_consumer;
mod console_producer;
mod consumer_groups;
mod properties;
mod time;

use std::process::ExitCode;

use tracing::Level;

#[derive(clap::Subcommand)]
pub enum Script {
    /// Write lines of standard input to a topic
    #[command(version, infer_long_args = true)]
    ConsoleProducer(Box<console_producer::Args>),
    /// Print a topic's records
    #[command(version, infer_long_args = true)]
    ConsoleConsumer(Box<console_consumer::Args>),
    /// List, describe and delete consumer groups, and reset their offsets
    #[command(version, infer_long_args = true)]
    ConsumerGroups(Box<consumer_groups::Args>),
}

pub fn run(script: Script) -> anyhow::Result<ExitCode> {
    let warnings = tracing_subscriber::fmt().with_max_level(Level::WARN).with_target(false);
    warnings.without_time().with_writer(std::io::stderr).log_internal_errors(false).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match script {
            Script::ConsoleProducer(args) => console_producer::run(&args).await,
            Script::ConsoleConsumer(args) => console_consumer::run(&args).await,
            Script::ConsumerGroups(args) => consumer_groups::run(&args).await,
        }
    });
    // A thread may still be blocked on standard input or output.
    runtime.shutdown_background();
    outcome
}
