//! Opens connections, each with one verified echo, no faster than the server accepts them.
//!
//! A SYN that finds the accept queue full is dropped, and sent again only after a second. So this
//! works like TCP's own congestion control: a window of connections in progress grows until one of
//! them is dropped, and is then halved for good.

use std::collections::VecDeque;

use anyhow::{Result, bail};

use super::framing::Checker;
use super::job::Job;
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
    /// The connections that have yet to begin.
    order: Box<dyn Iterator<Item = u32>>,
    begun: usize,
    /// From the oldest that lacks its echo to the last that has begun.
    in_window: VecDeque<u32>,
    largest_window: usize,
    /// Connections that had begun by this time did so under a window that has since been halved.
    halved_ns: u64,
}

/// One connection to each of a sharded server's processes, and then all the rest of one process
/// after another. Taking them in turn would let each sleep between its connections, and `poll`
/// joins the wait queue of every socket whenever it sleeps.
fn order(job: &Job) -> impl Iterator<Item = u32> + use<> {
    let (shards, all) = (job.targets.len(), job.all_connections());
    let mut rest: Vec<_> = (0..shards).map(|first| job.same_target(first, all).skip(1)).collect();
    // Or several generators might all fill the same accept queue.
    fastrand::Rng::with_seed(job.seed).shuffle(&mut rest);
    (0..shards.min(all) as u32).chain(rest.into_iter().flatten())
}

impl Opening {
    pub fn new(job: &Job, request_bytes: u64) -> Self {
        Self {
            verified: 0,
            order: Box::new(order(job)),
            begun: 0,
            in_window: VecDeque::new(),
            largest_window: LARGEST_WINDOW.min((MOST_BYTES_IN_FLIGHT / request_bytes) as usize),
            halved_ns: 0,
        }
    }

    fn window(&self) -> usize {
        let left_behind = self.begun - self.in_window.len();
        (FIRST_WINDOW + left_behind / 2).min(self.largest_window).max(1)
    }

    /// Returns once `count` connections are verified.
    pub fn open<T: Transport, C: Checker>(
        &mut self,
        session: &mut Session<T, C>,
        count: usize,
    ) -> Result<()> {
        let mut echoed_ns = session.connections.clock.read();
        while self.verified < count {
            while self.begun < count
                && self.in_window.len() < self.window()
                && let Some(index) = self.order.next()
            {
                session.connections.request(index as usize, session.now_ns(), 1)?;
                self.in_window.push_back(index);
                self.begun += 1;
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
                    && reply.due_ns >= self.halved_ns
                    && connections.transport.has_retransmitted(reply.connection)
                {
                    (self.largest_window, self.halved_ns) = (self.window() / 2, reply.now_ns);
                }
            }
            while self
                .in_window
                .pop_front_if(|index| connections.is_idle(*index as usize))
                .is_some()
            {}
        }
        Ok(())
    }
}
