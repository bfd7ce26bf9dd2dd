//! The commands that stand in for Kafka's `bin/*.sh` scripts, with their flags and their output.
//! They speak only Kafka's protocol. `docs/commands.md` is their manual.

mod acls;
mod cluster;
mod configs;
mod console_consumer;
mod console_producer;
mod consumer_groups;
mod delete_records;
mod files;
pub mod flags;
mod get_offsets;
mod leader_election;
mod log_dirs;
mod metadata_quorum;
pub mod output;
mod properties;
mod reassign_partitions;
mod time;
mod topics;
mod transactions;

use std::process::ExitCode;

use output::in_javas_words;
pub use properties::client_settings;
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
    /// Create, list, describe, grow and delete topics
    #[command(version, infer_long_args = true)]
    Topics(Box<topics::Args>),
    /// Show and change the settings of topics and brokers, log levels, users and quotas
    #[command(version, infer_long_args = true)]
    Configs(Box<configs::Args>),
    /// List, add and remove access rules
    #[command(version, infer_long_args = true)]
    Acls(Box<acls::Args>),
    /// Plan, start, follow and cancel moves of replicas
    #[command(version, infer_long_args = true)]
    ReassignPartitions(Box<reassign_partitions::Args>),
    /// Hand partitions back to their preferred leaders, or elect unclean ones
    #[command(version, infer_long_args = true)]
    LeaderElection(Box<leader_election::Args>),
    /// Show brokers' data folders and the replicas in them
    #[command(version, infer_long_args = true)]
    LogDirs(Box<log_dirs::Args>),
    /// Delete the oldest records of partitions
    #[command(version, infer_long_args = true)]
    DeleteRecords(Box<delete_records::Args>),
    /// Print partitions' first or last offsets, or those at a time
    #[command(version, infer_long_args = true)]
    GetOffsets(Box<get_offsets::Args>),
    /// Show, add and remove controllers
    #[command(version, infer_long_args = true)]
    MetadataQuorum(Box<metadata_quorum::Args>),
    /// Show the cluster's id and brokers, or unregister a broker
    #[command(version, infer_long_args = true)]
    Cluster(Box<cluster::Args>),
    /// List and describe transactions, and find and abort hanging ones
    #[command(version, infer_long_args = true)]
    Transactions(Box<transactions::Args>),
}

pub fn run(script: Script) -> anyhow::Result<ExitCode> {
    let warnings = tracing_subscriber::fmt().with_max_level(Level::WARN).with_target(false);
    warnings.without_time().with_writer(std::io::stderr).log_internal_errors(false).init();
    let runtime = crate::runtime()?;
    let outcome = runtime.block_on(async {
        match script {
            Script::ConsoleProducer(args) => console_producer::run(&args).await,
            Script::ConsoleConsumer(args) => console_consumer::run(&args).await,
            Script::ConsumerGroups(args) => consumer_groups::run(&args).await,
            Script::Topics(args) => topics::run(&args).await.map_err(in_javas_words),
            Script::Configs(args) => configs::run(&args).await.map_err(in_javas_words),
            Script::Acls(args) => acls::run(&args).await.map_err(in_javas_words),
            Script::ReassignPartitions(args) => reassign_partitions::run(&args).await,
            Script::LeaderElection(args) => {
                leader_election::run(&args).await.map_err(in_javas_words)
            }
            Script::LogDirs(args) => log_dirs::run(&args).await.map_err(in_javas_words),
            Script::DeleteRecords(args) => delete_records::run(&args).await.map_err(in_javas_words),
            Script::GetOffsets(args) => get_offsets::run(&args).await.map_err(in_javas_words),
            Script::MetadataQuorum(args) => {
                metadata_quorum::run(&args).await.map_err(in_javas_words)
            }
            Script::Transactions(args) => transactions::run(&args).await,
            Script::Cluster(args) => cluster::run(&args).await.map_err(in_javas_words),
        }
    });
    // A thread may still be blocked on standard input or output.
    runtime.shutdown_background();
    outcome
}
