//! Plots with a line for each contender: along an axis, by percentile, and over time.

use itertools::Itertools;

use super::caveats;
use super::conditions::{Conditions, capitalised};
use super::subject::Subject;
use crate::analysis::stats::Estimate;
use crate::analysis::{Grid, MARGIN, Metric, QUANTILES, Row, Unit};
use crate::report::figures::chart::{Curves, Guide, Line, Panel, Point};
use crate::report::figures::colours::Colours;
use crate::report::figures::scale::{Scale, exact};
use crate::workload::{Axis, Quantity};

type RowPoints<'a> = (&'a Row<'a>, Vec<Option<Point>>);

/// A panel for each curve. The cells of a curve share a route, as they share all but `axis`.
pub fn along(
    grid: &Grid,
    curves: &[Vec<usize>],
    axis: Axis,
    subject: &Subject,
    colours: &Colours,
) -> Curves {
    let conditions = Conditions::of(grid, &curves.concat());
    let panel = |cells: &Vec<usize>| {
        let line = |row: &Row| {
            let point = |&cell: &usize| {
                let row = &grid.cells[cell][row.series.contender];
                let symbols = caveats::symbols(row, subject);
                Some(Point { x: grid.layout.place(cell), y: subject.estimate(row)?, symbols })
            };
            cells.iter().map(point).collect()
        };
        let title = capitalised(&conditions.of_curve(cells[0], Some(axis)));
        Panel { title, items: lines(&grid.cells[cells[0]], colours, line) }
    };
    let panels = curves.iter().map(panel).collect_vec();
    let tick = |&cell: &usize| {
        let (unit, at) = match grid.part.cells[cell].get(axis)? {
            Quantity::Bytes(bytes) => (Unit::Bytes, bytes),
            Quantity::Micros(micros) => (Unit::Micros, micros),
            other => (Unit::Count, other.number()?),
        };
        Some((at, exact(unit, at)))
    };
    let x = Scale::through(axis.spec().title, curves.iter().flatten().filter_map(tick).collect());

    let target_us = grid.part.p99_target.as_secs_f64() * 1e6;
    let level = (axis == Axis::Rate && subject.metric == Metric::P99)
        .then(|| Guide { at: target_us, label: "target".into() });
    let shown = grid.rows().filter(|row| subject.estimate(row).is_some());
    let mut backends = shown.filter_map(|row| row.contender.kind.backend());
    let limit = libc::FD_SETSIZE as f64;
    let meets_limit =
        axis == Axis::Connections && x.holds(limit) && backends.any(|it| it.classically_limited);
    let upright = meets_limit.then(|| Guide { at: limit, label: "FD_SETSIZE".into() });

    let mut values = values(&panels);
    values.extend(level.iter().map(|guide| Estimate::point(guide.at)));
    let y = Scale::for_lines(&subject.title, subject.metric.unit(), &values);
    Curves { x, y, panels, upright, level }
}

/// A panel for each cell. A percentile lies at the number of requests of which one is slower.
pub fn percentiles(grid: &Grid, cells: &[usize], subject: &Subject, colours: &Colours) -> Curves {
    let conditions = Conditions::of(grid, cells);
    let line = |row: &Row| {
        let point = |(quantile, latency_us): (&f64, Option<f64>)| {
            let (x, y) = ((1.0 / (1.0 - quantile)).round(), Estimate::point(latency_us?));
            Some(Point { x, y, symbols: Vec::new() })
        };
        let mut points = QUANTILES.iter().zip(row.latency.quantiles_us).map(point).collect_vec();
        if let Some(last) = points.iter_mut().flatten().next_back() {
            last.symbols = caveats::symbols(row, subject);
        }
        points
    };
    let panel = |&cell: &usize| Panel {
        title: capitalised(&conditions.of_cell(cell)),
        items: lines(&grid.cells[cell], colours, line),
    };
    let panels = cells.iter().map(panel).collect_vec();
    let furthest = points(&panels).map(|point| point.x).fold(10.0, f64::max);
    let ticks = [(2.0, "50"), (1e1, "90"), (1e2, "99"), (1e3, "99.9"), (1e4, "99.99")];
    let ticks = ticks.into_iter().take_while_inclusive(|tick| tick.0 < furthest);
    let x = Scale::through("Percentile", ticks.map(|(at, label)| (at, label.into())).collect());
    let y = Scale::for_lines("Latency", Unit::Micros, &values(&panels));
    Curves { x, y, panels, upright: None, level: None }
}

/// A panel for each contender, since their quiet stretches would hide each other.
pub fn timeline(rows: &[Row], subject: &Subject, colours: &Colours) -> Curves {
    let panel = |row: &Row| {
        let measured = row.series.each().next()?;
        let steps = &measured.latencies.timeline_ns;
        let step_us = measured.slices.last()?.window_ns as f64 / 1e3 / steps.len() as f64;
        let point = |(step, &worst_ns): (usize, &u64)| {
            let (x, y) = (step as f64 * step_us, Estimate::point(worst_ns as f64 / 1e3));
            Some(Point { x, y, symbols: Vec::new() })
        };
        let points = steps.iter().enumerate().filter(|step| *step.1 > 0).map(point).collect_vec();
        let title = format!("{} {}", caveats::name(row), caveats::remark(row, subject));
        let line = Line { names: Vec::new(), colour: colours.get(row.label()), points };
        (!line.points.is_empty()).then(|| Panel { title, items: vec![line] })
    };
    let panels = rows.iter().filter_map(panel).collect_vec();
    let times = points(&panels).map(|point| Estimate::point(point.x)).collect_vec();
    let x = Scale::for_bars("When the request was due", Unit::Micros, &times);
    let y = Scale::for_lines("Worst latency", Unit::Micros, &values(&panels));
    Curves { x, y, panels, upright: None, level: None }
}

fn points(panels: &[Panel<Line>]) -> impl Iterator<Item = &Point> {
    panels.iter().flat_map(|panel| &panel.items).flat_map(|line| &line.points).flatten()
}

fn values(panels: &[Panel<Line>]) -> Vec<Estimate> {
    points(panels).map(|point| point.y).collect()
}

/// A line for each row that has points, except that rows which agree all along share one. That is
/// the first one's own, the baseline's if it is among them, with a band that covers them all.
fn lines(rows: &[Row], colours: &Colours, of: impl Fn(&Row) -> Vec<Option<Point>>) -> Vec<Line> {
    let mut groups: Vec<Vec<RowPoints>> = Vec::new();
    for row in rows.iter().sorted_by_key(|row| !row.is_baseline) {
        let points = of(row);
        if points.iter().all(Option::is_none) {
            continue;
        }
        let is_like = |(other, theirs): &RowPoints| {
            other.contender.kind.conversation() == row.contender.kind.conversation()
                && points.iter().zip(theirs).all(|(a, b)| agree(a.as_ref(), b.as_ref()))
        };
        match groups.iter_mut().find(|group| group.iter().all(is_like)) {
            Some(group) => group.push((row, points)),
            None => groups.push(vec![(row, points)]),
        }
    }
    let line = |group: &Vec<RowPoints>| {
        let mut points = group[0].1.clone();
        for (index, point) in points.iter_mut().enumerate() {
            let Some(point) = point else { continue };
            let intervals = group.iter().filter_map(|it| it.1[index].as_ref()?.y.interval);
            point.y.interval = intervals.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        }
        let names = group.iter().map(|(row, _)| (caveats::name(row), colours.get(row.label())));
        Line { names: names.collect(), colour: colours.get(group[0].0.label()), points }
    };
    // The baseline is drawn last, on top.
    groups.iter().rev().map(line).collect()
}

fn agree(a: Option<&Point>, b: Option<&Point>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    let (difference, least) = (a.y.value - b.y.value, a.y.value.abs().min(b.y.value.abs()));
    a.symbols == b.symbols && difference.abs() <= MARGIN * least
}
