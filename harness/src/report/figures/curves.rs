//! Figures with a curve for each contender.

use itertools::Itertools;

use super::scale::Scale;
use super::sheet::{Mark, Panel};
use super::{Drafter, reach};
use crate::analysis::Flag;
use crate::analysis::{Metric, Unit};
use crate::analysis::{QUANTILES, Row};
use crate::record::Kind;
use crate::workload::Axis;

const MOST_PANELS: usize = 4;

impl Drafter<'_> {
    fn nudge(&self, contender: usize) -> f64 {
        let count = self.grid.part.contenders.len() as f64;
        (2.0 * contender as f64 + 1.0 - count) / count.max(5.0)
    }

    /// A metric along the horizontal axis, with a panel for each sweep.
    pub fn along(&self, axis: Axis, metric: Metric, title: &str) -> Vec<Panel> {
        let grid = self.grid;
        let mut values = reach(grid.rows().filter_map(|row| metric.of(row)));
        let is_latency_sweep = axis == Axis::Rate && metric == Metric::P99;
        let target_us = is_latency_sweep.then_some(grid.part.p99_target.as_secs_f64() * 1e6);
        values.extend(target_us);
        let is_count = metric.unit() == Unit::Plain;
        let y = Scale::fitting(title, metric.unit(), !is_count, &values);
        // One step past the last value is room enough to mark where the curves stop.
        let drawn = |(_, cells): (String, Vec<usize>)| {
            let has_value = |&cell: &usize| grid.cells[cell].iter().any(|row| row.is_measured());
            let last = cells.iter().rposition(has_value).unwrap_or(0);
            cells.into_iter().take(last + 2)
        };
        let cells = grid.sweeps().into_iter().flat_map(drawn);
        let places = cells.map(|cell| grid.layout.place(cell)).sorted_by(f64::total_cmp);
        let x = Scale::through(
            axis.spec().title,
            places.dedup().map(|it| (it, grid.layout.tick(it))).collect(),
        );

        let is_alone = self.legend(metric).len() == 1;
        let panel = |(title, cells): (String, Vec<usize>)| {
            let mut marks = self.guides(axis, &cells, &x);
            marks.extend(target_us.map(|y| Mark::Level { y, label: "target".into() }));
            let mut markers = Vec::new();
            for (index, contender) in grid.part.contenders.iter().enumerate() {
                let (style, nudge) = (
                    self.styles.get(&contender.label),
                    if is_alone { 0.0 } else { self.nudge(index) },
                );
                let mut points: Vec<(f64, f64)> = Vec::new();
                for &cell in &cells {
                    let (row, x) = (&grid.cells[cell][index], grid.layout.place(cell));
                    if let Some(estimate) = metric.of(row) {
                        points.push((x, estimate.value));
                        markers.push(Mark::Marker { at: (x, estimate.value), style, nudge });
                        let whisker = |(low, high)| Mark::Whisker {
                            from: (x, low),
                            to: (x, high),
                            style,
                            nudge,
                        };
                        marks.extend(estimate.interval.map(whisker));
                    } else if !row.is_measured() && !points.is_empty() {
                        let points = std::mem::take(&mut points);
                        markers.push(Mark::Stop {
                            at: (x, points[points.len() - 1].1),
                            style,
                            nudge,
                        });
                        marks.push(Mark::Curve { points, style, nudge });
                    }
                }
                marks.push(Mark::Curve { points, style, nudge });
            }
            marks.extend(markers);
            Panel { title, x: x.clone(), y: y.clone(), marks, row_values: Vec::new() }
        };
        grid.sweeps().into_iter().map(panel).collect()
    }

    fn guides(&self, axis: Axis, cells: &[usize], x: &Scale) -> Vec<Mark> {
        if axis != Axis::Connections {
            return Vec::new();
        }
        let is_limited = |kind: &Kind| kind.backend().is_some_and(|it| it.classically_limited);
        let has_limited =
            self.grid.part.contenders.iter().any(|contender| is_limited(&contender.kind));
        let classic = Some(libc::FD_SETSIZE as f64)
            .filter(|&it| has_limited && (x.low..x.high).contains(&it));
        let is_sharded =
            |&&cell: &&usize| self.grid.cells[cell].iter().any(|row| row.has(Flag::Sharded));
        let sharded = cells.iter().find(is_sharded).map(|&cell| self.grid.layout.place(cell));
        let guides = [(classic, "FD_SETSIZE"), (sharded, "first sharded cell")].into_iter();
        guides.filter_map(|(x, label)| Some(Mark::Upright { x: x?, label: label.into() })).collect()
    }

    pub fn percentiles(&self) -> Vec<Panel> {
        let cells = self.grid.key_cells().into_iter().take(MOST_PANELS).collect_vec();
        let curve = |row: &Row| {
            let known = QUANTILES.iter().zip(row.latency.quantiles_us);
            known
                .filter_map(|(quantile, latency)| Some((1.0 / (1.0 - quantile), latency?)))
                .collect_vec()
        };
        let points =
            cells.iter().flat_map(|&cell| &self.grid.cells[cell]).flat_map(curve).collect_vec();
        let y = Scale::fitting(
            "Latency",
            Unit::Micros,
            true,
            &points.iter().map(|it| it.1).collect_vec(),
        );
        let furthest = points.iter().map(|point| point.0).fold(10.0, f64::max);
        let ticks = [(2.0, "p50"), (1e1, "p90"), (1e2, "p99"), (1e3, "p99.9"), (1e4, "p99.99")];
        let ticks = ticks.into_iter().take_while_inclusive(|tick| tick.0 * 1.01 < furthest);
        let x = Scale::through("Percentile", ticks.map(|(at, label)| (at, label.into())).collect());
        let panel = |&cell: &usize| {
            let mut marks = Vec::new();
            for (index, row) in self.grid.cells[cell].iter().enumerate() {
                let (style, nudge, points) =
                    (self.styles.get(row.label()), self.nudge(index), curve(row));
                marks.insert(0, Mark::Curve { points: points.clone(), style, nudge });
                marks.extend(points.into_iter().map(|at| Mark::Marker { at, style, nudge }));
            }
            Panel {
                title: self.grid.layout.label(cell),
                x: x.clone(),
                y: y.clone(),
                marks,
                row_values: Vec::new(),
            }
        };
        cells.iter().filter(|_| !points.is_empty()).map(panel).collect()
    }

    /// A panel for each contender, since their quiet stretches would hide each other.
    pub fn timelines(&self, cell: usize) -> Vec<Panel> {
        let curve = |row: &Row| {
            let measured = row.series.each().next()?;
            let steps = &measured.latencies.timeline_ns;
            let step_us = measured.slices.last()?.window_ns as f64 / 1e3 / steps.len() as f64;
            let sampled = steps.iter().zip(0..).filter(|(worst_ns, _)| **worst_ns > 0);
            let points =
                sampled.map(|(&worst_ns, step)| (f64::from(step) * step_us, worst_ns as f64 / 1e3));
            Some((row.label().to_owned(), points.collect_vec())).filter(|it| !it.1.is_empty())
        };
        let curves = self.grid.cells[cell].iter().filter_map(curve).collect_vec();
        let (times, latencies): (Vec<_>, Vec<_>) =
            curves.iter().flat_map(|it| it.1.iter().copied()).unzip();
        let x = Scale::fitting("Time into the slice", Unit::Micros, false, &times);
        let y = Scale::fitting("Worst latency", Unit::Micros, true, &latencies);
        let panel = |(title, points): (String, _)| {
            let marks = vec![Mark::Curve { points, style: self.styles.get(&title), nudge: 0.0 }];
            Panel { title, x: x.clone(), y: y.clone(), marks, row_values: Vec::new() }
        };
        curves.into_iter().map(panel).collect()
    }
}
