//! Writes and flushes that a core waits for without blocking, or blocks for only briefly.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use io_uring::opcode;
use io_uring::types::{Fd, FsyncFlags};
use rustix::fs::{FallocateFlags, fallocate, fstatfs};
use smallvec::SmallVec;

use super::blocking::{self, Lane};
use super::driver::{Operation, has_ring, submit};
use crate::types::Position;

/// On ext4 the ring hands every buffered write to a kernel worker on the same CPU, which measures
/// dearer at every size. So writes up to this are made at once.
const INLINE_WRITE_BYTES_MAX: usize = 8 << 20;
/// Such a write blocks the core while the kernel throttles dirty pages. After one that took longer
/// than `STALL`, or twice that for a whole step, all writes take the ring for
/// `STALL_PENALTY` times as long.
const STALL: Duration = Duration::from_millis(2);
const STALL_PENALTY: u32 = 50;
/// The most in one system call. A longer one takes whole huge pages for the page cache, which a
/// virtual machine may have returned to its host and must then fault in again.
const STEP_BYTES: usize = 1 << 20;
/// A write that is allocated by itself may become an extent, so small ones would scatter a segment.
const ALLOCATED_WRITE_BYTES_MIN: usize = 768 << 10;

thread_local! {
    static RING_ONLY_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Writes `parts`, in order, at `position`. After an error any prefix of them may be in the file.
pub async fn write_all_at(
    file: &Arc<File>,
    mut position: Position,
    parts: Vec<Bytes>,
) -> io::Result<()> {
    let mut parts = VecDeque::from(parts);
    while !parts.is_empty() {
        let written = match write_at_once(file, position, &parts) {
            Some(result) => result?,
            None if !has_ring() => {
                let (file, held) = (Arc::clone(file), parts.clone());
                let write = move || write_step(&file, position, &held);
                Box::pin(blocking::run(Lane::Foreground, write)).await?
            }
            None => {
                let (result, held) = write_on_ring(file, position, parts).await;
                parts = held.0;
                result?
            }
        };
        position = position + written as u64;
        consume(&mut parts, written);
        if written == 0 && !parts.is_empty() {
            return Err(io::ErrorKind::WriteZero.into());
        }
    }
    Ok(())
}

/// As much of `parts` as one system call takes.
fn next_step(parts: &VecDeque<Bytes>) -> impl Iterator<Item = &[u8]> {
    parts.iter().take(libc::UIO_MAXIOV as usize).scan(STEP_BYTES, |room, part| {
        let taken = (*room > 0).then(|| &part[..part.len().min(*room)])?;
        *room -= taken.len();
        Some(taken)
    })
}

/// `None` leaves the write to the ring.
fn write_at_once(
    file: &File,
    position: Position,
    parts: &VecDeque<Bytes>,
) -> Option<io::Result<usize>> {
    let started = Instant::now();
    let left: usize = parts.iter().map(Bytes::len).sum();
    if left > INLINE_WRITE_BYTES_MAX || RING_ONLY_UNTIL.get().is_some_and(|until| started < until) {
        return None;
    }
    let bytes = left.min(STEP_BYTES);
    if bytes >= ALLOCATED_WRITE_BYTES_MIN {
        allocate_on_ext4(file, position, bytes);
    }
    let written = write_step(file, position, parts);
    let took = started.elapsed();
    if took > STALL + STALL * bytes as u32 / STEP_BYTES as u32 {
        RING_ONLY_UNTIL.set(Some(started + took * STALL_PENALTY));
    }
    Some(written)
}

fn write_step(file: &File, position: Position, parts: &VecDeque<Bytes>) -> io::Result<usize> {
    let slices: SmallVec<[_; 16]> = next_step(parts).map(IoSlice::new).collect();
    Ok(rustix::io::retry_on_intr(|| rustix::io::pwritev(file, &slices, position.0))?)
}

/// Left to itself, ext4 reserves a write's blocks one by one, which is a fifth of the write's cost.
/// If this fails, so will the write, or else it was not needed.
fn allocate_on_ext4(file: &File, position: Position, bytes: usize) {
    if fstatfs(file).is_ok_and(|it| it.f_type == libc::EXT4_SUPER_MAGIC) {
        let _ = fallocate(file, FallocateFlags::KEEP_SIZE, position.0, bytes as u64);
    }
}

type Writing = (VecDeque<Bytes>, Vec<libc::iovec>, Arc<File>);

fn write_on_ring(
    file: &Arc<File>,
    position: Position,
    parts: VecDeque<Bytes>,
) -> Operation<Writing> {
    let vectors: Vec<libc::iovec> = next_step(&parts)
        .map(|part| libc::iovec { iov_base: part.as_ptr() as _, iov_len: part.len() })
        .collect();
    let entry = opcode::Writev::new(Fd(file.as_raw_fd()), vectors.as_ptr(), vectors.len() as _)
        .offset(position.0)
        .build();
    // SAFETY: the vectors and the parts that they point to are on the heap, and are held.
    unsafe { submit(entry, (parts, vectors, Arc::clone(file))) }
}

fn consume(parts: &mut VecDeque<Bytes>, mut bytes: usize) {
    while let Some(part) = parts.pop_front_if(|part| part.len() <= bytes) {
        bytes -= part.len();
    }
    if let Some(part) = parts.front_mut() {
        part.advance(bytes);
    }
}

pub async fn sync_data(file: &Arc<File>) -> io::Result<()> {
    if !has_ring() {
        let file = Arc::clone(file);
        return blocking::run(Lane::Foreground, move || file.sync_data()).await;
    }
    let entry = opcode::Fsync::new(Fd(file.as_raw_fd())).flags(FsyncFlags::DATASYNC).build();
    // SAFETY: the file is held.
    unsafe { submit(entry, Arc::clone(file)) }.await.0.map(drop)
}
