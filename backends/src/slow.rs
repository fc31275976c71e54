//! Slow requests, and the three places where a loop can do their work.
//!
//! The slow connections live in an epoll set of their own, which a backend watches as one more
//! descriptor. So every backend gets every policy, and its fast path stays as it is.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::connection::Connection;
use crate::echo::{Drained, Next};
use crate::readiness::{EpollLevel, Interest, Selector};
use crate::{ACCEPT_PAUSE, Accepted, BUFFER_BYTES, Counters, Listener, Tally};
use crate::{SlowPolicy, SlowRequests, Work};

const CHUNK: Duration = Duration::from_micros(500);
/// The size of libuv's default pool.
const POOL_THREADS: usize = 4;

/// A listener whose requests are slow.
pub struct SlowListener {
    /// Where the slow clients arrive.
    pub listener: Listener,
    /// What each request costs. Whatever one read finds is a request.
    pub requests: SlowRequests,
}

/// Serves a [`SlowListener`] from inside another loop: call [`turn`](Self::turn) when readable.
pub struct SlowLane {
    slow: SlowListener,
    selector: EpollLevel,
    /// Rung by the pool when a job is done, and by the lane when it wants another turn.
    bell: Arc<EventFd>,
    accept_pause: TimerFd,
    /// A connection with a job under way is not here: the job owns it, so its descriptor cannot
    /// be closed and reused before the reply.
    waiting: HashMap<RawFd, Connection>,
    chunked: VecDeque<(Connection, Duration)>,
    to_pool: Sender<Connection>,
    from_pool: Receiver<Connection>,
    scratch: Vec<u8>,
    tally: Tally,
}

impl SlowLane {
    /// Starts the pool, if the policy has one.
    pub fn new(slow: SlowListener) -> io::Result<Self> {
        let uncounted = Counters::default();
        let mut selector = EpollLevel::new(&uncounted)?;
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let accept_pause = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        for fd in [slow.listener.as_fd(), bell.as_fd(), accept_pause.as_fd()] {
            selector.add(fd, Interest::Read)?;
        }
        let (to_pool, jobs) = channel();
        let (done, from_pool) = channel();
        if slow.requests.policy == SlowPolicy::Pool {
            start_pool(slow.requests, jobs, &done, &bell)?;
        }
        Ok(Self {
            slow,
            selector,
            bell,
            accept_pause,
            waiting: HashMap::new(),
            chunked: VecDeque::new(),
            to_pool,
            from_pool,
            scratch: Vec::with_capacity(BUFFER_BYTES),
            tally: uncounted.tally(),
        })
    }

    /// Does what is due. If more may be left, the lane's descriptor signals anew, so an
    /// edge-triggered caller needs no loop.
    pub fn turn(&mut self) -> io::Result<()> {
        // Fails only with EAGAIN, when the bell was silent.
        let _ = self.bell.read();
        let mut events = Vec::new();
        self.selector.wait(&mut events, Some(Duration::ZERO))?;
        for event in &events {
            if event.fd == self.slow.listener.as_fd().as_raw_fd() {
                self.accept()?;
            } else if event.fd == self.accept_pause.as_fd().as_raw_fd() {
                self.accept_pause.wait()?;
                self.selector.add(self.slow.listener.as_fd(), Interest::Read)?;
            } else if let Some(connection) = self.waiting.remove(&event.fd) {
                self.selector.remove(connection.socket.as_fd())?;
                self.begin(connection)?;
            }
        }
        while let Ok(connection) = self.from_pool.try_recv() {
            self.reply(connection)?;
        }
        if let Some((connection, left)) = self.chunked.pop_front() {
            compute(left.min(CHUNK));
            if left > CHUNK {
                self.chunked.push_back((connection, left - CHUNK));
            } else {
                self.reply(connection)?;
            }
        }
        if !events.is_empty() || !self.chunked.is_empty() {
            self.bell.write(1)?;
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        let accepted = self.slow.listener.accept_batch(&self.tally, |socket| {
            self.selector.add(socket.as_fd(), Interest::Read)?;
            self.waiting.insert(socket.as_raw_fd(), Connection::new(socket));
            Ok(())
        })?;
        if accepted == Accepted::Exhausted {
            self.selector.remove(self.slow.listener.as_fd())?;
            let once = Expiration::OneShot(ACCEPT_PAUSE.into());
            self.accept_pause.set(once, TimerSetTimeFlags::empty())?;
        }
        Ok(())
    }

    fn begin(&mut self, connection: Connection) -> io::Result<()> {
        if connection.echo.owes_output() || !has_request(&connection.socket) {
            return self.reply(connection);
        }
        match self.slow.requests.policy {
            SlowPolicy::Inline => {
                self.slow.requests.spend();
                return self.reply(connection);
            }
            SlowPolicy::Chunks => self.chunked.push_back((connection, self.slow.requests.cost)),
            SlowPolicy::Pool => self.to_pool.send(connection).map_err(io::Error::other)?,
        }
        Ok(())
    }

    fn reply(&mut self, mut connection: Connection) -> io::Result<()> {
        let interest = match connection.turn(&mut self.scratch, Drained::AtShortRead, &self.tally) {
            Next::Close => return Ok(()),
            Next::Write => Interest::Write,
            Next::Read | Next::Again => Interest::Read,
        };
        self.selector.add(connection.socket.as_fd(), interest)?;
        self.waiting.insert(connection.socket.as_raw_fd(), connection);
        Ok(())
    }
}

impl AsFd for SlowLane {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.selector.as_fd()
    }
}

/// The threads end when the lane drops its end of either channel.
fn start_pool(
    requests: SlowRequests,
    jobs: Receiver<Connection>,
    done: &Sender<Connection>,
    bell: &Arc<EventFd>,
) -> io::Result<()> {
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..POOL_THREADS {
        let (jobs, done, bell) = (jobs.clone(), done.clone(), bell.clone());
        thread::Builder::new().name("pool".into()).spawn(move || -> Option<()> {
            loop {
                let connection = jobs.lock().ok()?.recv().ok()?;
                requests.spend();
                done.send(connection).ok()?;
                bell.write(1).ok()?;
            }
        })?;
    }
    Ok(())
}

/// A close also makes a socket readable, and costs nothing.
pub(crate) fn has_request(socket: &socket2::Socket) -> bool {
    matches!(socket.peek(&mut [MaybeUninit::uninit()]), Ok(1))
}

impl SlowRequests {
    pub(crate) fn spend(&self) {
        match self.work {
            Work::Cpu => compute(self.cost),
            Work::Blocking => thread::sleep(self.cost),
        }
    }
}

/// Burns CPU time, not wall time: sharing a core makes it take longer, as real work would.
fn compute(amount: Duration) {
    let thread_cpu = || {
        let now = nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now();
        Duration::from(now.expect("Linux has per-thread CPU clocks"))
    };
    let end = thread_cpu() + amount;
    while let Some(left) = end.checked_sub(thread_cpu()) {
        // Reading the CPU clock enters the scheduler, which real computation would not.
        let started = Instant::now();
        while started.elapsed() < left {}
    }
}
