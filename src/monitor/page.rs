//! Every metric's name, meaning and labels. A released name keeps its meaning.

use std::fmt;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeLabelSet, NoLabelSet,
    prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::lag::{Lag, Lags};
use super::ledger::Row;
use super::scrape::{ClusterState, Logs, Snapshot};
use crate::api::meters::{ApiMeter, LATENCY_BOUNDS_MICROS, Meters};

/// No topic can have this name.
const OTHER_TOPICS: &str = "(other)";
/// The labels of a metric that has none.
const PLAIN: [(&str, &str); 0] = [];

/// A name, what it means, and where its value is.
type Column<T> = (&'static str, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const API_COUNTERS: [Column<ApiMeter>; 4] = [
    ("ringroad_requests", "Requests received.", |it| it.requests),
    ("ringroad_request_bytes", "Bytes of requests.", |it| it.request_bytes),
    ("ringroad_response_bytes", "Bytes of replies.", |it| it.response_bytes),
    ("ringroad_request_hangups", "Requests that made the node close the connection.", |it| it.hangups),
];

#[rustfmt::skip]
const CLUSTER_GAUGES: [Column<ClusterState>; 15] = [
    ("ringroad_active_controller", "1 if this node is the active controller.", |it| it.control.is_active.into()),
    ("ringroad_active_controller_heard", "1 if this node hears an active controller.", |it| it.control.hears_leader.into()),
    ("ringroad_metadata_version", "The changes in this node's metadata.", |it| it.image.version()),
    ("ringroad_cluster_active_brokers", "Brokers of the cluster that are not fenced.", |it| it.image.brokers().filter(|it| !it.is_fenced()).count() as u64),
    ("ringroad_cluster_fenced_brokers", "Registered brokers that are fenced.", |it| it.image.brokers().filter(|it| it.is_fenced()).count() as u64),
    ("ringroad_cluster_topics", "Topics in the cluster.", |it| it.image.topics().len() as u64),
    ("ringroad_cluster_partitions", "Partitions in the cluster.", |it| it.image.partition_count() as u64),
    ("ringroad_cluster_offline_partitions", "Partitions in the cluster that have no leader.", |it| it.standing.offline),
    ("ringroad_replicas", "Replicas assigned to this node.", |it| it.standing.replicas),
    ("ringroad_leaders", "Partitions that this node leads.", |it| it.standing.leaders),
    ("ringroad_in_sync_replicas", "Replicas in the ISRs of partitions led here.", |it| it.standing.in_sync_replicas),
    ("ringroad_under_replicated_partitions", "Partitions led here whose ISR lacks a replica.", |it| it.standing.under_replicated),
    ("ringroad_under_min_isr_partitions", "Partitions led here whose ISR is below its minimum.", |it| it.standing.under_min_isr),
    ("ringroad_at_min_isr_partitions", "Partitions led here whose ISR is at its minimum.", |it| it.standing.at_min_isr),
    ("ringroad_non_preferred_leaders", "Partitions led here that prefer another leader.", |it| it.standing.not_preferred),
];

#[rustfmt::skip]
const CLUSTER_COUNTERS: [Column<ClusterState>; 4] = [
    ("ringroad_leader_elections", "Leaderships that passed to this node.", |it| it.changes.elections),
    ("ringroad_unclean_leader_elections", "Those for which it may have lacked committed records.", |it| it.changes.unclean_elections),
    ("ringroad_isr_shrinks", "Replicas that left the ISR of a partition led here.", |it| it.changes.isr_shrinks),
    ("ringroad_isr_expands", "Replicas that joined the ISR of a partition led here.", |it| it.changes.isr_expands),
];

#[rustfmt::skip]
const TOPIC_COUNTERS: [Column<Row>; 7] = [
    ("ringroad_topic_in_bytes", "Bytes appended as the leader.", |it| it.counters.bytes_in),
    ("ringroad_topic_in_records", "Records appended as the leader.", |it| it.counters.records_in),
    ("ringroad_topic_in_batches", "Batches appended as the leader.", |it| it.counters.produce_requests),
    ("ringroad_topic_out_bytes", "Bytes sent to consumers.", |it| it.counters.bytes_to_consumers),
    ("ringroad_topic_fetches", "Times that a partition gave records to a consumer or follower.", |it| it.counters.fetch_requests),
    ("ringroad_topic_replication_in_bytes", "Bytes copied from leaders.", |it| it.counters.bytes_from_leader),
    ("ringroad_topic_replication_out_bytes", "Bytes sent to followers.", |it| it.counters.bytes_to_followers),
];

#[rustfmt::skip]
const TOPIC_GAUGES: [Column<Row>; 5] = [
    ("ringroad_topic_size_bytes", "The size of this node's logs.", |it| it.size_bytes),
    ("ringroad_topic_leaders", "Partitions that this node leads.", |it| it.standing.leaders),
    ("ringroad_topic_under_replicated_partitions", "Partitions led here whose ISR lacks a replica.", |it| it.standing.under_replicated),
    ("ringroad_topic_under_min_isr_partitions", "Partitions led here whose ISR is below its minimum.", |it| it.standing.under_min_isr),
    ("ringroad_topic_uncommitted_records", "Offsets above the high watermarks of partitions led here.", |it| it.uncommitted_records),
];

#[rustfmt::skip]
const CORE_COUNTERS: [Column<Row>; 2] = [
    ("ringroad_core_in_bytes", "Bytes appended to the core's replicas.", |it| it.counters.bytes_in + it.counters.bytes_from_leader),
    ("ringroad_core_out_bytes", "Bytes sent from the core's replicas.", |it| it.counters.bytes_to_consumers + it.counters.bytes_to_followers),
];

#[rustfmt::skip]
const LAG_GAUGES: [Column<Lag>; 3] = [
    ("ringroad_group_lag_records", "High watermark less committed offset, over all partitions.", |it| it.records),
    ("ringroad_group_max_lag_records", "The same, of the partition that is furthest behind.", |it| it.worst_records),
    ("ringroad_group_unknown_lag_partitions", "Partitions left out because no leader told their end.", |it| it.unknown_partitions),
];

pub(super) fn render(snapshot: Snapshot) -> Bytes {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(snapshot));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text.into()
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        page.node(self)?;
        if !self.cores.is_empty() {
            page.requests(self)?;
        }
        self.cluster.iter().try_for_each(|cluster| page.cluster(self, cluster))?;
        self.logs.iter().try_for_each(|logs| page.logs(logs).and_then(|()| page.lags(&logs.lags)))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn node(&mut self, node: &Snapshot) -> fmt::Result {
        let process = &node.process;
        let cpu = [(PLAIN, process.cpu.as_secs_f64())];
        self.counters("process_cpu_seconds", "CPU time of all threads.", cpu)?;
        let connections_max = node.connections.and(node.cluster.as_ref()).map(|cluster| {
            node.config.live(cluster.image.layers(node.config.node_id)).connections.total as u64
        });
        let gauges = [
            ("process_start_time_seconds", "When the node started.", Some(node.started.as_secs())),
            ("process_resident_memory_bytes", "Resident memory.", process.resident_bytes),
            ("process_open_fds", "Open files and sockets.", process.open_files),
            ("process_max_fds", "The limit on open files and sockets.", process.open_files_max),
            ("ringroad_ready", "1 if the node takes requests.", Some(node.is_ready.into())),
            ("ringroad_connections", "Open connections.", node.connections.map(|it| it as u64)),
            ("ringroad_max_connections", "The value of max.connections.", connections_max),
        ];
        for (name, help, value) in gauges {
            self.gauges(name, help, value.map(|value| (PLAIN, value)))?;
        }
        let folders = || node.folders.iter().map(|(path, space)| ([("path", path)], space));
        let online = folders().map(|(path, space)| (path, u64::from(space.is_some())));
        self.gauges("ringroad_disk_online", "1 if the folder is there and writable.", online)?;
        let total = folders().filter_map(|(path, it)| Some((path, it.as_ref()?.total_bytes)));
        self.gauges("ringroad_disk_size_bytes", "The size of the folder's file system.", total)?;
        let free = folders().filter_map(|(path, it)| Some((path, it.as_ref()?.free_bytes)));
        self.gauges("ringroad_disk_free_bytes", "The space that the node may still use.", free)
    }

    fn cluster(&mut self, node: &Snapshot, cluster: &ClusterState) -> fmt::Result {
        let identity = [
            ("version", env!("CARGO_PKG_VERSION").to_owned()),
            ("node_id", node.config.node_id.to_string()),
            ("cluster_id", cluster.id.to_string()),
        ];
        self.gauges("ringroad_node_info", "Always 1.", [(identity, 1)])?;
        let help = "Rises with each election of the active controller.";
        self.gauges("ringroad_controller_epoch", help, cluster.control.term.map(|it| (PLAIN, it)))?;
        for (name, help, value) in CLUSTER_GAUGES {
            self.gauges(name, help, [(PLAIN, value(cluster))])?;
        }
        for (name, help, value) in CLUSTER_COUNTERS {
            self.counters(name, help, [(PLAIN, value(cluster))])?;
        }
        Ok(())
    }

    fn requests(&mut self, node: &Snapshot) -> fmt::Result {
        let cores = || node.cores.iter().enumerate().map(|(core, it)| ([("core", core)], it));
        let cpu = cores().map(|(core, it)| (core, it.cpu.as_secs_f64()));
        self.counters("ringroad_core_cpu_seconds", "CPU time of the core's thread.", cpu)?;
        let total = |meters: &Meters| meters.apis.values().map(|it| it.requests).sum::<u64>();
        let requests = cores().map(|(core, it)| (core, total(&it.meters)));
        self.counters("ringroad_core_requests", "Requests on the core's connections.", requests)?;
        let messages = cores().map(|(core, it)| (core, it.messages));
        self.counters("ringroad_core_messages", "Messages from other threads.", messages)?;

        let mut sum = Meters::default();
        node.cores.iter().for_each(|core| sum.add(&core.meters));
        // Produce and Fetch are always there, so that a rate sees their first requests.
        let used =
            sum.apis.iter().filter(|(key, it)| it.requests > 0 || matches!(key, Some(0 | 1)));
        let apis: Vec<_> = used.map(|(&key, meter)| ([("api", api_name(key))], meter)).collect();
        for (name, help, value) in API_COUNTERS {
            self.counters(name, help, apis.iter().map(|(api, it)| (api.clone(), value(it))))?;
        }
        let refusals = sum.refusals.iter().map(|(&(api, code), &count)| {
            ([("api", format!("{api:?}")), ("error", error_name(code))], count)
        });
        self.counters("ringroad_partition_errors", "Partitions refused in replies.", refusals)?;

        let name = "ringroad_request_duration_seconds";
        let help = "From reading a request until its reply can be sent. One Produce or Fetch in \
            eight is timed.";
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (api, meter) in &apis {
            let bounds = LATENCY_BOUNDS_MICROS.iter().map(|&micros| micros as f64 / 1e6);
            let buckets: Vec<_> = bounds.zip(meter.latencies).collect();
            let (sum, count) = (meter.latency_sum.as_secs_f64(), meter.latencies.iter().sum());
            family
                .encode_family(api)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }

    fn logs(&mut self, logs: &Logs) -> fmt::Result {
        let help = "This node's replicas that a disk fault has taken offline.";
        self.gauges("ringroad_offline_replicas", help, [(PLAIN, logs.offline_replicas)])?;
        let cores = || logs.totals.cores.iter().enumerate().map(|(at, it)| ([("core", at)], it));
        let replicas = cores().map(|(core, row)| (core, row.replicas));
        self.gauges("ringroad_core_replicas", "Replicas that the core owns.", replicas)?;
        for (name, help, value) in CORE_COUNTERS {
            self.counters(name, help, cores().map(|(core, row)| (core, value(row))))?;
        }
        let topics = |value: fn(&Row) -> u64| {
            logs.totals.topics.iter().map(move |(name, row)| {
                ([("topic", name.as_ref().map_or(OTHER_TOPICS, |it| it.as_str()))], value(row))
            })
        };
        for (name, help, value) in TOPIC_COUNTERS {
            self.counters(name, help, topics(value))?;
        }
        TOPIC_GAUGES.iter().try_for_each(|(name, help, it)| self.gauges(name, help, topics(*it)))
    }

    fn lags(&mut self, lags: &Lags) -> fmt::Result {
        let help = "Groups that are past the limits of a scrape.";
        self.gauges("ringroad_groups_left_out", help, [(PLAIN, lags.groups_left_out)])?;
        let groups = || lags.groups.iter().map(|group| ([("group", &group.id)], group));
        let members = groups().map(|(id, group)| (id, group.members));
        self.gauges("ringroad_group_members", "Members of the group.", members)?;
        let rebalancing = groups().map(|(id, group)| (id, u64::from(group.is_rebalancing)));
        self.gauges("ringroad_group_rebalancing", "1 while the group rebalances.", rebalancing)?;
        for (name, help, value) in LAG_GAUGES {
            let pairs = lags.groups.iter().flat_map(|group| {
                group.topics.iter().map(move |(topic, lag)| {
                    ([("group", group.id.as_str()), ("topic", topic.as_str())], value(lag))
                })
            });
            self.gauges(name, help, pairs)?;
        }
        Ok(())
    }

    fn gauges<L: EncodeLabelSet, V: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (L, V)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        let mut samples = samples.into_iter();
        samples.try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// The name gains `_total`.
    fn counters<L: EncodeLabelSet, V: EncodeCounterValue>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (L, V)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        samples.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }
}

fn api_name(key: Option<i16>) -> String {
    let named = |key: i16| ApiKey::try_from(key).map_or(key.to_string(), |key| format!("{key:?}"));
    key.map_or("Unknown".to_owned(), named)
}

/// As Kafka spells it: `NOT_LEADER_OR_FOLLOWER`.
fn error_name(code: i16) -> String {
    let mut name = String::new();
    let camel = ResponseError::try_from_code(code).map_or(String::new(), |it| format!("{it:?}"));
    for letter in camel.chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}
