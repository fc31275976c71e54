//! The TCP sockets that listen in this network namespace, found without connecting to them.
//!
//! sock_diag(7) lists listeners alone, whereas `/proc/net/tcp` walks every connection as well.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use procfs::net::TcpState;
use socket2::{Domain, Socket, Type};

// From linux/sock_diag.h, linux/inet_diag.h and net/tcp_states.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_CONG: u16 = 4;
const INET_DIAG_SKV6ONLY: u16 = 11;
const TCP_LISTEN: u32 = 10;
/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 56;
const REPLY_BYTES: usize = 72;

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    /// As in `/proc/PID/fd`.
    pub inode: u64,
    /// What its connections inherit. Unknown on a kernel without sock_diag.
    pub congestion_control: Option<String>,
    ipv6_only: bool,
}

impl Listener {
    /// Whether a connection to `target` could reach it.
    pub fn serves(&self, target: SocketAddr) -> bool {
        let reaches = match self.address.ip().to_canonical() {
            ip if !ip.is_unspecified() => ip == target.ip(),
            IpAddr::V4(_) => target.is_ipv4(),
            IpAddr::V6(_) => target.is_ipv6() || !self.ipv6_only,
        };
        reaches && self.address.port() == target.port()
    }
}

pub fn all() -> Result<Vec<Listener>> {
    from_sock_diag().or_else(|_| from_proc()).context("cannot list the listening sockets")
}

fn from_proc() -> Result<Vec<Listener>> {
    let sockets = procfs::net::tcp()?.into_iter().chain(procfs::net::tcp6().unwrap_or_default());
    let listeners = sockets.filter(|it| it.state == TcpState::Listen).map(|it| Listener {
        address: it.local_address,
        inode: it.inode,
        congestion_control: None,
        ipv6_only: false,
    });
    Ok(listeners.collect())
}

fn from_sock_diag() -> Result<Vec<Listener>> {
    let (domain, protocol) = (Domain::from(libc::AF_NETLINK), libc::NETLINK_SOCK_DIAG.into());
    let mut socket = Socket::new(domain, Type::DGRAM, Some(protocol))?;
    // The kernel makes no datagram of a dump larger than this.
    let (mut listeners, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        socket.send(&request(family as u8))?;
        let mut is_done = false;
        while !is_done {
            let length = socket.read(&mut buffer)?;
            is_done = parse_datagram(&buffer[..length], &mut listeners)
                .ok_or(io::Error::from(io::ErrorKind::Unsupported))?;
        }
    }
    Ok(listeners)
}

fn request(family: u8) -> Vec<u8> {
    let mut request = [
        &((HEADER_BYTES + REQUEST_BYTES) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8], // Sequence number and sender.
        &[family, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_CONG - 1), 0],
        &(1u32 << TCP_LISTEN).to_ne_bytes(),
    ]
    .concat();
    // An address of zeros matches every socket.
    request.resize(HEADER_BYTES + REQUEST_BYTES, 0);
    request
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Says whether the dump is complete, or nothing if the kernel reports an error.
fn parse_datagram(mut rest: &[u8], listeners: &mut Vec<Listener>) -> Option<bool> {
    while !rest.is_empty() {
        let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
        let body = rest.get(HEADER_BYTES..length)?;
        match u16::from_ne_bytes(field(rest, 4)?) {
            SOCK_DIAG_BY_FAMILY => listeners.push(parse_listener(body)?),
            kind if i32::from(kind) == libc::NLMSG_DONE => {
                return (i32::from_ne_bytes(field(body, 0)?) == 0).then_some(true);
            }
            _ => return None,
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(false)
}

/// Reads an `inet_diag_msg` and the attributes after it.
fn parse_listener(body: &[u8]) -> Option<Listener> {
    let ip = match i32::from(*body.first()?) {
        libc::AF_INET => IpAddr::from(field::<4>(body, 8)?),
        _ => Ipv6Addr::from(field::<16>(body, 8)?).into(),
    };
    let mut listener = Listener {
        address: SocketAddr::new(ip, u16::from_be_bytes(field(body, 4)?)),
        inode: u32::from_ne_bytes(field(body, 68)?).into(),
        congestion_control: None,
        ipv6_only: false,
    };
    let mut rest = body.get(REPLY_BYTES..)?;
    while !rest.is_empty() {
        let length = usize::from(u16::from_ne_bytes(field(rest, 0)?));
        let value = rest.get(4..length)?;
        match u16::from_ne_bytes(field(rest, 2)?) {
            INET_DIAG_SKV6ONLY => listener.ipv6_only = value == [1],
            INET_DIAG_CONG => {
                let name = String::from_utf8_lossy(value);
                listener.congestion_control = Some(name.trim_end_matches('\0').into());
            }
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(listener)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listener_is_found_and_its_connections_are_not() {
        for socket in ["127.0.0.1:0", "[::1]:0"].iter().flat_map(TcpListener::bind) {
            let address = socket.local_addr().unwrap();
            socket2::SockRef::from(&socket).set_tcp_congestion(b"reno").unwrap();
            let _connection = TcpStream::connect(address).unwrap();
            let inode = nix::sys::stat::fstat(&socket).unwrap().st_ino;
            let serving = |all: Vec<Listener>| -> Vec<_> {
                all.into_iter().filter(|it| it.serves(address)).collect()
            };
            for found in [all(), from_proc()].map(Result::unwrap).map(serving) {
                assert_eq!(found.iter().map(|it| it.inode).collect::<Vec<_>>(), [inode]);
            }
            if let Ok(found) = from_sock_diag().map(serving) {
                assert_eq!(found[0].congestion_control.as_deref(), Some("reno"));
            }
        }
    }

    #[test]
    fn a_wildcard_serves_the_families_that_it_accepts() {
        for (bound, ipv6_only, serves) in [
            ("0.0.0.0:7", false, [true, false]),
            ("[::]:7", false, [true, true]),
            ("[::]:7", true, [false, true]),
            ("[::ffff:127.0.0.1]:7", false, [true, false]),
            ("127.0.0.2:7", false, [false, false]),
            ("0.0.0.0:8", false, [false, false]),
        ] {
            let address = bound.parse().unwrap();
            let listener = Listener { address, inode: 1, congestion_control: None, ipv6_only };
            let targets = ["127.0.0.1:7", "[::1]:7"].map(|it| it.parse().unwrap());
            assert_eq!(targets.map(|it| listener.serves(it)), serves, "{bound}");
        }
    }
}
