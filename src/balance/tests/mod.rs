//! A cluster on paper, whose brokers count traffic as real ones do. Plans are judged by carrying
//! them out there and measuring again.

mod cases;
mod damping;
mod properties;

use std::collections::BTreeMap;

use uuid::Uuid;

use super::*;
use crate::types::{CoreId, Counters, Offset, TopicId};
use crate::wire::own::layout::{BrokerLayout, Layout, PartitionLayout};
use crate::wire::own::load::{CoreLoad, DescribeLoadResponse, ReplicaLoad, ReplicaRole};

const MB: u64 = 1_000_000;
const DISK_BYTES: u64 = 1_000_000 * MB;

/// A partition's bytes and requests a second, and its size.
#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    written: u64,
    read: u64,
    requests: u64,
    size: u64,
}

#[derive(Clone, Debug)]
struct World {
    layout: Layout,
    traffic: Vec<Traffic>,
    /// What is on each disk apart from the replicas.
    clutter: BTreeMap<NodeId, u64>,
    seconds: u64,
    counters: BTreeMap<(NodeId, i32), Counters>,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn writing(megabytes: u64) -> Traffic {
    Traffic { written: megabytes * MB, ..Traffic::default() }
}

fn goal() -> Goal {
    Goal { tolerance: TOLERANCE, copies_max: usize::MAX, pinned: Default::default() }
}

impl World {
    /// A letter for each broker's rack. The ids begin at 1.
    fn new(racks: &str) -> Self {
        let brokers = racks.chars().zip(1..).map(|(rack, id)| BrokerLayout {
            id: NodeId(id),
            rack: Some(rack.to_string()),
            address: None,
            is_live: true,
            is_cordoned: false,
        });
        let layout = Layout { version: 1, brokers: brokers.collect(), ..Layout::default() };
        let (traffic, clutter, counters) = Default::default();
        Self { layout, traffic, clutter, seconds: 0, counters }
    }

    fn add(&mut self, count: usize, replicas: &[i32], traffic: Traffic) {
        for _ in 0..count {
            self.layout.partitions.push(PartitionLayout {
                topic: "t".parse().unwrap(),
                topic_id: TopicId(Uuid::from_u128(1)),
                partition: self.traffic.len() as i32,
                replicas: nodes(replicas),
                adding: Vec::new(),
                removing: Vec::new(),
                isr: nodes(replicas),
                leader: Some(NodeId(replicas[0])),
            });
            self.traffic.push(traffic);
        }
    }

    fn kill(&mut self, id: i32) {
        self.layout.brokers[id as usize - 1].is_live = false;
        for partition in &mut self.layout.partitions {
            partition.isr.retain(|node| node.0 != id);
            partition.leader = partition.isr.first().copied();
        }
    }

    fn free_bytes(&self, id: NodeId) -> u64 {
        let held = self.layout.partitions.iter().zip(&self.traffic).filter(|it| it.0.involves(id));
        let used = held.map(|(_, traffic)| traffic.size).chain(self.clutter.get(&id).copied());
        DISK_BYTES.saturating_sub(used.sum())
    }

    /// Lets a second pass.
    fn reports(&mut self) -> Reports {
        self.seconds += 1;
        let mut held: BTreeMap<NodeId, Vec<ReplicaLoad>> = BTreeMap::new();
        for (partition, traffic) in self.layout.partitions.iter().zip(&self.traffic) {
            for &node in &partition.isr {
                let counters = self.counters.entry((node, partition.partition)).or_default();
                let followers = partition.isr.len() as u64 - 1;
                let role = if partition.leader == Some(node) {
                    counters.bytes_in += traffic.written;
                    counters.bytes_to_consumers += traffic.read;
                    counters.bytes_to_followers += traffic.written * followers;
                    counters.produce_requests += traffic.requests;
                    counters.fetch_requests += traffic.requests * followers;
                    ReplicaRole::Leader
                } else {
                    counters.bytes_from_leader += traffic.written;
                    counters.copy_requests += traffic.requests;
                    ReplicaRole::Follower
                };
                held.entry(node).or_default().push(ReplicaLoad {
                    topic: partition.topic.clone(),
                    topic_id: partition.topic_id,
                    partition: partition.partition,
                    role,
                    size_bytes: traffic.size,
                    log_start: Offset(0),
                    high_watermark: Offset(0),
                    log_end: Offset(0),
                    counters: *counters,
                });
            }
        }
        let reports = self.layout.brokers.iter().filter(|it| it.is_live).map(|broker| {
            let (node, uptime_us) = (broker.id, self.seconds * 1_000_000);
            let replicas = held.remove(&node).unwrap_or_default();
            let cores = vec![CoreLoad { core: CoreId(0), uptime_us, cpu_us: 0, replicas }];
            let (disk_total_bytes, disk_free_bytes) = (DISK_BYTES, self.free_bytes(node));
            (
                node,
                DescribeLoadResponse {
                    error_code: 0,
                    node,
                    disk_total_bytes,
                    disk_free_bytes,
                    cores,
                },
            )
        });
        reports.collect()
    }

    fn usages(&mut self) -> Usages {
        usages(&self.reports(), &self.reports())
    }

    fn plan(&mut self, goal: &Goal) -> Plan {
        let usages = self.usages();
        even_out(&self.layout, &usages, goal)
    }

    fn drain(&mut self, id: i32, racks: Racks) -> Drain {
        let usages = self.usages();
        drain(&self.layout, &usages, &[NodeId(id)].into(), racks)
    }

    fn carry_out(&mut self, moves: &[PlannedMove]) {
        self.layout.assume(moves.iter().map(|it| &it.change));
    }

    /// The busiest broker's bytes, requests, disk and replicas, each as a multiple of the mean.
    fn peaks(&mut self) -> [f64; 4] {
        let mut usages = self.usages();
        usages.retain(|&id, _| !self.layout.broker(id).unwrap().is_cordoned);
        let loads: Vec<[f64; 4]> = usages.values().map(|it| it.load().into()).collect();
        std::array::from_fn(|at| {
            let all = || loads.iter().map(|load| load[at]);
            all().fold(0.0, f64::max) * loads.len() as f64 / all().sum::<f64>().max(1.0)
        })
    }
}
