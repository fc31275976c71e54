//! Closed-loop load: each active connection sends its next request when a reply arrives.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::clock::{nanos, thread_cpu_ns};
use super::connections::Reply;
use super::counts::SliceCounts;
use super::framing::Checker;
use super::job::Phases;
use super::session::Session;
use super::transport::{Transport, Wait};
use crate::histogram::Histogram;

pub fn run<T: Transport, C: Checker>(
    session: &mut Session<T, C>,
    phases: Phases,
) -> Result<SliceCounts> {
    let depth = session.job.depth;
    let sweep = session.active.len() as u64 * depth;
    let mut watch = Stopwatch::start(phases, sweep, session.job.timeout, session.now_ns());
    for &index in &session.active {
        session.connections.request(index as usize, session.connections.clock.now_ns(), depth)?;
    }
    while session.connections.outstanding() > 0 {
        let now_ns = session.now_ns();
        // Bytes that never make a whole reply must not hold a phase open.
        watch.follow_clock(now_ns);
        if watch.take_edge() {
            session.connections.mark();
        }
        let load_ends_ns = if watch.phase == Phase::Drain { watch.began_ns } else { u64::MAX };
        let deadline_ns = session.deadline_ns(load_ends_ns);
        if session.connections.is_stopped() {
            watch.advance(now_ns);
            break;
        } else if now_ns > deadline_ns {
            watch.advance(now_ns);
            session.give_up(&mut watch.counts, watch.window_ns, phases.latency_target.is_some())?;
            break;
        }
        let Session { connections, samples, .. } = session;
        connections.wait(Wait::AtMostUntil(deadline_ns))?;
        while let Some(reply) = connections.next_reply()? {
            watch.count(reply, connections.is_before_mark(), &mut samples.echo);
            if watch.take_edge() {
                connections.mark();
            }
            if watch.phase != Phase::Drain {
                connections.request(reply.connection, reply.now_ns, 1)?;
            }
        }
    }
    Ok(watch.counts)
}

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
    /// When the phase has had its length. It may go on, to finish a sweep.
    ends_ns: u64,
    /// Echoes in a sweep. Servers answer in batches, so a window cut mid-sweep would be biased.
    sweep: u64,
    /// Echoes to the next point at which the phase may end.
    to_boundary: u64,
    most_overtime_ns: u64,
    timeout_ns: u64,
    late_after_ns: u64,
    window_ns: Range<u64>,
    opened_at_cpu_ns: i64,
    worst_ns: u64,
    /// The window has just opened or closed.
    is_at_edge: bool,
    counts: SliceCounts,
}

impl Stopwatch {
    fn start(phases: Phases, sweep: u64, timeout: Duration, now_ns: u64) -> Self {
        Self {
            phases,
            phase: Phase::Ramp,
            began_ns: now_ns,
            ends_ns: now_ns + nanos(phases.ramp),
            sweep,
            to_boundary: sweep,
            most_overtime_ns: phases.most_overtime.map_or(u64::MAX, nanos),
            timeout_ns: nanos(timeout),
            late_after_ns: phases.late_after_ns(),
            window_ns: 0..0,
            opened_at_cpu_ns: 0,
            worst_ns: 0,
            is_at_edge: false,
            counts: SliceCounts::default(),
        }
    }

    /// `was_waiting` says that the reply had arrived by the window's last edge.
    #[inline]
    fn count(&mut self, reply: Reply, was_waiting: bool, latencies: &mut Histogram) {
        let latency_ns = reply.latency_ns();
        self.follow_clock(reply.now_ns);
        self.counts.all_echoes += 1;
        if was_waiting || self.is_at_edge {
            self.counts.backlog_growth += match self.phase {
                Phase::Ramp => 0,
                Phase::Window => -1,
                Phase::Tail | Phase::Drain => 1,
            };
        }
        if self.phase == Phase::Window {
            self.counts.echoes += 1;
            self.counts.latency_ns += latency_ns as i64;
            self.counts.late += i64::from(latency_ns > self.late_after_ns);
            self.worst_ns = self.worst_ns.max(latency_ns);
            latencies.record(latency_ns);
        } else if self.phase != Phase::Ramp && latency_ns > self.worst_ns {
            // A stalled request must not escape the percentiles by outlasting the window.
            latencies.record(latency_ns);
        }
        self.to_boundary -= 1;
        let is_at_boundary = self.to_boundary == 0;
        if is_at_boundary {
            self.to_boundary = self.sweep;
        }
        if let Some(overtime_ns) = reply.now_ns.checked_sub(self.ends_ns)
            && (is_at_boundary || overtime_ns >= self.most_overtime_ns)
        {
            self.advance(reply.now_ns);
        }
    }

    #[inline]
    fn take_edge(&mut self) -> bool {
        std::mem::take(&mut self.is_at_edge)
    }

    /// When the clock ends the phase, whatever the replies.
    #[inline]
    fn cut_off_ns(&self) -> u64 {
        let by_sweeps = self.phases.sweeps > 0 && self.phase != Phase::Tail;
        self.ends_ns.saturating_add(if by_sweeps { self.timeout_ns } else { 0 })
    }

    #[inline]
    fn follow_clock(&mut self, now_ns: u64) {
        while now_ns >= self.cut_off_ns() {
            self.advance(self.cut_off_ns());
        }
    }

    /// Starts the next phase.
    fn advance(&mut self, now_ns: u64) {
        match self.phase {
            Phase::Ramp => {
                self.window_ns = now_ns..now_ns;
                self.opened_at_cpu_ns = thread_cpu_ns();
            }
            Phase::Window => {
                self.window_ns.end = now_ns;
                self.counts.window_ns = (now_ns - self.began_ns) as i64;
                self.counts.window_cpu_ns = thread_cpu_ns() - self.opened_at_cpu_ns;
            }
            Phase::Tail | Phase::Drain => {}
        }
        self.is_at_edge |= matches!(self.phase, Phase::Ramp | Phase::Window);
        let (phase, length) = match self.phase {
            Phase::Ramp => (Phase::Window, self.phases.window),
            Phase::Window if !self.phases.tail.is_zero() => (Phase::Tail, self.phases.tail),
            _ => (Phase::Drain, Duration::MAX),
        };
        (self.phase, self.began_ns) = (phase, now_ns);
        self.ends_ns = now_ns.saturating_add(nanos(length));
        self.to_boundary = self.sweep * self.phases.sweeps.max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweeping(window_us: u64) -> Phases {
        Phases { window: Duration::from_micros(window_us), sweeps: 1, ..Phases::default() }
    }

    /// The counts of 100 connections, given when each reply is ready and when it is read.
    fn counts(phases: Phases, ready_ns: fn(u64) -> u64, read_ns: fn(u64) -> u64) -> SliceCounts {
        let mut watch = Stopwatch::start(phases, 100, Duration::from_secs(3600), 0);
        for reply in 0..10_000 {
            let was_waiting = ready_ns(reply) <= watch.began_ns;
            let reply = Reply { connection: 0, due_ns: 0, now_ns: read_ns(reply) };
            watch.count(reply, was_waiting, &mut Histogram::default());
            watch.take_edge();
        }
        watch.counts
    }

    fn throughput(phases: Phases, ready_ns: fn(u64) -> u64, read_ns: fn(u64) -> u64) -> f64 {
        let counts = counts(phases, ready_ns, read_ns);
        (counts.echoes + counts.backlog_growth.min(0)) as f64 * 1e9 / counts.window_ns as f64
    }

    #[test]
    fn a_server_that_answers_in_batches_does_not_bias_a_short_window() {
        for window_us in [1500, 2100, 2900, 7300] {
            let at_ns = |reply| reply / 100 * 1_000_000 + reply % 100 * 1000;
            assert_eq!(throughput(sweeping(window_us), at_ns, at_ns), 100_000.0);
        }
    }

    #[test]
    fn a_head_start_hides_neither_a_slower_server_nor_a_slower_generator() {
        let generator_ns = |reply| 800_000 + reply * 10_000;
        let slower = throughput(sweeping(3000), |reply| reply * 11_000, generator_ns);
        assert!((slower - 90_909.0).abs() < 400.0, "{slower}");
        assert_eq!(throughput(sweeping(3000), |reply| reply * 9_700, generator_ns), 100_000.0);
    }

    #[test]
    fn a_sweep_longer_than_the_window_is_cut_at_a_reply() {
        let most_overtime = Some(Duration::from_millis(100));
        let phases = Phases { most_overtime, ..sweeping(1_000_000) };
        let at_ns = |reply| (reply + 1) * 40_000_000;
        assert_eq!(counts(phases, at_ns, at_ns).window_ns, 1_120_000_000);
        assert_eq!(throughput(phases, at_ns, at_ns), 25.0);
    }
}
