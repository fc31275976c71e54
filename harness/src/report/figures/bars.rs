//! Figures with a row for each contender: dots with whiskers, and stacked bars.

use itertools::Itertools;

use super::scale::Scale;
use super::sheet::{Mark, Panel};
use super::style::Style;
use super::{Drafter, reach};
use crate::analysis::Row;
use crate::analysis::stats::Estimate;
use crate::analysis::{Metric, Unit};

/// One row of a dot panel: a value, or the words that stand in for it.
pub struct Dot {
    pub label: String,
    pub style: Style,
    pub estimate: Result<Estimate, &'static str>,
}

/// Titled groups of dots, on one scale.
pub fn dot_panels(groups: Vec<(String, Vec<Dot>)>, title: &str, unit: Unit) -> Vec<Panel> {
    let mut values =
        reach(groups.iter().flat_map(|group| &group.1).filter_map(|dot| dot.estimate.ok()));
    let is_ratio = unit == Unit::Ratio;
    values.extend(is_ratio.then_some(1.0));
    let spans_decades =
        values.iter().minmax().into_option().is_some_and(|(least, most)| most / least > 30.0);
    let x = Scale::fitting(title, unit, is_ratio || spans_decades && unit != Unit::Plain, &values);
    let panel = |(title, dots): (String, Vec<Dot>)| {
        let mut marks =
            Vec::from_iter(is_ratio.then(|| Mark::Upright { x: 1.0, label: String::new() }));
        for (dot, row) in dots.iter().zip(0..) {
            let (Ok(estimate), style, row) = (dot.estimate, dot.style, f64::from(row)) else {
                continue;
            };
            let whisker = |(low, high)| Mark::Whisker {
                from: (low, row),
                to: (high, row),
                style,
                nudge: 0.0,
            };
            marks.extend(estimate.interval.map(whisker));
            marks.push(Mark::Marker { at: (estimate.value, row), style, nudge: 0.0 });
        }
        let text = |dot: &Dot| dot.estimate.map_or_else(String::from, |it| unit.show(it.value));
        let y = Scale::rows(&dots.iter().map(|dot| dot.label.clone()).collect_vec());
        Panel { title, x: x.clone(), y, marks, row_values: dots.iter().map(text).collect() }
    };
    groups.into_iter().map(panel).collect()
}

fn absence(row: &Row) -> &'static str {
    if row.is_measured() { "unknown" } else { row.state.word() }
}

impl Drafter<'_> {
    fn panel_title(&self, cell: usize) -> String {
        if self.grid.cells.len() > 1 { self.grid.layout.label(cell) } else { String::new() }
    }

    pub fn dots(&self, metric: Metric, title: &str) -> Vec<Panel> {
        let dot = |row: &Row| Dot {
            label: row.label().into(),
            style: self.styles.get(row.label()),
            estimate: metric.of(row).ok_or(absence(row)),
        };
        let cells = self.grid.cells.iter().enumerate();
        let cells = cells.filter(|(_, rows)| rows.iter().any(|row| metric.of(row).is_some()));
        let groups =
            cells.map(|(cell, rows)| (self.panel_title(cell), rows.iter().map(dot).collect()));
        dot_panels(groups.collect(), title, metric.unit())
    }

    /// The layers take `Style::nth` in their order.
    pub fn stacks(&self, cells: &[usize], layers: &[Metric], title: &str) -> Vec<Panel> {
        let unit = layers[0].unit();
        let amounts = |row: &Row| {
            layers.iter().map(|layer| Some(layer.value(row)?.max(0.0))).collect::<Option<Vec<_>>>()
        };
        let rows = cells.iter().flat_map(|&cell| &self.grid.cells[cell]);
        let totals = rows.filter_map(|row| Some(amounts(row)?.iter().sum())).collect_vec();
        let x = Scale::fitting(title, unit, false, &totals);
        let panel = |&cell: &usize| {
            let (rows, mut marks, mut row_values) =
                (&self.grid.cells[cell], Vec::new(), Vec::new());
            for (row, position) in rows.iter().zip(0..) {
                let amounts = amounts(row);
                let mut to = 0.0;
                for (layer, amount) in amounts.iter().flatten().enumerate() {
                    to += amount;
                    let bar = Mark::Bar {
                        row: f64::from(position),
                        from: to - amount,
                        to,
                        style: Style::nth(layer),
                    };
                    marks.extend((*amount > x.high / 2000.0).then_some(bar));
                }
                // Two layers may differ too much for the thinner to show.
                row_values.push(match amounts {
                    Some(amounts) if layers.len() == 2 => {
                        amounts.iter().map(|&it| unit.show(it)).join(" + ")
                    }
                    Some(_) => unit.show(to),
                    None => absence(row).into(),
                });
            }
            let y = Scale::rows(&rows.iter().map(|row| row.label().to_owned()).collect_vec());
            Panel { title: self.panel_title(cell), x: x.clone(), y, marks, row_values }
        };
        cells.iter().filter(|_| !totals.is_empty()).map(panel).collect()
    }
}
