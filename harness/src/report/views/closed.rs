//! Closed loop: who is faster or cheaper, and how that changes along the axis that varies.

use itertools::Itertools;

use super::view::{MOST_SENTENCES, View, columns, paragraph, resolution, values};
use super::{memory, sweep};
use crate::analysis::{Aspect, Flag, Grid, MARGIN, Metric, NoVerdict, Row, Unit, Verdict};
use crate::record::Protocol;
use crate::report::conditions;
use crate::report::prose::{self, agreeing, clauses, names, span, spoken};
use crate::report::standing::Standing;
use crate::workload::Axis;

const CAPACITY: &[Aspect] = &[Aspect::Throughput, Aspect::Cpu];
const ALL: &[Aspect] = &[Aspect::Throughput, Aspect::Cpu, Aspect::P99];
/// From this many switches per echo, switching is a large part of what a server does.
const MANY_SWITCHES: f64 = 0.5;

pub fn view(grid: &Grid, sweeps: &[Vec<usize>]) -> View {
    use Metric::*;
    let lead = lead(grid, &sweeps[0]);
    let ends =
        sweeps.iter().flat_map(|cells| [cells[0], self::lead(grid, cells), cells[cells.len() - 1]]);
    let others = ends.unique().filter(|&cell| cell != lead).collect_vec();
    let mut answer = answer(grid, sweeps, lead);
    let mut more = others
        .iter()
        .filter_map(|&cell| first_sentence(grid, cell))
        .filter(|it| !answer.contains(it))
        .collect_vec();
    // Where no axis orders the cells, the others are as much the answer as the first.
    if grid.layout.across.is_none() && !more.is_empty() {
        answer.truncate(MOST_SENTENCES - 1);
        answer.extend(more.pop());
    }
    View {
        answer,
        more,
        caption: format!("With {}", conditions::of(grid, lead)),
        columns: columns(lead, &[Throughput, ThroughputRatio, Cpu, P99, Switches]),
        terminal: match grid.part.contenders.len() {
            2..=3 => &[Throughput, ThroughputRatio, Cpu, CpuRatio, P99, Switches],
            _ => &[Throughput, Cpu, Switches],
        },
        full: &[Throughput, ThroughputRatio, Cpu, CpuRatio, Switches, Syscalls, P50, P99, P99Ratio],
    }
}

/// The last cell of a sweep in which there is something to compare. If it can be helped, that is
/// not sharded, nor disturbed where another in the sweep's upper half is not.
fn lead(grid: &Grid, cells: &[usize]) -> usize {
    let fitness = |&(position, &cell): &(usize, &usize)| {
        let rows = &grid.cells[cell];
        let measured = rows.iter().filter(|row| row.is_measured()).count();
        let lacks = |flag| !rows.iter().any(|row| row.has(flag));
        let is_calm = position >= cells.len() / 2 && lacks(Flag::Disturbed);
        (measured.min(2), rows[grid.part.baseline].is_measured(), lacks(Flag::Sharded), is_calm)
    };
    cells.iter().enumerate().max_by_key(fitness).map_or(cells[0], |it| *it.1)
}

fn answer(grid: &Grid, sweeps: &[Vec<usize>], lead: usize) -> Vec<String> {
    let cells = sweeps[0].iter().copied().take_while_inclusive(|&cell| cell != lead).collect_vec();
    let (opening, closing) = match grid.layout.across {
        _ if cells.len() < 2 => (Vec::new(), None),
        Some(Axis::Work | Axis::Size) => (sweep::convergence(grid, &cells), None),
        Some(Axis::Active) => (sweep::catching_up(grid, &cells).into_iter().collect(), None),
        Some(Axis::Connections) => {
            let cause = super::scan::sentence(&grid.cells[lead]);
            (Vec::new(), cause.or_else(|| sweep::idle_growth(grid, &cells)))
        }
        _ => (Vec::new(), None),
    };
    if !opening.is_empty() {
        let ends = [cells[0], lead].into_iter().filter_map(|cell| first_sentence(grid, cell));
        return opening.into_iter().chain(ends).take(MOST_SENTENCES).collect();
    }
    let closing = closing.into_iter().chain(memory::sentence(grid)).collect_vec();
    let about = paragraph(grid, lead, about(grid, lead));
    about.into_iter().take(MOST_SENTENCES - closing.len()).chain(closing).collect()
}

fn first_sentence(grid: &Grid, cell: usize) -> Option<String> {
    paragraph(grid, cell, about(grid, cell)).into_iter().next()
}

/// All that can be said of a cell, the most telling first.
fn about(grid: &Grid, cell: usize) -> Vec<String> {
    let rows = &grid.cells[cell][..];
    let (standing, capacity) =
        (Standing { rows, aspects: ALL }, Standing { rows, aspects: CAPACITY });
    let baseline = standing.baseline();
    let unpaired = standing.unranked(NoVerdict::NoRatio).into_iter().filter_map(figures);
    // A ranking that leaves somebody out says so.
    let ranking = [standing.differences(), standing.spoilt()].into_iter().flatten();
    let ranking = ranking.reduce(|said, spoilt| format!("{said}; {spoilt}"));
    let all = [
        resolution(capacity),
        wake_ups(rows),
        ranking,
        other_protocols(standing),
        unsaturated(standing),
        capacity.likenesses(),
        clauses(unpaired),
        switches(rows),
        figures(baseline),
    ];
    all.into_iter().flatten().collect()
}

/// `poll serves 210,000 requests a second at 4.5 µs of CPU each`.
fn figures(row: &Row) -> Option<String> {
    let rate = Metric::Throughput.value(row).filter(|_| !row.has(Flag::ClientBound))?;
    let cpu =
        Metric::Cpu.value(row).map(|it| format!(" at {} of CPU each", spoken(Unit::Micros, it)));
    let rate = spoken(Unit::Count, rate);
    Some(format!("{} serves {rate} requests a second{}", row.label(), cpu.unwrap_or_default()))
}

/// Servers that get other requests do other work, so their figures are only set side by side.
fn other_protocols(standing: Standing) -> Option<String> {
    let others = standing.unranked(NoVerdict::OtherProtocol);
    let baseline = standing.baseline();
    let protocols = others.iter().chain([&baseline]).map(|row| row.contender.kind.conversation().0);
    let why = match protocols.collect_vec() {
        all if all.iter().all_equal() && all[0] != Protocol::Echo => "get different requests",
        _ => "speak different protocols",
    };
    let figures = clauses(others.iter().copied().chain([baseline]).filter_map(figures));
    let figures = figures.filter(|_| !others.is_empty())?;
    Some(format!("{figures}, but they {why} and are not ranked"))
}

/// Rates that differ though no server was kept busy: they are no capacities, but are not hidden.
fn unsaturated(standing: Standing) -> Option<String> {
    let differs = |row: &&Row| {
        let unchecked = row.verdict_at(Aspect::Throughput, standing.rows, MARGIN);
        row.verdict(Aspect::Throughput, standing.rows) == Err(NoVerdict::Unsaturated)
            && matches!(unchecked, Ok(Verdict::Better | Verdict::Worse))
    };
    let rows = standing.rivals().filter(differs).collect_vec();
    let rates = values(rows.iter().copied().chain([standing.baseline()]), Metric::Throughput);
    let each = prose::with_each(Unit::Count, rates).filter(|_| !rows.is_empty())?;
    Some(format!("the requests a second are {each}, though the load kept none of them busy"))
}

/// Only where some servers switch far more than the rest.
fn switches(rows: &[Row]) -> Option<String> {
    let (many, few): (Vec<_>, Vec<_>) =
        values(rows, Metric::Switches).into_iter().partition(|it| it.1 >= MANY_SWITCHES);
    let most_of_few =
        few.iter().map(|it| it.1).reduce(f64::max).filter(|&it| it < MANY_SWITCHES / 2.0)?;
    let count = span(Unit::Plain, many.iter().map(|it| it.1))?;
    let whom = match few.len() {
        2.. if few.len() + many.len() == rows.len() => "the others".into(),
        _ => names(few.iter().map(|it| it.0)),
    };
    Some(format!(
        "{} {} {count} context {} per request, and {whom} at most {}",
        names(many.iter().map(|it| it.0)),
        agreeing(many.len(), "makes", "make"),
        if count == "1" { "switch" } else { "switches" },
        (most_of_few * 100.0).ceil().max(1.0) / 100.0
    ))
}

/// Where several workers wait for one new connection.
fn wake_ups(rows: &[Row]) -> Option<String> {
    rows[0].cell.traffic().filter(|traffic| traffic.churn && traffic.workers > 1)?;
    let each = prose::with_each(Unit::Plain, values(rows, Metric::Voluntary))?;
    Some(format!("the number of wake-ups per connection is {each}"))
}
