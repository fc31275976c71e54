//! Level-triggered epoll that burns 5% more CPU: a known difference for the harness to find.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use muxbench::backends::readiness::{EpollLevel, Event, Interest, Level, Selector};
use muxbench::backends::{Counters, Info};
use nix::time::{ClockId, clock_gettime};

/// Reading the CPU clock is a syscall, so the debt is paid only once in this many events.
const EVENTS_PER_PAYMENT: usize = 64;

pub struct Handicapped {
    epoll: EpollLevel,
    unpaid_events: usize,
    paid_at: Duration,
}

fn cpu_time() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?.into())
}

impl Selector for Handicapped {
    type Trigger = Level;

    fn info() -> Info {
        Info::new("handicapped", "epoll-level with 5% more CPU")
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        Ok(Self { epoll: EpollLevel::new(counters)?, unpaid_events: 0, paid_at: cpu_time()? })
    }

    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.epoll.add(fd, interest) }
    }

    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.epoll.rearm(fd, interest)
    }

    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.epoll.remove(fd)
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        if self.unpaid_events >= EVENTS_PER_PAYMENT {
            let now = cpu_time()?;
            let until = now + (now - self.paid_at) / 20;
            while self.paid_at < until {
                self.paid_at = cpu_time()?;
            }
            self.unpaid_events = 0;
        }
        self.epoll.wait(events, timeout)?;
        self.unpaid_events += events.len();
        Ok(())
    }
}
