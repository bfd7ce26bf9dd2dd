//! Consumer lag, for the groups that this node coordinates. The ends of partitions that other
//! brokers lead are asked of them, as any client would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use tokio::time::timeout;

use crate::client::{Address, Connection, Settings};
use crate::config::NodeConfig;
use crate::coordinator::{Census, CountedGroup, OFFSETS_TOPIC};
use crate::metadata::Image;
use crate::shard::{Mailboxes, View};
use crate::types::{NodeId, Offset, PartitionId, TopicName};

const GROUPS_MAX: usize = 5_000;
/// Each pair of a group and a topic has series of its own.
const PAIRS_MAX: usize = 20_000;
const OFFSETS_MAX: usize = 1_000_000;
/// For all the requests to one leader.
const LEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// Small, since the leader's core answers each in one turn.
const PARTITIONS_PER_REQUEST: usize = 512;
const LATEST: i64 = -1;

/// High watermarks.
pub(super) type Ends = HashMap<PartitionId, Offset>;

#[derive(Debug, Default)]
pub(super) struct Lags {
    pub groups: Vec<GroupLag>,
    pub groups_left_out: usize,
}

#[derive(Debug)]
pub(super) struct GroupLag {
    pub id: String,
    pub members: usize,
    pub is_rebalancing: bool,
    pub topics: Vec<(TopicName, Lag)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Lag {
    pub records: u64,
    pub worst_records: u64,
    /// Those whose end could not be learnt. They are in neither figure.
    pub unknown_partitions: u64,
}

/// `ends` has those of the partitions that this node leads.
pub(super) async fn measure(
    mailboxes: &Mailboxes,
    view: &View,
    config: &NodeConfig,
    mut ends: Ends,
) -> Lags {
    let (groups, groups_left_out) = take_census(mailboxes, view, &ends).await;
    let mut by_leader = BTreeMap::<NodeId, BTreeSet<PartitionId>>::new();
    for &(id, _) in groups.iter().flat_map(|group| &group.offsets) {
        if let Some(leader) = view.image.partition(id).and_then(|it| it.leader) {
            by_leader.entry(leader).or_default().insert(id);
        }
    }
    by_leader.remove(&config.node_id);
    let ask = async |(leader, ids): (NodeId, BTreeSet<PartitionId>)| {
        let mut found = Ends::default();
        let asking = ask_leader(&view.image, (leader, config), ids, &mut found);
        let _ = timeout(LEADER_TIMEOUT, asking).await;
        found
    };
    ends.extend(join_all(by_leader.into_iter().map(ask)).await.into_iter().flatten());

    let (mut lags, mut pairs) = (Lags { groups: Vec::new(), groups_left_out }, 0);
    for CountedGroup { id, members, is_rebalancing, offsets } in groups {
        let topics = offsets.chunk_by(|a, b| a.0.topic == b.0.topic).filter_map(|offsets| {
            let topic = view.image.topic_by_id(offsets[0].0.topic)?;
            Some((topic.name.clone(), Lag::of(offsets, &ends)))
        });
        let topics: Vec<_> = topics.collect();
        if pairs + topics.len() > PAIRS_MAX {
            lags.groups_left_out += 1;
        } else {
            pairs += topics.len();
            lags.groups.push(GroupLag { id, members, is_rebalancing, topics });
        }
    }
    lags
}

impl Lag {
    pub fn of(committed: &[(PartitionId, Offset)], ends: &Ends) -> Self {
        let mut lag = Self::default();
        for (id, offset) in committed {
            match ends.get(id).map(|end| end.0.saturating_sub(offset.0).max(0) as u64) {
                Some(behind) => {
                    lag.records = lag.records.saturating_add(behind);
                    lag.worst_records = lag.worst_records.max(behind);
                }
                None => lag.unknown_partitions += 1,
            }
        }
        lag
    }
}

/// The groups in order of id, and how many more there are.
async fn take_census(mailboxes: &Mailboxes, view: &View, led: &Ends) -> (Vec<CountedGroup>, usize) {
    let (mut groups, mut left_out, mut offset_count) = (Vec::new(), 0, 0);
    let partitions = view.by_name(OFFSETS_TOPIC).into_iter().flat_map(|route| route.partitions());
    'partitions: for (id, home) in partitions.filter(|(id, _)| led.contains_key(id)) {
        let mut census = Census::new(GROUPS_MAX - groups.len());
        while !census.is_done() {
            let step = mailboxes.call(home.core, async move |it| it.count_groups(id, census).await);
            let Some(further) = step.await else { continue 'partitions };
            census = further;
            if offset_count + census.offset_count > OFFSETS_MAX {
                census.give_up();
            }
        }
        offset_count += census.groups.iter().map(|it| it.offsets.len()).sum::<usize>();
        left_out += census.groups_left_out;
        groups.append(&mut census.groups);
    }
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    (groups, left_out)
}

/// Stops at the first failure.
async fn ask_leader(
    image: &Image,
    (leader, config): (NodeId, &NodeConfig),
    ids: BTreeSet<PartitionId>,
    found: &mut Ends,
) -> Option<()> {
    let endpoint = image.broker(leader)?.endpoint(&config.inter_broker_listener)?;
    let address = Address { host: endpoint.host.clone(), port: endpoint.port };
    let settings = Settings {
        client_id: "ringroad-monitor",
        timeout: LEADER_TIMEOUT,
        security: config.to_brokers,
    };
    let mut connection = Connection::open(&address, settings).await.ok()?;
    for ids in Vec::from_iter(ids).chunks(PARTITIONS_PER_REQUEST) {
        let topics = ids.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
            let name = image.topic_by_id(ids[0].topic)?.name.to_string();
            let partitions = ids.iter().map(|id| {
                ListOffsetsPartition::default()
                    .with_partition_index(id.index)
                    .with_timestamp(LATEST)
            });
            let topic = ListOffsetsTopic::default().with_partitions(partitions.collect());
            Some(topic.with_name(kafka_protocol::messages::TopicName(name.into())))
        });
        let request = ListOffsetsRequest::default().with_replica_id((-1).into());
        for topic in connection.call(&request.with_topics(topics.collect())).await.ok()?.topics {
            let topic_id = image.topic(&topic.name)?.id;
            for it in topic.partitions.iter().filter(|it| it.error_code == 0) {
                let id = PartitionId { topic: topic_id, index: it.partition_index };
                found.insert(id, Offset(it.offset));
            }
        }
    }
    Some(())
}
