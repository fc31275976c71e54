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

use super::epoll_level::Level;
use super::selector::{Event, Interest, Selector};
use crate::constants::BATCH;
use crate::counters::Counters;
use crate::info::Info;

/// The `polling` crate as a mechanism.
pub struct Polling {
    poller: Poller,
    fetched: Events,
}

fn request(fd: BorrowedFd, interest: Interest) -> polling::Event {
    let key = fd.as_raw_fd() as usize;
    polling::Event::new(key, interest.flags(true, false), interest.flags(false, true))
}

impl Selector for Polling {
    type Trigger = Level;

    fn info() -> Info {
        Info::new("polling", "the polling crate, level-triggered")
    }

    fn new(_counters: &Counters) -> io::Result<Self> {
        let fetched = Events::with_capacity(const { NonZeroUsize::new(BATCH).unwrap() });
        Ok(Self { poller: Poller::new()?, fetched })
    }

    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        // SAFETY: the caller keeps the descriptor open for as long as it is in the set.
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
            may_stop_short: false,
        }));
        Ok(())
    }
}
