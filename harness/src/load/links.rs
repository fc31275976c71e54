//! All of a generator's connections, on one edge-triggered epoll set.

use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::SockAddr;

use super::alarm::Alarm;
use super::dial::Dialer;
use super::link::Link;
use super::marker::Marker;
use super::script::{STRIDE, Script};

const WATCH: EpollFlags =
    EpollFlags::EPOLLIN.union(EpollFlags::EPOLLRDHUP).union(EpollFlags::EPOLLET);
const HUNG_UP: EpollFlags =
    EpollFlags::EPOLLRDHUP.union(EpollFlags::EPOLLHUP).union(EpollFlags::EPOLLERR);
const LIFELINE: u64 = u64::MAX;
const MARKER: u64 = u64::MAX - 1;
const ALARM: u64 = u64::MAX - 2;

pub enum Wait {
    No,
    /// To this time at the latest.
    Until(u64),
    /// To the microsecond, for the price of a second syscall.
    Exactly(Duration),
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub link: usize,
    pub due_ns: u64,
    pub now_ns: u64,
}

pub struct Links {
    pub all: Vec<Link>,
    /// Requests that are due and have no reply yet.
    pub outstanding: u64,
    /// When a byte last came, or the waiting for one began.
    pub progress_ns: u64,
    pub script: Script,
    pub marker: Rc<Marker>,
    alarm: Alarm,
    targets: Vec<SockAddr>,
    dialer: Dialer,
    depth: u32,
    epoll: Epoll,
    events: Vec<EpollEvent>,
    scratch: Vec<u8>,
    epoch: Instant,
}

impl Links {
    pub fn new(script: Script, targets: Vec<SockAddr>, dialer: Dialer, depth: u32) -> Result<Self> {
        let (epoll, marker) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Marker::new()?);
        epoll.add(&marker.event, EpollEvent::new(WATCH, MARKER))?;
        let alarm = Alarm::new()?;
        epoll.add(&alarm.timer, EpollEvent::new(WATCH, ALARM))?;
        Ok(Self {
            all: Vec::new(),
            outstanding: 0,
            progress_ns: 0,
            script,
            targets,
            dialer,
            depth,
            epoll,
            marker: Rc::new(marker),
            alarm,
            events: vec![EpollEvent::empty(); muxbench_backends::BATCH],
            scratch: Vec::with_capacity(STRIDE),
            epoch: Instant::now(),
        })
    }

    /// Makes every turn fail once the other end of `lifeline` has closed.
    pub fn depend_on(&self, lifeline: BorrowedFd) -> Result<()> {
        Ok(self.epoll.add(lifeline, EpollEvent::new(HUNG_UP, LIFELINE))?)
    }

    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    /// Queues `count` requests on a link, connecting it if need be.
    pub fn request(&mut self, index: usize, due_ns: u64, count: u64) -> Result<()> {
        if self.outstanding == 0 {
            self.progress_ns = self.now_ns();
        }
        self.outstanding += count;
        self.all[index].due_ns.extend((0..count).map(|_| due_ns));
        self.send(index)
    }

    /// Handles one batch of events and says if there were any. If `replied` returns true, the
    /// link sends another request at once.
    #[inline]
    pub fn turn(&mut self, wait: Wait, mut replied: impl FnMut(Reply) -> bool) -> Result<bool> {
        let ready = match self.wait(wait) {
            Err(Errno::EINTR) => 0,
            ready => ready?,
        };
        for position in 0..ready {
            let event = self.events[position];
            let index = event.data() as usize;
            let Some(link) = self.all.get_mut(index) else {
                match event.data() {
                    MARKER => self.marker.is_queued.set(false),
                    ALARM => self.alarm.rings_ns = None,
                    _ => bail!("the harness has gone"),
                }
                continue;
            };
            let hung_up = event.events().intersects(HUNG_UP);
            let readable = hung_up || event.events().contains(EpollFlags::EPOLLIN);
            if readable && link.receive(&self.script, &mut self.scratch, hung_up)? {
                let now_ns = self.epoch.elapsed().as_nanos() as u64;
                self.progress_ns = now_ns;
                while let Some(due_ns) = link.take_reply(&self.script) {
                    if replied(Reply { link: index, due_ns, now_ns }) {
                        link.due_ns.push_back(now_ns);
                    } else {
                        self.outstanding -= 1;
                    }
                    if link.churns {
                        link.socket = None;
                    }
                }
            }
            self.send(index)?;
        }
        Ok(ready > 0)
    }

    #[inline]
    fn wait(&mut self, wait: Wait) -> nix::Result<usize> {
        let timeout = match wait {
            Wait::No => EpollTimeout::ZERO,
            Wait::Until(deadline_ns) => {
                self.alarm.ring_by(deadline_ns, || self.epoch.elapsed().as_nanos() as u64)?;
                EpollTimeout::NONE
            }
            Wait::Exactly(most) => {
                let set = PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN);
                if ppoll(&mut [set], Some(most.into()), None)? == 0 {
                    return Ok(0);
                }
                EpollTimeout::ZERO
            }
        };
        self.epoll.wait(&mut self.events, timeout)
    }

    #[inline]
    fn send(&mut self, index: usize) -> Result<()> {
        let link = &mut self.all[index];
        if link.socket.is_none() && !link.due_ns.is_empty() {
            let socket = self.dialer.dial(&self.targets[link.target as usize], link.number);
            let socket = socket.with_context(|| format!("connection {}", link.number))?;
            self.epoll.add(&socket, EpollEvent::new(WATCH, index as u64))?;
            (link.socket, link.watches_room) = (Some(socket), false);
        }
        let blocked = !link.send(&self.script, self.depth)?;
        if let Some(socket) = link.socket.as_ref().filter(|_| blocked && !link.watches_room) {
            let mut event = EpollEvent::new(WATCH | EpollFlags::EPOLLOUT, index as u64);
            self.epoll.modify(socket, &mut event)?;
            link.watches_room = true;
        }
        Ok(())
    }
}
