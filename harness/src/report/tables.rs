//! A part's three tables: one for the terminal, a small one to paste, and the full one.

use itertools::Itertools;

use super::table::{Captioned, Table};
use super::views::{View, heading};
use crate::analysis::{Aspect, Grid, Metric, NoVerdict, Row, Unit, Verdict};
use crate::record::Contender;
use crate::workload::Workload;

/// What the marks of [`overview`] mean.
pub const MARKS: &str = "Against the server marked *: + better, - worse, = within 2%, ? too close \
                         to call. A figure without a mark is not ranked.";

/// The verdict that belongs beside a metric, if any does.
fn verdict(metric: Metric, row: &Row, rows: &[Row]) -> Option<Result<Verdict, NoVerdict>> {
    let aspect = match (metric, row.cell.workload) {
        (Metric::Knee | Metric::KneeRatio, _) => Aspect::Throughput,
        (Metric::Throughput | Metric::ThroughputRatio, Workload::Closed(_)) => Aspect::Throughput,
        (Metric::Cpu | Metric::CpuRatio, _) => Aspect::Cpu,
        (Metric::P99 | Metric::P99Ratio, _) => Aspect::P99,
        _ => return None,
    };
    Some(row.verdict(aspect, rows))
}

/// A request that costs nothing only stands in for a slow one.
fn applies(metric: Metric, row: &Row) -> bool {
    !matches!(metric, Metric::SlowMean | Metric::SlowMax)
        || row.cell.workload.slow().is_some_and(|slow| !slow.cost.is_zero())
}

/// A figure for a document, with the verdict in words after a ratio.
fn entry(metric: Metric, row: &Row, rows: &[Row]) -> String {
    let word = match verdict(metric, row, rows).filter(|_| metric.unit() == Unit::Ratio) {
        _ if !applies(metric, row) => return String::new(),
        Some(Ok(Verdict::Unresolved)) => "unclear".into(),
        Some(Ok(verdict)) => verdict.to_string(),
        Some(Err(NoVerdict::NotRepeated)) => "not repeated".into(),
        Some(Err(NoVerdict::OtherProtocol)) => return "other protocol".into(),
        Some(Err(NoVerdict::ClientBound | NoVerdict::Unsaturated | NoVerdict::Disturbed)) => {
            "not ranked".into()
        }
        Some(Err(NoVerdict::NoRatio)) | None => return metric.show(row),
    };
    format!("{} {word}", metric.show(row))
}

fn subject(grid: &Grid) -> &'static str {
    if grid.part.cells[0].tasks.is_some() { "Hand-off" } else { "Server" }
}

/// Contenders across, and a block of cells for each metric.
pub fn overview(grid: &Grid, view: &View) -> Option<Table> {
    let reached = grid.sweeps().into_iter().flat_map(|it| it.1).collect_vec();
    let has_marks = grid.part.contenders.len() > 1 && grid.part.cells[0].tasks.is_none();
    let entry = |metric: Metric, row: &Row, rows: &[Row]| {
        let verdict = verdict(metric, row, rows);
        let figure = match metric.of(row).filter(|_| applies(metric, row)) {
            None if !row.is_measured() => row.state.word().into(),
            None => String::new(),
            Some(_)
                if metric.unit() == Unit::Ratio
                    && verdict == Some(Err(NoVerdict::OtherProtocol)) =>
            {
                String::new()
            }
            Some(_) if row.is_baseline && metric.unit() == Unit::Ratio => "1×".into(),
            Some(_) if rows.len() <= 3 || metric == Metric::Knee => metric.show(row),
            Some(estimate) => metric.unit().show(estimate.value),
        };
        let mark = match verdict {
            _ if !has_marks => "",
            Some(Ok(Verdict::Better)) => " +",
            Some(Ok(Verdict::Worse)) => " -",
            Some(Ok(Verdict::Same)) => " =",
            Some(Ok(Verdict::Unresolved)) => " ?",
            _ => "  ",
        };
        figure + mark
    };
    // If one axis alone varies, it is named once, which leaves room for more contenders.
    let axis = grid.layout.across.filter(|_| grid.layout.sweeps().len() == 1);
    let label = |cell: usize| match axis {
        Some(_) => grid.layout.tick(grid.layout.place(cell)),
        None => grid.layout.label(cell),
    };
    let mut lines = Vec::new();
    for &metric in view.terminal.iter().filter(|it| grid.rows().any(|row| it.of(row).is_some())) {
        let line = |name: String, cell: usize| {
            let rows = &grid.cells[cell];
            [name].into_iter().chain(rows.iter().map(|row| entry(metric, row, rows))).collect_vec()
        };
        if let [_] = grid.cells[..] {
            lines.push(line(heading(metric).into(), 0));
            continue;
        }
        let mut title = vec![String::new(); grid.part.contenders.len() + 1];
        title[0] = heading(metric).into();
        lines.push(title);
        lines.extend(reached.iter().map(|&it| line(format!("  {}", label(it)), it)));
    }
    let name = |(index, contender): (usize, &Contender)| {
        let mark = if has_marks && index == grid.part.baseline { "*" } else { "" };
        format!("{}{mark}", contender.label)
    };
    let names = grid.part.contenders.iter().enumerate().map(name);
    let header =
        [axis.map(|it| it.to_string()).unwrap_or_default()].into_iter().chain(names).collect_vec();
    (!lines.is_empty()).then_some(Table { figures: 1..header.len(), header, rows: lines })
}

/// Contenders down, in the cell that the answer is about.
pub fn small(grid: &Grid, view: &View) -> Option<Captioned> {
    let is_ratio = |metric: Metric| metric.unit() == Unit::Ratio;
    let has_figures = |&&(_, cell, metric): &&(String, usize, Metric)| {
        let mut rows = grid.cells[cell].iter().filter(|row| !(is_ratio(metric) && row.is_baseline));
        rows.any(|row| metric.of(row).is_some() && applies(metric, row))
    };
    let columns = view.columns.iter().filter(has_figures).collect_vec();
    let line = |index: usize| {
        let entry = |&&(_, cell, metric): &&(String, usize, Metric)| {
            let (rows, row) = (&grid.cells[cell], &grid.cells[cell][index]);
            match row.is_measured() {
                true if row.is_baseline && is_ratio(metric) => "1×".into(),
                true => entry(metric, row, rows),
                false => row.state.word().into(),
            }
        };
        [grid.part.contenders[index].label.clone()]
            .into_iter()
            .chain(columns.iter().map(entry))
            .collect()
    };
    let against = match columns.iter().any(|it| is_ratio(it.2)) {
        true => format!(" Ratios are to {}.", grid.baseline_label()),
        false => String::new(),
    };
    let header = [subject(grid).into()].into_iter().chain(columns.iter().map(|it| it.0.clone()));
    (!columns.is_empty()).then(|| Captioned {
        caption: format!("{}.{against}", view.caption),
        table: Table {
            header: header.collect(),
            rows: (0..grid.part.contenders.len()).map(line).collect(),
            figures: 1..columns.len() + 1,
        },
    })
}

/// Every row of every cell.
pub fn full(grid: &Grid, view: &View) -> Option<Captioned> {
    let title = |&metric: &Metric| match metric {
        Metric::Switches if grid.part.cells[0].tasks.is_some() => "Switches per hand-off",
        other => heading(other),
    };
    let mut lines = Vec::new();
    for (cell, rows) in grid.cells.iter().enumerate() {
        for (index, row) in rows.iter().enumerate() {
            let place = if index == 0 { grid.layout.label(cell) } else { String::new() };
            let notes = match row.is_measured() {
                true => row.flags().iter().join(", "),
                false => row.state.word().into(),
            };
            let figures = view.full.iter().map(|&metric| entry(metric, row, rows));
            lines.push(
                [place, row.label().into()].into_iter().chain(figures).chain([notes]).collect(),
            );
        }
    }
    let titles = ["Workload", subject(grid)].into_iter().chain(view.full.iter().map(title));
    let header = titles.chain(["Flags"]).map(String::from).collect();
    (!lines.is_empty()).then(|| Captioned {
        caption: format!("Throughout: {}.", grid.layout.common()),
        table: Table { header, rows: lines, figures: 2..2 + view.full.len() },
    })
}
