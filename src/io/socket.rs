//! A TCP connection on one core. The ring says when bytes have come, and they are then read at
//! once. Sends are tried at once, since they rarely wait, and wait on the ring when the peer is slow.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use bytes::BytesMut;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::driver::{self, Arrivals};

pub struct Socket {
    pub(super) stream: Arc<TcpStream>,
    arrivals: Arrivals,
    /// Whether the last read may not have been the last without a wait.
    owes_turn: Cell<bool>,
    transfers: Cell<u64>,
    /// Until when its ranges are taken to come from the disk.
    pub(super) cold_until: Cell<Option<Instant>>,
}

impl Socket {
    /// Call it on the core that is to use it.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let stream = Arc::new(stream);
        let (arrivals, owes_turn) = (Arrivals::watch(&stream)?, Cell::new(false));
        Ok(Self {
            stream,
            arrivals,
            owes_turn,
            transfers: Cell::new(0),
            cold_until: Cell::new(None),
        })
    }

    /// Changes whenever the connection makes progress in either direction.
    pub fn activity(&self) -> u64 {
        self.transfers.get()
    }

    pub(super) fn note_activity(&self) {
        self.transfers.set(self.transfers.get() + 1);
    }

    /// Waits until a receive may bring something. The core's other tasks get a turn between any
    /// two receives.
    pub fn readable(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            if self.owes_turn.take() {
                driver::wake_next_turn(context.waker());
                return Poll::Pending;
            }
            self.arrivals.poll(context)
        })
    }

    /// Adds up to `bytes_max` to `buffer`, within the capacity that it already has. Zero is the end
    /// of the stream, and `None` that nothing has come.
    pub fn try_receive(
        &self,
        buffer: &mut BytesMut,
        bytes_max: usize,
    ) -> io::Result<Option<usize>> {
        let spare = buffer.spare_capacity_mut();
        let room = spare.len().min(bytes_max);
        let received = match rustix::net::recv(&self.stream, &mut spare[..room], RecvFlags::empty())
        {
            Ok((_, received)) => received,
            Err(Errno::AGAIN) if self.arrivals.note_drained() => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        // SAFETY: the kernel has written this many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + received) };
        // A shorter read has emptied the socket, and the ring will tell of whatever comes next.
        self.owes_turn.set(received == room || !self.arrivals.note_drained());
        self.note_activity();
        Ok(Some(received))
    }

    pub async fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.send_with(bytes, SendFlags::NOSIGNAL).await
    }

    /// For bytes that are to share a packet with what is sent next.
    pub async fn send_ahead(&self, bytes: &[u8]) -> io::Result<()> {
        self.send_with(bytes, SendFlags::NOSIGNAL | SendFlags::MORE).await
    }

    async fn send_with(&self, mut bytes: &[u8], flags: SendFlags) -> io::Result<()> {
        while !bytes.is_empty() {
            let result = rustix::net::send(&*self.stream, bytes, flags);
            bytes = &bytes[self.sent_or_wait(result).await?..];
        }
        Ok(())
    }

    /// Holds back partial packets, so that a reply sent in parts does not leave in crumbs.
    pub fn cork(&self) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_tcp_cork(&*self.stream, true)?)
    }

    pub fn uncork(&self) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_tcp_cork(&*self.stream, false)?)
    }

    pub async fn writable(&self) -> io::Result<()> {
        self.arrivals.room().await
    }

    /// The bytes that an attempt sent; or none, after waiting for the room that it lacked.
    pub(super) async fn sent_or_wait(&self, attempt: Result<usize, Errno>) -> io::Result<usize> {
        match attempt {
            // Only a file that has been truncated gives nothing.
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(sent) => {
                self.note_activity();
                Ok(sent)
            }
            Err(Errno::AGAIN) => self.writable().await.map(|()| 0),
            Err(Errno::INTR) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Socket {
    /// Completes any operation still in flight, which would otherwise hold the socket open.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// Fails with `WouldBlock` rather than wait.
impl io::Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let socket = socket2::SockRef::from(&*self.stream);
        socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL).inspect(|_| self.note_activity())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
