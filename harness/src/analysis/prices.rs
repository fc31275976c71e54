//! The price list: what one watched socket, one re-arm, one switch and so on cost on this machine.
//!
//! Each price sets a contender against another that ran beside it and differs in that one thing,
//! so every launch gives one sample. The cell is chosen by its workload, never by its result.

use itertools::Itertools;
use muxbench_backends::{Notification, Topology};

use super::flags::Flag;
use super::grid::Grid;
use super::metric::{Metric, SMALL_ECHO_BYTES};
use super::row::Row;
use super::series::{extra_cpu_us, per_echo};
use super::stats::{Estimate, mean, trimmed_mean};
use super::unit::Unit;
use crate::record::{Calls, HandOff, Kind, Measured};
use crate::workload::{Route, Traffic, Transport, Workload};

#[cfg(test)]
mod tests;

/// Calls are priced nearest this many active connections: enough that a loop seldom sleeps, and
/// few enough to stay in the cache.
const USUAL_ACTIVE: f64 = 100.0;
/// A scan is priced where at most one socket in this many is active.
const MOSTLY_IDLE: u64 = 10;
/// Counts per echo that are this close are alike.
const ALIKE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub enum Item {
    WatchedSocket,
    Rearm,
    EmptyRead,
    Switch,
    ThreadStart,
    ConnectionMemory,
    ThreadMemory,
}

impl Item {
    pub fn unit(self) -> Unit {
        match self {
            Self::ConnectionMemory | Self::ThreadMemory => Unit::Bytes,
            _ => Unit::Micros,
        }
    }

    /// One price for each scanning backend, or at most one of any other item.
    pub fn prices<'a>(self, grids: &'a [Grid<'a>]) -> Vec<Price<'a>> {
        let cells = grids.iter().flat_map(|grid| &grid.cells);
        let all = cells.flat_map(|cell| cell.iter().filter_map(|row| self.price(row, cell)));
        let best_first = all.sorted_by(|a, b| {
            let launches = |it: &Price| it.row.series.each().count();
            let by_cell = self.distance(a.row).partial_cmp(&self.distance(b.row));
            by_cell.expect("counts are positive").then(launches(b).cmp(&launches(a)))
        });
        let backend = |it: &Price<'a>| Some(&it.row.contender.kind.backend()?.name);
        best_first.unique_by(|it| backend(it).filter(|_| self == Self::WatchedSocket)).collect()
    }

    /// What one row says of the price, given all its cell's rows.
    pub fn price<'a>(self, row: &'a Row<'a>, cell: &'a [Row<'a>]) -> Option<Price<'a>> {
        if !is_sound(row) {
            return None;
        }
        // The baseline, if it will do.
        let others = cell.iter().filter(|it| is_sound(it)).sorted_by_key(|it| !it.is_baseline);
        let event_loop = || others.clone().find(|it| is_epoll_loop(it));
        let is_threaded = row.contender.kind.is_threaded();
        match self {
            Self::WatchedSocket => watched_socket(row, event_loop()?),
            Self::Rearm => { others }.find_map(|it| extra_call(row, it, |calls| calls.control)),
            Self::EmptyRead => { others }.find_map(|it| extra_call(row, it, |calls| calls.recv)),
            Self::Switch => switch(row),
            Self::ThreadStart => {
                plain_traffic(row).filter(|it| it.churn && is_threaded)?;
                paired(row, event_loop()?, |own, other| Some(extra_cpu_us(own, other)))
            }
            Self::ConnectionMemory => {
                row.cell.traffic().filter(|it| it.transport != Transport::Unix)?;
                let each = row.series.each().filter_map(|it| bytes_per_connection(row, it));
                // The kernel's memory is counted for the whole machine.
                let estimate = trimmed_mean(&each.collect_vec()).filter(|_| is_epoll_loop(row))?;
                Some(Price { estimate, row, against: None })
            }
            Self::ThreadMemory if is_threaded => paired(row, event_loop()?, |own, other| {
                Some(bytes_per_connection(row, own)? - bytes_per_connection(row, other)?)
            }),
            Self::ThreadMemory => None,
        }
    }

    /// How far a row's workload is from the one that shows this price best. Earlier terms rule.
    fn distance(self, row: &Row) -> [f64; 4] {
        let population = row.cell.workload.population() as f64;
        let Some(traffic) = row.cell.traffic() else { return [population, 0.0, 0.0, 0.0] };
        let is_sharded = f64::from(row.has(Flag::Sharded));
        let is_unix = f64::from(traffic.transport == Transport::Unix);
        let route = f64::from(row.cell.route != Route::Wire);
        match self {
            Self::WatchedSocket | Self::ConnectionMemory | Self::ThreadMemory => {
                [is_sharded, is_unix, route, -population]
            }
            _ => [is_unix, (traffic.active as f64 / USUAL_ACTIVE).ln().abs(), route, population],
        }
    }
}

pub struct Price<'a> {
    /// In the item's unit.
    pub estimate: Estimate,
    pub row: &'a Row<'a>,
    /// The contender whose cost was subtracted.
    pub against: Option<&'a Row<'a>>,
}

impl Price<'_> {
    /// Whether its whole interval lies above 0. If not, it is no price to quote.
    pub fn is_resolved(&self) -> bool {
        self.estimate.is_above(0.0)
    }

    /// The sockets that one process watches.
    pub fn sockets(&self) -> f64 {
        sockets_per_process(self.row)
    }

    /// Whether so many calls scan twice that a scan's price is not a call's.
    pub fn often_sleeps(&self) -> bool {
        self.sleeping_share() > 0.05
    }

    /// The share of its waits that found nothing ready, and slept.
    pub fn sleeping_share(&self) -> f64 {
        let totals = self.row.totals;
        (totals.server.voluntary_switches as f64 / totals.calls.wait as f64).min(1.0)
    }
}

fn is_sound(row: &Row) -> bool {
    let flaws = [Flag::Disturbed, Flag::Unanswered, Flag::SwitchesMissing];
    row.is_measured() && !flaws.into_iter().any(|flag| row.has(flag))
}

/// That of a single loop.
fn notification(row: &Row) -> Option<Notification> {
    row.contender.kind.backend().filter(|it| it.topology == Topology::Single)?.notification
}

fn is_epoll_loop(row: &Row) -> bool {
    matches!(notification(row), Some(Notification::Level | Notification::Edge))
}

/// Small closed-loop echoes on one core, with no work that would drown a difference.
fn plain_traffic(row: &Row) -> Option<Traffic> {
    let Workload::Closed(traffic) = row.cell.workload else { return None };
    let is_small = traffic.size_bytes * traffic.depth <= SMALL_ECHO_BYTES;
    (is_small && traffic.work.is_zero() && traffic.workers == 1).then_some(traffic)
}

fn paired<'a>(
    row: &'a Row<'a>,
    against: &'a Row<'a>,
    sample: impl Fn(&Measured, &Measured) -> Option<f64>,
) -> Option<Price<'a>> {
    let samples = row.series.beside(against.series).filter_map(|(own, other)| sample(own, other));
    Some(Price { estimate: mean(&samples.collect_vec())?, row, against: Some(against) })
}

fn sockets_per_process(row: &Row) -> f64 {
    row.cell.workload.population() as f64 / row.shape().server_processes.max(1) as f64
}

/// Extra CPU over the sockets visited. A call that sleeps scans before and after.
fn watched_socket<'a>(row: &'a Row<'a>, event_loop: &'a Row<'a>) -> Option<Price<'a>> {
    plain_traffic(row).filter(|it| !it.churn && it.connections >= MOSTLY_IDLE * it.active)?;
    notification(row).filter(|&it| it == Notification::Scan && row.shape().counts_syscalls)?;
    paired(row, event_loop, |own, other| {
        let calls = own.totals.calls.wait;
        let scans = calls + own.totals.server.voluntary_switches.min(calls);
        Some(extra_cpu_us(own, other) / per_echo(own, scans) / sockets_per_process(row))
    })
}

/// Extra CPU over extra calls of one kind, between loops that are alike in all else.
fn extra_call<'a>(
    row: &'a Row<'a>,
    other: &'a Row<'a>,
    calls: fn(&Calls) -> i64,
) -> Option<Price<'a>> {
    plain_traffic(row).filter(|it| !it.churn)?;
    let counts = |it: &Row| {
        let (priced, totals) = (calls(&it.totals.calls), it.totals);
        [priced, totals.calls.syscalls() - priced, totals.server.switches()]
            .map(|count| count as f64 / it.sum.all_echoes as f64)
    };
    let [priced, rest, switches] = std::array::from_fn(|it| counts(row)[it] - counts(other)[it]);
    let is_alike =
        notification(row) == notification(other) && rest.abs().max(switches.abs()) < ALIKE;
    if !is_epoll_loop(row) || !is_alike || priced < 0.5 {
        return None;
    }
    paired(row, other, |own, other| {
        let made = |it: &Measured| per_echo(it, calls(&it.totals.calls));
        Some(extra_cpu_us(own, other) / (made(own) - made(other)))
    })
}

/// Threads that take turns on one core and read no memory of their own, so that the time holds no
/// cache misses of a program's. Its ring must switch once for each hand-off.
fn switch<'a>(row: &'a Row<'a>) -> Option<Price<'a>> {
    let (Workload::Ring(ring), &Kind::HandOff(hand_off)) = (row.cell.workload, &row.contender.kind)
    else {
        return None;
    };
    let is_bare = ring.working_set_bytes == 0 && row.cell.route == Route::SharedCores;
    let is_threads = !hand_off.forks() && hand_off != HandOff::EventLoop;
    let switches_once = (Metric::Switches.value(row)? - 1.0).abs() < ALIKE;
    let estimate = Metric::SwitchCost.of(row)?;
    (is_bare && is_threads && switches_once).then_some(Price { estimate, row, against: None })
}

fn bytes_per_connection(row: &Row, launch: &Measured) -> Option<f64> {
    let memory = launch.memory?;
    Some((memory.user_bytes + memory.kernel_bytes) as f64 / row.cell.traffic()?.connections as f64)
}
