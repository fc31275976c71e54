//! How a cell's time is cut into launches and slices.

use std::time::Duration;

use crate::load::Phases;
use crate::record::{Cell, Effort, Kind, Workload};

/// Short enough that the machine's speed is the same for all the slices of a round.
const CLOSED_WINDOW: Duration = Duration::from_millis(10);
/// Far above any tail latency worth reporting.
const OPEN_WINDOW: Duration = Duration::from_millis(250);
/// Long beside the skew between generators that start on separate messages.
const JOINT_WINDOW: Duration = Duration::from_millis(50);
/// Another program may compile as it runs: Node.js starts four times as costly as it goes on.
const EXTERNAL_WARM_UP: Duration = Duration::from_millis(500);
/// Many stacks, or a large program, take a while to win the caches back: in slices of 10 ms,
/// 100 threads look a tenth slower than they are.
const BULKY_SLICE: Duration = Duration::from_millis(40);
const LEAST_SWEEPS: u32 = 2;
/// Enough that ramp and drain are a small part of a slice's CPU time.
const SWEEPS: u32 = 8;
/// Going to sleep costs select and poll an extra scan in each slice. Where scans are most of the
/// work, it takes this many to make that small.
const SWEEPS_AMONG_IDLE: u32 = 100;
/// Fewer would let a lucky streak end the chase for precision.
const LEAST_LAUNCHES_FOR_PRECISION: u64 = 10;

/// Connections or tasks: what a launch has to set up.
fn population(cell: &Cell) -> u64 {
    match &cell.workload {
        Workload::Echo(traffic) => traffic.connections,
        Workload::Ring(ring) => ring.tasks,
    }
}

/// The launches over which `effort.time` is spread: as many as are cheap.
pub fn launches(cell: &Cell, effort: &Effort) -> u64 {
    let affordable = match population(cell) {
        ..=500 => 12,
        501..=3000 => 6,
        3001..=20_000 => 4,
        _ => 3,
    };
    let slices = effort.time.div_duration_f64(least_window(cell, effort)) as u64;
    effort.launches.unwrap_or(affordable.min(slices).max(3))
}

/// After how many launches the intervals are looked at. Few looks keep their coverage honest.
pub fn looks(planned: u64) -> impl Iterator<Item = u64> {
    let first = planned.max(LEAST_LAUNCHES_FOR_PRECISION);
    std::iter::successors(Some(first), |launches| Some(launches + launches / 2))
}

fn least_window(cell: &Cell, effort: &Effort) -> Duration {
    let usual = if cell.rate_per_s().is_some() { OPEN_WINDOW } else { CLOSED_WINDOW };
    // The slow requests come a fifth of the way in, and the queue behind them must clear.
    let stall = cell.slow().map_or(Duration::ZERO, |slow| slow.cost * slow.clients as u32);
    effort.slice.unwrap_or(usual).max(stall * 2)
}

/// What a contender needs before each window to have its caches warm.
fn rewarming(kind: &Kind, window: Duration) -> Duration {
    let is_bulky =
        matches!(kind, Kind::External(_) | Kind::Backend { thread_per_connection: true, .. });
    if is_bulky { BULKY_SLICE.saturating_sub(window) } else { Duration::ZERO }
}

/// An unrecorded slice that warms a contender and times its sweep.
pub fn warm_up(cell: &Cell, kind: &Kind) -> Phases {
    let window = if let Kind::External(_) = kind { EXTERNAL_WARM_UP } else { CLOSED_WINDOW / 4 };
    let ramp = if cell.rate_per_s().is_some() { OPEN_WINDOW / 10 } else { Duration::ZERO };
    match cell.slow() {
        // No window, so no slow request.
        Some(_) => Phases { ramp, ..Phases::default() },
        None => Phases { ramp, window, sweeps: 1, ..Phases::default() },
    }
}

/// What the warm-up showed.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// One echo on each active connection.
    pub sweep: Duration,
    /// What a slice costs in messages and counters.
    pub overhead: Duration,
}

/// A contender's slices. All in a heat get windows as long as the slowest needs, within the budget.
pub fn phases(
    cell: &Cell,
    effort: &Effort,
    kind: &Kind,
    own: Timing,
    slowest: Timing,
    senders: usize,
) -> Phases {
    let budget = effort.time / launches(cell, effort) as u32;
    let mostly_idle = cell.traffic().is_some_and(|it| it.connections > 2 * it.active);
    let sweeps = if mostly_idle { SWEEPS_AMONG_IDLE } else { SWEEPS };
    let wanted = (slowest.sweep * sweeps).max(slowest.overhead * 5);
    let mut window = least_window(cell, effort).max(wanted.min(budget));
    if senders == 1 {
        let ramp = (window / 20).min(OPEN_WINDOW / 10).max(rewarming(kind, window));
        return Phases { ramp, window, sweeps: LEAST_SWEEPS.into(), ..Phases::default() };
    }
    window = window.max(JOINT_WINDOW).max(own.sweep * 2 * LEAST_SWEEPS);
    let skew = JOINT_WINDOW / 10 + own.overhead / 2;
    Phases { ramp: own.sweep * 3 / 2 + skew, window, tail: skew, ..Phases::default() }
}

/// A guess at one contender's wall time in a cell, from typical costs.
pub fn expected(cell: &Cell, effort: &Effort, kind: &Kind) -> Duration {
    let micros = |count: u64| Duration::from_micros(count);
    let (set_up, sweep) = match &cell.workload {
        Workload::Echo(traffic) => {
            let echoes = traffic.active * traffic.depth * u64::from(traffic.rate_per_s.is_none());
            (micros(70 * traffic.connections), micros(echoes * (7 + traffic.size_bytes / 1500)))
        }
        Workload::Ring(ring) => {
            let touching = ring.tasks * ring.working_set_bytes / 2000;
            (micros(30 * ring.tasks + touching), micros(3 * ring.tasks + touching / 5))
        }
    };
    let launches = launches(cell, effort) as u32;
    let slice = least_window(cell, effort).max(sweep.saturating_mul(LEAST_SWEEPS + 2));
    let warming = micros(10_000) + warm_up(cell, kind).window + sweep * 3;
    let stretch = 1.1 + rewarming(kind, slice).div_duration_f64(slice);
    let launch = set_up + warming + slice.max(effort.time / launches).mul_f64(stretch);
    launch.saturating_mul(launches)
}
