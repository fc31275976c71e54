//! Open-loop load: requests are due on a schedule, and their latency runs from then, however
//! long they wait for a free connection.

use std::time::Duration;

use anyhow::Result;

use super::links::Wait;
use super::schedule::Schedule;
use super::{Generator, Phases, Seen, Spin};

/// Beyond this many waiting, requests stay in the schedule, where they take no memory.
const MOST_QUEUED: u64 = 1 << 16;
/// Sends between two looks at the replies.
const BURST: usize = 16;
/// More than a sleep overshoots.
const SPIN_AHEAD_NS: u64 = 200_000;
/// A turn that found nothing and took longer was preempted, and that time was never ours.
const LONGEST_SPIN_NS: u64 = 20_000;
const TIMELINE_STEPS: u64 = 200;

impl Generator {
    pub(super) fn open_loop(&mut self, phases: Phases, rate_per_s: f64) -> Result<Seen> {
        let Phases { ramp, window, tail, .. } = phases;
        let mut now_ns = self.links.now_ns();
        let [opens_ns, closes_ns, end_ns] = [ramp, ramp + window, ramp + window + tail]
            .map(|after| now_ns + after.as_nanos() as u64);
        let (in_window, window_ns) = (opens_ns..closes_ns, closes_ns - opens_ns);
        let arrivals = self.job.traffic.arrivals;
        let mut schedule = Schedule::new(rate_per_s, arrivals, now_ns, self.rng.fork());
        let has_slow = !self.slow.is_empty() && window_ns > 0;
        let mut slow_due_ns = has_slow.then_some(opens_ns + window_ns / 5);
        let mut timeline_ns = vec![0; slow_due_ns.map_or(0, |_| TIMELINE_STEPS as usize)];
        let most = MOST_QUEUED + self.active.len() as u64 * self.job.traffic.depth;
        // A request held back by the bound is late through the server's fault, not the pacer's.
        let mut held_until_ns = 0;
        let mut seen = Seen::default();
        seen.slice.window_ns = window_ns as i64;

        while now_ns < end_ns || self.links.outstanding > 0 || schedule.next_ns() < end_ns {
            if now_ns > self.deadline_ns(end_ns, now_ns) {
                while let Some(due_ns) = schedule.take_before(end_ns.min(now_ns)) {
                    seen.totals.offered += i64::from(in_window.contains(&due_ns));
                    seen.totals.unanswered += 1;
                    self.samples.echo.record(now_ns - due_ns);
                }
                self.give_up(&mut seen)?;
                break;
            }
            if let Some(due_ns) = slow_due_ns.take_if(|due_ns| *due_ns <= now_ns) {
                self.slow.clone().try_for_each(|index| self.links.request(index, due_ns, 1))?;
            }
            for _ in 0..BURST {
                if self.links.outstanding >= most {
                    held_until_ns = now_ns;
                    break;
                }
                let Some(due_ns) = schedule.take_before(end_ns.min(now_ns + 1)) else { break };
                if in_window.contains(&due_ns) {
                    seen.totals.offered += 1;
                    self.samples.send_lag.record(now_ns - due_ns.max(held_until_ns));
                }
                self.links.request(self.active[self.cursor], due_ns, 1)?;
                self.cursor = (self.cursor + 1) % self.active.len();
                now_ns = self.links.now_ns();
            }

            let sends = self.links.outstanding < most && schedule.next_ns() < end_ns;
            let draining = now_ns >= end_ns && self.links.outstanding > 0;
            let ends_ns = if draining { u64::MAX } else { end_ns };
            let wakes_ns = (if sends { schedule.next_ns() } else { ends_ns })
                .min(slow_due_ns.unwrap_or(u64::MAX))
                .min(self.deadline_ns(end_ns, now_ns));
            let wait = self.wait_for(wakes_ns.saturating_sub(now_ns));
            let spin = matches!(wait, Wait::No);
            let busy = self.links.turn(wait, |reply| {
                let latency_ns = reply.now_ns - reply.due_ns;
                if self.slow.contains(&reply.link) {
                    self.samples.slow.record(latency_ns);
                    return false;
                }
                seen.slice.all_echoes += 1;
                seen.slice.echoes += i64::from(in_window.contains(&reply.now_ns));
                if in_window.contains(&reply.due_ns) {
                    self.samples.echo.record(latency_ns);
                    let step = (reply.due_ns - opens_ns) * TIMELINE_STEPS / window_ns;
                    if let Some(worst_ns) = timeline_ns.get_mut(step as usize) {
                        *worst_ns = latency_ns.max(*worst_ns);
                    }
                }
                false
            })?;
            let began_ns = std::mem::replace(&mut now_ns, self.links.now_ns());
            if spin && !busy {
                seen.spun_ns += (now_ns - began_ns).min(LONGEST_SPIN_NS) as i64;
            }
        }
        self.samples.timeline_ns = timeline_ns;
        Ok(seen)
    }

    fn wait_for(&self, left_ns: u64) -> Wait {
        let sleep_ns = match self.job.spin {
            Spin::Never => left_ns,
            Spin::BeforeSend => left_ns.saturating_sub(SPIN_AHEAD_NS),
            Spin::Always => 0,
        };
        if sleep_ns == 0 { Wait::No } else { Wait::Exactly(Duration::from_nanos(sleep_ns)) }
    }
}
