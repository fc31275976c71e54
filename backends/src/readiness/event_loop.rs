//! The one loop under every readiness backend. A turn is:
//!
//! 1. Wait for events; do not sleep if a descriptor has input left from the last turn.
//! 2. Give each ready descriptor, and each with input left, a bounded share of time.
//! 3. Re-arm it, or note that it has input left, as the selector's [`Trigger`] says.
//!
//! Events name descriptors, and a closed descriptor's number is soon reused. That does no harm
//! here: an event that reaches the wrong connection costs just an `EAGAIN`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use super::selector::{Event, Interest, Selector, Trigger, Unread};
use crate::connection::Connection;
use crate::constants::{ACCEPT_PAUSE, BATCH};
use crate::counters::Count;
use crate::echo::{Next, Worker};
use crate::listener::Accepted;
use crate::options::Topology;
use crate::service::Service;
use crate::slow::SlowLane;
use crate::table::slot;

struct Watched {
    connection: Connection,
    armed: Interest,
    /// Whether it is in [`EventLoop::unread`].
    listed: bool,
}

struct EventLoop<S> {
    // First, so that it is dropped before the descriptors it watches.
    selector: S,
    service: Service,
    slow: Option<SlowLane>,
    connections: Vec<Option<Watched>>,
    /// Descriptors with input left that the selector will not report again.
    unread: Vec<RawFd>,
    accept_resumes: Option<Instant>,
    worker: Worker,
}

pub fn serve<S: Selector>(mut service: Service) -> io::Result<()> {
    EventLoop {
        selector: S::new(&service.counters)?,
        slow: service.slow.take().map(SlowLane::new).transpose()?,
        connections: Vec::new(),
        unread: Vec::new(),
        accept_resumes: None,
        worker: Worker::new(&service.counters, service.options.work),
        service,
    }
    .run()
}

impl<S: Selector> EventLoop<S> {
    fn run(&mut self) -> io::Result<()> {
        let listener = self.service.listener.as_fd().as_raw_fd();
        let stop = self.service.stop.as_raw_fd();
        let slow = self.slow.as_ref().map(|lane| lane.as_fd().as_raw_fd());
        self.watch_listener()?;
        for fd in self.slow.iter().map(AsFd::as_fd).chain([self.service.stop.as_fd()]) {
            // SAFETY: the loop keeps both open until the selector is dropped.
            unsafe { self.selector.add(fd, Interest::Read)? };
        }

        let mut events = Vec::with_capacity(BATCH);
        loop {
            let timeout = self.timeout()?;
            self.selector.wait(&mut events, timeout)?;
            self.worker.tally.add(Count::Events, events.len() as u64);
            self.return_to_unread(&mut events);
            for event in events.drain(..) {
                match event.fd {
                    fd if fd == stop => return Ok(()),
                    fd if fd == listener => self.accept()?,
                    fd if Some(fd) == slow => self.serve_slow()?,
                    _ => self.echo(event)?,
                }
            }
        }
    }

    fn echo(&mut self, event: Event) -> io::Result<()> {
        let entry = slot(&mut self.connections, event.fd);
        // A listed connection has had its share of this turn.
        let Some(Watched { connection, armed, listed: listed @ false }) = entry else {
            return Ok(());
        };
        let next = match connection.echo.owes_output() {
            true if !event.writable => Next::Write,
            false if !event.readable => Next::Read,
            _ => connection.turn(&mut self.worker, S::Trigger::drained(event)),
        };
        if next == Next::Close {
            self.selector.closing(connection.socket.as_fd())?;
            self.worker.tally.add(Count::Close, 1);
            *entry = None;
            return Ok(());
        }
        if Self::must_return(next) {
            *listed = true;
            self.unread.push(event.fd);
        }
        if let Some(interest) = S::Trigger::rearm(*armed, next) {
            *armed = interest;
            self.selector.rearm(connection.socket.as_fd(), interest)?;
        }
        Ok(())
    }

    fn must_return(next: Next) -> bool {
        next == Next::Again && S::Trigger::unread_input() == Unread::LoopMustReturn
    }

    /// Makes up an event for each listed descriptor. It claims everything, so as to miss nothing.
    fn return_to_unread(&mut self, events: &mut Vec<Event>) {
        for fd in self.unread.drain(..) {
            if let Some(watched) = slot(&mut self.connections, fd) {
                watched.listed = false;
            }
            events.push(Event { fd, readable: true, writable: true, may_stop_short: true });
        }
    }

    fn timeout(&mut self) -> io::Result<Option<Duration>> {
        if self.accept_resumes.take_if(|when| *when <= Instant::now()).is_some() {
            self.watch_listener()?;
        }
        if !self.unread.is_empty() {
            return Ok(Some(Duration::ZERO));
        }
        Ok(self.accept_resumes.map(|when| when.saturating_duration_since(Instant::now())))
    }

    fn watch_listener(&mut self) -> io::Result<()> {
        let exclusive = self.service.options.topology == Topology::Exclusive;
        let interest = if exclusive { Interest::ReadExclusive } else { Interest::Read };
        // SAFETY: the loop keeps the listener open until the selector is dropped.
        unsafe { self.selector.add(self.service.listener.as_fd(), interest) }
    }

    fn accept(&mut self) -> io::Result<()> {
        let listener = self.service.listener.as_fd();
        if self.accept_resumes.is_some() || self.unread.contains(&listener.as_raw_fd()) {
            return Ok(());
        }
        let accepted = self.service.listener.accept_batch(&self.worker.tally, |socket| {
            let (entry, armed) = (slot(&mut self.connections, socket.as_raw_fd()), Interest::Read);
            // SAFETY: the table keeps it open until `echo` calls `closing`, or the loop ends.
            unsafe { self.selector.add(socket.as_fd(), armed)? };
            *entry = Some(Watched { connection: Connection::new(socket), armed, listed: false });
            Ok(())
        })?;
        // To a listener, queued connections are what input is to a connection.
        let next = match accepted {
            Accepted::All => Next::Read,
            Accepted::Some => Next::Again,
            Accepted::Exhausted => {
                self.accept_resumes = Some(Instant::now() + ACCEPT_PAUSE);
                return self.selector.remove(listener);
            }
        };
        if Self::must_return(next) {
            self.unread.push(listener.as_raw_fd());
        }
        Self::keep_reading(&mut self.selector, listener)
    }

    fn serve_slow(&mut self) -> io::Result<()> {
        let Some(lane) = &mut self.slow else { return Ok(()) };
        lane.turn()?;
        Self::keep_reading(&mut self.selector, lane.as_fd())
    }

    fn keep_reading(selector: &mut S, fd: BorrowedFd) -> io::Result<()> {
        let interest = S::Trigger::rearm(Interest::Read, Next::Read);
        interest.map_or(Ok(()), |interest| selector.rearm(fd, interest))
    }
}
