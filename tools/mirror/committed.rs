//! What is to be copied of a `read_committed` fetch. No I/O.
//!
//! The source shows nothing of an open transaction, and lists the aborted ones, which are dropped
//! here. So whatever the target gets is final, wherever the mirror stops.

use kafka_protocol::messages::fetch_response::PartitionData;
use ringroad::client::{Bookmark, fetch};
use ringroad::record::Stretch;
use ringroad::types::Offset;

use super::state::PLAIN_BYTES_MAX;

/// The stretch that `data` covers, for a fetch from `from`.
///
/// Transactions' markers stay, without their producers. A reply that holds no record at all
/// troubles some consumers, and one that holds a marker does not.
pub fn stretch(data: &PartitionData, from: Bookmark) -> Result<Stretch, String> {
    let mut aborts = fetch::Aborts::of(data);
    let bytes = data.records.clone().unwrap_or_default();
    let mut stretch = gap(from, from.offset);
    for batch in fetch::batches(data, from.offset) {
        let batch = batch?;
        let header = batch.header;
        if !batch.checksum_holds() {
            return Err(format!("the batch at offset {} fails its checksum", header.base_offset));
        }
        if header.next_offset() - from.offset > Stretch::OFFSETS_MAX {
            let is_first = stretch.until == from.offset;
            return Ok(if is_first { gap(from, header.base_offset) } else { stretch });
        }
        if !aborts.cover(&header) {
            let mut batch = batch.share(&bytes);
            // DeleteRecords can leave a log's start inside a batch.
            if header.base_offset < stretch.until {
                let trimmed = batch.trimmed(stretch.until, PLAIN_BYTES_MAX);
                batch = trimmed.map_err(|why| why.to_string())?;
            }
            stretch.batches.extend((batch.header.record_count != 0).then_some(batch));
        }
        (stretch.until, stretch.epoch) = (header.next_offset(), header.leader_epoch);
    }
    Ok(stretch)
}

/// No records, up to `until` or as far towards it as one stretch may reach.
pub fn gap(from: Bookmark, until: Offset) -> Stretch {
    let until = until.min(from.offset + Stretch::OFFSETS_MAX);
    let end = if until == from.offset { from } else { until.into() };
    Stretch { from: from.offset, until, epoch: end.epoch, batches: Vec::new() }
}
