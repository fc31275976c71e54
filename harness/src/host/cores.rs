//! How long cores were busy, to well under a millisecond and without privileges.
//!
//! The kernel times each core's idleness exactly, but `/proc/stat` gives it in steps of 10 ms. So a
//! reading waits for the next step. Between two steps a core was idle for an exact multiple of
//! 10 ms, and busy for the rest: with any process, an interrupt or a kernel thread.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use derive_more::{Add, Sub, Sum};
use itertools::Itertools;

use crate::process::nanos;

/// A core that is idle half the time takes a step within this.
const STEP_TIMEOUT: Duration = Duration::from_millis(22);

/// One core's row of `/proc/stat`, or a sum or difference of such rows.
#[derive(Clone, Copy, Debug, Default, Add, Sub, Sum)]
pub struct CoreTimes {
    /// Sampled at each tick.
    pub user_ns: i64,
    /// With iowait, which is idleness too.
    pub idle_ns: i64,
    pub interrupt_ns: i64,
    pub steal_ns: i64,
}

/// By core number.
pub fn times() -> Result<BTreeMap<usize, CoreTimes>> {
    Ok(parse(&fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?))
}

/// Not through procfs, which loses the numbers of the cores when some are offline.
fn parse(stat: &str) -> BTreeMap<usize, CoreTimes> {
    let step_ns = 1_000_000_000 / procfs::ticks_per_second() as i64;
    let row = |line: &str| {
        let (core, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
        let columns = columns.split(' ').map(|steps| steps.parse::<i64>().unwrap_or(0) * step_ns);
        let (user, nice, _system, idle, iowait, irq, softirq, steal) = { columns }.next_tuple()?;
        let (user_ns, idle_ns, interrupt_ns) = (user + nice, idle + iowait, irq + softirq);
        Some((core.parse().ok()?, CoreTimes { user_ns, idle_ns, interrupt_ns, steal_ns: steal }))
    };
    stat.lines().take_while(|line| line.starts_with("cpu")).filter_map(row).collect()
}

/// Each core's idle time at the moment when it took a step.
#[derive(Default)]
pub struct IdleSteps(BTreeMap<usize, (Instant, i64)>);

impl IdleSteps {
    /// Nothing if one of the cores stays busy. The caller should run on another core; if it
    /// cannot, a longer `pause` between looks keeps it from taking much of this one.
    pub fn await_next(cores: &[usize], pause: Duration) -> Result<Option<Self>> {
        let (started, mut steps) = (Instant::now(), Self::default());
        let (mut before, mut looked) = (times()?, Instant::now());
        while steps.0.len() < cores.len() {
            if started.elapsed() > STEP_TIMEOUT {
                return Ok(None);
            }
            std::thread::sleep(pause);
            let (after, now) = (times()?, Instant::now());
            for core in cores {
                let (Some(before), Some(after)) = (before.get(core), after.get(core)) else {
                    return Ok(None);
                };
                // A look that came late cannot say when the step was.
                if after.idle_ns > before.idle_ns
                    && now - looked < 4 * pause + Duration::from_micros(500)
                {
                    steps.0.entry(*core).or_insert((looked + (now - looked) / 2, after.idle_ns));
                }
            }
            (before, looked) = (after, now);
        }
        Ok(Some(steps))
    }

    /// Summed over the cores; nothing if the earlier reading lacks one of them.
    pub fn busy_ns_since(&self, earlier: &Self) -> Option<i64> {
        let busy_ns = |(core, &(now, idle_ns)): (&usize, &(Instant, i64))| {
            let &(then, idle_then_ns) = earlier.0.get(core)?;
            Some(nanos(now - then) - (idle_ns - idle_then_ns))
        };
        self.0.iter().map(busy_ns).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_keep_their_numbers_when_others_are_offline() {
        let stat =
            "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 1 1 5 7 1 2 3 4 0 0\ncpu5 0 0 0 30 0 0 0 0 0 0\nintr 1";
        let times = parse(stat);
        assert_eq!(times.keys().collect_vec(), [&0, &5]);
        let CoreTimes { user_ns, idle_ns, interrupt_ns, steal_ns } = times[&0];
        assert_eq!(
            [user_ns, idle_ns, interrupt_ns, steal_ns].map(|ns| ns / 10_000_000),
            [2, 8, 5, 4]
        );
    }

    #[test]
    fn busy_time_is_what_is_left_between_each_cores_own_steps() {
        let start = Instant::now();
        let at =
            |micros, idle_ms: i64| (start + Duration::from_micros(micros), idle_ms * 1_000_000);
        let earlier = IdleSteps([(2, at(0, 500)), (3, at(4000, 70))].into());
        let later = IdleSteps([(2, at(31_250, 510)), (3, at(34_100, 100))].into());
        assert_eq!(later.busy_ns_since(&earlier), Some(21_250_000 + 100_000));
        assert_eq!(later.busy_ns_since(&IdleSteps::default()), None);
    }
}
