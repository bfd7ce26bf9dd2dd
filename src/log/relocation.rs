//! Moves a log to another data folder while it is in use.
//!
//! Passes copy its files, whatever they are, into a folder that ends in `-future`, until little is
//! left. The last is made while nothing writes, and then renaming that folder decides. Before the
//! rename a restart begins the copy again; after it, a mark tells the new folder from the old.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::compaction::swap::DRAFT_EXTENSION;
use super::error::At;
use super::folder::{self, Retirement};
use super::segment::{self, Files, LOG};
use super::{Log, LogError, base_offset_of, checkpoint};
use crate::io::file::{optional, sync_path};
use crate::types::{Offset, Position};

/// In the new folder, until the old one is gone for good.
pub(super) const MARK: &str = "ringroad.arrived";
const CHUNK_BYTES: u64 = 256 << 10;
/// So that a copy never leaves the disk a backlog that other logs' flushes must wait for.
const UNFLUSHED_BYTES_MAX: u64 = 16 << 20;
/// A file that changed this recently may change again and show the same time.
const CLOCK_STEP_SECONDS: i64 = 2;

/// How far a log's writes have completed. A write that fails is taken back, so a copy stops here.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    base: Offset,
    size: Position,
    pub end: Offset,
    /// Changes whenever the log is cut.
    cuts: u64,
}

/// Told of each chunk that is copied, and of the segment that it belongs to. An error ends the pass.
pub type Pace<'a> = &'a mut dyn FnMut(u64, Option<Offset>) -> io::Result<()>;

/// A copy in the making. Every method blocks.
pub struct FutureLog {
    source: PathBuf,
    folder: PathBuf,
    copied: HashMap<OsString, Copied>,
    /// The segment that was last active, and `Reach::cuts` then. Held open, so that no other file
    /// can come to have its inode.
    growing: Option<(File, u64)>,
    is_marked: bool,
}

struct Copied {
    bytes: u64,
    /// Of the source, if all of it was copied and any change to it would show.
    stamp: Option<Stamp>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

/// A copy that has become the log.
pub struct Arrived {
    folder: Arc<Path>,
    active: File,
}

impl Log {
    pub fn reach(&self, cuts: u64) -> Reach {
        let active = self.active().summary;
        Reach { base: active.base, size: active.size, end: active.end, cuts }
    }

    /// Goes on in the new folder. Returns what lives while a read may yet open the old files.
    pub fn finish_relocation(&mut self, Arrived { folder, active }: Arrived) -> Weak<()> {
        self.opened.clear();
        for segment in &mut self.segments {
            segment.files = Files::unopened(&folder, segment.summary.base);
            segment.anchor = None;
        }
        self.active().files.hold_open(active);
        self.folder = folder;
        Arc::downgrade(&std::mem::take(&mut self.readers))
    }
}

impl FutureLog {
    /// `folder` must exist. Nothing that it holds is trusted.
    pub fn new(source: PathBuf, folder: PathBuf) -> Self {
        Self { source, folder, copied: HashMap::new(), growing: None, is_marked: false }
    }

    pub fn size_bytes(&self) -> u64 {
        let segments = self.copied.iter().filter(|(name, _)| segment_of(name).is_some());
        segments.map(|(_, copied)| copied.bytes).sum()
    }

    /// Copies and flushes what has changed. Returns the bytes that another pass would copy now.
    pub fn catch_up(&mut self, reach: Reach, pace: Pace) -> Result<u64, LogError> {
        if !self.is_marked {
            let mark = self.folder.join(MARK);
            fs::write(&mark, checkpoint::seal(&[])).and_then(|()| sync_path(&mark)).at(&mark)?;
            self.is_marked = true;
        }
        self.growing.take_if(|(_, cuts)| *cuts != reach.cuts);
        let (mut wanted, mut growing) = (files_in(&self.source)?, None);
        wanted.retain(|name, _| segment_of(name).is_none_or(|it| it <= reach.base));
        for name in files_in(&self.folder)?.into_keys().filter(|name| !wanted.contains_key(name)) {
            let path = self.folder.join(&name);
            fs::remove_file(&path).at(&path)?;
            self.copied.remove(&name);
        }
        for (name, seen) in wanted {
            if self.copied.get(&name).is_some_and(|it| it.stamp == Some(Stamp::from(&seen))) {
                continue;
            }
            // Retention or compaction may have taken it.
            let path = self.source.join(&name);
            let Some(file) = optional(File::open(&path)).at(&path)? else { continue };
            let limit = (segment_of(&name) == Some(reach.base)).then_some(reach.size.0);
            let copied = self.copy(&name, &file, limit, pace).at(&self.folder.join(&name))?;
            self.copied.insert(name, copied);
            growing = limit.map(|_| (file, reach.cuts)).or(growing);
        }
        self.growing = growing;
        sync_path(&self.folder).at(&self.folder)?;
        let files = files_in(&self.source)?;
        Ok(files.iter().map(|(name, file)| file.len() - self.bytes_to_keep(name, file)).sum())
    }

    /// A segment only grows, or is cut and never written again. Other files change in any way.
    fn bytes_to_keep(&self, name: &OsStr, source: &Metadata) -> u64 {
        let Some(copied) = self.copied.get(name) else { return 0 };
        let growing = self.growing.as_ref().and_then(|(file, _)| file.metadata().ok());
        let is_growing =
            copied.stamp.is_none() && growing.is_some_and(|it| it.ino() == source.ino());
        match is_growing || copied.stamp == Some(source.into()) {
            true => copied.bytes.min(source.len()),
            false => 0,
        }
    }

    fn copy(
        &self,
        name: &OsStr,
        mut source: &File,
        limit: Option<u64>,
        pace: Pace,
    ) -> io::Result<Copied> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
        let (seen, segment) = (source.metadata()?, segment_of(name));
        let end = seen.len().min(limit.unwrap_or(u64::MAX));
        let mut at = self.bytes_to_keep(name, &seen).min(end);
        let mut options = File::options();
        let mut copy =
            options.write(true).create(true).truncate(false).open(self.folder.join(name))?;
        copy.set_len(at)?;
        copy.seek(SeekFrom::Start(at))?;
        source.seek(SeekFrom::Start(at))?;
        let mut flushed = at;
        while let bytes @ 1.. = io::copy(&mut source.take(CHUNK_BYTES.min(end - at)), &mut copy)? {
            at += bytes;
            if at - flushed >= UNFLUSHED_BYTES_MAX {
                copy.sync_data()?;
                flushed = at;
            }
            pace(bytes, segment)?;
        }
        copy.sync_all()?;
        let is_settled = segment.is_some() || seen.ctime() + CLOCK_STEP_SECONDS < now;
        let stamp = (limit.is_none() && at == end && is_settled).then(|| Stamp::from(&seen));
        Ok(Copied { bytes: at, stamp })
    }

    /// Call it only while nothing changes the log's files. After `LogError::Flush` a restart may
    /// choose either folder, so neither may be written. After any other error the log is unmoved.
    pub fn take_over(mut self, reach: Reach) -> Result<Arrived, LogError> {
        let lacking = |bytes| io::Error::other(format!("{bytes} bytes of it were not written"));
        self.catch_up(reach, &mut |_, _| Ok(()))?;
        let path = segment::path_of(&self.folder, reach.base, LOG);
        let active = File::options().read(true).write(true).open(&path).at(&path)?;
        if let bytes @ 1.. = reach.size.0.saturating_sub(active.metadata().at(&path)?.len()) {
            return Err(lacking(bytes)).at(&path);
        }
        let folder = self.folder.with_file_name(self.source.file_name().unwrap_or_default());
        fs::rename(&self.folder, &folder).at(&folder)?;
        let path = parent_of(&folder).to_owned();
        sync_path(&path).map_err(|source| LogError::Flush { path, source })?;
        Ok(Arrived { folder: folder.into(), active })
    }
}

/// Ends a move whose copy has taken over. Returns what is left to remove of `old`. Blocks.
pub fn leave_behind(old: Option<&Path>, new: &Path) -> Result<Option<PathBuf>, LogError> {
    let mut retired = None;
    if let Some(old) = old {
        retired = folder::retire(old, Retirement::Deleted)?;
        sync_path(parent_of(old)).at(old)?;
    }
    let mark = new.join(MARK);
    optional(fs::remove_file(&mark)).and_then(|_| sync_path(new)).at(&mark)?;
    Ok(retired)
}

fn parent_of(folder: &Path) -> &Path {
    folder.parent().expect("a partition's folder is in a data folder")
}

fn segment_of(name: &OsStr) -> Option<Offset> {
    base_offset_of(name.as_ref()).filter(|_| Path::new(name).extension() == Some(LOG.as_ref()))
}

/// In order of name, and so of offset.
fn files_in(folder: &Path) -> Result<BTreeMap<OsString, Metadata>, LogError> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).at(folder)? {
        let entry = entry.at(folder)?;
        let (name, path) = (entry.file_name(), entry.path());
        if name != MARK && path.extension() != Some(DRAFT_EXTENSION.as_ref()) {
            let file = optional(fs::metadata(&path)).at(&path)?.filter(Metadata::is_file);
            files.extend(file.map(|file| (name, file)));
        }
    }
    Ok(files)
}
