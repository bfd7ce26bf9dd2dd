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
/// The key of a transaction's abort marker: version 0, type 0.
const ABORT_KEY: [u8; 4] = [0; 4];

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
        let mut aborts: Vec<_> = data.aborted_transactions.iter().flatten().collect();
        aborts.sort_by_key(|abort| std::cmp::Reverse(abort.first_offset));
        let mut aborting = BTreeSet::new();
        let read_all = || {
            for batch in batches(data, bookmark.offset) {
                let batch = batch?;
                let (header, epoch) = (batch.header, batch.header.leader_epoch);
                if !batch.checksum_holds() {
                    return Err("a batch fails its checksum".to_owned());
                }
                while let Some(abort) =
                    aborts.pop_if(|it| it.first_offset <= header.last_offset().0)
                {
                    aborting.insert(abort.producer_id.0);
                }
                let aborted = header.is_transactional() && aborting.contains(&header.producer_id.0);
                for record in batch.records(scratch, PLAIN_BYTES_MAX).map_err(|e| e.to_string())? {
                    let record = record.map_err(|error| error.to_string())?;
                    if header.is_control() && record.key == Some(&ABORT_KEY) {
                        aborting.remove(&header.producer_id.0);
                    }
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
