//! The state machine joined to a real socket.

use std::io;

use socket2::Socket;

use crate::echo::{Drained, Echo, Next, Stream, Worker};

pub struct Connection {
    pub socket: Socket,
    pub echo: Echo,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self { socket, echo: Echo::default() }
    }

    #[inline]
    pub fn turn(&mut self, worker: &mut Worker, drained: Drained) -> Next {
        self.echo.turn(&mut &self.socket, worker, drained)
    }
}

impl Stream for &Socket {
    #[inline]
    fn recv(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.clear();
        let received = Socket::recv(self, buffer.spare_capacity_mut())?;
        // SAFETY: recv initialised this many bytes at the start of the spare capacity.
        unsafe { buffer.set_len(received) };
        Ok(())
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }
}
