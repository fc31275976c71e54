//! The completion loop. A connection has at most one receive and one send in flight, and is closed
//! only when it has neither, because `close` cancels nothing and its descriptor gets reused.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use io_uring::cqueue;

use super::buffers::Buffers;
use super::output::Output;
use super::queue::{Operation, Queue};
use crate::counters::{Count, Tally};
use crate::echo::Requests;
use crate::options::RequestWork;
use crate::service::Service;
use crate::slow::SlowLane;
use crate::table::slot;

#[derive(Clone, Copy, PartialEq)]
enum Receive {
    Armed,
    Cancelling,
    Paused,
    /// Ended for want of a buffer. Re-arming before one is free would spin.
    Starved,
    Finished,
}

struct Connection {
    _socket: OwnedFd,
    receive: Receive,
    requests: Requests,
    output: Output,
    /// Whether it is in [`Proactor::to_send`], or has a send in flight.
    sending: bool,
}

struct Proactor {
    // First, so that it is dropped before the memory its operations name. With deferred task
    // work, nothing runs once this thread stops entering the ring.
    queue: Queue,
    buffers: Buffers,
    connections: Vec<Option<Connection>>,
    starved: VecDeque<RawFd>,
    to_send: Vec<RawFd>,
    work: Option<RequestWork>,
    tally: Tally,
}

pub fn serve(buffers: u16, completions: u32, service: Service) -> io::Result<()> {
    let mut slow = service.slow.map(SlowLane::new).transpose()?;
    let queue = Queue::new(completions)?;
    let mut proactor = Proactor {
        // SAFETY: the buffers are dropped after the ring.
        buffers: unsafe { Buffers::register(&queue.ring, buffers)? },
        queue,
        connections: Vec::new(),
        starved: VecDeque::new(),
        to_send: Vec::new(),
        work: service.options.work,
        tally: service.counters.tally(),
    };
    let listener = service.listener.as_fd().as_raw_fd();
    proactor.queue.accept(listener);
    proactor.queue.watch(Operation::Stop, service.stop.as_raw_fd());
    if let Some(lane) = &slow {
        proactor.queue.watch(Operation::Slow, lane.as_fd().as_raw_fd());
    }

    let mut completions = Vec::new();
    loop {
        proactor.queue.enter(&mut completions, &proactor.tally)?;
        for completion in completions.drain(..) {
            match Operation::of(&completion) {
                (Operation::Recv, fd) => proactor.received(fd, &completion),
                (Operation::Send, fd) => proactor.sent(fd, completion.result()),
                (Operation::Accept, _) => proactor.accepted(listener, &completion),
                (Operation::AcceptPause, _) => proactor.queue.accept(listener),
                (Operation::Ignored, _) => {}
                (Operation::Slow, fd) => {
                    slow.as_mut().map_or(Ok(()), SlowLane::turn)?;
                    proactor.queue.watch(Operation::Slow, fd);
                }
                (Operation::Stop, _) => return Ok(()),
            }
        }
        proactor.send();
        proactor.buffers.refill();
        proactor.feed_starved();
    }
}

impl Proactor {
    fn accepted(&mut self, listener: RawFd, completion: &cqueue::Entry) {
        let result = completion.result();
        if result >= 0 {
            *slot(&mut self.connections, result) = Some(Connection {
                // SAFETY: the kernel has just made this descriptor for us.
                _socket: unsafe { OwnedFd::from_raw_fd(result) },
                receive: Receive::Paused,
                requests: Requests::default(),
                output: Output::None,
                sending: false,
            });
            self.advance(result);
        }
        if cqueue::more(completion.flags()) {
            return;
        }
        if result >= 0 || result == -libc::ECONNABORTED {
            self.queue.accept(listener);
        } else {
            self.queue.pause_accepting(listener);
        }
    }

    fn received(&mut self, fd: RawFd, completion: &cqueue::Entry) {
        let Some(connection) = &mut self.connections[fd as usize] else { return };
        let result = completion.result();
        if let Some(buffer) = cqueue::buffer_select(completion.flags()) {
            let length = result.max(0) as usize;
            connection.requests.received(length, self.work, &self.tally);
            self.buffers.take(buffer, length);
            connection.output.append(&mut self.buffers, buffer);
        }
        // A multishot can end at any completion, even one with data.
        if !cqueue::more(completion.flags()) {
            connection.receive = match -result {
                libc::ENOBUFS => {
                    self.starved.push_back(fd);
                    Receive::Starved
                }
                ..0 | libc::ECANCELED => Receive::Paused,
                _ => Receive::Finished,
            };
        }
        self.advance(fd);
    }

    fn sent(&mut self, fd: RawFd, result: i32) {
        let Some(connection) = &mut self.connections[fd as usize] else { return };
        connection.sending = false;
        connection.output.sent(&mut self.buffers, result);
        self.advance(fd);
    }

    /// Sends what is owed, starts or stops the receive to suit, and closes a connection that is done.
    fn advance(&mut self, fd: RawFd) {
        let entry = &mut self.connections[fd as usize];
        let Some(connection) = entry else { return };
        if connection.output.is_owed() && !connection.sending {
            connection.sending = true;
            self.to_send.push(fd);
        }
        match (connection.receive, &connection.output) {
            (Receive::Finished, Output::None)
            | (Receive::Finished | Receive::Paused, Output::Failed) => {
                self.tally.add(Count::Close, 1);
                *entry = None;
            }
            (Receive::Armed, output) if !output.has_room() => {
                connection.receive = Receive::Cancelling;
                self.queue.cancel_receive(fd);
            }
            (Receive::Paused, Output::None) => {
                connection.receive = Receive::Armed;
                self.queue.receive(fd);
            }
            _ => {}
        }
    }

    /// Runs after a batch of completions, so that one send takes all that a connection received.
    fn send(&mut self) {
        for fd in self.to_send.drain(..) {
            let Some(connection) = &mut self.connections[fd as usize] else { continue };
            // SAFETY: `sending` keeps a connection off this list until its send completes, only that
            // completion calls `sent`, and a connection that owes output is not closed.
            unsafe { connection.output.send(&mut self.queue, &self.buffers, fd) };
        }
    }

    /// Re-arms as many starved connections as there are buffers. If that leaves some, a no-op
    /// brings the loop round again: the re-armed ones may have nothing to read.
    fn feed_starved(&mut self) {
        if self.starved.is_empty() || self.buffers.in_ring() == 0 {
            return;
        }
        for _ in 0..self.buffers.in_ring() {
            let Some(fd) = self.starved.pop_front() else { return };
            if let Some(connection) = &mut self.connections[fd as usize] {
                connection.receive = Receive::Paused;
            }
            self.advance(fd);
        }
        self.queue.no_op();
    }
}
