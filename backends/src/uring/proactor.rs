//! The completion loop. A connection has at most one receive and one send in flight, and is closed
//! only when it has neither, because `close` cancels nothing and its descriptor gets reused.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem};

use io_uring::types::{Fd, Timespec};
use io_uring::{cqueue, opcode, squeue};

use super::IoUring;
use super::buffers::{Buffers, GROUP};
use super::queue::{Operation, Queue};
use crate::readiness::slot;
use crate::{ACCEPT_PAUSE, Count, READS_PER_TURN, Service, SlowLane, Tally};

static PAUSE: Timespec = Timespec::new().nsec(ACCEPT_PAUSE.subsec_nanos());

#[derive(Clone, Copy, PartialEq)]
enum Receive {
    Armed,
    Cancelling,
    Paused,
    /// Ended for want of a buffer. Re-arming before one is free would spin.
    Starved,
    Finished,
}

/// A ring buffer, and how much it holds.
type Filled = (u16, usize);

enum Send {
    Idle,
    /// Straight from a ring buffer, and failing rather than waiting for room.
    Lent {
        sending: Filled,
        behind: VecDeque<Filled>,
    },
    /// The socket filled up, so this send may wait for ever and must hold no ring buffer.
    Copied {
        sending: Vec<u8>,
        from: usize,
        behind: Vec<u8>,
    },
    Failed,
}

struct Connection {
    _socket: OwnedFd,
    receive: Receive,
    send: Send,
}

struct Proactor {
    // First, so that it is dropped before the memory its operations name. With deferred task
    // work, nothing runs once this thread stops entering the ring.
    queue: Queue,
    buffers: Buffers,
    connections: Vec<Option<Connection>>,
    starved: VecDeque<RawFd>,
    tally: Tally,
}

pub fn serve(sizes: &IoUring, service: Service) -> io::Result<()> {
    let mut slow = service.slow.map(SlowLane::new).transpose()?;
    let queue = Queue::new(sizes.completions)?;
    let mut proactor = Proactor {
        // SAFETY: the buffers are dropped after the ring.
        buffers: unsafe { Buffers::register(&queue.ring, sizes.buffers)? },
        queue,
        connections: Vec::new(),
        starved: VecDeque::new(),
        tally: service.counters.tally(),
    };
    let listener = service.listener.as_fd().as_raw_fd();
    proactor.accept(listener);
    proactor.watch(Operation::Stop, service.stop.as_raw_fd());
    if let Some(lane) = &slow {
        proactor.watch(Operation::Slow, lane.as_fd().as_raw_fd());
    }

    let mut completions = Vec::new();
    loop {
        proactor.queue.enter(&mut completions, &proactor.tally)?;
        for completion in completions.drain(..) {
            match Operation::of(&completion) {
                (Operation::Recv, fd) => proactor.received(fd, &completion),
                (Operation::Send, fd) => proactor.sent(fd, completion.result()),
                (Operation::Accept, _) => proactor.accepted(listener, &completion),
                (Operation::AcceptPause, _) => proactor.accept(listener),
                (Operation::Ignored, _) => {}
                (Operation::Slow, fd) => {
                    slow.as_mut().map_or(Ok(()), SlowLane::turn)?;
                    proactor.watch(Operation::Slow, fd);
                }
                (Operation::Stop, _) => return Ok(()),
            }
        }
        proactor.feed_starved();
    }
}

impl Proactor {
    /// For operations that name no memory, or only static memory.
    fn push(queue: &mut Queue, operation: Operation, fd: RawFd, entry: squeue::Entry) {
        // SAFETY: there is nothing that could be freed.
        unsafe { queue.push(operation, fd, entry) }
    }

    fn watch(&mut self, operation: Operation, fd: RawFd) {
        let poll = opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).build();
        Self::push(&mut self.queue, operation, fd, poll);
    }

    fn accept(&mut self, listener: RawFd) {
        let accept = opcode::AcceptMulti::new(Fd(listener)).flags(libc::SOCK_CLOEXEC).build();
        Self::push(&mut self.queue, Operation::Accept, listener, accept);
    }

    fn accepted(&mut self, listener: RawFd, completion: &cqueue::Entry) {
        let result = completion.result();
        if result >= 0 {
            *slot(&mut self.connections, result) = Some(Connection {
                // SAFETY: the kernel has just made this descriptor for us.
                _socket: unsafe { OwnedFd::from_raw_fd(result) },
                receive: Receive::Paused,
                send: Send::Idle,
            });
            self.advance(result);
        }
        if cqueue::more(completion.flags()) {
            return;
        }
        if result >= 0 || result == -libc::ECONNABORTED {
            self.accept(listener);
        } else {
            let pause = opcode::Timeout::new(&raw const PAUSE).build();
            Self::push(&mut self.queue, Operation::AcceptPause, listener, pause);
        }
    }

    fn received(&mut self, fd: RawFd, completion: &cqueue::Entry) {
        let Some(connection) = &mut self.connections[fd as usize] else { return };
        let result = completion.result();
        if let Some(buffer) = cqueue::buffer_select(completion.flags()) {
            let length = result.max(0) as usize;
            self.buffers.note_taken();
            self.tally.add(Count::Bytes, length as u64);
            match &mut connection.send {
                Send::Idle if length > 0 => {
                    let behind = VecDeque::new();
                    connection.send =
                        lend(&mut self.queue, &self.buffers, fd, (buffer, length), behind);
                }
                Send::Lent { behind, .. } if length > 0 => behind.push_back((buffer, length)),
                send => {
                    if let Send::Copied { behind, .. } = send {
                        behind.extend_from_slice(self.buffers.filled(buffer, length));
                    }
                    self.buffers.recycle(buffer);
                }
            }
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
        let sent = result.max(0) as usize;
        let (queue, buffers) = (&mut self.queue, &mut self.buffers);
        let failed = result < 0 && result != -libc::EAGAIN;
        connection.send = match mem::replace(&mut connection.send, Send::Idle) {
            Send::Lent { sending: (buffer, length), mut behind } if sent == length => {
                buffers.recycle(buffer);
                behind.pop_front().map_or(Send::Idle, |next| lend(queue, buffers, fd, next, behind))
            }
            Send::Lent { sending, behind } => {
                let mut bytes = Vec::new();
                for (buffer, length) in [sending].into_iter().chain(behind) {
                    bytes.extend_from_slice(buffers.filled(buffer, length));
                    buffers.recycle(buffer);
                }
                if failed { Send::Failed } else { send_copy(queue, fd, bytes, sent, Vec::new()) }
            }
            Send::Copied { .. } if failed => Send::Failed,
            Send::Copied { sending, from, behind } if from + sent < sending.len() => {
                send_copy(queue, fd, sending, from + sent, behind)
            }
            Send::Copied { behind, .. } if behind.is_empty() => Send::Idle,
            Send::Copied { behind, .. } => send_copy(queue, fd, behind, 0, Vec::new()),
            Send::Idle | Send::Failed => unreachable!("a send completed that was never queued"),
        };
        self.advance(fd);
    }

    /// Starts or stops the receive to suit what is owed, and closes a connection that is done.
    fn advance(&mut self, fd: RawFd) {
        let entry = &mut self.connections[fd as usize];
        let Some(connection) = entry else { return };
        let wants_input = match &connection.send {
            Send::Idle => true,
            Send::Lent { behind, .. } => behind.len() < READS_PER_TURN,
            Send::Copied { .. } | Send::Failed => false,
        };
        match (connection.receive, &connection.send) {
            (Receive::Finished, Send::Idle)
            | (Receive::Finished | Receive::Paused, Send::Failed) => {
                self.tally.add(Count::Close, 1);
                *entry = None;
            }
            (Receive::Armed, _) if !wants_input => {
                connection.receive = Receive::Cancelling;
                let cancel = opcode::AsyncCancel::new(Operation::Recv.tag(fd)).build();
                Self::push(&mut self.queue, Operation::Ignored, fd, cancel);
            }
            (Receive::Paused, Send::Idle) => {
                connection.receive = Receive::Armed;
                let receive = opcode::RecvMulti::new(Fd(fd), GROUP).build();
                Self::push(&mut self.queue, Operation::Recv, fd, receive);
            }
            _ => {}
        }
    }

    /// Re-arms as many starved connections as there are buffers. If that leaves some, a no-op
    /// brings the loop round again: the re-armed ones may have nothing to read.
    fn feed_starved(&mut self) {
        if self.starved.is_empty() || self.buffers.free() == 0 {
            return;
        }
        for _ in 0..self.buffers.free() {
            let Some(fd) = self.starved.pop_front() else { return };
            if let Some(connection) = &mut self.connections[fd as usize] {
                connection.receive = Receive::Paused;
            }
            self.advance(fd);
        }
        Self::push(&mut self.queue, Operation::Ignored, -1, opcode::Nop::new().build());
    }
}

fn lend(
    queue: &mut Queue,
    buffers: &Buffers,
    fd: RawFd,
    sending: Filled,
    behind: VecDeque<Filled>,
) -> Send {
    // SAFETY: the buffer is recycled only when this send completes.
    unsafe { send(queue, fd, buffers.filled(sending.0, sending.1), libc::MSG_DONTWAIT) };
    Send::Lent { sending, behind }
}

fn send_copy(queue: &mut Queue, fd: RawFd, sending: Vec<u8>, from: usize, behind: Vec<u8>) -> Send {
    // SAFETY: the vector's heap memory is kept, unchanged, until this send completes.
    unsafe { send(queue, fd, &sending[from..], 0) };
    Send::Copied { sending, from, behind }
}

/// # Safety
/// `bytes` must stay valid until the send completes.
unsafe fn send(queue: &mut Queue, fd: RawFd, bytes: &[u8], flags: i32) {
    let send = opcode::Send::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32);
    // SAFETY: the caller's promise.
    unsafe { queue.push(Operation::Send, fd, send.flags(flags | libc::MSG_NOSIGNAL).build()) }
}
