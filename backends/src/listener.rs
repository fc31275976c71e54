//! The listening socket, set up the same way for every backend.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Socket, Type};

use crate::address::Address;
use crate::constants::{BACKLOG, BATCH, CONGESTION_CONTROL};
use crate::counters::{Count, Tally};

/// A bound, non-blocking listener.
pub struct Listener {
    socket: Socket,
    address: Address,
}

/// Why [`Listener::accept_batch`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    /// The queue is empty.
    All,
    /// The batch is full, and more may be queued.
    Some,
    /// No descriptor or memory is left. The connection stays queued, so a level-triggered loop
    /// would spin and an edge-triggered one stall: unwatch the listener and come back later.
    Exhausted,
}

impl Listener {
    pub(crate) fn bind(address: &Address, reuse_port: bool) -> io::Result<Self> {
        Self::try_bind(address, reuse_port).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })
    }

    fn try_bind(address: &Address, reuse_port: bool) -> io::Result<Self> {
        let sockaddr = address.to_sockaddr()?;
        let socket = Socket::new(sockaddr.domain(), Type::STREAM.nonblocking(), None)?;
        if let Address::Tcp(tcp) = address {
            socket.set_reuse_address(true)?;
            socket.set_reuse_port(reuse_port)?;
            // Accepted sockets inherit these three, which saves calls for each.
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_congestion(CONGESTION_CONTROL.as_bytes())?;
            // Or an urgent byte would be taken out of the stream, and never echoed.
            socket.set_out_of_band_inline(true)?;
            if tcp.is_ipv6() {
                socket.set_only_v6(true)?;
            }
        }
        socket.bind(&sockaddr)?;
        socket.listen(BACKLOG)?;
        let address = socket.local_addr()?.as_socket().map_or(address.clone(), Address::Tcp);
        Ok(Self { socket, address })
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, address: self.address.clone() })
    }

    /// The bound address, with the port that the kernel chose.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Hands the socket to a library that accepts by itself.
    pub fn into_socket(self) -> Socket {
        self.socket
    }

    /// Passes each queued connection to `adopt`, as a non-blocking socket.
    pub fn accept_batch(
        &self,
        tally: &Tally,
        adopt: impl FnMut(Socket) -> io::Result<()>,
    ) -> io::Result<Accepted> {
        self.accept_up_to(BATCH, libc::SOCK_NONBLOCK, tally, adopt)
    }

    pub(crate) fn accept_up_to(
        &self,
        most: usize,
        flags: libc::c_int,
        tally: &Tally,
        mut adopt: impl FnMut(Socket) -> io::Result<()>,
    ) -> io::Result<Accepted> {
        for attempt in 0..most {
            tally.add(Count::Accept, 1);
            let error = match self.socket.accept4(flags | libc::SOCK_CLOEXEC) {
                Ok((socket, _)) => match adopt(socket) {
                    Ok(()) => continue,
                    Err(error) if is_exhaustion(&error) => return Ok(Accepted::Exhausted),
                    Err(error) => return Err(error),
                },
                Err(error) => error,
            };
            if error.kind() == io::ErrorKind::WouldBlock {
                tally.add(Count::EmptyAccepts, u64::from(attempt == 0));
                return Ok(Accepted::All);
            }
            if is_exhaustion(&error) {
                return Ok(Accepted::Exhausted);
            }
            // Any other error belongs to the one connection, which is gone: see accept(2).
            if matches!(error.raw_os_error(), Some(libc::EBADF | libc::EINVAL | libc::ENOTSOCK)) {
                return Err(error);
            }
        }
        Ok(Accepted::Some)
    }
}

/// ENOSPC is epoll's limit on watches, and EAGAIN here is the limit on threads.
fn is_exhaustion(error: &io::Error) -> bool {
    use libc::{EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | ENOSPC | EAGAIN))
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn accepted_sockets_inherit_the_congestion_control() {
        let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap(), false).unwrap();
        let _client = TcpStream::connect(listener.address().to_string()).unwrap();
        listener.socket.set_nonblocking(false).unwrap();
        let name = listener.socket.accept().unwrap().0.tcp_congestion().unwrap();
        assert_eq!(str::from_utf8(&name).unwrap().trim_end_matches('\0'), CONGESTION_CONTROL);
    }
}
