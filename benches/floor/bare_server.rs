//! The fewest calls that echo with epoll: no counters, no fairness, and next to no state.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};

use muxbench::backends::{BATCH, BUFFER_BYTES, Backend, Info, Service};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv, send};
use nix::unistd::close;

/// Fixed apart from the backends' own size, so that it can show what that size costs them.
const LARGE_BUFFER_BYTES: usize = 512 * 1024;

/// Accepts connections, and calls `ready` for each event on one.
fn run(
    Service { listener, stop, .. }: Service,
    mut ready: impl FnMut(&Epoll, RawFd) -> io::Result<()>,
) -> io::Result<()> {
    let (epoll, listener) = (Epoll::new(EpollCreateFlags::empty())?, listener.into_socket());
    let readable = |fd: RawFd| EpollEvent::new(EpollFlags::EPOLLIN, fd as u64);
    epoll.add(&listener, readable(listener.as_raw_fd()))?;
    epoll.add(&*stop, readable(stop.as_raw_fd()))?;
    let mut events = [EpollEvent::empty(); BATCH];
    loop {
        let count = epoll.wait(&mut events, EpollTimeout::NONE).unwrap_or(0);
        for fd in events[..count].iter().map(|event| event.data() as RawFd) {
            if fd == stop.as_raw_fd() {
                return Ok(());
            } else if fd == listener.as_raw_fd() {
                while let Ok((socket, _)) = listener.accept() {
                    epoll.add(&socket, readable(socket.as_raw_fd()))?;
                    _ = socket.into_raw_fd();
                }
            } else {
                ready(&epoll, fd)?;
            }
        }
    }
}

/// Assumes that every send is complete.
pub struct Bare;

impl Backend for Bare {
    fn info(&self) -> Info {
        Info::new("bare", "a bare epoll loop, for small messages only")
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        run(service, |_, fd| {
            let Ok(length @ 1..) = recv(fd, &mut buffer, MsgFlags::MSG_DONTWAIT) else {
                return Ok(close(fd)?);
            };
            _ = send(fd, &buffer[..length], MsgFlags::MSG_DONTWAIT);
            Ok(())
        })
    }
}

/// Keeps what a send leaves over, and waits for room.
pub struct BareLarge;

impl Backend for BareLarge {
    fn info(&self) -> Info {
        Info::new("bare-large", "a bare epoll loop with a 512 KiB buffer, for any message")
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let (mut buffer, mut unsent) = (vec![0; LARGE_BUFFER_BYTES], HashMap::new());
        run(service, |epoll, fd| {
            let owed: Option<(Vec<u8>, usize)> = unsent.remove(&fd);
            let bytes = match &owed {
                Some((bytes, from)) => &bytes[*from..],
                None => match recv(fd, &mut buffer, MsgFlags::MSG_DONTWAIT) {
                    Ok(length @ 1..) => &buffer[..length],
                    _ => return Ok(close(fd)?),
                },
            };
            let sent = match send(fd, bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => sent,
                Err(Errno::EAGAIN) => 0,
                Err(_) => return Ok(close(fd)?),
            };
            let interest = match (sent == bytes.len(), &owed) {
                (true, None) => return Ok(()),
                (true, Some(_)) => EpollFlags::EPOLLIN,
                (false, Some(_)) => {
                    unsent.extend(owed.map(|(bytes, from)| (fd, (bytes, from + sent))));
                    return Ok(());
                }
                (false, None) => {
                    unsent.insert(fd, (bytes[sent..].to_vec(), 0));
                    EpollFlags::EPOLLOUT
                }
            };
            // SAFETY: only this closure closes a connection, and it has not.
            let socket = unsafe { BorrowedFd::borrow_raw(fd) };
            Ok(epoll.modify(socket, &mut EpollEvent::new(interest, fd as u64))?)
        })
    }
}
