//! Several threads on one epoll set, which is what `EPOLLONESHOT` is for.
//!
//! The thread that receives a connection's event owns it until it re-arms it. Each connection
//! still sits behind a lock, but nobody ever waits for it: finding it taken means that two threads
//! got one connection, and ends the server with an error.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{io, thread};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::epoll::{Epoll, Mode};
use super::{Interest, Selector};
use crate::connection::Connection;
use crate::echo::{Drained, Next};
use crate::server::{StopOnDrop, joined};
use crate::{ACCEPT_PAUSE, Accepted, BUFFER_BYTES, Count, Service, SlowLane, Tally};

/// Small, or the first thread to wake would take all the work.
const SHARED_BATCH: usize = 16;
const PAGE: usize = 1024;

struct Shared {
    service: Service,
    slow: Option<Mutex<SlowLane>>,
    slow_fd: Option<RawFd>,
    accept_pause: TimerFd,
    /// By descriptor, in pages, so that it grows without a lock that every event would take.
    connections: Vec<OnceLock<Vec<Mutex<Option<Connection>>>>>,
}

pub fn serve<M: Mode>(mut service: Service) -> io::Result<()> {
    let mut set = Epoll::<M>::new(&service.counters)?;
    let slow = service.slow.take().map(SlowLane::new).transpose()?;
    let accept_pause = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
    let own = [service.listener.as_fd(), service.stop.as_fd(), accept_pause.as_fd()];
    for fd in own.into_iter().chain(slow.as_ref().map(AsFd::as_fd)) {
        set.add(fd, Interest::Read)?;
    }
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.1.min(1 << 24) as usize;
    let shared = &Shared {
        service,
        slow_fd: slow.as_ref().map(|lane| lane.as_fd().as_raw_fd()),
        slow: slow.map(Mutex::new),
        accept_pause,
        connections: (0..descriptors.div_ceil(PAGE)).map(|_| OnceLock::new()).collect(),
    };
    thread::scope(|scope| {
        let _stops_the_started = StopOnDrop(&shared.service.stop);
        let mut workers = Vec::new();
        for _ in 0..shared.service.options.workers {
            let set = set.share(SHARED_BATCH, &shared.service.counters);
            workers.push(thread::Builder::new().spawn_scoped(scope, move || shared.work(set))?);
        }
        workers.into_iter().try_for_each(|worker| joined(worker.join()))
    })
}

impl Shared {
    fn work<M: Mode>(&self, mut set: Epoll<M>) -> io::Result<()> {
        let Service { listener, stop, counters, .. } = &self.service;
        let _stops_the_others = StopOnDrop(stop);
        let tally = counters.tally();
        let (mut events, mut scratch) = (Vec::new(), Vec::with_capacity(BUFFER_BYTES));
        loop {
            set.wait(&mut events, None)?;
            tally.add(Count::Events, events.len() as u64);
            for event in events.drain(..) {
                if event.fd == stop.as_raw_fd() {
                    // Passes the news to the next thread.
                    return set.rearm(stop.as_fd(), Interest::Read);
                } else if event.fd == listener.as_fd().as_raw_fd() {
                    self.accept(&mut set, &tally)?;
                } else if event.fd == self.accept_pause.as_fd().as_raw_fd() {
                    self.accept_pause.wait()?;
                    set.rearm(self.accept_pause.as_fd(), Interest::Read)?;
                    set.rearm(listener.as_fd(), Interest::Read)?;
                } else if let Some(lane) =
                    self.slow.as_ref().filter(|_| self.slow_fd == Some(event.fd))
                {
                    claim(lane)?.turn()?;
                    rearm(&mut set, event.fd, Interest::Read)?;
                } else {
                    self.echo(&mut set, event.fd, &mut scratch, &tally)?;
                }
            }
        }
    }

    fn connection(&self, fd: RawFd) -> io::Result<MutexGuard<'_, Option<Connection>>> {
        let page = self.connections.get(fd as usize / PAGE).ok_or(nix::errno::Errno::EMFILE)?;
        claim(
            &page.get_or_init(|| (0..PAGE).map(|_| Mutex::default()).collect())[fd as usize % PAGE],
        )
    }

    fn accept(&self, set: &mut impl Selector, tally: &Tally) -> io::Result<()> {
        let accepted = self.service.listener.accept_batch(tally, |socket| {
            let fd = socket.as_raw_fd();
            *self.connection(fd)? = Some(Connection::new(socket));
            // SAFETY: the table keeps it open, and no other thread hears of it before this call.
            let added = set.add(unsafe { BorrowedFd::borrow_raw(fd) }, Interest::Read);
            if added.is_err() {
                self.connection(fd)?.take();
            }
            added
        })?;
        if accepted == Accepted::Exhausted {
            let once = Expiration::OneShot(ACCEPT_PAUSE.into());
            return Ok(self.accept_pause.set(once, TimerSetTimeFlags::empty())?);
        }
        set.rearm(self.service.listener.as_fd(), Interest::Read)
    }

    fn echo(
        &self,
        set: &mut impl Selector,
        fd: RawFd,
        scratch: &mut Vec<u8>,
        tally: &Tally,
    ) -> io::Result<()> {
        let mut owned = self.connection(fd)?;
        let next =
            owned.as_mut().ok_or_else(two_owners)?.turn(scratch, Drained::AtShortRead, tally);
        let closing = owned.take_if(|_| next == Next::Close);
        // Released first: a re-arm, or a close and a new accept, hands the slot to another thread.
        drop(owned);
        match next {
            Next::Close => {
                tally.add(Count::Close, 1);
                drop(closing);
                Ok(())
            }
            Next::Write => rearm(set, fd, Interest::Write),
            Next::Read | Next::Again => rearm(set, fd, Interest::Read),
        }
    }
}

fn rearm(set: &mut impl Selector, owned: RawFd, interest: Interest) -> io::Result<()> {
    // SAFETY: only a descriptor's owner closes it, and this thread is the owner until the call.
    set.rearm(unsafe { BorrowedFd::borrow_raw(owned) }, interest)
}

fn claim<T>(lock: &Mutex<T>) -> io::Result<MutexGuard<'_, T>> {
    lock.try_lock().map_err(|_| two_owners())
}

fn two_owners() -> io::Error {
    io::Error::other("two threads were handed one connection")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::super::{epoll_level::Level, epoll_oneshot::Oneshot};
    use super::*;
    use crate::{Backend, Info, Options, Server, Topology};

    struct Unchecked(fn(Service) -> io::Result<()>);

    impl Backend for Unchecked {
        fn info(&self) -> Info {
            Info { shared_set: true, ..Info::new("unchecked", "") }
        }

        fn serve(&self, service: Service) -> io::Result<()> {
            self.0(service)
        }
    }

    /// Streams through 8 threads, so that input keeps arriving while a thread is at work.
    fn stress(backend: &'static Unchecked) -> (usize, io::Result<()>) {
        let options = Options { topology: Topology::SharedSet, workers: 8, slow: None };
        let server = Server::start(backend, &"127.0.0.1:0".parse().unwrap(), options).unwrap();
        let stream = |seed: u64| -> io::Result<bool> {
            let mut client = TcpStream::connect(server.address().to_string())?;
            client.set_nodelay(true)?;
            let (mut sent, mut echoed) = ([0; 4000], [0; 4000]);
            fastrand::Rng::with_seed(seed).fill(&mut sent);
            for _ in 0..50 {
                sent.chunks(100).try_for_each(|piece| client.write_all(piece))?;
                client.read_exact(&mut echoed)?;
                if sent != echoed {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let intact = thread::scope(|scope| {
            let clients: Vec<_> = (0..32).map(|seed| scope.spawn(move || stream(seed))).collect();
            clients.into_iter().filter_map(|it| it.join().unwrap().ok()).filter(|&ok| ok).count()
        });
        (intact, server.stop())
    }

    #[test]
    fn oneshot_gives_each_connection_one_owner() {
        let (intact, outcome) = stress(&Unchecked(serve::<Oneshot>));
        outcome.unwrap();
        assert_eq!(intact, 32);
    }

    #[test]
    fn without_oneshot_the_same_stress_finds_two_owners() {
        let failure = (0..20).find_map(|_| stress(&Unchecked(serve::<Level>)).1.err());
        assert_eq!(failure.map(|error| error.to_string()), Some(two_owners().to_string()));
    }
}
