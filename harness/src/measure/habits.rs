//! What an external server has shown of itself: it may compile as it runs, put work off to a timer,
//! or never sleep. A part's first launch finds out, and the later ones act on that.

use std::time::Duration;

use crate::record::Measured;

/// A server that works this long without load is taken to spin.
pub const QUIET_TIMEOUT: Duration = Duration::from_secs(2);

/// What a server's earlier launches in the part showed.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// The load after which it is steady; unknown before its first launch.
    pub warm_up: Option<Duration>,
    /// Whether it does a notable share of its work after the load has stopped.
    pub defers: bool,
    pub spins: bool,
}

impl Habits {
    pub fn of<'a>(launches: impl Iterator<Item = &'a Measured>) -> Self {
        launches.fold(Self::default(), |habits, launch| Self {
            warm_up: habits.warm_up.max(Some(Duration::from_nanos(launch.warm_up_ns as u64))),
            defers: habits.defers
                || is_notable(launch.totals.deferred_ns, launch.sum().server_cpu_ns),
            spins: habits.spins || launch.shape.spins,
        })
    }

    /// Whether it is stopped during its rivals' slices. Others are not, as stopping a process
    /// makes some of its calls fail, which not every server expects.
    pub fn is_paused(&self) -> bool {
        self.defers || self.spins
    }
}

/// More than an idle server's housekeeping, and enough to move a verdict.
pub fn is_notable(deferred_ns: i64, cpu_ns: i64) -> bool {
    deferred_ns > (cpu_ns / 50).max(4_000_000)
}

/// The load that a server needs: up to and including the first step that cost about as little as
/// the last. Each step is its length and its cost per echo.
pub fn needed_warm_up(steps: &[(Duration, f64)]) -> Duration {
    let steady = steps.last().map_or(0.0, |last| last.1);
    let cold = steps.iter().take_while(|step| step.1 > 1.1 * steady).count();
    steps.iter().take(cold + 1).map(|step| step.0).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_warmed_for_as_long_as_it_kept_getting_cheaper() {
        let needed_ms = |costs: [f64; 5]| {
            let steps = costs
                .into_iter()
                .zip(0..)
                .map(|(cost, step)| (Duration::from_millis(20 << step), cost));
            needed_warm_up(&steps.collect::<Vec<_>>()).as_millis()
        };
        assert_eq!(needed_ms([5.2, 4.9, 5.0, 5.1, 5.0]), 20);
        assert_eq!(needed_ms([20.0, 19.0, 9.0, 5.3, 5.0]), 300);
    }
}
