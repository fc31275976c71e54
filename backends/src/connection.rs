//! The state machine joined to a real socket, with its calls counted.

use std::io;

use socket2::Socket;

use crate::echo::{Drained, Echo, Next, Stream};
use crate::{Count, Tally};

pub struct Connection {
    pub socket: Socket,
    pub echo: Echo,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self { socket, echo: Echo::default() }
    }

    #[inline]
    pub fn turn(&mut self, scratch: &mut Vec<u8>, drained: Drained, tally: &Tally) -> Next {
        self.echo.turn(&mut Counted { socket: &self.socket, tally }, scratch, drained)
    }
}

pub struct Counted<'a> {
    pub socket: &'a Socket,
    pub tally: &'a Tally,
}

impl Stream for Counted<'_> {
    #[inline]
    fn recv(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.clear();
        self.tally.add(Count::Recv, 1);
        let received = self.socket.recv(buffer.spare_capacity_mut())?;
        // SAFETY: recv initialised this many bytes at the start of the spare capacity.
        unsafe { buffer.set_len(received) };
        self.tally.add(Count::Bytes, received as u64);
        Ok(())
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tally.add(Count::Send, 1);
        self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }
}
