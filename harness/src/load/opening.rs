//! Opens connections, each with one verified echo, no faster than the server accepts them.
//!
//! A SYN that finds the accept queue full is dropped, and sent again only after a second. So this
//! works like TCP's own congestion control: a window of connections in progress grows until one of
//! them is dropped, and is then halved for good.

use anyhow::{Result, bail};

use super::framing::Checker;
use super::session::Session;
use super::transport::{Transport, Wait};

const FIRST_WINDOW: usize = 4;
/// Fewer than the accept queue of most servers.
const LARGEST_WINDOW: usize = 500;
/// Large first messages would pile up in the kernel.
const MOST_BYTES_IN_FLIGHT: u64 = 1 << 25;
/// Linux's shortest retransmission timeout. An echo that took less was not dropped.
const RETRANSMISSION_NS: u64 = 200_000_000;

pub struct Opening {
    /// How many have had their echo.
    pub verified: usize,
    /// All before this one have.
    oldest: usize,
    next: usize,
    largest_window: usize,
    /// Connections before this one began under a window that has since been halved.
    halved_at: usize,
}

impl Opening {
    pub fn new(request_bytes: u64) -> Self {
        let largest_window = LARGEST_WINDOW.min((MOST_BYTES_IN_FLIGHT / request_bytes) as usize);
        Self { verified: 0, oldest: 0, next: 0, largest_window, halved_at: 0 }
    }

    /// How far `next` may run ahead of `oldest`.
    fn window(&self) -> usize {
        (FIRST_WINDOW + self.oldest / 2).min(self.largest_window).max(1)
    }

    /// Returns once the first `count` connections are verified.
    pub fn open<T: Transport, C: Checker>(
        &mut self,
        session: &mut Session<T, C>,
        count: usize,
    ) -> Result<()> {
        let mut echoed_ns = session.connections.clock.read();
        while self.verified < count {
            while self.next < count.min(self.oldest + self.window()) {
                session.connections.request(self.next, session.now_ns(), 1)?;
                self.next += 1;
            }
            let deadline_ns = session.deadline_ns(echoed_ns);
            if session.connections.is_stopped() {
                bail!("the generator was stopped");
            } else if session.now_ns() > deadline_ns {
                return Err(session.silence());
            }
            let connections = &mut session.connections;
            connections.wait(Wait::AtMostUntil(deadline_ns))?;
            while let Some(reply) = connections.next_reply()? {
                (self.verified, echoed_ns) = (self.verified + 1, reply.now_ns);
                if reply.latency_ns() >= RETRANSMISSION_NS
                    && reply.connection >= self.halved_at
                    && connections.transport.has_retransmitted(reply.connection)
                {
                    (self.largest_window, self.halved_at) = (self.window() / 2, self.next);
                }
            }
            while self.oldest < self.next && connections.is_idle(self.oldest) {
                self.oldest += 1;
            }
        }
        Ok(())
    }
}
