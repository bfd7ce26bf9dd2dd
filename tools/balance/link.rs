//! The calls that `balance`, `decommission` and `top` make, in ringroad's own APIs.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringroad::balance::{Reports, Usages, usages};
use ringroad::client::{Address, Cluster, Error, check, read_loads};
use ringroad::types::{NodeId, TopicId};
use ringroad::wire::own::layout::*;

use crate::admin::Admin;
use crate::scripts::client_settings;

const TIME_MIN: Duration = Duration::from_millis(100);
const TIME_MAX: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, clap::Args)]
pub struct Target {
    /// Brokers to start from, separated by commas
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap_server: Vec<Address>,
    /// A file of client settings, for TLS and SASL
    #[arg(long, value_name = "FILE")]
    command_config: Option<std::path::PathBuf>,
    /// How long to wait for a reply, and to keep retrying after a failure
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    timeout: Duration,
}

pub struct Link {
    pub admin: Admin,
    /// Of the newest metadata seen or made. A broker that is behind it is asked again.
    version: Cell<u64>,
}

pub struct Survey {
    pub layout: Layout,
    pub usages: Usages,
}

impl Link {
    pub async fn open(target: &Target) -> Result<Self> {
        let settings =
            client_settings(target.command_config.as_deref(), "ringroad-balance", target.timeout)?;
        let cluster = Cluster { bootstrap: target.bootstrap_server.clone(), settings };
        // Without retries: a mistyped address should fail at once.
        let connection = cluster.connect_to_any().await?;
        ensure!(
            connection.version::<DescribeLayoutRequest>().is_ok(),
            "{} is Kafka or an older ringroad, which does not report its load. \
             `ringroad reassign-partitions` works with any broker",
            connection.address()
        );
        Ok(Self { admin: Admin::new(cluster), version: Cell::new(0) })
    }

    pub async fn layout(&self, topics: Option<BTreeSet<TopicId>>) -> Result<Layout, Error> {
        let request = DescribeLayoutRequest { topics };
        let attempt = async || {
            let layout = self.admin.ask_any(&request).await?;
            ringroad::client::check(layout.error_code, Some("this needs Describe on the cluster"))?;
            if layout.version < self.version.get() {
                let code = kafka_protocol::ResponseError::RequestTimedOut;
                return Err(Error::Refused {
                    code,
                    message: Some("its metadata is behind".into()),
                });
            }
            self.version.set(layout.version);
            Ok(layout)
        };
        self.admin.retry(attempt).await
    }

    pub async fn reports(&self, brokers: &[BrokerLayout]) -> (Reports, Vec<(NodeId, Error)>) {
        read_loads(brokers, self.admin.cluster.settings).await
    }

    /// Reads the counters before and after `wait`, and warns of brokers that do not answer.
    pub async fn survey(&self, wait: impl Future<Output = ()>) -> Result<Survey> {
        let brokers = self.layout(Some(BTreeSet::new())).await?.brokers;
        let (earlier, mut failures) = self.reports(&brokers).await;
        wait.await;
        let layout = self.layout(None).await?;
        let (later, more) = self.reports(&layout.brokers).await;
        failures.retain(|(id, _)| layout.is_live(*id) && later.contains_key(id));
        for (id, error) in failures.into_iter().chain(more) {
            eprintln!("warning: broker {id} was not measured: {error}");
        }
        Ok(Survey { usages: usages(&earlier, &later), layout })
    }

    /// For each move, why it was not begun.
    pub async fn begin(&self, moves: impl Iterator<Item = Move>) -> Result<Vec<Option<String>>> {
        let mut refusals = Vec::new();
        for moves in moves.collect::<Vec<_>>().chunks(MOVES_MAX) {
            let request = MoveReplicasRequest { moves: moves.to_vec() };
            let attempt = async || {
                let reply = self.admin.ask_any(&request).await?;
                check(reply.error_code, reply.error_message.as_deref()).map(|()| reply)
            };
            let reply = self.admin.retry(attempt).await?;
            ensure!(reply.refusals.len() == moves.len(), Error::Omitted("a move"));
            self.version.update(|known| known.max(reply.version));
            refusals.extend(reply.refusals);
        }
        Ok(refusals)
    }

    pub async fn set_cordon(&self, request: CordonBrokerRequest) -> Result<(), Error> {
        let attempt = async || {
            let reply = self.admin.ask_any(&request).await?;
            self.version.update(|known| known.max(reply.version));
            check(reply.error_code, reply.error_message.as_deref())
        };
        self.admin.retry(attempt).await
    }
}

pub fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_allowed = (TIME_MIN..=TIME_MAX).contains(&time);
    is_allowed.then_some(time).ok_or_else(|| "it must be between 100ms and 24h".to_owned())
}
