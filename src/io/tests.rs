use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{Advice, fadvise};

use super::ring::Ring;
use super::*;
use crate::types::Position;

fn connected() -> (Socket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (Socket::new(listener.accept().unwrap().0).unwrap(), peer)
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Would never end if the busy task kept the ring from being submitted.
#[test]
fn a_task_that_takes_turns_does_not_starve_the_ring() {
    Ring::for_tests().block_on(async {
        let written = Rc::new(Cell::new(false));
        let writer = Rc::clone(&written);
        tokio::task::spawn_local(async move {
            let file = Arc::new(tempfile::tempfile().unwrap());
            ring::write_all_at(&file, Position(0), vec![Bytes::from("x")]).await.unwrap();
            writer.set(true);
        });
        for _ in 0..10_000_000 {
            if written.get() {
                return;
            }
            ring::take_turn().await;
        }
        panic!("the write was never submitted");
    });
}

#[test]
fn parts_longer_than_one_step_are_written_whole_on_the_ring_and_off_it() {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let bytes: Bytes = (0..10_000_000u32).map(|n| (n % 251) as u8).collect();
    let parts = vec![bytes.slice(..61), bytes.slice(61..9_000_000), bytes.slice(9_000_000..)];
    Ring::for_tests().block_on(ring::write_all_at(&file, Position(0), parts)).unwrap();
    let mut stored = Vec::new();
    (&*file).read_to_end(&mut stored).unwrap();
    assert!(stored == bytes);
}

#[test]
fn more_parts_than_one_writev_takes_are_written_in_order() {
    let (file, bytes) = (Arc::new(tempfile::tempfile().unwrap()), noise(30_000));
    let parts = bytes.chunks(10).flat_map(|part| [Bytes::copy_from_slice(part), Bytes::new()]);
    Ring::for_tests().block_on(ring::write_all_at(&file, Position(2), parts.collect())).unwrap();
    let mut read = Vec::new();
    (&*file).read_to_end(&mut read).unwrap();
    assert!(read[2..] == bytes);
}

#[test]
fn more_operations_than_the_queues_hold_all_complete() {
    let turns = (0..10_000).map(|_| ring::take_turn());
    assert_eq!(Ring::for_tests().block_on(futures_util::future::join_all(turns)).len(), 10_000);
}

#[test]
fn dropping_a_socket_closes_it_despite_its_watch() {
    Ring::for_tests().block_on(async {
        let (socket, mut peer) = connected();
        ring::take_turn().await;
        drop(socket);
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn ranges_small_and_large_cached_and_cold_arrive_whole() {
    let (mut file, bytes) = (tempfile::tempfile().unwrap(), noise(9 << 20));
    file.write_all(&bytes).and_then(|()| file.sync_all()).unwrap();
    let file = Arc::new(file);
    let ranges = [(1, 1), (4000, 70_000), (12_345, 8 << 20)];
    let reader = Ring::for_tests().block_on(async move {
        let (socket, mut peer) = connected();
        let reader = std::thread::spawn(move || {
            let mut read = Vec::new();
            peer.read_to_end(&mut read).map(|_| read).unwrap()
        });
        for (start, length) in ranges {
            let range =
                FileRange { file: Arc::clone(&file), start: Position(start as u64), length };
            fadvise(&*file, 0, None, Advice::DontNeed).unwrap();
            socket.send_file(&range).await.unwrap();
            socket.send_file(&range).await.unwrap();
        }
        let beyond = FileRange { file, start: Position(9 << 20), length: 10 };
        assert!(socket.send_file(&beyond).await.is_err());
        reader
    });
    let expected = ranges.map(|(start, length)| bytes[start..start + length].repeat(2)).concat();
    assert!(reader.join().unwrap() == expected);
}

#[test]
fn a_buffer_is_reused_only_once_its_frames_are_dropped() {
    let mut buffer = buffers::take(4096);
    buffer.extend_from_slice(b"frame");
    let (address, frame) = (buffer.as_ptr(), buffer.split().freeze());
    buffers::give_back(4096, buffer);
    let other = buffers::take(4096);
    assert_ne!(other.as_ptr(), address);
    drop(frame);
    assert_eq!(buffers::take(4096).as_ptr(), address);
}
