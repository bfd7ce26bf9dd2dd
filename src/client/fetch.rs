//! Fetch requests, and the batches in their replies, for every consumer in the tools. No I/O.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::cluster::millis;
use super::{Bookmark, Error, Isolation, Topic, TopicPartition};
use crate::record::{self, BatchHeader, BatchView, Record};
use crate::types::Offset;

/// The most that one batch may decompress to.
const PLAIN_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes_min: i32,
    pub bytes_max: i32,
    pub partition_bytes_max: i32,
    pub wait: Duration,
    pub isolation: Isolation,
}

/// A broker fills its reply in the order asked, so callers vary it, lest the first starve the rest.
pub fn request<'a>(
    limits: &Limits,
    wanted: impl IntoIterator<Item = (&'a Topic, i32, Offset)>,
) -> FetchRequest {
    let mut topics: Vec<FetchTopic> = Vec::new();
    for (topic, partition, offset) in wanted {
        let partition = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(limits.partition_bytes_max);
        match topics.last_mut() {
            Some(last) if last.topic == topic.name => last.partitions.push(partition),
            _ => topics.push(
                FetchTopic::default()
                    .with_topic(topic.name.clone())
                    .with_topic_id(topic.id.0)
                    .with_partitions(vec![partition]),
            ),
        }
    }
    FetchRequest::default()
        .with_min_bytes(limits.bytes_min)
        .with_max_bytes(limits.bytes_max)
        .with_max_wait_ms(millis(limits.wait))
        .with_isolation_level(limits.isolation as i8)
        .with_topics(topics)
}

/// The whole batches in a reply to a fetch from `from`. Each is known to lead further.
pub fn batches(
    data: &PartitionData,
    mut from: Offset,
) -> impl Iterator<Item = Result<BatchView<'_>, String>> {
    record::batches(data.records.as_deref().unwrap_or_default()).map(move |batch| {
        let batch = batch.map_err(|error| error.to_string())?;
        if batch.header.next_offset() <= from {
            return Err("the broker sent a batch from before that".to_owned());
        }
        from = batch.header.next_offset();
        Ok(batch)
    })
}

/// The transactions that a reply lists as aborted.
pub struct Aborts {
    /// First offset and producer of those not yet reached, the nearest last.
    ahead: Vec<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborts {
    pub fn of(data: &PartitionData) -> Self {
        let listed = data.aborted_transactions.iter().flatten();
        let mut ahead: Vec<_> = listed.map(|it| (it.first_offset, it.producer_id.0)).collect();
        ahead.sort_unstable_by(|left, right| right.cmp(left));
        Self { ahead, open: BTreeSet::new() }
    }

    /// Takes each batch of the reply in turn. A marker is not aborted itself.
    pub fn cover(&mut self, header: &BatchHeader) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|it| it.0 <= header.last_offset().0) {
            self.open.insert(producer);
        }
        if header.is_control() {
            self.open.remove(&header.producer_id.0);
        }
        header.is_transactional() && self.open.contains(&header.producer_id.0)
    }
}

/// What one fetch brought from one partition.
#[derive(Debug)]
pub struct Delivery {
    pub partition: TopicPartition,
    /// Where the fetch began, and then just past what has been read.
    pub bookmark: Bookmark,
    pub(super) data: PartitionData,
}

impl Delivery {
    /// Gives `each` the records that an application should see, until it breaks. Transaction
    /// markers are passed over, and so is whatever the broker lists as aborted.
    ///
    /// The bookmark moves past each record that `each` continues after.
    pub fn read<T>(
        &mut self,
        scratch: &mut Vec<u8>,
        mut each: impl FnMut(&BatchHeader, &Record<'_>) -> ControlFlow<T>,
    ) -> Result<ControlFlow<T>, Error> {
        let Self { partition, bookmark, data } = self;
        let mut aborts = Aborts::of(data);
        let read_all = || {
            for batch in batches(data, bookmark.offset) {
                let batch = batch?;
                let (header, epoch) = (batch.header, batch.header.leader_epoch);
                if !batch.checksum_holds() {
                    return Err("a batch fails its checksum".to_owned());
                }
                let aborted = aborts.cover(&header);
                for record in batch.records(scratch, PLAIN_BYTES_MAX).map_err(|e| e.to_string())? {
                    let record = record.map_err(|error| error.to_string())?;
                    if header.is_control() || aborted || record.offset < bookmark.offset {
                        continue;
                    }
                    if let ControlFlow::Break(reason) = each(&header, &record) {
                        return Ok(ControlFlow::Break(reason));
                    }
                    *bookmark = Bookmark { offset: record.offset + 1, epoch };
                }
                // Compaction may have removed the batch's last records.
                *bookmark = Bookmark { offset: header.next_offset(), epoch };
            }
            Ok(ControlFlow::Continue(()))
        };
        let outcome = { read_all }();
        outcome.map_err(|reason| Error::Unreadable {
            partition: partition.clone(),
            offset: bookmark.offset,
            reason,
        })
    }
}
