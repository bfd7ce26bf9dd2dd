//! DescribeLoad: what one broker's replicas and cores have done.

use serde::{Deserialize, Serialize};

use super::own_api;
use crate::types::{CoreId, Counters, NodeId, Offset, TopicId, TopicName};

own_api!(10_000, 1000, DescribeLoadRequest => DescribeLoadResponse);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DescribeLoadRequest {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeLoadResponse {
    /// Unless zero, the rest is empty.
    #[serde(default)]
    pub error_code: i16,
    pub node: NodeId,
    /// Of the file systems that hold `log.dirs`, each counted once.
    pub disk_total_bytes: u64,
    pub disk_free_bytes: u64,
    pub cores: Vec<CoreLoad>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CoreLoad {
    pub core: CoreId,
    /// When the counters were read, counted from the core's start.
    pub uptime_us: u64,
    /// The CPU time of the core's thread, without its helpers and the kernel's workers.
    pub cpu_us: u64,
    /// Those that are online, in no order.
    pub replicas: Vec<ReplicaLoad>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaLoad {
    pub topic: TopicName,
    pub topic_id: TopicId,
    pub partition: i32,
    pub role: ReplicaRole,
    pub size_bytes: u64,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub log_end: Offset,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaRole {
    Leader,
    Follower,
    /// The partition has no leader, or the broker is fenced.
    Idle,
}
