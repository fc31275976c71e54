//! The fewest calls that echo small messages with epoll: no state, no counters, no partial writes.

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};

use muxbench::backends::{BATCH, BUFFER_BYTES, Backend, Info, Service};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv, send};

pub struct Bare;

impl Backend for Bare {
    fn info(&self) -> Info {
        Info::new("bare", "a bare epoll loop, for small messages only")
    }

    fn serve(&self, Service { listener, stop, .. }: Service) -> io::Result<()> {
        let (epoll, listener) = (Epoll::new(EpollCreateFlags::empty())?, listener.into_socket());
        let readable = |fd: RawFd| EpollEvent::new(EpollFlags::EPOLLIN, fd as u64);
        epoll.add(&listener, readable(listener.as_raw_fd()))?;
        epoll.add(&*stop, readable(stop.as_raw_fd()))?;
        let (mut events, mut buffer) = ([EpollEvent::empty(); BATCH], vec![0; BUFFER_BYTES]);
        loop {
            let ready = epoll.wait(&mut events, EpollTimeout::NONE).unwrap_or(0);
            for fd in events[..ready].iter().map(|event| event.data() as RawFd) {
                if fd == stop.as_raw_fd() {
                    return Ok(());
                } else if fd == listener.as_raw_fd() {
                    while let Ok((socket, _)) = listener.accept() {
                        epoll.add(&socket, readable(socket.as_raw_fd()))?;
                        _ = socket.into_raw_fd();
                    }
                } else if let Ok(length @ 1..) = recv(fd, &mut buffer, MsgFlags::MSG_DONTWAIT) {
                    _ = send(fd, &buffer[..length], MsgFlags::MSG_DONTWAIT);
                } else {
                    nix::unistd::close(fd)?;
                }
            }
        }
    }
}
