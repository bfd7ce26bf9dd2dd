//! A thread's spare receive buffers. Reusing them keeps their pages mapped and in cache.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::BytesMut;

const SPARES_MAX: usize = 64;
const SPARE_BYTES_MAX: usize = 32 << 20;

#[derive(Default)]
struct Pool {
    /// Each with the size that it was taken at; the newest last.
    spares: VecDeque<(usize, BytesMut)>,
    bytes: usize,
    used_lately: bool,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

/// An empty buffer with room for `size` bytes. Sizes should come from a small set.
pub fn take(size: usize) -> BytesMut {
    POOL.with_borrow_mut(|pool| {
        pool.used_lately = true;
        // A spare can be reclaimed once every frame that was cut from it has been dropped.
        let free =
            |(taken, spare): &mut (usize, BytesMut)| *taken == size && spare.try_reclaim(size);
        let spare = pool.spares.iter_mut().rposition(free).and_then(|at| pool.spares.remove(at));
        let Some((_, spare)) = spare else { return BytesMut::with_capacity(size) };
        pool.bytes -= size;
        spare
    })
}

/// Returns what is left of a buffer that was taken at `size`.
pub fn give_back(size: usize, mut buffer: BytesMut) {
    buffer.clear();
    POOL.with_borrow_mut(|pool| {
        pool.spares.push_back((size, buffer));
        pool.bytes += size;
        while pool.spares.len() > SPARES_MAX || pool.bytes > SPARE_BYTES_MAX {
            pool.bytes -= pool.spares.pop_front().map_or(0, |(size, _)| size);
        }
    });
}

/// Frees the spares, unless some buffer was taken since the last call.
pub fn release_if_idle() {
    POOL.with_borrow_mut(|pool| {
        if !std::mem::take(&mut pool.used_lately) {
            *pool = Pool::default();
        }
    });
}
