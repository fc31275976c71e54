//! Makes client sockets, without running into the ephemeral ports.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{SockAddr, Socket, Type};

/// `connect` searches ever longer as one pair of addresses uses up its ports.
pub const CONNECTIONS_PER_SOURCE: u64 = 8192;
const IP_LOCAL_PORT_RANGE: libc::c_int = 51;

pub struct Dialer {
    pub timeout: Duration,
    pub reset_on_close: bool,
}

impl Dialer {
    /// The connection may still be under way; the first send then reports how it went.
    pub fn dial(&self, target: &SockAddr, connection: u64) -> io::Result<Socket> {
        let Some(address) = target.as_socket() else {
            // Blocking, because nothing signals room in a Unix listener's full queue.
            let socket = Socket::new(target.domain(), Type::STREAM, None)?;
            socket.set_write_timeout(Some(self.timeout))?;
            socket.connect(target)?;
            return Ok(socket);
        };
        let socket = Socket::new(target.domain(), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        if self.reset_on_close {
            socket.set_linger(Some(Duration::ZERO))?;
        }
        match (connection / CONNECTIONS_PER_SOURCE) as u32 {
            0 => {}
            turn if address.is_ipv4() && address.ip().is_loopback() => {
                let source = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + turn);
                setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
                socket.bind(&SocketAddr::from((source, 0)).into())?;
            }
            // Naming a range, even the widest, makes Linux 6.8 use odd ports as readily as even.
            _ => set_option(&socket, libc::IPPROTO_IP, IP_LOCAL_PORT_RANGE, 0xffff_0001),
        }
        match socket.connect(target) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }
}

/// Sends a delayed ACK now. An even value leaves the socket delaying the later ones.
pub fn flush_ack(socket: &Socket) {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_QUICKACK, 2);
}

/// False for a socket that is not TCP.
pub fn has_retransmitted(socket: &Socket) -> bool {
    // SAFETY: the struct holds only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let (place, mut length) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the pointer and the length describe `info`.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut length)
    };
    info.tcpi_total_retrans > 0
}

/// For options that only help, and that some sockets and kernels lack.
fn set_option(socket: &Socket, level: libc::c_int, name: libc::c_int, value: u32) {
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `value`.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), length) };
}
