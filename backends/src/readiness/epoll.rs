//! What epoll's modes share: the set lives in the kernel, and a wait returns only what is ready.
//!
//! A mode is a choice of flags. The three files beside this one hold those choices.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags};

use super::{Event, Interest, Selector, Trigger};
use super::{none_if_interrupted, shared_set, whole_milliseconds};
use crate::{BATCH, Count, Counters, Info, Service, Tally};

pub trait Mode {
    const NAME: &str;
    const SUMMARY: &str;
    const TRIGGER: Trigger;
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

    fn request(fd: BorrowedFd, interest: Interest) -> EpollEvent {
        let flags = interest.flags(EpollFlags::EPOLLIN, EpollFlags::EPOLLOUT) | M::FLAGS;
        EpollEvent::new(flags, fd.as_raw_fd() as u64)
    }
}

impl<M: Mode> Selector for Epoll<M> {
    fn info() -> Info {
        let oneshot = M::TRIGGER == Trigger::Oneshot;
        Info {
            counts_syscalls: true,
            exclusive_listener: !oneshot,
            shared_set: oneshot,
            ..Info::new(M::NAME, M::SUMMARY)
        }
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        let set = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self::on(Arc::new(set), BATCH, counters))
    }

    fn trigger(&self) -> Trigger {
        M::TRIGGER
    }

    fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.tally.add(Count::Control, 1);
        Ok(self.set.add(fd, Self::request(fd, interest))?)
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
        const BROKEN: EpollFlags = EpollFlags::EPOLLERR.union(EpollFlags::EPOLLHUP);
        self.tally.add(Count::Wait, 1);
        let ready = self.set.wait(&mut self.fetched, whole_milliseconds(timeout));
        events.extend(self.fetched[..none_if_interrupted(ready)?].iter().map(|event| Event {
            fd: event.data() as RawFd,
            readable: event.events().intersects(EpollFlags::EPOLLIN | BROKEN),
            writable: event.events().intersects(EpollFlags::EPOLLOUT | BROKEN),
            peer_finished: event.events().intersects(EpollFlags::EPOLLRDHUP | BROKEN),
        }));
        Ok(())
    }

    /// Closing a socket's last descriptor takes it out of the set.
    fn closing(&mut self, _fd: BorrowedFd) -> io::Result<()> {
        Ok(())
    }

    fn add_exclusive(&mut self, listener: BorrowedFd) -> io::Result<()> {
        // EPOLLEXCLUSIVE is refused together with EPOLLRDHUP.
        let mode = M::FLAGS - EpollFlags::EPOLLRDHUP;
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLEXCLUSIVE | mode;
        self.tally.add(Count::Control, 1);
        Ok(self.set.add(listener, EpollEvent::new(flags, listener.as_raw_fd() as u64))?)
    }

    fn serve_shared(service: Service) -> io::Result<()> {
        shared_set::serve::<M>(service)
    }
}

impl<M> AsFd for Epoll<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.0.as_fd()
    }
}
