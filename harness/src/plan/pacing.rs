//! How a cell's time is cut into launches and slices.

use std::time::Duration;

use super::contender::Kind;
use crate::load::{Phases, whole_gaps};
use crate::record::{Effort, Part};
use crate::workload::{Cell, Route, Workload};

/// Short enough that the machine's speed is much the same for all the slices of a round.
const CLOSED_WINDOW: Duration = Duration::from_millis(15);
/// Unmeasured load before a closed-loop window, in which a contender wins the caches back from its
/// rivals and an idle core comes up to speed.
const CLOSED_RAMP: Duration = Duration::from_millis(5);
/// Far above any tail latency worth reporting.
const OPEN_WINDOW: Duration = Duration::from_millis(250);
const OPEN_RAMP: Duration = Duration::from_millis(12);
/// Long beside the skew between generators that start on separate messages.
const JOINT_WINDOW: Duration = Duration::from_millis(50);
/// A window holds at least this many sweeps, however long they take.
const LEAST_SWEEPS: u32 = 2;
/// Enough that ramp and drain are a small part of a slice's CPU time.
const SWEEPS: u32 = 8;
/// Going to sleep costs select and poll an extra scan in each slice. Where scans are most of the
/// work, it takes this many to make that small.
const SWEEPS_AMONG_IDLE: u32 = 100;
/// Fewer would let a lucky streak end the chase for precision.
const LEAST_LAUNCHES_FOR_PRECISION: u64 = 10;
/// Steps in a launch's search for the knee. Each halves the range, so six leave 2% of it.
pub const KNEE_STEPS: u32 = 6;
/// A profile's slices. Each fits the sampler's buffer, and together they give shares to a point or two.
pub const PROFILE_SLICES: u32 = 4;
pub const PROFILE_WINDOW: Duration = Duration::from_millis(250);

/// The launches over which `effort.time` is spread: as many as are cheap.
pub fn launches(cell: &Cell, effort: &Effort, has_external: bool) -> u64 {
    let affordable = match cell.workload.population() {
        ..=500 if has_external => 8,
        ..=500 => 12,
        501..=3000 => 6,
        3001..=20_000 => 4,
        _ => 3,
    };
    let slices = match cell.workload {
        Workload::Knee(..) => 6,
        _ => effort.time.div_duration_f64(least_window(cell, effort)) as u64,
    };
    effort.launches.unwrap_or(affordable.min(slices).max(3))
}

/// After how many launches the intervals are looked at. Few looks keep their coverage honest.
pub fn looks(planned: u64) -> impl Iterator<Item = u64> {
    let first = planned.max(LEAST_LAUNCHES_FOR_PRECISION);
    std::iter::successors(Some(first), |launches| Some(launches + launches / 2))
}

fn least_window(cell: &Cell, effort: &Effort) -> Duration {
    let Some(schedule) = cell.workload.schedule() else {
        return effort.slice.unwrap_or(CLOSED_WINDOW);
    };
    // The slow requests come a fifth of the way in, and the queue behind them must clear.
    let stall = cell.workload.slow().map_or(Duration::ZERO, |slow| slow.cost * slow.clients as u32);
    whole_gaps(effort.slice.unwrap_or(OPEN_WINDOW).max(stall * 2), schedule.rate_per_s)
}

/// The measured time that each contender gets in one launch.
pub fn budget(cell: &Cell, effort: &Effort, launches: u64) -> Duration {
    match cell.workload {
        // Its closed-loop slices only say where to search.
        Workload::Knee(..) => 2 * CLOSED_WINDOW,
        _ => effort.time / launches as u32,
    }
}

/// An unrecorded slice that warms a contender and times its sweep.
pub fn warm_up(cell: &Cell) -> Phases {
    match cell.workload.schedule() {
        // No window, so no slow request.
        Some(_) => Phases { ramp: 2 * OPEN_RAMP, ..Phases::default() },
        None => Phases { window: CLOSED_RAMP, ..Phases::default() },
    }
}

/// What the warm-up showed of the slowest contender.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// One echo on each active connection.
    pub sweep: Duration,
    /// What a slice costs in messages and counters.
    pub overhead: Duration,
}

/// The slices of a launch. They are the same for all its contenders, and as long as the slowest
/// needs, within the budget.
pub fn phases(
    cell: &Cell,
    effort: &Effort,
    budget: Duration,
    slowest: Timing,
    senders: usize,
) -> Phases {
    let least = least_window(cell, effort);
    let skew = (JOINT_WINDOW / 10 + slowest.overhead / 2) * u32::from(senders > 1);
    if cell.workload.schedule().is_some() {
        return Phases { ramp: OPEN_RAMP + skew, window: least, tail: skew, ..Phases::default() };
    }
    let mostly_idle = cell.traffic().is_some_and(|it| it.connections > 2 * it.active);
    let sweeps = if mostly_idle { SWEEPS_AMONG_IDLE } else { SWEEPS };
    let window = least.max((slowest.sweep * sweeps).max(slowest.overhead).min(budget));
    if senders == 1 {
        return Phases {
            ramp: CLOSED_RAMP,
            window,
            sweeps: LEAST_SWEEPS.into(),
            ..Phases::default()
        };
    }
    let window = window.max(JOINT_WINDOW).max(slowest.sweep * 2 * LEAST_SWEEPS);
    Phases { ramp: slowest.sweep * 3 / 2 + skew, window, tail: skew, ..Phases::default() }
}

/// One step of the search for the knee: long beside the target, so that a queue has time to pass it.
pub fn knee_step(part: &Part) -> Phases {
    let usual = (20 * part.p99_target).clamp(OPEN_WINDOW * 2 / 5, 4 * OPEN_WINDOW);
    let window = part.effort.slice.unwrap_or(usual);
    Phases { ramp: OPEN_RAMP, window, latency_target: Some(part.p99_target), ..Phases::default() }
}

/// A guess at one contender's wall time in one launch, from typical costs.
pub fn expected(cell: &Cell, part: &Part, launches: u64, kind: &Kind) -> Duration {
    let micros = Duration::from_micros;
    let (set_up, sweep) = match (cell.workload, cell.traffic()) {
        (Workload::Ring(ring), _) => {
            let touching = ring.tasks * ring.working_set_bytes / 2000;
            (micros(30 * ring.tasks + touching), micros(3 * ring.tasks + touching / 5))
        }
        (workload, traffic) => {
            let echo = traffic.map_or(micros(0), |it| it.work + micros(5 + it.size_bytes / 1500));
            let echoes = workload.sweep() as f64 * f64::from(workload.schedule().is_none());
            let connection_us = if cell.route == Route::Wire { 40 } else { 70 };
            (micros(connection_us * workload.population()), echo.mul_f64(echoes))
        }
    };
    let slice = least_window(cell, &part.effort).max(sweep.saturating_mul(LEAST_SWEEPS + 2));
    let rounds = budget(cell, &part.effort, launches).div_duration_f64(slice).max(1.0);
    let searching = match cell.workload {
        Workload::Knee(..) => knee_step(part).window * KNEE_STEPS * 2,
        _ => Duration::ZERO,
    };
    let starting = match kind.external() {
        Some(_) => part.effort.warm_up.unwrap_or(micros(400_000)),
        None => micros(25_000),
    };
    set_up + starting + sweep * 3 + searching + (slice + 2 * CLOSED_RAMP).mul_f64(rounds)
}
