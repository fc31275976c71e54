//! What lasts from slice to slice, and the rules for giving up on a server.

use std::ops::Range;

use anyhow::{Result, anyhow};

use super::clock::nanos;
use super::connections::Connections;
use super::counts::{Samples, SliceCounts};
use super::framing::Checker;
use super::job::Job;
use super::transport::{Transport, Wait};

/// How long a server that has gone quiet gets to answer one more request.
const PROBE_NS: u64 = 1_000_000_000;

pub struct Session<T, C: Checker> {
    pub job: Job,
    pub connections: Connections<T, C>,
    /// The connections that send, in the order in which they take turns.
    pub active: Vec<u32>,
    /// Where in `active` the open loop sends next.
    pub turn: usize,
    pub rng: fastrand::Rng,
    /// Those of the latest slice.
    pub samples: Samples,
    /// From the last deadline that passed to the end of its extension.
    grace_ns: Range<u64>,
}

impl<T: Transport, C: Checker> Session<T, C> {
    pub fn new(
        job: Job,
        connections: Connections<T, C>,
        active: Vec<u32>,
        rng: fastrand::Rng,
    ) -> Self {
        Self { job, connections, active, turn: 0, rng, samples: Samples::default(), grace_ns: 0..0 }
    }

    /// The latest reading of the clock.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.connections.clock.now_ns()
    }

    pub fn slow_clients(&self) -> Range<usize> {
        self.job.connections as usize..self.job.all_connections()
    }

    /// When waiting for replies ends, if load stops at `end_ns`. Once that is seen to have passed,
    /// a little is added: it may be the generator that was stalled, with the replies waiting.
    #[inline]
    pub fn deadline_ns(&mut self, end_ns: u64) -> u64 {
        let from_ns = match self.connections.outstanding() {
            0 => end_ns,
            _ => self.connections.progress_ns().min(end_ns),
        };
        let (now_ns, timeout_ns) = (self.now_ns(), nanos(self.job.timeout));
        let deadline_ns = from_ns.saturating_add(timeout_ns);
        if now_ns <= deadline_ns {
            return deadline_ns;
        }
        if self.grace_ns.start != deadline_ns {
            self.grace_ns = deadline_ns..now_ns + timeout_ns / 10;
        }
        self.grace_ns.end
    }

    /// Counts what is still unanswered, and samples each at its age, so that the percentiles
    /// cannot flatter. Those due in `window_ns` are late if there is a target. Fails if the whole
    /// server is silent, not just some connections.
    pub fn give_up(
        &mut self,
        counts: &mut SliceCounts,
        window_ns: Range<u64>,
        has_target: bool,
    ) -> Result<()> {
        let (now_ns, slow_clients) = (self.now_ns(), self.slow_clients());
        for (index, due_ns) in self.connections.unanswered() {
            counts.unanswered += 1;
            if slow_clients.contains(&index) {
                self.samples.slow.record(now_ns - due_ns);
            } else {
                self.samples.echo.record(now_ns - due_ns);
                counts.late += i64::from(has_target && window_ns.contains(&due_ns));
            }
        }
        let was_heard_lately =
            now_ns - self.connections.progress_ns() < nanos(self.job.timeout) / 2;
        if was_heard_lately || self.answers_a_probe()? { Ok(()) } else { Err(self.silence()) }
    }

    fn answers_a_probe(&mut self) -> Result<bool> {
        let idle = (0..self.job.connections as usize).find(|&it| self.connections.is_idle(it));
        let Some(idle) = idle.filter(|_| self.connections.unfinished_reply().is_none()) else {
            return Ok(false);
        };
        let sent_ns = self.connections.clock.read();
        let deadline_ns = sent_ns + nanos(self.job.timeout).min(PROBE_NS);
        self.connections.request(idle, sent_ns, 1)?;
        while self.connections.progress_ns() < sent_ns && self.now_ns() <= deadline_ns {
            self.discard_replies(Wait::AtMostUntil(deadline_ns))?;
        }
        Ok(self.connections.progress_ns() >= sent_ns)
    }

    /// Checks one batch of events, and counts none of it.
    pub fn discard_replies(&mut self, wait: Wait) -> Result<()> {
        self.connections.wait(wait)?;
        while self.connections.next_reply()?.is_some() {}
        Ok(())
    }

    pub fn silence(&self) -> anyhow::Error {
        let timeout = humantime::format_duration(self.job.timeout);
        match self.connections.unfinished_reply() {
            Some(place) => anyhow!("{place}: the reply was unfinished after {timeout}"),
            None => anyhow!("the server was silent for {timeout}"),
        }
    }
}
