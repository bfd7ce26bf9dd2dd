//! Writes records to standard output, and keeps count of exactly which have gone out.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use ringroad::client::fetch::Delivery;
use ringroad::client::{Bookmark, Bookmarks, TopicPartition};
use ringroad::record::{BatchHeader, Record};
use tokio::task::spawn_blocking;

use super::Args;
use super::format::Format;

const WRITE_BYTES: usize = 64 << 10;
/// After a signal, a write that takes longer is left uncommitted.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// Why reading ends.
pub enum Halt {
    Done,
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Printer {
    format: Format,
    records_max: u64,
    skips_unreadable: bool,
    /// Locked for as long as `print` runs.
    out: Mutex<File>,
    /// How far the output has got since `move_on` last looked.
    written: Mutex<Bookmarks>,
    count: AtomicU64,
    stopping: AtomicBool,
}

/// Lines that are not yet written.
#[derive(Default)]
struct Page {
    bytes: Vec<u8>,
    records: u64,
}

impl Printer {
    pub fn new(args: &Args, format: Format) -> io::Result<Self> {
        Ok(Self {
            format,
            records_max: args.records_max(),
            skips_unreadable: args.skip_message_on_error,
            // The standard handle would add a buffer that looks for line ends.
            out: Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into()),
            written: Mutex::default(),
            count: 0.into(),
            stopping: false.into(),
        })
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Moves `bookmarks` past what has been written.
    pub fn move_on(&self, bookmarks: &RefCell<Bookmarks>) {
        bookmarks.borrow_mut().extend(std::mem::take(&mut *self.written.lock().unwrap()));
    }

    /// Ends any printing that is under way, and moves `bookmarks` past it.
    pub async fn settle(self: &Arc<Self>, bookmarks: &RefCell<Bookmarks>) {
        self.stopping.store(true, Relaxed);
        let printer = self.clone();
        let idle = spawn_blocking(move || drop(printer.out.lock()));
        let _ = tokio::time::timeout(SETTLE_TIME, idle).await;
        self.move_on(bookmarks);
    }

    /// Blocks.
    pub fn print(&self, deliveries: Vec<Delivery>) -> Result<(), Halt> {
        let mut out = self.out.lock().unwrap();
        let (mut page, mut scratch) = (Page::default(), Vec::new());
        for mut delivery in deliveries {
            let partition = delivery.partition.clone();
            let mut written = Ok(());
            let read = delivery.read(&mut scratch, |batch, record| {
                if page.bytes.len() >= WRITE_BYTES {
                    let here = Bookmark { offset: record.offset, epoch: batch.leader_epoch };
                    written = self.write(&mut out, &mut page, &partition, here);
                }
                match written {
                    Ok(()) => self.add(&mut page, &partition, batch, record),
                    Err(_) => Err(Halt::Done),
                }
                .map_or_else(ControlFlow::Break, ControlFlow::Continue)
            });
            written?;
            self.write(&mut out, &mut page, &partition, delivery.bookmark)?;
            if let ControlFlow::Break(halt) = read.map_err(anyhow::Error::from)? {
                return Err(halt);
            }
        }
        if self.count() < self.records_max { Ok(()) } else { Err(Halt::Done) }
    }

    fn add(
        &self,
        page: &mut Page,
        partition: &TopicPartition,
        batch: &BatchHeader,
        record: &Record<'_>,
    ) -> Result<(), Halt> {
        if self.count() + page.records >= self.records_max || self.stopping.load(Relaxed) {
            return Err(Halt::Done);
        }
        let start = page.bytes.len();
        if let Err(error) = self.format.write(&mut page.bytes, partition.index, batch, record) {
            page.bytes.truncate(start);
            let error = anyhow!("{partition}, offset {}: {error}", record.offset);
            if !self.skips_unreadable {
                return Err(error.into());
            }
            tracing::warn!("skipping {error}");
        }
        page.records += 1;
        Ok(())
    }

    /// `reached` is just past the page's records.
    fn write(
        &self,
        out: &mut File,
        page: &mut Page,
        partition: &TopicPartition,
        reached: Bookmark,
    ) -> Result<(), Halt> {
        match out.write_all(&page.bytes) {
            Ok(()) => {}
            // As after `| head`.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(Halt::Done),
            Err(error) => return Err(anyhow!("cannot write to standard output: {error}").into()),
        }
        page.bytes.clear();
        self.count.fetch_add(std::mem::take(&mut page.records), Relaxed);
        self.written.lock().unwrap().insert(partition.clone(), reached);
        Ok(())
    }
}
