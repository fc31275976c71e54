//! What a slow request does to the other clients, beside the same load without one.

use std::time::Duration;

use muxbench_backends::Work;

use super::view::{View, continued, each_value, placed, values};
use crate::analysis::{Aspect, Flag, Grid, Metric, Row, Unit};
use crate::report::conditions;
use crate::report::prose::{self, spoken};
use crate::report::standing::Standing;
use crate::units;
use crate::workload::Point;

pub fn view(grid: &Grid, sweeps: &[Vec<usize>]) -> View {
    use Metric::*;
    let has_cost = |&cell: &usize| cause(&grid.cells[cell]).is_some();
    let lead = sweeps.iter().find_map(|cells| cells.iter().copied().rfind(has_cost));
    let lead = lead.unwrap_or(sweeps[0][0]);
    let rows = &grid.cells[lead];
    let without = Point { slow_cost: Some(Duration::ZERO), ..grid.part.cells[lead] };
    let calm = grid.part.cells.iter().position(|point| *point == without);
    let calm = calm.filter(|&cell| cell != lead && !grid.cells[cell].is_empty());

    let calm_tail = calm.and_then(|cell| {
        let caveats = conditions::caveats(grid, &[cell]);
        Some(format!("With no slow request{caveats}, the p99 is {}.", tails(&grid.cells[cell])?))
    });
    let stalled = stall(grid, lead);
    let own_time = each_value(rows, SlowMean).filter(|_| stalled.is_some() && has_cost(&lead));
    let own_time = own_time.map(|each| format!("The slow request itself takes {each}."));
    let spoilt = Standing { rows, aspects: &[Aspect::P99] }.spoilt().map(|why| match stalled {
        Some(_) => continued(&why),
        None => placed(grid, lead, &why),
    });
    let ends = sweeps.iter().flat_map(|cells| {
        [cells.iter().copied().find(has_cost), cells.iter().copied().rfind(has_cost)]
    });
    let mut more: Vec<_> = ends.flatten().filter_map(|cell| stall(grid, cell)).collect();
    more.dedup();
    let columns = [
        calm.map(|cell| ("p99 without", cell, P99)),
        Some(("p99", lead, P99)),
        Some(("Worst wait", lead, Max)),
        Some(("Slow request", lead, SlowMean)),
    ];
    let cause = cause(rows).unwrap_or("no slow request".into());
    View {
        answer: [stalled, spoilt.or(own_time), calm_tail].into_iter().flatten().collect(),
        more,
        caption: format!("With {}, and {cause}", conditions::of(grid, lead)),
        columns: columns.into_iter().flatten().map(|it| (it.0.into(), it.1, it.2)).collect(),
        terminal: &[P99, Max, SlowMean],
        full: &[P50, P99, P99Ratio, P999, Max, SlowMean, SlowMax],
    }
}

/// `one request every 250 ms that computes for 100 ms`. How often matters: it decides how many of
/// the other requests are caught behind one.
fn cause(rows: &[Row]) -> Option<String> {
    let row = rows.iter().find(|row| row.is_measured())?;
    let slow = row.cell.workload.slow().filter(|slow| !slow.cost.is_zero())?;
    let period_us = row.sum.window_ns as f64 / 1e3 / row.series.slice_count() as f64;
    let (whom, verb) = match (slow.clients, slow.work) {
        (1, Work::Cpu) => ("one request".into(), "computes"),
        (1, Work::Blocking) => ("one request".into(), "blocks"),
        (count, Work::Cpu) => (format!("{count} requests at once"), "each compute"),
        (count, Work::Blocking) => (format!("{count} requests at once"), "each block"),
    };
    let (period, cost) = (spoken(Unit::Micros, period_us), slow.cost.as_secs_f64() * 1e6);
    Some(format!("{whom} every {period} that {verb} for {}", units::micros(cost)))
}

/// Without the rows whose tail is the load generator's, or another program's.
fn tails(rows: &[Row]) -> Option<String> {
    let own = rows.iter().filter(|row| !row.has(Flag::ClientBound) && !row.has(Flag::Disturbed));
    prose::with_each(Unit::Micros, values(own, Metric::P99))
}

fn stall(grid: &Grid, cell: usize) -> Option<String> {
    let rows = &grid.cells[cell];
    let (conditions, tails) = (conditions::of(grid, cell), tails(rows)?);
    Some(match cause(rows) {
        Some(cause) => {
            format!("With {conditions}, and {cause}, the others' p99 latency is {tails}.")
        }
        None => format!("With {conditions} and no slow request, the p99 latency is {tails}."),
    })
}
