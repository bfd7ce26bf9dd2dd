//! The measured paths: Produce version 3 and Fetch version 4, read and written by hand.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut};
use rustix::net::SendFlags;

use super::{LENGTH_BYTES, framed};

pub const PRODUCE_VERSION: i16 = 3;
pub const FETCH_VERSION: i16 = 4;

// Places in a record batch.
const CRC_AT: usize = 17;
const CRC_COVERS_FROM: usize = 21;
const RECORD_COUNT_AT: usize = 57;

pub struct Store {
    folder: PathBuf,
    topics: Vec<(String, Vec<Log>)>,
}

pub struct Log {
    file: File,
    /// Each batch's first offset and position.
    batches: Vec<(i64, u64)>,
    pub end_offset: i64,
    size_bytes: u64,
}

impl Store {
    pub fn new(folder: PathBuf) -> anyhow::Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Self { folder, topics: Vec::new() })
    }

    pub fn create(&mut self, name: &str, partitions: i32) -> anyhow::Result<()> {
        let folder = self.folder_of(name)?;
        fs::create_dir(&folder)?;
        let open = |partition: i32| {
            let file = File::create_new(folder.join(partition.to_string()))?;
            Ok(Log { file, batches: Vec::new(), end_offset: 0, size_bytes: 0 })
        };
        let logs = (0..partitions).map(open).collect::<anyhow::Result<_>>()?;
        self.topics.push((name.to_owned(), logs));
        Ok(())
    }

    pub fn delete(&mut self, name: &str) -> anyhow::Result<()> {
        self.logs(name.as_bytes()).context("no such topic")?;
        self.topics.retain(|(topic, _)| topic != name);
        Ok(fs::remove_dir_all(self.folder_of(name)?)?)
    }

    fn folder_of(&self, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self.folder.join(name.parse::<ringroad::types::TopicName>()?.as_str()))
    }

    pub fn logs(&mut self, name: &[u8]) -> Option<&mut [Log]> {
        let topic = self.topics.iter_mut().find(|(topic, _)| topic.as_bytes() == name);
        topic.map(|(_, logs)| &mut logs[..])
    }

    /// Takes one batch for one partition.
    pub fn produce(&mut self, frame: &mut [u8], replies: &mut Vec<u8>) -> anyhow::Result<()> {
        let mut request = &*frame;
        let correlation_id = header(&mut request);
        string(&mut request); // transactional id
        let acks = request.get_i16();
        request.advance(4); // timeout
        ensure!(request.get_i32() == 1, "more than one topic in a request");
        let name = string(&mut request);
        ensure!(request.get_i32() == 1, "more than one partition in a request");
        let partition = request.get_i32();
        let batch_at = frame.len() - request.get_u32() as usize;
        let log = &mut self.logs(name).context("no such topic")?[partition as usize];

        if acks != 0 {
            framed(replies, |reply| {
                reply.put_i32(correlation_id);
                put_topic(reply, name, 1);
                reply.put_i32(partition);
                reply.put_i16(0); // error
                reply.put_i64(log.end_offset);
                reply.put_i64(-1); // append time
                reply.put_i32(0); // throttle time
            });
        }
        // The reply is only queued: it leaves after this has returned.
        log.append(&mut frame[batch_at..])
    }

    /// Serves partitions of one topic, in the order asked, until the request's limit is reached.
    /// Says whether it answered: with no records to send, it does so only if it `is_overdue`.
    pub fn fetch(
        &mut self,
        mut request: &[u8],
        mut socket: &TcpStream,
        is_overdue: bool,
    ) -> anyhow::Result<bool> {
        let correlation_id = header(&mut request);
        request.advance(12); // replica, wait, least bytes
        let mut room = u64::from(request.get_u32());
        request.advance(1); // isolation level
        ensure!(request.get_i32() == 1, "more than one topic in a request");
        let name = string(&mut request);
        let logs = &*self.logs(name).context("no such topic")?;
        let parts: Vec<_> = (0..request.get_i32())
            .map(|_| {
                let (partition, offset) = (request.get_i32(), request.get_i64());
                let log = &logs[partition as usize];
                let range = log.range_from(offset, room.min(request.get_u32().into()));
                room = room.saturating_sub(range.end - range.start);
                (partition, log, range)
            })
            .collect();
        if !is_overdue && parts.iter().all(|(.., range)| range.is_empty()) {
            return Ok(false);
        }

        const PARTITION_HEAD_BYTES: u64 = 30;
        let mut head = Vec::with_capacity(512);
        head.put_u32(0);
        head.put_i32(correlation_id);
        head.put_i32(0); // throttle time
        put_topic(&mut head, name, parts.len());
        let rest = parts.iter().map(|(.., range)| PARTITION_HEAD_BYTES + range.end - range.start);
        let length = (head.len() - LENGTH_BYTES) as u32 + rest.sum::<u64>() as u32;
        head[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        for (partition, log, mut range) in parts {
            head.put_i32(partition);
            head.put_i16(0); // error
            head.put_i64(log.end_offset); // high watermark
            head.put_i64(log.end_offset); // last stable offset
            head.put_i32(0); // aborted transactions
            head.put_u32((range.end - range.start) as u32);
            if !range.is_empty() {
                ensure!(rustix::net::send(socket, &head, SendFlags::MORE)? == head.len());
                head.clear();
            }
            while !range.is_empty() {
                let bytes = (range.end - range.start) as usize;
                rustix::fs::sendfile(socket, &log.file, Some(&mut range.start), bytes)?;
            }
        }
        socket.write_all(&head)?;
        Ok(true)
    }
}

impl Log {
    fn append(&mut self, batch: &mut [u8]) -> anyhow::Result<()> {
        let crc = crc_fast::crc32_iscsi(&batch[CRC_COVERS_FROM..]);
        ensure!(crc == (&batch[CRC_AT..]).get_u32(), "a batch fails its checksum");
        (&mut *batch).put_i64(self.end_offset);
        self.file.write_all(batch)?;
        self.batches.push((self.end_offset, self.size_bytes));
        self.end_offset += i64::from((&batch[RECORD_COUNT_AT..]).get_i32());
        self.size_bytes += batch.len() as u64;
        Ok(())
    }

    /// From the batch that holds `offset`: whole batches within `bytes_max`, or else just one.
    fn range_from(&self, offset: i64, bytes_max: u64) -> Range<u64> {
        if offset >= self.end_offset || bytes_max == 0 {
            return 0..0;
        }
        let first = self.batches.partition_point(|&(base, _)| base <= offset) - 1;
        let start = self.batches[first].1;
        if self.size_bytes - start <= bytes_max {
            return start..self.size_bytes;
        }
        let last = self.batches.partition_point(|&(_, position)| position <= start + bytes_max) - 1;
        start..self.batches.get(last.max(first + 1)).map_or(self.size_bytes, |batch| batch.1)
    }
}

/// Passes over a request's header, and returns its correlation id.
fn header(request: &mut &[u8]) -> i32 {
    request.advance(4); // API and version
    let correlation_id = request.get_i32();
    string(request); // client id
    correlation_id
}

fn string<'a>(request: &mut &'a [u8]) -> &'a [u8] {
    let length = request.get_i16().max(0) as usize;
    let (text, rest) = request.split_at(length);
    *request = rest;
    text
}

/// An array of one topic, up to its first partition.
fn put_topic(reply: &mut Vec<u8>, name: &[u8], partitions: usize) {
    reply.put_i32(1);
    reply.put_u16(name.len() as u16);
    reply.put_slice(name);
    reply.put_u32(partitions as u32);
}
