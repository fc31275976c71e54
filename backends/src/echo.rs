//! The protocol: the hook that every backend calls on its input, and the state machine of the
//! readiness backends. It makes no syscall of its own.
//!
//! The state machine's one rule is *never read while output is owed*. That bounds a connection's
//! memory to one buffer, pushes back on a client that does not read, and echoes every byte before
//! the close.

use std::io::{self, ErrorKind};

use crate::compute::compute;
use crate::constants::{BUFFER_BYTES, READS_PER_TURN};
use crate::counters::{Count, Counters, Tally};
use crate::options::RequestWork;

/// Finds the requests in one connection's input, however reads join or split them.
#[derive(Default)]
pub struct Requests {
    /// How much of the next request has arrived.
    partial_bytes: u32,
}

impl Requests {
    /// Call this after each read, before echoing it. It counts the bytes, and does the work of
    /// every request that they complete.
    #[inline]
    pub fn received(&mut self, bytes: usize, work: Option<RequestWork>, tally: &Tally) {
        tally.add(Count::Bytes, bytes as u64);
        let Some(RequestWork { cost, request_bytes }) = work else { return };
        let arrived = u64::from(self.partial_bytes) + bytes as u64;
        let request_bytes = u64::from(request_bytes.get());
        self.partial_bytes = (arrived % request_bytes) as u32;
        // One at a time, so that a request costs the same whatever arrives with it.
        for _ in 0..arrived / request_bytes {
            compute(cost);
            tally.add(Count::Requests, 1);
        }
    }
}

/// What the connections of one thread share.
pub struct Worker {
    /// One read buffer serves them all, as each read is dealt with before the next.
    buffer: Vec<u8>,
    work: Option<RequestWork>,
    pub tally: Tally,
}

impl Worker {
    pub fn new(counters: &Counters, work: Option<RequestWork>) -> Self {
        Self { buffer: Vec::with_capacity(BUFFER_BYTES), work, tally: counters.tally() }
    }
}

/// A byte stream that may refuse with `WouldBlock`.
pub trait Stream {
    /// Replaces the buffer's contents, up to its capacity. Empty means end of stream.
    fn recv(&mut self, buffer: &mut Vec<u8>) -> io::Result<()>;
    /// Sends some of the bytes and says how many.
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize>;
}

/// What a connection needs after its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Input is drained: wait for more.
    Read,
    /// Output is owed and the socket is full: wait for room.
    Write,
    /// The connection has had its share of time, and may have input left.
    Again,
    /// The peer has left, or has finished and has all its bytes.
    Close,
}

/// How a turn learns that the input is drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    /// At a read that returns less than was asked for: see epoll(7).
    AtShortRead,
    /// Only `EAGAIN` is believed, at the price of one more `recv`.
    AtWouldBlock,
}

/// One connection's state. An idle connection owns no heap memory.
#[derive(Default)]
pub struct Echo {
    unsent: Box<[u8]>,
    unsent_from: u32,
    requests: Requests,
}

impl Echo {
    pub fn owes_output(&self) -> bool {
        !self.unsent.is_empty()
    }

    #[inline]
    pub fn turn(
        &mut self,
        stream: &mut impl Stream,
        worker: &mut Worker,
        drained: Drained,
    ) -> Next {
        self.try_turn(stream, worker, drained).unwrap_or_else(|error| match error.kind() {
            ErrorKind::WouldBlock if self.owes_output() => Next::Write,
            ErrorKind::WouldBlock => Next::Read,
            ErrorKind::Interrupted => Next::Again,
            _ => Next::Close,
        })
    }

    #[inline]
    fn try_turn(
        &mut self,
        stream: &mut impl Stream,
        Worker { buffer, work, tally }: &mut Worker,
        drained: Drained,
    ) -> io::Result<Next> {
        if self.owes_output() {
            tally.add(Count::Send, 1);
            self.unsent_from += stream.send(&self.unsent[self.unsent_from as usize..])? as u32;
            if (self.unsent_from as usize) < self.unsent.len() {
                return Ok(Next::Write);
            }
            (self.unsent, self.unsent_from) = Default::default();
        }
        for _ in 0..READS_PER_TURN {
            tally.add(Count::Recv, 1);
            stream.recv(buffer)?;
            if buffer.is_empty() {
                return Ok(Next::Close);
            }
            self.requests.received(buffer.len(), *work, tally);
            tally.add(Count::Send, 1);
            match stream.send(buffer) {
                Ok(sent) if sent == buffer.len() => {}
                outcome => {
                    self.unsent = buffer[*outcome.as_ref().unwrap_or(&0)..].into();
                    return outcome.map(|_| Next::Write);
                }
            }
            let short = buffer.len() < buffer.capacity();
            if short && drained == Drained::AtShortRead {
                return Ok(Next::Read);
            }
        }
        Ok(Next::Again)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SMALL_BUFFER: usize = 16;

    /// A socket whose input arrives, and whose output drains, only when the test says so.
    struct Wire {
        rng: fastrand::Rng,
        input: Vec<u8>,
        arrived: usize,
        read: usize,
        room: usize,
        output: Vec<u8>,
    }

    impl Wire {
        fn finished(&self) -> bool {
            self.arrived == self.input.len()
        }

        fn maybe_interrupt(&mut self) -> io::Result<()> {
            if self.rng.u8(..20) == 0 { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
        }
    }

    impl Stream for Wire {
        fn recv(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
            assert_eq!(self.read, self.output.len(), "read while output was owed");
            self.maybe_interrupt()?;
            let end = self.arrived.min(self.read + buffer.capacity());
            if end == self.read && !self.finished() {
                return Err(ErrorKind::WouldBlock.into());
            }
            buffer.clear();
            buffer.extend(&self.input[self.read..end]);
            self.read = end;
            Ok(())
        }

        fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.maybe_interrupt()?;
            let sent = bytes.len().min(self.room);
            if sent == 0 {
                return Err(ErrorKind::WouldBlock.into());
            }
            self.room -= sent;
            self.output.extend(&bytes[..sent]);
            Ok(sent)
        }
    }

    #[test]
    fn any_schedule_of_edges_echoes_every_byte_and_then_closes() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let input = (0..rng.usize(1..400)).map(|_| rng.u8(..)).collect();
            let drained = if rng.bool() { Drained::AtShortRead } else { Drained::AtWouldBlock };
            let mut wire =
                Wire { rng: rng.fork(), input, arrived: 0, read: 0, room: 0, output: vec![] };
            let request_bytes = rng.u32(1..50);
            let work = request_bytes
                .try_into()
                .ok()
                .map(|request_bytes| RequestWork { cost: Duration::ZERO, request_bytes });
            let (mut echo, counters) = (Echo::default(), Counters::default());
            let mut worker =
                Worker { buffer: Vec::with_capacity(SMALL_BUFFER), work, tally: counters.tally() };
            let mut next = Next::Read;
            while next != Next::Close {
                match next {
                    Next::Read => {
                        assert_eq!(wire.read, wire.arrived, "seed {seed}: waits with input left");
                        assert!(!wire.finished(), "seed {seed}: waits after the last edge");
                        wire.arrived = wire.input.len().min(wire.arrived + rng.usize(1..100));
                    }
                    Next::Write => {
                        assert_eq!(wire.room, 0, "seed {seed}: waits with room left");
                        wire.room = rng.usize(1..150);
                    }
                    Next::Again | Next::Close => {}
                }
                let drained = if wire.finished() { Drained::AtWouldBlock } else { drained };
                next = echo.turn(&mut wire, &mut worker, drained);
                let complete = wire.read as u64 / u64::from(request_bytes);
                assert_eq!(counters.read()[Count::Requests], complete, "seed {seed}");
                assert!(echo.unsent.len() <= SMALL_BUFFER);
            }
            assert_eq!(wire.output, wire.input, "seed {seed}");
        }
    }
}
