//! An external server's port: choosing it, seeing who listens there, and reaching that socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};

use crate::host::listeners::{self, Listener};

/// A free port at `ip`, or the fixed one if nobody listens there.
pub fn choose(ip: IpAddr, fixed: Option<u16>) -> Result<SocketAddr> {
    let port = fixed.map_or_else(|| free_port(ip), Ok).context("cannot find a port")?;
    let address = SocketAddr::new(ip, port);
    ensure!(
        listeners_at(address)?.is_empty(),
        "port {port} is already taken by another process, which would be measured in its place"
    );
    Ok(address)
}

/// Free on every address, since many servers bind them all.
fn free_port(ip: IpAddr) -> io::Result<u16> {
    let any =
        if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let any = SocketAddr::new(any, 0);
    let socket = Socket::new(Domain::for_address(any), Type::STREAM, None)?;
    socket.bind(&any.into())?;
    let bound = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
    Ok(bound.port())
}

/// There are several under `SO_REUSEPORT`.
pub fn listeners_at(address: SocketAddr) -> Result<Vec<Listener>> {
    Ok(listeners::all()?.into_iter().filter(|listener| listener.serves(address)).collect())
}

/// Duplicates another process's socket. This needs Linux 5.6 and the right to trace that process,
/// which its ancestors usually have.
pub fn borrow_socket(pid: Pid, fd: RawFd) -> io::Result<Socket> {
    // SAFETY: the call takes only integers, and its result is a new descriptor that nobody owns.
    let process = unsafe {
        let opened = libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0);
        OwnedFd::from_raw_fd(Errno::result(opened)? as RawFd)
    };
    // SAFETY: as above.
    let copy = unsafe {
        let copied = libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0);
        OwnedFd::from_raw_fd(Errno::result(copied)? as RawFd)
    };
    Ok(copy.into())
}
