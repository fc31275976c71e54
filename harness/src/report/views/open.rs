//! Open loop: the tail and the CPU at a rate that all can serve, and who cannot keep up.

use itertools::Itertools;

use super::view::{MOST_SENTENCES, View, columns, paragraph, resolution, values};
use crate::analysis::{Aspect, Flag, Grid, Metric, NoVerdict, Row, Unit};
use crate::report::conditions;
use crate::report::prose::{clauses, names, span};
use crate::report::standing::Standing;
use crate::units::number_of;
use crate::workload::Axis;

pub fn view(grid: &Grid, sweeps: &[Vec<usize>]) -> View {
    use Metric::*;
    let lead = lead(grid, &sweeps[0]);
    let overload = overload(grid, &sweeps[0]);
    let room = MOST_SENTENCES - overload.iter().count();
    let mut answer = paragraph(grid, lead, about(&grid.cells[lead]).into_iter().take(room));
    // A server that falls behind at this very rate is the first thing to know.
    let is_foremost = grid.cells[lead].iter().any(falls_behind);
    answer.splice(if is_foremost { 0..0 } else { answer.len()..answer.len() }, overload);
    let others = sweeps.iter().flat_map(|cells| [cells[0], self::lead(grid, cells)]).unique();
    let more = others.filter(|&cell| cell != lead);
    let more = more.map(|cell| paragraph(grid, cell, about(&grid.cells[cell])).join(" "));
    View {
        answer,
        more: more.filter(|text| !text.is_empty()).collect(),
        caption: format!("With {}", conditions::of(grid, lead)),
        columns: columns(lead, &[P50, P99, P99Ratio, Cpu, CpuRatio]),
        terminal: &[Throughput, P99, P99Ratio, Cpu, CpuRatio],
        full: &[Throughput, Cpu, CpuRatio, P50, P99, P99Ratio, P999, Max, LagP50],
    }
}

/// The last cell of a sweep in which the most servers got their load undisturbed, and kept up.
fn lead(grid: &Grid, cells: &[usize]) -> usize {
    let sound = |&cell: &usize| grid.cells[cell].iter().filter(|row| is_sound(row)).count();
    cells.iter().copied().max_by_key(sound).unwrap_or(cells[0])
}

fn is_sound(row: &Row) -> bool {
    let flaws = [Flag::Saturated, Flag::ClientBound, Flag::Disturbed];
    row.is_measured() && !flaws.into_iter().any(|flag| row.has(flag))
}

fn falls_behind(row: &Row) -> bool {
    row.has(Flag::Saturated) && !row.has(Flag::ClientBound)
}

fn about(rows: &[Row]) -> Vec<String> {
    let [tail, cpu] = [&[Aspect::P99], &[Aspect::Cpu]].map(|aspects| Standing { rows, aspects });
    let both = Standing { rows, aspects: &[Aspect::P99, Aspect::Cpu] };
    let others = both.unranked(NoVerdict::OtherProtocol);
    let others = (!others.is_empty()).then(|| {
        let baseline = both.baseline().label();
        format!(
            "the requests of {} are not those of {baseline}, so they are not ranked",
            names(others)
        )
    });
    let tails = values(rows.iter().filter(|row| is_sound(row)), Metric::P99);
    let tails = span(Unit::Micros, tails.iter().map(|it| it.1)).map(|span| {
        let whom = match tails.len() {
            all @ 3.. if all == rows.len() => "every server".into(),
            _ => names(tails.iter().map(|it| it.0)),
        };
        format!("the p99 latency is {span} with {whom}")
    });
    let (tail_differences, cpu_differences) = (tail.differences(), cpu.differences());
    let all = [
        resolution(both),
        tail_differences.clone().or(tails.clone()),
        cpu_differences.or_else(|| cpu.likenesses()),
        others,
        both.spoilt().or_else(|| tail.spoilt()),
        tail_differences.and(tails).or_else(|| tail.likenesses()),
    ];
    all.into_iter().flatten().collect()
}

/// The first cell of the sweep in which each server fell behind.
fn overload(grid: &Grid, cells: &[usize]) -> Option<String> {
    let first = |index: usize| {
        let position = cells.iter().position(|&cell| falls_behind(&grid.cells[cell][index]))?;
        Some((position, &grid.cells[cells[position]][index]))
    };
    let groups = (0..grid.part.contenders.len()).filter_map(first).into_group_map();
    let clause = |(index, (position, rows)): (usize, (usize, Vec<&Row>))| {
        let cell = cells[position];
        let load = match rows[0].cell.workload.schedule() {
            Some(it) if index > 0 && grid.layout.across == Some(Axis::Rate) => {
                number_of(it.rate_per_s, "request")
                    + " a second"
                    + &conditions::caveats(grid, &[cell])
            }
            _ => conditions::of(grid, cell),
        };
        format!("{} {}with {load}", names(rows), if index == 0 { "cannot keep up " } else { "" })
    };
    Some(clauses(groups.into_iter().sorted_by_key(|it| it.0).enumerate().map(clause))? + ".")
}
