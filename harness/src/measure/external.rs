//! Warms an external server until it is steady, and rests it so that its deferred work shows.

use std::time::Duration;

use anyhow::Result;

use super::contender::LiveContender;
use super::habits::{is_notable, needed_warm_up};
use super::slice::Stage;
use crate::analysis::series::cpu_us_per_echo;
use crate::load::{Pace, Phases};
use crate::process::nanos;

/// Without load, before and after a launch's slices: long enough for a timer of a second to fire.
pub const REST: Duration = Duration::from_millis(1100);
const FIRST_WARM_UP_STEP: Duration = Duration::from_millis(20);
/// A compiler may be slow to start, so no server is called steady sooner.
const LEAST_WATCHED_WARM_UP: Duration = Duration::from_millis(600);
const LONGEST_WARM_UP: Duration = Duration::from_secs(10);

impl LiveContender<'_> {
    /// Loads an external server in steps of doubling length, until it has stopped getting cheaper.
    pub fn warm_until_steady(&mut self, stage: &mut Stage) -> Result<()> {
        if self.kind.external().is_none() {
            return Ok(());
        }
        let known = self.effort.warm_up.or(self.habits.warm_up);
        let (mut window, mut steps) =
            (known.unwrap_or(FIRST_WARM_UP_STEP), Vec::<(Duration, f64)>::new());
        self.watch(stage)?;
        loop {
            let account =
                self.unmeasured_slice(stage, Phases { window, ..Phases::default() }, Pace::Closed)?;
            let cost = cpu_us_per_echo(account.slice);
            let is_improving = steps.last().is_none_or(|last| cost < 0.93 * last.1);
            steps.push((window, cost));
            let total: Duration = steps.iter().map(|step| step.0).sum();
            let is_steady =
                total >= LONGEST_WARM_UP || total >= LEAST_WATCHED_WARM_UP && !is_improving;
            if known.is_some() || is_steady || account.totals.unanswered > 0 {
                self.measured.warm_up_ns = nanos(needed_warm_up(&steps));
                return Ok(());
            }
            window *= 2;
        }
    }

    pub fn needs_rest(&self) -> bool {
        let is_new = self.habits.warm_up.is_none();
        self.kind.external().is_some() && !self.habits.spins && (is_new || self.habits.defers)
    }

    pub fn begin_rest(&mut self) -> Result<()> {
        if self.needs_rest() { self.catch_up() } else { Ok(()) }
    }

    /// The CPU time that it has used since its last slice, once it sleeps. A spinner's is no work.
    fn end_rest(&mut self) -> Result<i64> {
        if self.needs_rest() {
            self.catch_up()?;
        }
        if self.habits.is_paused() {
            self.pause()?;
        }
        let (earlier, now) = (self.last_snapshot, self.snapshot()?);
        Ok(if self.habits.spins { 0 } else { (now - earlier).usage.cpu_ns })
    }

    /// What it did in the rest before its slices was for the warm-up, and is not billed.
    pub fn end_first_rest(&mut self) -> Result<()> {
        let deferred_ns = self.end_rest()?;
        if self.kind.external().is_some()
            && is_notable(deferred_ns, self.last_snapshot.usage.cpu_ns)
        {
            self.habits.defers = true;
            self.end_rest()?;
        }
        Ok(())
    }

    /// What it did in the rest after them was for their echoes.
    pub fn end_last_rest(&mut self) -> Result<()> {
        if !self.needs_rest() {
            return Ok(());
        }
        let (deferred_ns, totals) = (self.end_rest()?, self.measured.totals);
        if is_notable(totals.deferred_ns + deferred_ns, totals.server.cpu_ns) {
            self.context().bill_afterwards(&mut self.measured, deferred_ns);
        }
        Ok(())
    }
}
