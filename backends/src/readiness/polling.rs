//! The `polling` crate: the portable wrapper under smol and async-io, which is epoll on Linux.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one wait. The crate adds calls of its own
//!   to each wait, for its timer and its notifier, so the count is reported as unknown.
//! - **Cost:** as epoll, plus those calls, which show when a wait brings few events.
//! - **Pitfall:** its default mode is one-shot, at an `epoll_ctl` per echo. This asks for level.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use polling::{Events, PollMode, Poller};

use super::{Event, Interest, Selector, Trigger};
use crate::{BATCH, Counters, Info};

/// The `polling` crate as a mechanism.
pub struct Polling {
    poller: Poller,
    fetched: Events,
}

fn request(fd: BorrowedFd, interest: Interest) -> polling::Event {
    let key = fd.as_raw_fd() as usize;
    polling::Event::new(key, interest != Interest::Write, interest != Interest::Read)
}

impl Selector for Polling {
    fn info() -> Info {
        Info::new("polling", "the polling crate, level-triggered")
    }

    fn new(_counters: &Counters) -> io::Result<Self> {
        let fetched = Events::with_capacity(const { NonZeroUsize::new(BATCH).unwrap() });
        Ok(Self { poller: Poller::new()?, fetched })
    }

    fn trigger(&self) -> Trigger {
        Trigger::Level
    }

    fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        // SAFETY: a selector's caller removes a descriptor before closing it.
        unsafe { self.poller.add_with_mode(fd.as_raw_fd(), request(fd, interest), PollMode::Level) }
    }

    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.poller.modify_with_mode(fd, request(fd, interest), PollMode::Level)
    }

    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.poller.delete(fd)
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        self.fetched.clear();
        self.poller.wait(&mut self.fetched, timeout)?;
        events.extend(self.fetched.iter().map(|event| Event {
            fd: event.key as RawFd,
            readable: event.readable,
            writable: event.writable,
            peer_finished: false,
        }));
        Ok(())
    }
}
