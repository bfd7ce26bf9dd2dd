//! The least that a broker could do on this machine, as a yardstick: `floor <port> <folder>`.
//!
//! One thread receives a batch, checks its CRC-32C, appends it and replies; a fetch is a header
//! and `sendfile`. It has no indexes on disk, recovery or limits, looks at no records,
//! and trusts its one client, `ringroad bench`: anything unexpected ends the process.

mod admin;
mod data;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::{Buf, BufMut};
use kafka_protocol::messages::ApiKey;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use data::Store;

const LENGTH_BYTES: usize = 4;
const READ_BYTES_MIN: usize = 64 << 10;
/// How long a fetch waits for records, whatever it asks for.
const FETCH_WAIT: Duration = Duration::from_millis(100);

struct Client {
    /// Blocking: it is read only when epoll says so, and the load always takes its replies.
    socket: TcpStream,
    buffer: Vec<u8>,
    filled: usize,
    /// A fetch that found no records, and when it came.
    waiting: Option<(Vec<u8>, Instant)>,
}

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (port, folder) =
        arguments.next().zip(arguments.next()).context("usage: floor <port> <folder>")?;
    let port = port.parse().context("the port is not a number")?;
    let mut store = Store::new(folder.into())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    let listener_token = listener.as_raw_fd() as u64;
    epoll::add(&poller, &listener, EventData::new_u64(listener_token), EventFlags::IN)?;
    println!("the floor is ready");

    let mut clients: HashMap<u64, Client, foldhash::fast::RandomState> = HashMap::default();
    let mut events = [MaybeUninit::uninit(); 64];
    let mut replies = Vec::new();
    let mut waiters: Vec<u64> = Vec::new();
    let fetch_wait = Timespec::try_from(FETCH_WAIT)?;
    loop {
        let timeout = (!waiters.is_empty()).then_some(&fetch_wait);
        let ready = match epoll::wait(&poller, &mut events, timeout) {
            Err(rustix::io::Errno::INTR) => continue,
            outcome => outcome?.0,
        };
        for token in ready.iter().map(|event| event.data.u64()) {
            if token == listener_token {
                let (socket, _) = listener.accept()?;
                socket.set_nodelay(true)?;
                let token = socket.as_raw_fd() as u64;
                epoll::add(&poller, &socket, EventData::new_u64(token), EventFlags::IN)?;
                let buffer = vec![0; READ_BYTES_MIN];
                clients.insert(token, Client { socket, buffer, filled: 0, waiting: None });
            } else if let Some(client) = clients.get_mut(&token) {
                match client.socket.read(&mut client.buffer[client.filled..]) {
                    Ok(0) | Err(_) => drop(clients.remove(&token)),
                    Ok(bytes) => {
                        client.serve(bytes, &mut store, port, &mut replies)?;
                        waiters.extend(client.waiting.as_ref().map(|_| token));
                    }
                }
            }
        }
        waiters.retain(|token| clients.get_mut(token).is_some_and(|it| it.still_waits(&mut store)));
    }
}

impl Client {
    /// Answers the waiting fetch, if records have come or its time is up.
    fn still_waits(&mut self, store: &mut Store) -> bool {
        self.waiting.take_if(|(frame, since)| {
            store.fetch(frame, &self.socket, since.elapsed() >= FETCH_WAIT).unwrap_or(true)
        });
        self.waiting.is_some()
    }

    /// Answers every whole request in the buffer, which has just grown by `bytes`.
    fn serve(
        &mut self,
        bytes: usize,
        store: &mut Store,
        port: u16,
        replies: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        self.filled += bytes;
        let mut start = 0;
        while let Some(&length) = self.buffer[start..self.filled].first_chunk() {
            let size = LENGTH_BYTES + u32::from_be_bytes(length) as usize;
            if start + size > self.filled {
                // Large frames fill the buffer exactly, so that none of their bytes is moved.
                self.buffer.resize(self.buffer.len().max(size), 0);
                break;
            }
            let frame = &mut self.buffer[start + LENGTH_BYTES..start + size];
            match ApiKey::try_from((&*frame).get_i16()) {
                Ok(ApiKey::Produce) => store.produce(frame, replies)?,
                Ok(ApiKey::Fetch) => {
                    if !store.fetch(frame, &self.socket, false)? {
                        self.waiting = Some((frame.to_vec(), Instant::now()));
                    }
                }
                _ => admin::answer(frame, store, port, replies)?,
            }
            start += size;
        }
        if start > 0 {
            self.buffer.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        self.socket.write_all(replies)?;
        replies.clear();
        Ok(())
    }
}

/// Appends a frame with what `write` appends.
fn framed<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.put_u32(0);
    let written = write(out);
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    written
}
