//! The one loop under every readiness backend. A turn is:
//!
//! 1. Wait for events; do not sleep if a descriptor has work left from the last turn.
//! 2. Give each ready descriptor, and each with work left, a bounded share of time.
//! 3. Tell the selector only what its trigger needs to hear.
//!
//! Events name descriptors and carry no generation. That is safe because a connection is closed
//! only while its own event is handled, and a spurious event costs just an `EAGAIN`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use super::{Event, Interest, Selector, Trigger, slot};
use crate::connection::Connection;
use crate::echo::{Drained, Next};
use crate::{
    ACCEPT_PAUSE, Accepted, BATCH, BUFFER_BYTES, Count, Service, SlowLane, Tally, Topology,
};

struct Watched {
    connection: Connection,
    interest: Interest,
    unfinished: bool,
}

struct EventLoop<S> {
    // First, so that it is dropped before the descriptors it watches.
    selector: S,
    service: Service,
    slow: Option<SlowLane>,
    connections: Vec<Option<Watched>>,
    /// Edge-triggered descriptors whose turn ended early. The kernel will not name them again.
    unfinished: Vec<RawFd>,
    accept_resumes: Option<Instant>,
    scratch: Vec<u8>,
    tally: Tally,
}

pub fn serve<S: Selector>(mut service: Service) -> io::Result<()> {
    EventLoop {
        selector: S::new(&service.counters)?,
        slow: service.slow.take().map(SlowLane::new).transpose()?,
        connections: Vec::new(),
        unfinished: Vec::new(),
        accept_resumes: None,
        scratch: Vec::with_capacity(BUFFER_BYTES),
        tally: service.counters.tally(),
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
        self.selector.add(self.service.stop.as_fd(), Interest::Read)?;
        if let Some(lane) = &self.slow {
            self.selector.add(lane.as_fd(), Interest::Read)?;
        }

        let mut events = Vec::with_capacity(BATCH);
        loop {
            let timeout = self.timeout()?;
            self.selector.wait(&mut events, timeout)?;
            self.tally.add(Count::Events, events.len() as u64);
            self.resume_unfinished(&mut events);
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

    fn timeout(&mut self) -> io::Result<Option<Duration>> {
        if self.accept_resumes.take_if(|when| *when <= Instant::now()).is_some() {
            self.watch_listener()?;
        }
        if !self.unfinished.is_empty() {
            return Ok(Some(Duration::ZERO));
        }
        Ok(self.accept_resumes.map(|when| when.saturating_duration_since(Instant::now())))
    }

    fn resume_unfinished(&mut self, events: &mut Vec<Event>) {
        for fd in self.unfinished.drain(..) {
            if let Some(watched) = slot(&mut self.connections, fd) {
                watched.unfinished = false;
            }
            events.push(Event { fd, readable: true, writable: true, peer_finished: false });
        }
    }

    fn echo(&mut self, event: Event) -> io::Result<()> {
        let entry = slot(&mut self.connections, event.fd);
        let Some(watched) = entry else { return Ok(()) };
        let Watched { connection, interest, unfinished } = watched;
        if event.peer_finished {
            connection.echo.note_peer_finished();
        }
        let trigger = self.selector.trigger();
        let edge = matches!(trigger, Trigger::Edge | Trigger::EdgeUntilWouldBlock);
        let can_move = if connection.echo.owes_output() { event.writable } else { event.readable };
        if edge && (*unfinished || !can_move) {
            return Ok(());
        }

        let drained = match trigger {
            Trigger::EdgeUntilWouldBlock => Drained::AtWouldBlock,
            _ => Drained::AtShortRead,
        };
        let wanted = match connection.turn(&mut self.scratch, drained, &self.tally) {
            Next::Close => {
                self.selector.closing(connection.socket.as_fd())?;
                self.tally.add(Count::Close, 1);
                *entry = None;
                return Ok(());
            }
            Next::Again if edge => {
                *unfinished = true;
                self.unfinished.push(event.fd);
                return Ok(());
            }
            // Edges nobody waits for are harmless, so interest in room is added once and kept.
            Next::Write if edge => Interest::Both,
            Next::Read if edge => *interest,
            Next::Write => Interest::Write,
            Next::Read | Next::Again => Interest::Read,
        };
        if wanted != *interest || trigger == Trigger::Oneshot {
            *interest = wanted;
            self.selector.rearm(connection.socket.as_fd(), wanted)?;
        }
        Ok(())
    }

    fn watch_listener(&mut self) -> io::Result<()> {
        let listener = self.service.listener.as_fd();
        match self.service.options.topology {
            Topology::Exclusive => self.selector.add_exclusive(listener),
            _ => self.selector.add(listener, Interest::Read),
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        if self.accept_resumes.is_some() {
            return Ok(());
        }
        let accepted = self.service.listener.accept_batch(&self.tally, |socket| {
            let (fd, interest) = (socket.as_raw_fd(), Interest::Read);
            self.selector.add(socket.as_fd(), interest)?;
            let connection = Connection::new(socket);
            *slot(&mut self.connections, fd) =
                Some(Watched { connection, interest, unfinished: false });
            Ok(())
        })?;
        let listener = self.service.listener.as_fd();
        match (accepted, self.selector.trigger()) {
            (Accepted::Exhausted, _) => {
                self.accept_resumes = Some(Instant::now() + ACCEPT_PAUSE);
                self.selector.remove(listener)?;
            }
            (_, Trigger::Oneshot) => self.selector.rearm(listener, Interest::Read)?,
            (Accepted::All, _) | (_, Trigger::Level) => {}
            (Accepted::Some, _) if self.unfinished.contains(&listener.as_raw_fd()) => {}
            (Accepted::Some, _) => self.unfinished.push(listener.as_raw_fd()),
        }
        Ok(())
    }

    fn serve_slow(&mut self) -> io::Result<()> {
        let Some(lane) = &mut self.slow else { return Ok(()) };
        lane.turn()?;
        if self.selector.trigger() == Trigger::Oneshot {
            self.selector.rearm(lane.as_fd(), Interest::Read)?;
        }
        Ok(())
    }
}
