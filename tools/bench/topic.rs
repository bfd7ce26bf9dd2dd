//! Finds or creates the run's topic, and deletes it only if this run is known to have created it.

use anyhow::{Context, bail};
use kafka_protocol::ResponseError;
use ringroad::client::{self, Backoff, Cluster, NewTopic};
use ringroad::types::{TopicId, TopicName};

use super::args::{Args, Mode};

const PARTITIONS_DEFAULT: i32 = 4;
const MESSAGE_BYTES_KEY: &str = "max.message.bytes";
/// Larger batches need a higher limit than brokers have by default.
const USUAL_BATCH_BYTES_MAX: usize = 1 << 20;
/// Room for the headers around one large record.
const BATCH_SLACK_BYTES: usize = 1 << 10;

#[derive(Debug)]
pub struct Claim {
    pub name: TopicName,
    /// The id that the broker gave when this run created the topic.
    pub created: Option<TopicId>,
}

impl Claim {
    pub async fn make(args: &Args, cluster: &Cluster) -> anyhow::Result<Self> {
        let Some(name) = args.topic.clone() else {
            let name = format!("ringroad-bench-{:012x}", fastrand::u64(..1 << 48)).parse()?;
            return Self::create(args, cluster, name).await;
        };
        let exists = async || match cluster.topic(&name).await {
            Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => Ok(None),
            found => found.map(Some),
        };
        let found = cluster.retry(exists).await;
        let Some(topic) = found.with_context(|| format!("cannot look up topic {name}"))? else {
            if args.mode == Mode::Consume {
                bail!("topic {name} does not exist; without --topic, one is made and filled");
            }
            return Self::create(args, cluster, name).await;
        };
        let partitions = topic.partition_count();
        if args.partitions.is_some_and(|wanted| wanted != partitions) {
            bail!("topic {name} already exists, with {partitions} partitions: drop --partitions");
        }
        if args.replication_factor.is_some() || !args.topic_config.is_empty() {
            bail!("topic {name} already exists: drop --replication-factor and --topic-config");
        }
        Ok(Self { name, created: None })
    }

    async fn create(args: &Args, cluster: &Cluster, name: TopicName) -> anyhow::Result<Self> {
        let mut configs = args.topic_config.clone();
        let batch_bytes = args.batch_size.max(args.record_size + BATCH_SLACK_BYTES);
        let limit_given = configs.iter().any(|(key, _)| key == MESSAGE_BYTES_KEY);
        if batch_bytes > USUAL_BATCH_BYTES_MAX && !limit_given {
            configs.push((MESSAGE_BYTES_KEY.to_owned(), batch_bytes.to_string()));
        }
        let topic = NewTopic {
            name: &name,
            partitions: args.partitions.unwrap_or(PARTITIONS_DEFAULT),
            replication_factor: args.replication_factor,
            configs: &configs,
        };
        let mut backoff = Backoff::new(args.timeout);
        loop {
            let error = match cluster.create_topic(&topic).await {
                Ok(id) => return Ok(Self { name, created: Some(id) }),
                Err(error) => error,
            };
            // After these a second try could meet a topic of that name, and not know whose it is.
            if matches!(error, client::Error::Connection { .. })
                || error.code() == Some(ResponseError::RequestTimedOut)
            {
                bail!("topic {name} may or may not have been created: {error}");
            }
            let paused = backoff.pause_after(error).await;
            paused.with_context(|| format!("cannot create topic {name}"))?;
        }
    }

    pub async fn release(&self, cluster: &Cluster) -> Result<(), client::Error> {
        let Some(id) = self.created else { return Ok(()) };
        cluster.retry(async || cluster.delete_topic(&self.name, id).await).await
    }
}
