//! Closed-loop load: each active connection sends its next request when a reply arrives.

use std::time::Duration;

use anyhow::Result;

use super::links::{Reply, Wait};
use super::{Generator, Phases, Seen, Spin};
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
    seen: Seen,
}

impl Stopwatch {
    /// Says whether the link should send again.
    #[inline]
    fn count(&mut self, reply: Reply, latencies: &mut Histogram) -> bool {
        let latency_ns = reply.now_ns - reply.due_ns;
        self.follow_clock(reply.now_ns);
        self.seen.slice.all_echoes += 1;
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
            seen: Seen::default(),
        };
        for &index in &self.active {
            self.links.request(index, now_ns, depth)?;
            now_ns = self.links.now_ns();
        }
        self.links.progress_ns = now_ns;
        let spin = self.job.spin == Spin::Always;
        while self.links.outstanding > 0 {
            let end_ns = if watch.phase == Phase::Drain { watch.began_ns } else { u64::MAX };
            let Some(left_ns) = self.deadline_ns(end_ns).checked_sub(now_ns) else {
                watch.advance(now_ns);
                self.give_up(&mut watch.seen)?;
                break;
            };
            let wait = if spin { Wait::No } else { Wait::About(Duration::from_nanos(left_ns)) };
            let busy = self.links.turn(wait, |reply| watch.count(reply, &mut self.samples.echo))?;
            now_ns = self.after_turn(now_ns, spin && !busy);
        }
        Ok(watch.seen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that answers 100 at a time, every millisecond, makes 100,000 a second.
    #[test]
    fn batches_do_not_bias_a_short_window() {
        for window_us in [1500, 2100, 2900, 7300] {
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
                seen: Seen::default(),
            };
            let mut latencies = Histogram::default();
            let mut arrivals = (100..).map(|n| n / 100 * 1_000_000 + n % 100 * 1000);
            arrivals.find(|&now_ns| {
                !watch.count(Reply { link: 0, due_ns: now_ns - 1_000_000, now_ns }, &mut latencies)
            });
            assert_eq!(watch.seen.slice.echoes * 10_000, watch.seen.slice.window_ns);
            assert_eq!(latencies.samples() as i64, watch.seen.slice.echoes);
        }
    }
}
