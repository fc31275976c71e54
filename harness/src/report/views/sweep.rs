//! What changes along the horizontal axis of a closed-loop sweep.

use itertools::Itertools;

use crate::analysis::series::echoes_per_s;
use crate::analysis::{Aspect, Grid, Metric, Row, Verdict};
use crate::report::conditions;
use crate::report::prose::{agreeing, clauses, groups, names, percent_bound};
use crate::report::standing::{is_copy, times};
use crate::units::in_full;

/// A server this close to another has caught up with it.
const NEAR: f64 = 0.05;
/// Cells are not measured side by side, so only a change by this factor is called growth.
const LEAST_GROWTH: f64 = 1.5;

/// The position of the first cell from which on `holds` is always true.
fn from_where(cells: &[usize], holds: impl Fn(usize) -> bool) -> Option<usize> {
    (0..cells.len()).rev().take_while(|&position| holds(cells[position])).last()
}

fn place(grid: &Grid, cell: usize) -> String {
    let value = grid.layout.across.and_then(|axis| conditions::value(&grid.part.cells[cell], axis));
    value.unwrap_or_default()
}

/// What more idle connections do to the CPU per echo.
pub fn idle_growth(grid: &Grid, cells: &[usize]) -> Option<String> {
    let ends = [*cells.first()?, *cells.last()?];
    let [first, last] = ends.map(|cell| &grid.cells[cell]);
    let (before, after) = (first[0].cell.traffic()?, last[0].cell.traffic()?);
    (before.active == after.active).then_some(())?;
    let (mut growing, mut rest) = (Vec::new(), Vec::new());
    for (row, earlier) in last.iter().zip(first) {
        let Some((to, from)) = Metric::Cpu.of(row).zip(Metric::Cpu.of(earlier)) else { continue };
        let factor = to.value / from.value;
        let grows = factor >= LEAST_GROWTH && from.interval.is_some_and(|it| to.is_above(it.1));
        if grows { &mut growing } else { &mut rest }.push((row, factor));
    }
    let whom = match (growing.len(), rest.len()) {
        (0, all @ 2..) if all == last.len() => "every server".into(),
        (some, others @ 2..) if some + others == last.len() => "the others".into(),
        _ => names(rest.iter().map(|it| it.0)),
    };
    let change = rest.iter().map(|it| (it.1 - 1.0).abs()).reduce(f64::max);
    let steady = change.filter(|&it| it < LEAST_GROWTH - 1.0);
    let steady = steady.map(|it| format!("changes by at most {} for {whom}", percent_bound(it)));
    let growing = groups(growing, 2).into_iter().rev().map(|group| {
        let factor = times(group[0].1, group[group.len() - 1].1);
        format!("grows {factor} for {}", names(group.iter().map(|it| it.0)))
    });
    Some(format!(
        "From {} to {} open connections{}, the CPU per request {}.",
        in_full(before.connections as f64),
        in_full(after.connections as f64),
        conditions::caveats(grid, &ends),
        clauses(growing.chain(steady))?
    ))
}

/// Where the servers that begin behind the baseline draw level with it, and stay so.
pub fn catching_up(grid: &Grid, cells: &[usize]) -> Option<String> {
    let verdict = |cell: usize, index: usize| {
        grid.cells[cell][index].verdict(Aspect::Throughput, &grid.cells[cell])
    };
    let is_level = |cell: usize, index: usize| {
        let cost = Aspect::Throughput.cost(&grid.cells[cell][index]);
        verdict(cell, index).is_ok_and(|it| it != Verdict::Worse)
            && cost.is_some_and(|it| it.value <= 1.0 + NEAR && it.is_below(1.0 + 2.0 * NEAR))
    };
    let behind = grid.cells[cells[0]].iter().enumerate();
    let behind =
        behind.filter(|it| verdict(cells[0], it.0) == Ok(Verdict::Worse) && !is_copy(it.1));
    let level_from = |(index, row)| Some((from_where(cells, |cell| is_level(cell, index))?, row));
    let groups =
        behind.filter_map(level_from).into_group_map().into_iter().sorted_by_key(|it| it.0);
    let said = clauses(groups.map(|(position, rows): (usize, Vec<&Row>)| {
        let verb = agreeing(rows.len(), "catches", "catch");
        let (baseline, place) = (grid.baseline_label(), place(grid, cells[position]));
        format!("{} {verb} up with {baseline} in throughput at {place}", names(rows))
    }))?;
    Some(format!("With {}, {said}.", conditions::of_sweep(grid, cells)))
}

/// Whether the row's whole interval lies within [`NEAR`] of the throughput of the cell's fastest.
fn is_near_best(row: &Row, rows: &[Row]) -> bool {
    let is_ranked = |row: &Row| match row.is_baseline {
        true => rows.iter().any(|it| it.verdict(Aspect::Throughput, rows).is_ok()),
        false => row.verdict(Aspect::Throughput, rows).is_ok(),
    };
    let ranked = rows.iter().filter(|it| is_ranked(it));
    let ratios = ranked.filter_map(|it| Some((it, Metric::ThroughputRatio.value(it)?)));
    let Some((best, _)) = ratios.max_by(|a, b| a.1.total_cmp(&b.1)) else { return false };
    let ratio = row.series.ratio(best.series, echoes_per_s);
    is_ranked(row) && ratio.is_some_and(|it| it.is_above(1.0 - NEAR))
}

/// From where on each server is about as fast as the fastest.
pub fn convergence(grid: &Grid, cells: &[usize]) -> Vec<String> {
    let last = cells[cells.len() - 1];
    let start = |(index, row)| {
        let is_near = |cell: usize| is_near_best(&grid.cells[cell][index], &grid.cells[cell]);
        Some((from_where(cells, is_near)?, row))
    };
    let starts = grid.cells[last].iter().enumerate().filter_map(start).into_group_map();
    // Those that come close last decide the answer.
    let starts = starts.into_iter().sorted_by_key(|it| it.0).rev().collect_vec();
    let is_placed =
        |row: &&Row| starts.iter().flat_map(|it| &it.1).any(|it| it.label() == row.label());
    let (placed, rest): (Vec<_>, Vec<_>) = grid.cells[last].iter().partition(is_placed);
    let near = format!("within {} of the best throughput", percent_bound(NEAR));
    let from = |position: usize| {
        let word = if position == 0 { "even with" } else { "from" };
        format!("{word} {}", place(grid, cells[position]))
    };
    let each = |starts: &[(usize, Vec<&Row>)], near: &str| {
        let clause = |(index, (position, rows)): (usize, &(usize, Vec<&Row>))| {
            let (whom, from) = (names(rows.iter().copied()), from(*position));
            match index {
                0 => format!("{whom} {} {near} {from}", agreeing(rows.len(), "is", "are")),
                _ => format!("{whom} {}", from.replace(" per request", "")),
            }
        };
        clauses(starts.iter().enumerate().map(clause))
    };
    let (conditions, end) = (conditions::of_sweep(grid, cells), place(grid, last));
    match (placed.len(), rest.len()) {
        (0, _) => Vec::new(),
        (1, _) => vec![format!(
            "With {conditions}, the servers are not shown to come within {} of each other in \
             throughput, even with {end}.",
            percent_bound(NEAR)
        )],
        (_, 0) => {
            let all = format!("With {conditions}, every server is {near} {}.", from(starts[0].0));
            [all].into_iter().chain(each(&starts[1..], "that close").map(|it| it + ".")).collect()
        }
        _ => vec![
            format!("With {conditions}, {}.", each(&starts, &near).unwrap_or_default()),
            format!("That is not shown for {}, even with {end}.", names(rest)),
        ],
    }
}
