//! The protocol's state machine. It makes no syscall of its own.
//!
//! Its one rule is *never read while output is owed*. That bounds a connection's memory to one
//! buffer, pushes back on a client that does not read, and echoes every byte before the close.

use std::io::{self, ErrorKind};

use crate::READS_PER_TURN;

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
    /// The turn ended with input possibly left, which no new edge will announce.
    Again,
    /// The peer has left, or has finished and has all its bytes.
    Close,
}

/// How a turn learns that the input is drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    /// A stream socket that returns less than was asked for has no more: see epoll(7).
    AtShortRead,
    /// Only `EAGAIN` is believed, at the price of one more `recv`.
    AtWouldBlock,
}

/// One connection's state. An idle connection owns no heap memory.
#[derive(Default)]
pub struct Echo {
    unsent: Box<[u8]>,
    unsent_from: u32,
    peer_finished: bool,
}

impl Echo {
    pub fn owes_output(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Data and FIN can share one edge. After this, a short read no longer means "wait".
    pub fn note_peer_finished(&mut self) {
        self.peer_finished = true;
    }

    #[inline]
    pub fn turn(
        &mut self,
        stream: &mut impl Stream,
        scratch: &mut Vec<u8>,
        drained: Drained,
    ) -> Next {
        self.try_turn(stream, scratch, drained).unwrap_or_else(|error| match error.kind() {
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
        scratch: &mut Vec<u8>,
        drained: Drained,
    ) -> io::Result<Next> {
        if self.owes_output() {
            self.unsent_from += stream.send(&self.unsent[self.unsent_from as usize..])? as u32;
            if (self.unsent_from as usize) < self.unsent.len() {
                return Ok(Next::Write);
            }
            (self.unsent, self.unsent_from) = Default::default();
        }
        for _ in 0..READS_PER_TURN {
            stream.recv(scratch)?;
            if scratch.is_empty() {
                return Ok(Next::Close);
            }
            match stream.send(scratch) {
                Ok(sent) if sent == scratch.len() => {}
                outcome => {
                    self.unsent = scratch[*outcome.as_ref().unwrap_or(&0)..].into();
                    return outcome.map(|_| Next::Write);
                }
            }
            let short = scratch.len() < scratch.capacity();
            if short && drained == Drained::AtShortRead && !self.peer_finished {
                return Ok(Next::Read);
            }
        }
        Ok(Next::Again)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRATCH: usize = 16;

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
            let (mut echo, mut scratch) = (Echo::default(), Vec::with_capacity(SCRATCH));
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
                if wire.finished() {
                    echo.note_peer_finished();
                }
                next = echo.turn(&mut wire, &mut scratch, drained);
                assert!(echo.unsent.len() <= SCRATCH);
            }
            assert_eq!(wire.output, wire.input, "seed {seed}");
        }
    }
}
