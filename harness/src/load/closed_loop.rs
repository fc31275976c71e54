//! Closed-loop load: each active connection sends its next request when a reply arrives.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::links::{Reply, Wait};
use super::marker::Marker;
use super::{Generator, Phases, Seen};
use crate::record::Histogram;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Ramp,
    Window,
    Tail,
    Drain,
}

/// Follows a slice through its phases and counts its echoes.
struct Stopwatch {
    phases: Phases,
    phase: Phase,
    began_ns: u64,
    ends_ns: u64,
    /// Echoes in a sweep. Servers answer in batches, so a window cut mid-sweep would be biased.
    sweep: u64,
    /// Echoes to the next point at which the phase may end.
    to_boundary: u64,
    /// How long a phase may overrun while waiting for a boundary.
    patience_ns: u64,
    worst_ns: u64,
    marker: Rc<Marker>,
    seen: Seen,
}

impl Stopwatch {
    /// Says whether the link should send again.
    #[inline]
    fn count(&mut self, reply: Reply, latencies: &mut Histogram) -> bool {
        let latency_ns = reply.now_ns - reply.due_ns;
        self.follow_clock(reply.now_ns);
        self.seen.slice.all_echoes += 1;
        if self.marker.is_queued.get() {
            self.seen.slice.backlog_growth += if self.phase == Phase::Window { -1 } else { 1 };
        }
        if self.phase == Phase::Window {
            self.seen.slice.echoes += 1;
            self.seen.totals.latency_ns += latency_ns as i64;
            self.worst_ns = self.worst_ns.max(latency_ns);
            latencies.record(latency_ns);
        } else if self.phase != Phase::Ramp && latency_ns > self.worst_ns {
            // A stalled request must not escape the tail by outlasting the window.
            latencies.record(latency_ns);
        }
        self.to_boundary -= 1;
        if self.to_boundary == 0 {
            self.to_boundary = self.sweep;
            if self.phases.sweeps > 0 && reply.now_ns >= self.ends_ns {
                self.advance(reply.now_ns);
            }
        }
        self.phase != Phase::Drain
    }

    /// When the clock ends the phase, whatever the sweeps.
    #[inline]
    fn cut_off_ns(&self) -> u64 {
        let by_sweeps = self.phases.sweeps > 0 && self.phase != Phase::Tail;
        self.ends_ns.saturating_add(if by_sweeps { self.patience_ns } else { 0 })
    }

    #[inline]
    fn follow_clock(&mut self, now_ns: u64) {
        while now_ns >= self.cut_off_ns() {
            self.advance(self.cut_off_ns());
        }
    }

    fn advance(&mut self, now_ns: u64) {
        if self.phase == Phase::Window {
            self.seen.slice.window_ns = (now_ns - self.began_ns) as i64;
        }
        if matches!(self.phase, Phase::Ramp | Phase::Window) {
            self.marker.place();
        }
        let (phase, length) = match self.phase {
            Phase::Ramp => (Phase::Window, self.phases.window),
            Phase::Window if !self.phases.tail.is_zero() => (Phase::Tail, self.phases.tail),
            _ => (Phase::Drain, Duration::MAX),
        };
        (self.phase, self.began_ns) = (phase, now_ns);
        self.ends_ns = now_ns.saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX));
        self.to_boundary = self.sweep * self.phases.sweeps.max(1);
    }
}

impl Generator {
    pub(super) fn closed_loop(&mut self, phases: Phases) -> Result<Seen> {
        let depth = self.job.traffic.depth;
        let sweep = self.active.len() as u64 * depth;
        let mut now_ns = self.links.now_ns();
        let mut watch = Stopwatch {
            phases,
            phase: Phase::Ramp,
            began_ns: now_ns,
            ends_ns: now_ns + phases.ramp.as_nanos() as u64,
            sweep,
            to_boundary: sweep,
            patience_ns: self.timeout_ns(),
            worst_ns: 0,
            marker: self.links.marker.clone(),
            seen: Seen::default(),
        };
        for &index in &self.active {
            self.links.request(index, now_ns, depth)?;
            now_ns = self.links.now_ns();
        }
        self.links.progress_ns = now_ns;
        while self.links.outstanding > 0 {
            // Bytes that never make a whole reply must not hold a phase open.
            watch.follow_clock(now_ns);
            let end_ns = if watch.phase == Phase::Drain { watch.began_ns } else { u64::MAX };
            let deadline_ns = self.deadline_ns(end_ns, now_ns);
            if now_ns > deadline_ns {
                watch.advance(now_ns);
                self.give_up(&mut watch.seen)?;
                break;
            }
            let wait = Wait::Until(deadline_ns);
            self.links.turn(wait, |reply| watch.count(reply, &mut self.samples.echo))?;
            now_ns = self.links.now_ns();
        }
        Ok(watch.seen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::echoes_per_s;

    /// The throughput of 100 connections, given when each reply is ready and when it is read.
    fn throughput(window_us: u64, ready_ns: fn(u64) -> u64, read_ns: fn(u64) -> u64) -> f64 {
        let window = Duration::from_micros(window_us);
        let mut watch = Stopwatch {
            phases: Phases { window, sweeps: 1, ..Phases::default() },
            phase: Phase::Ramp,
            began_ns: 0,
            ends_ns: 0,
            sweep: 100,
            to_boundary: 100,
            patience_ns: u64::MAX / 2,
            worst_ns: 0,
            marker: Rc::new(Marker::new().unwrap()),
            seen: Seen::default(),
        };
        for reply in 0..10_000 {
            if ready_ns(reply) > watch.began_ns {
                watch.marker.is_queued.set(false);
            }
            let reply = Reply { link: 0, due_ns: 0, now_ns: read_ns(reply) };
            watch.count(reply, &mut Histogram::default());
        }
        echoes_per_s(watch.seen.slice)
    }

    #[test]
    fn a_server_that_answers_in_batches_does_not_bias_a_short_window() {
        for window_us in [1500, 2100, 2900, 7300] {
            let at_ns = |reply| reply / 100 * 1_000_000 + reply % 100 * 1000;
            assert_eq!(throughput(window_us, at_ns, at_ns), 100_000.0);
        }
    }

    #[test]
    fn a_head_start_hides_neither_a_slower_server_nor_a_slower_generator() {
        let generator_ns = |reply| 800_000 + reply * 10_000;
        assert!((throughput(3000, |reply| reply * 11_000, generator_ns) - 90_909.0).abs() < 400.0);
        assert_eq!(throughput(3000, |reply| reply * 9_700, generator_ns), 100_000.0);
    }
}
