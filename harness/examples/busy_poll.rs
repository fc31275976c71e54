//! A backend of your own, compared with the built-in ones.
//!
//! This one never asks the kernel what is ready: it tries every socket in turn, and naps when none
//! had anything. With `muxbench` as a dependency, the file is a whole program:
//!
//! ```sh
//! cargo run --release --example busy_poll -- run --backends busy-poll,poll,epoll-level
//! ```

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::process::ExitCode;

use muxbench::backends::{BUFFER_BYTES, Backend, Count, Info, Service, Tally};
use nix::poll::{PollFd, PollFlags, poll};
use socket2::Socket;

struct BusyPoll;

struct Client {
    socket: Socket,
    unsent: Vec<u8>,
}

impl Client {
    /// Fails with `WouldBlock` if there was nothing to do. Never reads while output is owed.
    fn echo(&mut self, buffer: &mut [u8], tally: &Tally) -> io::Result<()> {
        if self.unsent.is_empty() {
            let length = self.socket.read(buffer)?;
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            // Optional: the harness checks this against what the generator verified.
            tally.add(Count::Bytes, length as u64);
            self.unsent.extend(&buffer[..length]);
        }
        let sent = self.socket.send(&self.unsent)?;
        self.unsent.drain(..sent);
        Ok(())
    }
}

impl Backend for BusyPoll {
    fn info(&self) -> Info {
        Info::new("busy-poll", "tries every socket in turn")
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let (mut clients, mut buffer) = (Vec::new(), vec![0; BUFFER_BYTES]);
        let tally = service.counters.tally();
        loop {
            service.listener.accept_batch(&tally, |socket| {
                clients.push(Client { socket, unsent: Vec::new() });
                Ok(())
            })?;
            let mut was_busy = false;
            clients.retain_mut(|client| match client.echo(&mut buffer, &tally) {
                Ok(()) => {
                    was_busy = true;
                    true
                }
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            });
            // A server that spun while idle would take CPU from the other contenders' slices.
            let stop = PollFd::new(service.stop.as_fd(), PollFlags::POLLIN);
            if poll(&mut [stop], u8::from(!was_busy)) == Ok(1) {
                return Ok(());
            }
        }
    }
}

fn main() -> ExitCode {
    muxbench::main(&[&BusyPoll])
}
