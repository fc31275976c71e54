//! The bare price of a context switch, and what more tasks, more data or a second core add.

use itertools::Itertools;

use super::view::{MOST_SENTENCES, View, columns};
use crate::analysis::{Flag, Grid, Metric, Row, Unit};
use crate::report::conditions;
use crate::report::prose::span;
use crate::units::{exact_bytes, number_of};
use crate::workload::{Route, Workload};

pub fn view(grid: &Grid, sweeps: &[Vec<usize>]) -> View {
    use Metric::*;
    // On one core a hand-off is exactly one switch, so those cells come first.
    let ends = sweeps.iter().flat_map(|cells| [cells[0], cells[cells.len() - 1]]).unique();
    let ends = ends.sorted_by_key(|&cell| grid.cells[cell][0].cell.route != Route::SharedCores);
    let ends = ends.collect_vec();
    let mut sentences = ends.iter().filter_map(|&cell| sentence(grid, cell)).collect_vec();
    // The last is the furthest from the first.
    let middle = (MOST_SENTENCES - 1).min(sentences.len())..sentences.len().saturating_sub(1);
    let more = if middle.is_empty() { Vec::new() } else { sentences.drain(middle).collect() };
    View {
        answer: sentences,
        more,
        caption: place(grid, ends[0]),
        columns: columns(ends[0], &[HandOff, SwitchCost]),
        terminal: &[HandOff, SwitchCost],
        full: &[HandOff, SwitchCost, BeyondEventLoop, Switches],
    }
}

/// `On one core, with 2 tasks`.
fn place(grid: &Grid, cell: usize) -> String {
    let first = grid.cells[cell][0].cell;
    let Workload::Ring(ring) = first.workload else { return String::new() };
    let data = match ring.working_set_bytes {
        0 => String::new(),
        bytes => format!(" that each read {}", exact_bytes(bytes as f64)),
    };
    format!(
        "On {}, with {}{data}{}",
        if first.route == Route::SharedCores { "one core" } else { "two cores" },
        number_of(ring.tasks as f64, "task"),
        conditions::caveats(grid, &[cell])
    )
}

fn sentence(grid: &Grid, cell: usize) -> Option<String> {
    let rows = &grid.cells[cell];
    // A cost that may well be nothing is no finding.
    let costs = |wanted: &dyn Fn(&Row) -> bool| {
        let costs =
            rows.iter().filter(|row| wanted(row)).filter_map(|row| Metric::SwitchCost.of(row));
        span(Unit::Micros, costs.filter(|it| it.is_above(0.0)).map(|it| it.value))
    };
    let switching = costs(&|row| row.switches_tasks() && !row.has(Flag::SwitchesMissing));
    let looping = costs(&|row| !row.switches_tasks() && row.cell.route == Route::SharedCores);
    // Only the simplest ring times a switch alone. Others add cache misses, which an event loop
    // pays too, or the waking of an idle core.
    let is_bare =
        |it| matches!(it, Workload::Ring(ring) if ring.tasks == 2 && ring.working_set_bytes == 0);
    let what = match rows[0].cell {
        it if it.route != Route::SharedCores => "waking a task on the other core",
        it if is_bare(it.workload) => "a context switch",
        _ => "a context switch with its cache misses",
    };
    let switching = switching.map(|cost| format!("{what} costs {cost}"));
    let looping = looping.map(|cost| format!("an event loop turns to its next task in {cost}"));
    let said = match (switching, looping) {
        (Some(switching), Some(looping)) => format!("{switching}, while {looping}"),
        (switching, looping) => switching.or(looping)?,
    };
    Some(format!("{}, {said}.", place(grid, cell)))
}
