//! The kernel's own TCP and Unix sockets, on one edge-triggered epoll set.

mod alarm;
mod dial;

pub use dial::CONNECTIONS_PER_SOURCE;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muxbench_backends::Address;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;

use super::framing::Stream;
use super::job::Job;
use super::transport::{Event, Setup, Transport, Wait, Waited};
use alarm::Alarm;
use dial::Dialer;

const WATCH: EpollFlags =
    EpollFlags::EPOLLIN.union(EpollFlags::EPOLLRDHUP).union(EpollFlags::EPOLLET);
const HUNG_UP: EpollFlags =
    EpollFlags::EPOLLRDHUP.union(EpollFlags::EPOLLHUP).union(EpollFlags::EPOLLERR);
/// Tokens in the epoll set. A connection's is its index.
const LIFELINE: u64 = u64::MAX;
const MARK: u64 = u64::MAX - 1;
const ALARM: u64 = u64::MAX - 2;
/// A socket then goes to the back of the queue, or an endless reply would never let others run.
const MOST_READS_IN_A_ROW: u32 = 16;
/// A little before the kernel's own first retry of a SYN.
const REDIAL_AFTER: Duration = Duration::from_millis(950);

#[derive(Default)]
struct Connection {
    socket: Option<Socket>,
    /// The stretch of the request stream that the socket has had no room for.
    unsent: Range<u64>,
    watches_room: bool,
    /// Since when its handshake has held up its first byte. It has no socket while in `to_redial`.
    connecting_since: Option<Instant>,
    was_redialed: bool,
}

/// A socket that may have more to read.
#[derive(Clone, Copy)]
struct Readable {
    connection: usize,
    /// After a hang-up no further edge comes, so a short read does not end the reading.
    hung_up: bool,
    reads: u32,
}

pub struct Sockets {
    job: Job,
    requests: Rc<Stream>,
    dialer: Dialer,
    all: Vec<Connection>,
    /// Every `connecting_since` of late, oldest first.
    connecting: VecDeque<(usize, Instant)>,
    to_redial: VecDeque<usize>,
    epoll: Epoll,
    /// epoll reports in order of arrival, so this one's event follows all that was waiting.
    mark: EventFd,
    alarm: Alarm,
    events: Vec<EpollEvent>,
    /// Those of `events` that are still to be handled.
    batch: Range<usize>,
    readable: Option<Readable>,
    received: Vec<u8>,
}

impl Sockets {
    pub fn new(Setup { job, requests, lifeline }: Setup) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let (mark, alarm) = (EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?, Alarm::new()?);
        epoll.add(&mark, EpollEvent::new(WATCH, MARK))?;
        epoll.add(&alarm.timer, EpollEvent::new(WATCH, ALARM))?;
        if let Some(lifeline) = lifeline {
            epoll.add(lifeline, EpollEvent::new(HUNG_UP, LIFELINE))?;
        }
        Ok(Self {
            job: job.clone(),
            requests,
            dialer: Dialer { timeout: job.timeout, reset_on_close: job.reset_on_close },
            all: (0..job.all_connections()).map(|_| Connection::default()).collect(),
            connecting: VecDeque::new(),
            to_redial: VecDeque::new(),
            epoll,
            mark,
            alarm,
            events: vec![EpollEvent::empty(); muxbench_backends::BATCH],
            batch: 0..0,
            readable: None,
            received: Vec::with_capacity(Stream::LONGEST_READ),
        })
    }

    /// Opens a connection in place of any old one, and starts to send `stretch`.
    fn open(&mut self, index: usize, stretch: Range<u64>) -> Result<()> {
        let socket = Some(self.connect(index).with_context(|| self.name(index))?);
        self.all[index] = Connection { socket, unsent: stretch.clone(), ..Connection::default() };
        self.write(index)?;
        // Elsewhere, a handshake that takes long may only have far to go.
        let is_local = matches!(self.job.target(index), Address::Tcp(it) if it.ip().is_loopback());
        if is_local && self.all[index].unsent == stretch {
            let now = Instant::now();
            self.all[index].connecting_since = Some(now);
            self.connecting.push_back((index, now));
        }
        Ok(())
    }

    /// The kernel would retry together the SYNs that a full accept queue dropped together, and so
    /// overflow it again and again. This takes them back just before that, and retries one a call.
    #[cold]
    fn redial_one(&mut self) -> Result<()> {
        let is_overdue = |(_, since): &mut (usize, Instant)| since.elapsed() >= REDIAL_AFTER;
        while let Some((index, since)) = self.connecting.pop_front_if(is_overdue) {
            let connection = &mut self.all[index];
            if connection.connecting_since == Some(since)
                && connection.socket.take_if(|socket| socket.peer_addr().is_err()).is_some()
            {
                self.to_redial.push_back(index);
            }
        }
        if let Some(index) = self.to_redial.pop_front() {
            self.open(index, self.all[index].unsent.clone())?;
            self.all[index].was_redialed = true;
        }
        Ok(())
    }

    fn connect(&self, index: usize) -> Result<Socket> {
        let target = self.job.target(index).to_sockaddr()?;
        let socket = self.dialer.dial(&target, self.job.number(index))?;
        self.epoll.add(&socket, EpollEvent::new(WATCH, index as u64))?;
        Ok(socket)
    }

    /// Sets what epoll watches for. That also queues an event if the socket is ready now.
    fn watch(&self, index: usize) -> Result<()> {
        let Connection { socket: Some(socket), watches_room, .. } = &self.all[index] else {
            return Ok(());
        };
        let flags = if *watches_room { WATCH | EpollFlags::EPOLLOUT } else { WATCH };
        Ok(self.epoll.modify(socket, &mut EpollEvent::new(flags, index as u64))?)
    }

    /// Sends until nothing is left or the socket is full.
    #[inline]
    fn write(&mut self, index: usize) -> Result<()> {
        let Connection { socket: Some(socket), unsent, watches_room, connecting_since, .. } =
            &mut self.all[index]
        else {
            return Ok(());
        };
        while !unsent.is_empty() {
            let bytes = self.requests.read(unsent.start, (unsent.end - unsent.start) as usize);
            match socket.send_with_flags(bytes, libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT) {
                Ok(sent) => (unsent.start, *connecting_since) = (unsent.start + sent as u64, None),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock if *watches_room => break,
                    ErrorKind::WouldBlock => {
                        *watches_room = true;
                        return self.watch(index);
                    }
                    // The hang-up comes as an event, after whatever the server said before it.
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => break,
                    _ => return Err(error).context(self.name(index)),
                },
            }
        }
        Ok(())
    }

    /// Reads once, into `received`. Gives the length, which is 0 at the end of the stream.
    #[inline]
    fn read(&mut self, index: usize) -> std::io::Result<usize> {
        let socket = self.all[index].socket.as_ref().ok_or(ErrorKind::WouldBlock)?;
        self.received.clear();
        let length =
            socket.recv_with_flags(self.received.spare_capacity_mut(), libc::MSG_DONTWAIT)?;
        // SAFETY: recv initialised this many bytes at the start of the spare capacity.
        unsafe { self.received.set_len(length) };
        Ok(length)
    }

    #[cold]
    fn name(&self, index: usize) -> String {
        format!("connection {}", self.job.number(index))
    }

    #[inline]
    fn gather(&mut self, wait: Wait, now_ns: u64) -> nix::Result<usize> {
        let timeout = match wait {
            Wait::No => EpollTimeout::ZERO,
            Wait::AtMostUntil(deadline_ns) => {
                self.alarm.ring_by(deadline_ns, now_ns)?;
                EpollTimeout::NONE
            }
            // epoll's own timeout is in milliseconds.
            Wait::Until(wake_ns) => {
                let set = PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN);
                let left = Duration::from_nanos(wake_ns.saturating_sub(now_ns));
                if ppoll(&mut [set], Some(left.into()), None)? == 0 {
                    return Ok(0);
                }
                EpollTimeout::ZERO
            }
        };
        self.epoll.wait(&mut self.events, timeout)
    }
}

impl Transport for Sockets {
    /// Each step is a system call, which takes far longer than the clock.
    const STEPS_PER_CLOCK_READ: u32 = 1;

    #[inline]
    fn send(&mut self, index: usize, stretch: Range<u64>) -> Result<()> {
        if self.all[index].socket.is_none() && self.all[index].connecting_since.is_none() {
            return self.open(index, stretch);
        }
        self.all[index].unsent.end = stretch.end;
        self.write(index)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(&mut self, index: usize) {
        // In mid-run it is always a reset, or TIME_WAIT could use up the ports.
        if let Some(socket) =
            std::mem::take(&mut self.all[index]).socket.filter(|_| !self.job.reset_on_close)
        {
            let _ = socket.set_linger(Some(Duration::ZERO));
        }
        self.readable.take_if(|readable| readable.connection == index);
    }

    #[inline]
    fn wait(&mut self, wait: Wait, now_ns: u64) -> Result<Waited> {
        if !self.connecting.is_empty() || !self.to_redial.is_empty() {
            self.redial_one()?;
        }
        let ready = match self.gather(wait, now_ns) {
            Err(Errno::EINTR) => 0,
            ready => ready?,
        };
        self.batch = 0..ready;
        Ok(if ready == 0 && wait == Wait::No { Waited::InVain } else { Waited::Usefully })
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        loop {
            if let Some(readable @ Readable { connection, hung_up, reads }) = self.readable.take() {
                match self.read(connection) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Ok(length @ 1..) => {
                        if reads == MOST_READS_IN_A_ROW {
                            self.watch(connection)?;
                        } else if hung_up || length == self.received.capacity() {
                            self.readable = Some(Readable { reads: reads + 1, ..readable });
                        }
                        return Ok(Some(Event::Received { connection, bytes: &self.received }));
                    }
                    end => return Ok(Some(Event::Ended { connection, error: end.err() })),
                }
            }
            let Some(position) = self.batch.next() else { return Ok(None) };
            let event = self.events[position];
            match event.data() {
                LIFELINE => return Ok(Some(Event::Stop)),
                MARK => return Ok(Some(Event::Mark)),
                ALARM => self.alarm.rings_ns = None,
                token => {
                    let (connection, flags) = (token as usize, event.events());
                    let hung_up = flags.intersects(HUNG_UP);
                    if hung_up || flags.contains(EpollFlags::EPOLLIN) {
                        self.readable = Some(Readable { connection, hung_up, reads: 1 });
                    }
                    if !hung_up && flags.contains(EpollFlags::EPOLLOUT) {
                        self.write(connection)?;
                    }
                }
            }
        }
    }

    fn mark(&mut self) {
        self.mark.write(1).expect("an eventfd counts to 2^64");
    }

    fn acknowledge(&mut self, connections: &[u32]) -> Result<()> {
        let open = connections.iter().filter_map(|&index| self.all[index as usize].socket.as_ref());
        open.for_each(dial::flush_ack);
        Ok(())
    }

    fn retransmissions(&self) -> u64 {
        0
    }

    fn has_retransmitted(&self, index: usize) -> bool {
        let Connection { socket, was_redialed, .. } = &self.all[index];
        *was_redialed || socket.as_ref().is_some_and(dial::has_retransmitted)
    }
}
