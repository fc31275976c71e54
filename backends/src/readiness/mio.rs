//! The `mio` crate: the thin layer under tokio, which is edge-triggered epoll on Linux.
//!
//! - **Calls per echo:** `recv`, `send`, a `recv` that fails and a share of one `epoll_wait`: 4
//!   with one connection. Each of mio's methods is one syscall, so they can be counted.
//! - **Cost:** as edge-triggered epoll.
//! - **Pitfall:** its contract is to go on until `WouldBlock`, so that is what this does.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Token};

use super::epoll_edge::EdgeDrain;
use super::selector::{Event, Interest, Selector};
use crate::constants::BATCH;
use crate::counters::{Count, Counters, Tally};
use crate::info::Info;

/// The `mio` crate as a mechanism.
pub struct Mio {
    poll: mio::Poll,
    fetched: Events,
    tally: Tally,
}

fn request(interest: Interest) -> mio::Interest {
    interest.flags(mio::Interest::READABLE, mio::Interest::WRITABLE)
}

impl Selector for Mio {
    type Trigger = EdgeDrain;

    fn info() -> Info {
        Info {
            counts_syscalls: true,
            calls_per_echo: Some(4),
            ..Info::new("mio", "the mio crate, reading until WouldBlock")
        }
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        let fetched = Events::with_capacity(BATCH);
        Ok(Self { poll: mio::Poll::new()?, fetched, tally: counters.tally() })
    }

    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        let fd = fd.as_raw_fd();
        self.tally.add(Count::Control, 1);
        self.poll.registry().register(&mut SourceFd(&fd), Token(fd as usize), request(interest))
    }

    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        let fd = fd.as_raw_fd();
        self.tally.add(Count::Control, 1);
        self.poll.registry().reregister(&mut SourceFd(&fd), Token(fd as usize), request(interest))
    }

    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.tally.add(Count::Control, 1);
        self.poll.registry().deregister(&mut SourceFd(&fd.as_raw_fd()))
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        self.tally.add(Count::Wait, 1);
        match self.poll.poll(&mut self.fetched, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        events.extend(self.fetched.iter().map(|event| Event {
            fd: event.token().0 as RawFd,
            readable: event.is_readable() || event.is_read_closed() || event.is_error(),
            writable: event.is_writable() || event.is_write_closed() || event.is_error(),
            may_stop_short: false,
        }));
        Ok(())
    }
}
