//! Open-loop load: requests are due on a schedule, and their latency runs from then, however
//! long they wait for a free connection. A request belongs to the phase in which it was due.
//!
//! `Sender` decides what to send and when to wake; `Scorer` counts what comes back.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::clock::{nanos, thread_cpu_ns};
use super::connections::Reply;
use super::counts::{Samples, SliceCounts};
use super::delay_growth::DelayGrowth;
use super::framing::Checker;
use super::job::{Phases, Spin};
use super::schedule::Schedule;
use super::session::Session;
use super::transport::{Transport, Wait};
use crate::workload::Arrivals;

/// Beyond this many waiting for a connection, requests stay in the schedule and take no memory.
const MOST_QUEUED: u64 = 1 << 16;
/// Sends between two looks at the replies.
const BURST: usize = 16;
/// More than a sleep overshoots.
const SPIN_AHEAD_NS: u64 = 200_000;
const TIMELINE_STEPS: usize = 200;

pub fn run<T: Transport, C: Checker>(
    session: &mut Session<T, C>,
    phases: Phases,
    rate_per_s: f64,
    arrivals: Arrivals,
) -> Result<SliceCounts> {
    ensure!(rate_per_s > 0.0 && rate_per_s.is_finite(), "the rate must be above zero");
    let start_ns = session.now_ns();
    let opens_ns = start_ns + nanos(phases.ramp);
    let window_ns = opens_ns..opens_ns + nanos(phases.window);
    let has_slow = !session.slow_clients().is_empty() && !window_ns.is_empty();
    let mut sender = Sender {
        schedule: Schedule::new(rate_per_s, arrivals, start_ns, session.rng.fork()),
        end_ns: window_ns.end + nanos(phases.tail),
        slow_due_ns: has_slow.then_some(opens_ns + nanos(phases.window) / 5),
        most_outstanding: MOST_QUEUED + session.active.len() as u64 * session.job.depth,
        held_until_ns: 0,
    };
    let mut scorer = Scorer::new(window_ns, phases, session.slow_clients());
    session.samples.timeline_ns.resize(if has_slow { TIMELINE_STEPS } else { 0 }, 0);

    while !sender.is_done(session.now_ns()) || session.connections.outstanding() > 0 {
        scorer.follow_clock(session.now_ns());
        if session.connections.is_stopped() {
            return Ok(scorer.cut_short(session.now_ns()));
        }
        if session.now_ns() > session.deadline_ns(sender.end_ns) {
            return give_up(session, sender, scorer);
        }
        sender.send_due(session, &mut scorer)?;
        let wake_ns = sender.wake_ns(session).min(session.deadline_ns(sender.end_ns));
        session.connections.wait(wait_until(wake_ns, session.now_ns(), session.job.spin))?;
        while let Some(reply) = session.connections.next_reply()? {
            scorer.count_reply(reply, &mut session.samples);
        }
    }
    Ok(scorer.finish())
}

/// All that was due and has no reply is unanswered, whether it was ever sent or not.
fn give_up<T: Transport, C: Checker>(
    session: &mut Session<T, C>,
    mut sender: Sender,
    mut scorer: Scorer,
) -> Result<SliceCounts> {
    let (now_ns, window_ns) = (session.now_ns(), scorer.window_ns.clone());
    let has_target = scorer.late_after_ns < u64::MAX;
    while let Some(due_ns) = sender.take_due(now_ns) {
        scorer.counts.unanswered += 1;
        scorer.counts.offered += i64::from(window_ns.contains(&due_ns));
        scorer.counts.late += i64::from(has_target && window_ns.contains(&due_ns));
        session.samples.echo.record(now_ns - due_ns);
    }
    session.give_up(&mut scorer.counts, window_ns, has_target)?;
    Ok(scorer.cut_short(now_ns))
}

fn wait_until(wake_ns: u64, now_ns: u64, spin: Spin) -> Wait {
    let sleep_until_ns = match spin {
        Spin::Never => wake_ns,
        Spin::BeforeSend => wake_ns.saturating_sub(SPIN_AHEAD_NS),
        Spin::Always => 0,
    };
    if sleep_until_ns > now_ns { Wait::Until(sleep_until_ns) } else { Wait::No }
}

struct Sender {
    schedule: Schedule,
    /// Nothing is due from here on.
    end_ns: u64,
    /// When the slow clients send, until they have.
    slow_due_ns: Option<u64>,
    most_outstanding: u64,
    /// When that bound last held requests back, which is the server's fault and no send lag.
    held_until_ns: u64,
}

impl Sender {
    fn has_more(&self) -> bool {
        self.schedule.next_ns() < self.end_ns
    }

    fn is_done(&self, now_ns: u64) -> bool {
        now_ns >= self.end_ns && !self.has_more()
    }

    #[inline]
    fn take_due(&mut self, now_ns: u64) -> Option<u64> {
        self.schedule.take_before(self.end_ns.min(now_ns + 1))
    }

    /// Deals a burst of due requests to the active connections in turn.
    #[inline]
    fn send_due<T: Transport, C: Checker>(
        &mut self,
        session: &mut Session<T, C>,
        scorer: &mut Scorer,
    ) -> Result<()> {
        if let Some(due_ns) = self.slow_due_ns.take_if(|due_ns| *due_ns <= session.now_ns()) {
            session.slow_clients().try_for_each(|it| session.connections.request(it, due_ns, 1))?;
        }
        for _ in 0..BURST {
            let now_ns = session.now_ns();
            if session.connections.outstanding() >= self.most_outstanding {
                self.held_until_ns = now_ns;
                break;
            }
            let Some(due_ns) = self.take_due(now_ns) else { break };
            if scorer.window_ns.contains(&due_ns) {
                scorer.counts.offered += 1;
                session.samples.send_lag.record(now_ns - due_ns.max(self.held_until_ns));
            }
            session.connections.request(session.active[session.turn] as usize, due_ns, 1)?;
            session.turn = (session.turn + 1) % session.active.len();
        }
        Ok(())
    }

    /// When there is next something to do, unless a reply comes first.
    #[inline]
    fn wake_ns<T: Transport, C: Checker>(&self, session: &Session<T, C>) -> u64 {
        let outstanding = session.connections.outstanding();
        let wake_ns = if self.has_more() && outstanding < self.most_outstanding {
            self.schedule.next_ns()
        } else if outstanding == 0 {
            self.end_ns
        } else {
            u64::MAX
        };
        wake_ns.min(self.slow_due_ns.unwrap_or(u64::MAX))
    }
}

struct Scorer {
    window_ns: Range<u64>,
    late_after_ns: u64,
    slow_clients: Range<usize>,
    growth: DelayGrowth,
    /// Replies that arrived in the window, whenever they were due.
    arrived_in_window: i64,
    /// The thread's CPU time at each edge of the window that has passed.
    opened_at_cpu_ns: Option<i64>,
    closed_at_cpu_ns: Option<i64>,
    counts: SliceCounts,
}

impl Scorer {
    fn new(window_ns: Range<u64>, phases: Phases, slow_clients: Range<usize>) -> Self {
        Self {
            window_ns,
            late_after_ns: phases.late_after_ns(),
            slow_clients,
            growth: DelayGrowth::new(nanos(phases.window)),
            arrived_in_window: 0,
            opened_at_cpu_ns: None,
            closed_at_cpu_ns: None,
            counts: SliceCounts::default(),
        }
    }

    #[inline]
    fn follow_clock(&mut self, now_ns: u64) {
        if now_ns >= self.window_ns.start {
            self.opened_at_cpu_ns.get_or_insert_with(thread_cpu_ns);
        }
        if now_ns >= self.window_ns.end {
            self.closed_at_cpu_ns.get_or_insert_with(thread_cpu_ns);
        }
    }

    #[inline]
    fn count_reply(&mut self, reply: Reply, samples: &mut Samples) {
        let latency_ns = reply.latency_ns();
        if self.slow_clients.contains(&reply.connection) {
            return samples.slow.record(latency_ns);
        }
        self.counts.all_echoes += 1;
        self.arrived_in_window += i64::from(self.window_ns.contains(&reply.now_ns));
        if !self.window_ns.contains(&reply.due_ns) {
            return;
        }
        self.counts.echoes += 1;
        self.counts.latency_ns += latency_ns as i64;
        self.counts.late += i64::from(latency_ns > self.late_after_ns);
        samples.echo.record(latency_ns);
        let Range { start, end } = self.window_ns;
        self.growth.record(reply.due_ns - start, latency_ns);
        if !samples.timeline_ns.is_empty() {
            let step = (reply.due_ns - start) * TIMELINE_STEPS as u64 / (end - start);
            let worst_ns = &mut samples.timeline_ns[step as usize];
            *worst_ns = latency_ns.max(*worst_ns);
        }
    }

    /// Every request has been answered.
    fn finish(mut self) -> SliceCounts {
        self.follow_clock(u64::MAX);
        let cpu_ns = self.closed_at_cpu_ns.zip(self.opened_at_cpu_ns);
        SliceCounts {
            window_ns: (self.window_ns.end - self.window_ns.start) as i64,
            overrun_ns: self.growth.across_window_ns() as i64,
            window_cpu_ns: cpu_ns.map_or(0, |(closed, opened)| closed - opened),
            ..self.counts
        }
    }

    /// Some requests will have no reply, perhaps all that were due in the window. What arrived in
    /// it still gives the server's rate.
    fn cut_short(mut self, now_ns: u64) -> SliceCounts {
        self.window_ns.end = now_ns.clamp(self.window_ns.start, self.window_ns.end);
        SliceCounts { echoes: self.arrived_in_window, overrun_ns: 0, ..self.finish() }
    }
}
