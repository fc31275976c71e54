//! What epoll's modes share: the set lives in the kernel, and a wait returns only what is ready.
//!
//! A mode is a choice of flags, and the rule that follows from them. Each has a file beside this
//! one: `epoll_level.rs`, `epoll_edge.rs` and `epoll_oneshot.rs`.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags};

use super::selector::{Event, Interest, Selector, Trigger};
use super::wait::{none_if_interrupted, whole_milliseconds};
use crate::constants::BATCH;
use crate::counters::{Count, Counters, Tally};
use crate::info::{Info, Notification};

/// Reported whether or not they were asked for.
const BROKEN: EpollFlags = EpollFlags::EPOLLERR.union(EpollFlags::EPOLLHUP);
/// The stream's end, and urgent data.
const STOPS_A_READ: EpollFlags = EpollFlags::EPOLLRDHUP.union(EpollFlags::EPOLLPRI);

/// A way to use epoll.
pub trait Mode: Trigger {
    const INFO: Info;
    /// Added to the interest in every `epoll_ctl`.
    const FLAGS: EpollFlags;
}

/// An epoll set used in the mode `M`.
pub struct Epoll<M> {
    set: Arc<epoll::Epoll>,
    fetched: Box<[EpollEvent]>,
    tally: Tally,
    mode: PhantomData<fn() -> M>,
}

impl<M: Mode> Epoll<M> {
    fn on(set: Arc<epoll::Epoll>, batch: usize, counters: &Counters) -> Self {
        let fetched = vec![EpollEvent::empty(); batch].into();
        Self { set, fetched, tally: counters.tally(), mode: PhantomData }
    }

    /// Another thread's handle on the same set.
    pub(super) fn share(&self, batch: usize, counters: &Counters) -> Self {
        Self::on(self.set.clone(), batch, counters)
    }

    /// `Selector::add`, which is safe with epoll: a closed socket leaves the set by itself.
    pub(super) fn watch(&self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.tally.add(Count::Control, 1);
        Ok(self.set.add(fd, Self::request(fd, interest))?)
    }

    fn request(fd: BorrowedFd, interest: Interest) -> EpollEvent {
        let mut flags = interest.flags(EpollFlags::EPOLLIN, EpollFlags::EPOLLOUT) | M::FLAGS;
        if interest == Interest::ReadExclusive {
            // The kernel refuses EPOLLEXCLUSIVE together with flags that only a connection needs.
            flags = flags.difference(STOPS_A_READ) | EpollFlags::EPOLLEXCLUSIVE;
        }
        EpollEvent::new(flags, fd.as_raw_fd() as u64)
    }
}

impl<M: Mode> Selector for Epoll<M> {
    type Trigger = M;

    fn info() -> Info {
        let exclusive_listener = !M::FLAGS.contains(EpollFlags::EPOLLONESHOT);
        let is_edge = M::FLAGS.contains(EpollFlags::EPOLLET);
        let notification = Some(if is_edge { Notification::Edge } else { Notification::Level });
        Info { counts_syscalls: true, exclusive_listener, notification, ..M::INFO }
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        let set = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self::on(Arc::new(set), BATCH, counters))
    }

    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.watch(fd, interest)
    }

    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.tally.add(Count::Control, 1);
        Ok(self.set.modify(fd, &mut Self::request(fd, interest))?)
    }

    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.tally.add(Count::Control, 1);
        Ok(self.set.delete(fd)?)
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        self.tally.add(Count::Wait, 1);
        let ready = self.set.wait(&mut self.fetched, whole_milliseconds(timeout));
        events.extend(self.fetched[..none_if_interrupted(ready)?].iter().map(|event| Event {
            fd: event.data() as RawFd,
            readable: event.events().intersects(EpollFlags::EPOLLIN | BROKEN),
            writable: event.events().intersects(EpollFlags::EPOLLOUT | BROKEN),
            may_stop_short: event.events().intersects(STOPS_A_READ | BROKEN),
        }));
        Ok(())
    }

    /// Closing a socket's last descriptor takes it out of the set.
    fn closing(&mut self, _fd: BorrowedFd) -> io::Result<()> {
        Ok(())
    }
}
