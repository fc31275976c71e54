//! What a kind of workload has to say, and which figures its tables hold.

use crate::analysis::{Grid, Metric, Row};
use crate::report::prose::{listed, names, percent_bound};
use crate::report::standing::{Standing, is_copy, noun, reach};
use crate::report::{conditions, prose};

/// Sentences in an answer.
pub const MOST_SENTENCES: usize = 3;

#[derive(Default)]
pub struct View {
    /// The answer to the experiment's question. The first sentence can stand alone.
    pub answer: Vec<String>,
    /// About other cells. Each can stand alone.
    pub more: Vec<String>,
    /// The small table's caption, and its columns: a heading, a cell and a metric.
    pub caption: String,
    pub columns: Vec<(String, usize, Metric)>,
    pub terminal: &'static [Metric],
    pub full: &'static [Metric],
}

/// A metric's name in a narrow table.
pub fn heading(metric: Metric) -> &'static str {
    match metric {
        Metric::Cpu => "CPU/echo",
        Metric::Switches => "Switches/echo",
        Metric::SwitchCost => "Less its calls",
        Metric::Knee => "Highest rate/s",
        Metric::KneeRatio => "Rate ratio",
        Metric::SlowMean => "Slow request",
        other => other.title(),
    }
}

pub fn columns(cell: usize, metrics: &[Metric]) -> Vec<(String, usize, Metric)> {
    // Words can wrap on a phone.
    metrics
        .iter()
        .map(|&metric| (heading(metric).replace("/echo", " per echo"), cell, metric))
        .collect()
}

/// `With 100 connections, CLAUSE.`
pub fn placed(grid: &Grid, cell: usize, clause: &str) -> String {
    format!("With {}, {clause}.", conditions::of(grid, cell))
}

/// Sentences about one cell, of which the first states its conditions.
pub fn paragraph(
    grid: &Grid,
    cell: usize,
    clauses: impl IntoIterator<Item = String>,
) -> Vec<String> {
    let sentence = |(index, clause): (usize, String)| match index {
        0 => placed(grid, cell, &clause),
        _ => continued(&clause),
    };
    clauses.into_iter().enumerate().map(sentence).collect()
}

/// A clause as a sentence. A server's name keeps its own case.
pub fn continued(clause: &str) -> String {
    match clause.split_once(' ') {
        Some(("the", rest)) => format!("The {rest}."),
        Some(("this", rest)) => format!("This {rest}."),
        _ => format!("{clause}."),
    }
}

/// The rows that have this metric, with its value.
pub fn values<'a>(
    rows: impl IntoIterator<Item = &'a Row<'a>>,
    metric: Metric,
) -> Vec<(&'a Row<'a>, f64)> {
    rows.into_iter().filter_map(|row| Some((row, metric.value(row)?))).collect()
}

/// `4 µs with poll, and 9 µs with threads`.
pub fn each_value(rows: &[Row], metric: Metric) -> Option<String> {
    prose::with_each(metric.unit(), values(rows, metric))
}

/// How far the baseline's copies are from it: a difference that is smaller means nothing.
pub fn resolution(standing: Standing) -> Option<String> {
    let copies = standing.rows.iter().filter(|row| is_copy(row) && row.is_measured());
    let reaches = copies.flat_map(|row| {
        standing.aspects.iter().filter_map(move |&it| Some((it, reach(it.cost(row)?)?)))
    });
    let (mut aspects, reaches): (Vec<_>, Vec<_>) = reaches.unzip();
    aspects.sort();
    aspects.dedup();
    Some(format!(
        "this machine resolves differences of {} or more in {}: copies of {} agree that closely",
        percent_bound(reaches.into_iter().reduce(f64::max)?),
        listed(aspects.into_iter().map(noun)),
        names([standing.baseline()])
    ))
}
