//! Level-triggered epoll with a known burden: differences that the harness must find, and size.

use std::io;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use muxbench::backends::readiness::{EpollLevel, Event, Interest, Level, Selector};
use muxbench::backends::{Counters, Info};
use nix::time::{ClockId, clock_gettime};

/// Reading the CPU clock is a syscall, so a debt is paid only once in this many events.
const EVENTS_PER_PAYMENT: u32 = 64;
const WORK_PER_EVENT: Duration = Duration::from_micros(3);

/// What a server does beside echoing.
pub trait Burden {
    const NAME: &str;
    const SUMMARY: &str;
    /// How often it is borne; zero for as the events come.
    const PERIOD: Duration = Duration::ZERO;

    /// Given the events, and the CPU time, since it was last borne.
    fn bear(events: u32, cpu: Duration) -> io::Result<()>;
}

pub struct Handicapped;

impl Burden for Handicapped {
    const NAME: &str = "handicapped";
    const SUMMARY: &str = "epoll-level with 4% more CPU";

    fn bear(_: u32, cpu: Duration) -> io::Result<()> {
        burn(cpu / 25)
    }
}

/// Works for each event: at once, or from a timer, as a collector or a log does.
pub struct Pays<const EVERY_MS: u64>;

impl<const EVERY_MS: u64> Burden for Pays<EVERY_MS> {
    const NAME: &str = match EVERY_MS {
        0 => "pays-at-once",
        100 => "pays-100ms",
        _ => "pays-1s",
    };
    const SUMMARY: &str = "epoll-level with 3 µs of work for each event";
    const PERIOD: Duration = Duration::from_millis(EVERY_MS);

    fn bear(events: u32, _: Duration) -> io::Result<()> {
        burn(WORK_PER_EVENT * events)
    }
}

pub struct Stalls;

impl Burden for Stalls {
    const NAME: &str = "stalls";
    const SUMMARY: &str = "epoll-level that sleeps for 50 ms, five times a second";
    const PERIOD: Duration = Duration::from_millis(150);

    fn bear(_: u32, _: Duration) -> io::Result<()> {
        std::thread::sleep(Duration::from_millis(50));
        Ok(())
    }
}

fn cpu_time() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?.into())
}

fn burn(amount: Duration) -> io::Result<()> {
    let until = cpu_time()? + amount;
    while cpu_time()? < until {}
    Ok(())
}

pub struct Burdened<B> {
    epoll: EpollLevel,
    events: u32,
    /// When the burden was last borne, on the wall and on the CPU clock.
    borne: (Instant, Duration),
    burden: PhantomData<B>,
}

impl<B: Burden> Selector for Burdened<B> {
    type Trigger = Level;

    fn info() -> Info {
        Info::new(B::NAME, B::SUMMARY)
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        let borne = (Instant::now(), cpu_time()?);
        Ok(Self { epoll: EpollLevel::new(counters)?, events: 0, borne, burden: PhantomData })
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
        let timer =
            (!B::PERIOD.is_zero()).then(|| B::PERIOD.saturating_sub(self.borne.0.elapsed()));
        if timer.map_or(self.events >= EVENTS_PER_PAYMENT, |left| left.is_zero()) {
            B::bear(std::mem::take(&mut self.events), cpu_time()? - self.borne.1)?;
            self.borne = (Instant::now(), cpu_time()?);
        }
        self.epoll.wait(events, timeout.into_iter().chain(timer).min())?;
        self.events += events.len() as u32;
        Ok(())
    }
}
