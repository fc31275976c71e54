//! Slow requests, and the three places where a loop can do their work.
//!
//! The slow connections live in an epoll set of their own, which a backend watches as one more
//! descriptor. So every backend gets every policy, and its fast path stays as it is.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::compute::compute;
use crate::connection::Connection;
use crate::constants::{ACCEPT_PAUSE, BATCH};
use crate::counters::Counters;
use crate::echo::{Drained, Next, Worker};
use crate::limits::start_thread;
use crate::listener::{Accepted, Listener};
use crate::options::{SlowPolicy, SlowRequests, Work};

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
    set: Epoll,
    /// Written by the pool when a job is done, and by the lane when it wants another turn.
    wake_up: Arc<EventFd>,
    accept_pause: TimerFd,
    /// A connection with a job under way is not here: the job owns it, so its descriptor cannot
    /// be closed and reused before the reply.
    waiting: HashMap<RawFd, Connection>,
    chunked: VecDeque<(Connection, Duration)>,
    to_pool: Sender<Connection>,
    from_pool: Receiver<Connection>,
    worker: Worker,
}

impl SlowLane {
    /// Starts the pool, if the policy has one.
    pub fn new(slow: SlowListener) -> io::Result<Self> {
        let set = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wake_up =
            Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let accept_pause = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        for fd in [slow.listener.as_fd(), wake_up.as_fd(), accept_pause.as_fd()] {
            watch(&set, fd, EpollFlags::EPOLLIN)?;
        }
        let (to_pool, jobs) = channel();
        let (done, from_pool) = channel();
        if slow.requests.policy == SlowPolicy::Pool {
            start_pool(slow.requests, jobs, &done, &wake_up)?;
        }
        Ok(Self {
            slow,
            set,
            wake_up,
            accept_pause,
            waiting: HashMap::new(),
            chunked: VecDeque::new(),
            to_pool,
            from_pool,
            // Counters of its own keep slow requests out of the server's figures.
            worker: Worker::new(&Counters::default(), None),
        })
    }

    /// Does what is due. If more may be left, the lane's descriptor signals anew, so an
    /// edge-triggered caller needs no loop.
    pub fn turn(&mut self) -> io::Result<()> {
        // Fails only with EAGAIN, when nobody has written to it.
        let _ = self.wake_up.read();
        let mut events = [EpollEvent::empty(); BATCH];
        let ready = self.set.wait(&mut events, EpollTimeout::ZERO)?;
        for fd in events[..ready].iter().map(|event| event.data() as RawFd) {
            if fd == self.slow.listener.as_fd().as_raw_fd() {
                self.accept()?;
            } else if fd == self.accept_pause.as_fd().as_raw_fd() {
                self.accept_pause.wait()?;
                watch(&self.set, self.slow.listener.as_fd(), EpollFlags::EPOLLIN)?;
            } else if let Some(connection) = self.waiting.remove(&fd) {
                self.set.delete(&connection.socket)?;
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
        if ready > 0 || !self.chunked.is_empty() {
            self.wake_up.write(1)?;
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        let accepted = self.slow.listener.accept_batch(&self.worker.tally, |socket| {
            watch(&self.set, socket.as_fd(), EpollFlags::EPOLLIN)?;
            self.waiting.insert(socket.as_raw_fd(), Connection::new(socket));
            Ok(())
        })?;
        if accepted == Accepted::Exhausted {
            self.set.delete(self.slow.listener.as_fd())?;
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
        let interest = match connection.turn(&mut self.worker, Drained::AtShortRead) {
            Next::Close => return Ok(()),
            Next::Write => EpollFlags::EPOLLOUT,
            Next::Read | Next::Again => EpollFlags::EPOLLIN,
        };
        watch(&self.set, connection.socket.as_fd(), interest)?;
        self.waiting.insert(connection.socket.as_raw_fd(), connection);
        Ok(())
    }
}

impl AsFd for SlowLane {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.0.as_fd()
    }
}

fn watch(set: &Epoll, fd: BorrowedFd, interest: EpollFlags) -> io::Result<()> {
    Ok(set.add(fd, EpollEvent::new(interest, fd.as_raw_fd() as u64))?)
}

/// The threads end when the lane drops its end of either channel.
fn start_pool(
    requests: SlowRequests,
    jobs: Receiver<Connection>,
    done: &Sender<Connection>,
    wake_up: &Arc<EventFd>,
) -> io::Result<()> {
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..POOL_THREADS {
        let (jobs, done, wake_up) = (jobs.clone(), done.clone(), wake_up.clone());
        let work = move || -> Option<()> {
            loop {
                let connection = jobs.lock().ok()?.recv().ok()?;
                requests.spend();
                done.send(connection).ok()?;
                wake_up.write(1).ok()?;
            }
        };
        start_thread("pool", |thread| thread.spawn(work))?;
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
