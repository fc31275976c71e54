//! The load generator: opens connections, then drives them a slice at a time.

mod alarm;
mod closed_loop;
mod dial;
mod link;
mod links;
mod marker;
mod open_loop;
mod schedule;
mod script;

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muxbench_backends::Address;
use serde::{Deserialize, Serialize};

use crate::process::{nanos, thread_queued_ns, thread_usage};
use crate::record::{Framing, Histogram, Latencies, Slice, Totals, Traffic, Usage};
use dial::Dialer;
use link::Link;
use links::{Links, Wait};
use script::Script;

/// Fewer than the accept queue of most servers, since an overflow costs a second.
const MOST_UNVERIFIED: u64 = 500;
/// Longer windows go with many connections, whose own network work takes the core, in ksoftirqd.
const SHORT_WINDOW: Duration = Duration::from_millis(25);

/// One generator's share of a cell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub traffic: Traffic,
    /// Connections are dealt out to these in turn.
    pub targets: Vec<Address>,
    pub slow_target: Option<Address>,
    pub first_connection: u64,
    pub framing: Framing,
    pub timeout: Duration,
    pub seed: u64,
    pub spin: Spin,
    pub reset_on_close: bool,
}

/// When an open-loop generator polls instead of sleeping.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Spin {
    /// It shares its core.
    Never,
    /// Just before a scheduled send, which a sleep would overshoot.
    BeforeSend,
    /// The core is its own, so its own waking need be no part of the latency.
    Always,
}

/// The phases of a slice. Load runs through all three, and then drains.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Phases {
    pub ramp: Duration,
    pub window: Duration,
    pub tail: Duration,
    /// Closed loop: ramp and window also last whole sweeps of the active set, the window at least
    /// this many. With 0 the clock alone rules, which keeps several generators in step.
    pub sweeps: u64,
}

/// What one generator saw in one slice.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub slice: Slice,
    pub totals: Totals,
    /// Spinning included.
    pub usage: Usage,
    /// In turns that polled and found nothing.
    spun_ns: i64,
}

#[derive(Default)]
struct Samples {
    echo: Histogram,
    send_lag: Histogram,
    slow: Histogram,
    timeline_ns: Vec<u64>,
}

pub struct Generator {
    job: Job,
    links: Links,
    opened: u64,
    active: Vec<usize>,
    /// Where in `active` the open loop sends next.
    cursor: usize,
    slow: Range<usize>,
    /// From the last deadline that passed to the end of its extension.
    grace_ns: Range<u64>,
    rng: fastrand::Rng,
    samples: Samples,
}

impl Generator {
    pub fn new(job: Job, lifeline: Option<BorrowedFd>) -> Result<Self> {
        let traffic = &job.traffic;
        let mut rng = fastrand::Rng::with_seed(job.seed);
        let script = Script::new(job.framing, traffic.size_bytes as usize, &mut rng);
        let targets = job.targets.iter().chain(&job.slow_target).map(Address::to_sockaddr);
        let dialer = Dialer { timeout: job.timeout, reset_on_close: job.reset_on_close };
        let targets = targets.collect::<Result<_, _>>()?;
        let mut links = Links::new(script, targets, dialer, traffic.depth as u32)?;
        lifeline.map_or(Ok(()), |lifeline| links.depend_on(lifeline))?;
        nix::sys::prctl::set_timerslack(1)?;

        let (fast, shards) = (traffic.connections as usize, job.targets.len() as u64);
        let slow = fast..fast + traffic.slow.map_or(0, |slow| slow.clients as usize);
        for index in 0..slow.end {
            let number = job.first_connection + index as u64;
            let target = if index < fast { number % shards } else { shards };
            links.all.push(Link::new(number, target as u32, &links.script));
        }
        let mut active: Vec<_> = (0..fast).collect();
        rng.shuffle(&mut active);
        active.truncate(traffic.active as usize);
        active.iter().for_each(|&index| links.all[index].churns = traffic.churn);

        let samples = Samples::default();
        Ok(Self { job, links, opened: 0, active, cursor: 0, slow, grace_ns: 0..0, rng, samples })
    }

    /// Returns their number once the first `most` connections have each had a verified echo.
    pub fn open(&mut self, most: u64) -> Result<u64> {
        let all = self.links.all.len() as u64;
        let outcome = self.open_up_to(most.min(all));
        outcome.with_context(|| format!("{} of {all} connections echoed", self.opened))?;
        Ok(self.opened)
    }

    fn open_up_to(&mut self, count: u64) -> Result<()> {
        // Large first messages would pile up in the kernel.
        let most = MOST_UNVERIFIED.min((1 << 25) / self.job.traffic.size_bytes).max(1);
        let (mut next, mut echoed_ns) = (self.opened, self.links.now_ns());
        while self.opened < count {
            // Starting slowly spares a server with a short accept queue.
            while next < count && self.links.outstanding < most.min(4 + self.opened / 2) {
                self.links.request(next as usize, 0, 1)?;
                next += 1;
            }
            let now_ns = self.links.now_ns();
            let deadline_ns = self.deadline_ns(echoed_ns, now_ns);
            if now_ns > deadline_ns {
                return Err(self.silent());
            }
            self.links.turn(Wait::Until(deadline_ns), |reply| {
                (self.opened, echoed_ns) = (self.opened + 1, reply.now_ns);
                false
            })?;
        }
        Ok(())
    }

    pub fn slice(&mut self, phases: Phases) -> Result<Seen> {
        let (queued_ns, before, started) = (thread_queued_ns(), thread_usage()?, Instant::now());
        let mut seen = match self.job.traffic.rate_per_s {
            Some(rate_per_s) => self.open_loop(phases, rate_per_s)?,
            None => self.closed_loop(phases)?,
        };
        seen.totals.elapsed_ns = nanos(started.elapsed());
        seen.usage = thread_usage()? - before;
        seen.totals.client_cpu_ns = (seen.usage.cpu_ns - seen.spun_ns).max(0);
        if self.job.spin != Spin::Never && phases.window <= SHORT_WINDOW {
            seen.totals.stolen_ns = thread_queued_ns() - queued_ns;
        }
        Ok(seen)
    }

    /// Sends the ACKs that the kernel would send 40 ms from now, in another contender's slice.
    pub fn settle(&self) {
        let sockets = self.active.iter().filter_map(|&index| self.links.all[index].socket.as_ref());
        sockets.for_each(dial::flush_ack);
    }

    /// The samples since the last call. Fails if the server has closed even an idle connection.
    pub fn take_latencies(&mut self) -> Result<Latencies> {
        if self.links.outstanding == 0 {
            self.links.turn(Wait::No, |_| false)?;
        }
        let Samples { echo, send_lag, slow, timeline_ns } = std::mem::take(&mut self.samples);
        Ok(Latencies {
            echo: echo.pack(),
            send_lag: send_lag.pack(),
            slow: slow.pack(),
            timeline_ns,
        })
    }

    fn timeout_ns(&self) -> u64 {
        self.job.timeout.as_nanos() as u64
    }

    /// When waiting for replies ends, if load stops at `end_ns`. Once that is seen to have passed,
    /// a little is added: it may be the generator that was stalled, with the replies waiting.
    fn deadline_ns(&mut self, end_ns: u64, now_ns: u64) -> u64 {
        let from_ns =
            if self.links.outstanding == 0 { end_ns } else { self.links.progress_ns.min(end_ns) };
        let deadline_ns = from_ns.saturating_add(self.timeout_ns());
        if now_ns <= deadline_ns {
            return deadline_ns;
        }
        if self.grace_ns.start != deadline_ns {
            self.grace_ns = deadline_ns..now_ns + self.timeout_ns() / 10;
        }
        self.grace_ns.end
    }

    /// Counts what is still unanswered, and samples each at its age, so that the percentiles
    /// cannot flatter. Fails if the whole server is silent, not just some connections.
    fn give_up(&mut self, seen: &mut Seen) -> Result<()> {
        let now_ns = self.links.now_ns();
        seen.totals.unanswered += self.links.outstanding as i64;
        for (index, link) in self.links.all.iter().enumerate() {
            let Samples { echo, slow, .. } = &mut self.samples;
            let histogram = if self.slow.contains(&index) { slow } else { echo };
            link.due_ns.iter().for_each(|due_ns| histogram.record(now_ns - due_ns));
        }
        if now_ns - self.links.progress_ns < self.timeout_ns() / 2 {
            return Ok(());
        }
        let cut = self.links.all.iter().any(|link| link.cut_at().is_some());
        let free = self.links.all[..self.slow.start].iter().position(|it| it.due_ns.is_empty());
        let Some(free) = free.filter(|_| !cut) else { return Err(self.silent()) };
        self.links.request(free, now_ns, 1)?;
        let deadline_ns = now_ns + self.timeout_ns().min(1_000_000_000);
        while self.links.progress_ns < now_ns {
            if self.links.now_ns() > deadline_ns {
                return Err(self.silent());
            }
            self.links.turn(Wait::Until(deadline_ns), |_| false)?;
        }
        Ok(())
    }

    fn silent(&self) -> anyhow::Error {
        let timeout = humantime::format_duration(self.job.timeout);
        let cut = self.links.all.iter().find_map(|link| Some((link.number, link.cut_at()?)));
        anyhow::Error::msg(match cut {
            Some((number, offset)) => format!(
                "connection {number}: the reply was unfinished at offset {offset} after {timeout}"
            ),
            None => format!("the server was silent for {timeout}"),
        })
    }
}
