//! Several threads on one epoll set, which is what `EPOLLONESHOT` is for.
//!
//! The thread that receives a connection's event owns it until it re-arms it. Each connection
//! still sits behind a lock, but nobody ever waits for it: finding it taken means that two threads
//! got one connection, and ends the server with an error.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::{io, thread};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use socket2::Socket;

use super::epoll_oneshot::{EpollOneshot, Oneshot};
use super::selector::{Event, Interest, Selector, Trigger};
use crate::constants::ACCEPT_PAUSE;
use crate::counters::{Count, Tally};
use crate::echo::{Echo, Next, Worker};
use crate::limits::start_thread;
use crate::listener::Accepted;
use crate::service::{Service, StopOnDrop, joined};
use crate::slow::SlowLane;

/// Small, or the first thread to wake would take all the work.
const SHARED_BATCH: usize = 16;
/// Connections in each page of the table.
const PAGE: usize = 1024;

struct Connection {
    /// Shared, so that it can be re-armed after its lock is released.
    socket: Arc<Socket>,
    echo: Echo,
}

struct Shared {
    service: Service,
    /// With a duplicate of its descriptor, to re-arm outside the lock.
    slow: Option<(Mutex<SlowLane>, OwnedFd)>,
    accept_pause: TimerFd,
    /// By descriptor, in pages, so that it grows without a lock that every event would take.
    connections: Vec<OnceLock<Vec<Mutex<Option<Connection>>>>>,
}

pub fn serve(mut service: Service) -> io::Result<()> {
    let set = EpollOneshot::new(&service.counters)?;
    let slow = match service.slow.take().map(SlowLane::new).transpose()? {
        Some(lane) => {
            let fd = lane.as_fd().try_clone_to_owned()?;
            Some((Mutex::new(lane), fd))
        }
        None => None,
    };
    let accept_pause = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
    let own = [service.listener.as_fd(), service.stop.as_fd(), accept_pause.as_fd()];
    for fd in own.into_iter().chain(slow.as_ref().map(|(_, fd)| fd.as_fd())) {
        set.watch(fd, Interest::Read)?;
    }
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.1.min(1 << 24) as usize;
    let shared = &Shared {
        service,
        slow,
        accept_pause,
        connections: (0..descriptors.div_ceil(PAGE)).map(|_| OnceLock::new()).collect(),
    };
    thread::scope(|scope| {
        let _stops_the_started = StopOnDrop(&shared.service.stop);
        let mut workers = Vec::new();
        for _ in 0..shared.service.options.workers {
            let set = set.share(SHARED_BATCH, &shared.service.counters);
            let work = move || shared.work(set);
            workers.push(start_thread("shared-set", |thread| thread.spawn_scoped(scope, work))?);
        }
        workers.into_iter().try_for_each(|worker| joined(worker.join()))
    })
}

impl Shared {
    fn work(&self, mut set: EpollOneshot) -> io::Result<()> {
        let Service { listener, stop, counters, options, .. } = &self.service;
        let _stops_the_others = StopOnDrop(stop);
        let (mut events, mut worker) = (Vec::new(), Worker::new(counters, options.work));
        loop {
            set.wait(&mut events, None)?;
            worker.tally.add(Count::Events, events.len() as u64);
            for event in events.drain(..) {
                if event.fd == stop.as_raw_fd() {
                    // Passes the news to the next thread.
                    return set.rearm(stop.as_fd(), Interest::Read);
                } else if event.fd == listener.as_fd().as_raw_fd() {
                    self.accept(&mut set, &worker.tally)?;
                } else if event.fd == self.accept_pause.as_fd().as_raw_fd() {
                    self.accept_pause.wait()?;
                    set.rearm(self.accept_pause.as_fd(), Interest::Read)?;
                    set.rearm(listener.as_fd(), Interest::Read)?;
                } else if let Some((lane, fd)) = &self.slow
                    && event.fd == fd.as_raw_fd()
                {
                    claim(lane)?.turn()?;
                    set.rearm(fd.as_fd(), Interest::Read)?;
                } else {
                    self.echo(&mut set, event, &mut worker)?;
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

    fn accept(&self, set: &mut EpollOneshot, tally: &Tally) -> io::Result<()> {
        let accepted = self.service.listener.accept_batch(tally, |socket| {
            let (fd, socket) = (socket.as_raw_fd(), Arc::new(socket));
            // Stored first: another thread may get its event as soon as it is watched.
            *self.connection(fd)? =
                Some(Connection { socket: socket.clone(), echo: Echo::default() });
            let added = set.watch(socket.as_fd(), Interest::Read);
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

    fn echo(&self, set: &mut EpollOneshot, event: Event, worker: &mut Worker) -> io::Result<()> {
        let mut entry = self.connection(event.fd)?;
        let Connection { socket, echo } = entry.as_mut().ok_or_else(two_owners)?;
        let next = echo.turn(&mut &**socket, worker, Oneshot::drained(event));
        let socket = socket.clone();
        if next == Next::Close {
            worker.tally.add(Count::Close, 1);
            *entry = None;
            // Unlocked before the close, after which another thread may accept the same number.
            drop(entry);
            return Ok(());
        }
        // Unlocked before the re-arm, which hands the connection to whichever thread is next.
        drop(entry);
        set.rearm(socket.as_fd(), Interest::awaited(next))
    }
}

fn claim<T>(lock: &Mutex<T>) -> io::Result<MutexGuard<'_, T>> {
    lock.try_lock().map_err(|_| two_owners())
}

fn two_owners() -> io::Error {
    io::Error::other("two threads were handed one connection")
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use super::*;
    use crate::counters::Counters;
    use crate::readiness::epoll::{Epoll, Mode};
    use crate::readiness::epoll_level::Level;

    /// How many of two threads are handed a socket that neither has read yet.
    fn owners<M: Mode>() -> usize {
        let (counters, mut events) = (Counters::default(), Vec::new());
        let (socket, mut peer) = UnixStream::pair().unwrap();
        let set = Epoll::<M>::new(&counters).unwrap();
        set.watch(socket.as_fd(), Interest::Read).unwrap();
        peer.write_all(b"request").unwrap();
        for _ in 0..2 {
            set.share(SHARED_BATCH, &counters).wait(&mut events, Some(Duration::ZERO)).unwrap();
        }
        events.len()
    }

    #[test]
    fn only_oneshot_gives_a_connection_one_owner() {
        assert_eq!((owners::<Oneshot>(), owners::<Level>()), (1, 2));
    }

    #[test]
    fn a_second_owner_gets_an_error_instead_of_waiting() {
        let connection = Mutex::new(());
        let _first = claim(&connection).unwrap();
        assert_eq!(claim(&connection).unwrap_err().to_string(), two_owners().to_string());
    }
}
