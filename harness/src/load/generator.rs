//! The generator as its users see it, whatever its transport and framing.

use std::os::fd::BorrowedFd;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use muxbench_backends::Address;

use super::connections::Connections;
use super::counts::{Samples, SliceCounts};
use super::framing::{AnyChecker, Checker, Stream};
use super::job::{Job, Pace, Phases};
use super::opening::Opening;
use super::session::Session;
use super::sockets::Sockets;
use super::transport::{Setup, Transport, Wait};
use super::wire::Wire;
use super::{closed_loop, open_loop};
use crate::process::thread_usage;
use crate::record::Latencies;

pub struct Generator {
    engine: Box<dyn Engine>,
    opening: Opening,
    connections: usize,
    /// Of the slices before the latest.
    earlier_samples: Samples,
}

impl Generator {
    /// When the other end of `lifeline` closes, whatever the generator is doing ends early.
    pub fn new(job: Job, lifeline: Option<BorrowedFd>) -> Result<Self> {
        match job.wire {
            Some(link) => Self::over(job, lifeline, |setup| Wire::new(setup, link)),
            None => Self::over(job, lifeline, Sockets::new),
        }
    }

    pub(super) fn over<T: Transport + 'static>(
        job: Job,
        lifeline: Option<BorrowedFd>,
        transport: impl FnOnce(Setup) -> Result<T>,
    ) -> Result<Self> {
        ensure!(!job.targets.is_empty(), "the generator has no server to connect to");
        nix::sys::prctl::set_timerslack(1)?;
        let mut rng = fastrand::Rng::with_seed(job.seed);
        let host = match job.targets[0] {
            Address::Tcp(address) => address.to_string(),
            Address::Unix(_) => "localhost".into(),
        };
        let (requests, checker) = job.framing.prepare(job.size_bytes as usize, &host, &mut rng)?;
        let transport = transport(Setup { job: &job, requests: requests.clone(), lifeline })?;
        let opening = Opening::new(&job, requests.message_bytes());
        let connections = job.all_connections();
        let engine = match checker {
            AnyChecker::Http(checker) => engine(job, rng, requests, checker, transport),
            AnyChecker::Exact(checker) => engine(job, rng, requests, checker, transport),
        };
        Ok(Self { engine, opening, connections, earlier_samples: Samples::default() })
    }

    /// Returns their number once `most` connections have each had a verified echo.
    pub fn open(&mut self, most: u64) -> Result<u64> {
        let all = self.connections;
        let outcome = self.engine.open(&mut self.opening, most.min(all as u64) as usize);
        outcome
            .with_context(|| format!("{} of {all} connections echoed", self.opening.verified))?;
        self.settle()?;
        Ok(self.opening.verified as u64)
    }

    /// Runs load through the phases, and waits for the last replies.
    pub fn slice(&mut self, phases: Phases, pace: Pace) -> Result<SliceCounts> {
        self.keep_last_slice();
        self.engine.slice(phases, pace)
    }

    /// Sends the ACKs that would otherwise go out later, during another server's slice.
    pub fn settle(&mut self) -> Result<()> {
        self.engine.settle()
    }

    /// Forgets the latencies of the latest slice.
    pub fn discard_last_slice(&mut self) {
        self.engine.samples().clear();
    }

    /// The samples since the last call. Fails if the server has broken even an idle connection.
    pub fn take_latencies(&mut self) -> Result<Latencies> {
        self.engine.check_idle_connections()?;
        self.keep_last_slice();
        Ok(std::mem::take(&mut self.earlier_samples).pack())
    }

    /// Every request that has had a verified reply, each connection's first included.
    pub fn requests_answered(&self) -> u64 {
        self.engine.replies()
    }

    /// Whether the lifeline has closed. A slice then holds only what had happened by that time.
    pub fn is_stopped(&self) -> bool {
        self.engine.is_stopped()
    }

    fn keep_last_slice(&mut self) {
        self.earlier_samples.add(self.engine.samples());
        self.discard_last_slice();
    }
}

/// A [`Session`] with its types erased. Below this, every call is static and can be inlined.
trait Engine {
    fn open(&mut self, opening: &mut Opening, count: usize) -> Result<()>;
    fn slice(&mut self, phases: Phases, pace: Pace) -> Result<SliceCounts>;
    fn settle(&mut self) -> Result<()>;
    fn check_idle_connections(&mut self) -> Result<()>;
    fn samples(&mut self) -> &mut Samples;
    fn replies(&self) -> u64;
    fn is_stopped(&self) -> bool;
}

fn engine(
    job: Job,
    mut rng: fastrand::Rng,
    requests: Rc<Stream>,
    checker: impl Checker + 'static,
    transport: impl Transport + 'static,
) -> Box<dyn Engine> {
    let active = choose_active(&job, &mut rng);
    let connections = Connections::new(&job, &active, requests, checker, transport);
    Box::new(Session::new(job, connections, active, rng))
}

/// A random choice, with as many on each of a sharded server's processes. Left to chance, their
/// shares would move `poll`'s throughput twofold from launch to launch.
fn choose_active(job: &Job, rng: &mut fastrand::Rng) -> Vec<u32> {
    let shards = job.targets.len();
    let shuffled = |first| {
        let mut of_shard: Vec<_> = job.same_target(first, job.connections as usize).collect();
        rng.shuffle(&mut of_shard);
        of_shard
    };
    let by_shard: Vec<_> = (0..shards).map(shuffled).collect();
    (0..job.active as usize).map(|turn| by_shard[turn % shards][turn / shards]).collect()
}

impl<T: Transport, C: Checker> Engine for Session<T, C> {
    fn open(&mut self, opening: &mut Opening, count: usize) -> Result<()> {
        opening.open(self, count)
    }

    fn slice(&mut self, phases: Phases, pace: Pace) -> Result<SliceCounts> {
        ensure!(!self.active.is_empty(), "the generator has no active connection");
        let retransmissions = self.connections.transport.retransmissions();
        let usage = thread_usage()?;
        self.connections.tally = Default::default();
        self.connections.clock.take_longest_gap_ns();
        let began_ns = self.now_ns();
        let counts = match pace {
            Pace::Closed => closed_loop::run(self, phases)?,
            Pace::Open { rate_per_s, arrivals } => {
                open_loop::run(self, phases, rate_per_s, arrivals)?
            }
        };
        let frozen_ns = self.connections.clock.take_longest_gap_ns();
        let Connections { tally, transport, .. } = &self.connections;
        Ok(SliceCounts {
            elapsed_ns: (self.now_ns() - began_ns) as i64,
            usage: thread_usage()? - usage,
            frozen_ns: frozen_ns as i64,
            spun_ns: tally.spun_ns as i64,
            request_bytes: tally.request_bytes as i64,
            server_closes: tally.server_closes as i64,
            resent: tally.resent as i64,
            retransmissions: (transport.retransmissions() - retransmissions) as i64,
            ..counts
        })
    }

    fn settle(&mut self) -> Result<()> {
        self.connections.transport.acknowledge(&self.active)
    }

    fn check_idle_connections(&mut self) -> Result<()> {
        if self.connections.outstanding() > 0 {
            return Ok(());
        }
        self.connections.clock.read();
        self.discard_replies(Wait::No)
    }

    fn samples(&mut self) -> &mut Samples {
        &mut self.samples
    }

    fn replies(&self) -> u64 {
        self.connections.replies()
    }

    fn is_stopped(&self) -> bool {
        self.connections.is_stopped()
    }
}
