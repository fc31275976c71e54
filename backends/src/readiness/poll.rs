//! `poll`: the caller passes an array of descriptors, and the kernel marks the ready ones.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `poll`: 3 with one connection.
//! - **Cost:** every call copies and visits the whole array. When most of it is ready, that is
//!   little per echo; when most is idle, it is nearly everything.
//! - **Pitfall:** rebuilding the array for each call. Here it is edited in place.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, pollfd};
use nix::errno::Errno;

use super::epoll_level::Level;
use super::selector::{Event, Interest, Selector};
use super::wait::{none_if_interrupted, whole_milliseconds};
use crate::counters::{Count, Counters, Tally};
use crate::info::{Info, Notification};
use crate::table::slot;

/// The `poll` mechanism.
pub struct Poll {
    // libc's type, because nix's borrows its descriptor and could not outlive a turn.
    watched: Vec<pollfd>,
    position_by_fd: Vec<u32>,
    tally: Tally,
}

impl Selector for Poll {
    type Trigger = Level;

    fn info() -> Info {
        Info {
            counts_syscalls: true,
            calls_per_echo: Some(3),
            notification: Some(Notification::Scan),
            ..Info::new("poll", "poll(2), on an array edited in place")
        }
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        Ok(Self { watched: Vec::new(), position_by_fd: Vec::new(), tally: counters.tally() })
    }

    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        let fd = fd.as_raw_fd();
        *slot(&mut self.position_by_fd, fd) = self.watched.len() as u32;
        self.watched.push(pollfd { fd, events: interest.flags(POLLIN, POLLOUT), revents: 0 });
        Ok(())
    }

    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        let position = self.position_by_fd[fd.as_raw_fd() as usize];
        self.watched[position as usize].events = interest.flags(POLLIN, POLLOUT);
        Ok(())
    }

    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()> {
        let position = self.position_by_fd[fd.as_raw_fd() as usize];
        self.watched.swap_remove(position as usize);
        if let Some(moved) = self.watched.get(position as usize) {
            self.position_by_fd[moved.fd as usize] = position;
        }
        Ok(())
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        let (length, timeout) = (self.watched.len() as libc::nfds_t, whole_milliseconds(timeout));
        self.tally.add(Count::Wait, 1);
        // SAFETY: the pointer and the length describe one live array.
        let ready = unsafe { libc::poll(self.watched.as_mut_ptr(), length, timeout.into()) };
        let ready = none_if_interrupted(Errno::result(ready))? as usize;
        let marked = self.watched.iter().filter(|entry| entry.revents != 0).take(ready);
        events.extend(marked.map(|entry| Event {
            fd: entry.fd,
            readable: entry.revents & (POLLIN | POLLHUP | POLLERR) != 0,
            writable: entry.revents & (POLLOUT | POLLHUP | POLLERR) != 0,
            may_stop_short: false,
        }));
        Ok(())
    }
}
