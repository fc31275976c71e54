//! What a grid's figures show: which cells, in what form, and under what words.

mod caveats;
mod conditions;
mod lines;
mod subject;
mod title;

use itertools::Itertools;

pub use conditions::machine;

use super::bars::{self, Stack, Value};
use super::chart::{Caption, Chart, MOST_PANELS, Panel, Plot};
use super::colours::Colours;
use crate::analysis::{Flag, Grid, MARGIN, Row};
use crate::record::Figure;
use crate::workload::Axis;
use conditions::{Conditions, capitalised};
use subject::Subject;

/// Fewer cells than this along an axis are drawn as bars.
const LEAST_CURVE: usize = 3;
/// For figures that single out some of the cells.
const MOST_KEY_CELLS: usize = 4;

/// None if the grid holds nothing for this figure, and several if it holds too much for one.
pub fn charts(grid: &Grid, figure: Figure, colours: &Colours) -> Vec<Chart> {
    let subject = &Subject::of(figure, grid);
    let count = |cell: usize| grid.cells[cell].iter().filter_map(|it| subject.estimate(it)).count();
    let reached = grid.sweeps().into_iter().map(|(_, cells)| cells).collect_vec();
    let trimmed = |cells: &Vec<usize>| {
        let has_values = |&cell: &usize| count(cell) > 0;
        Some(
            cells[cells.iter().position(has_values)?..=cells.iter().rposition(has_values)?]
                .to_vec(),
        )
    };
    let curves = reached.iter().filter_map(trimmed).collect_vec();
    let filled = curves.concat().into_iter().filter(|&cell| count(cell) > 0).collect_vec();
    let key_cells = || {
        let key = grid.key_cells().into_iter().filter(|cell| filled.contains(cell));
        key.take(MOST_KEY_CELLS).collect_vec()
    };
    let matters = |axis| {
        subject.is_under_load()
            || matches!(axis, Axis::Connections | Axis::Transport | Axis::Network)
    };
    let chart = |cells: &[usize], plot: Plot| {
        let caption = Caption {
            title: title::of(grid, cells, subject),
            subtitle: Conditions::of(grid, cells).common(matters),
            notes: notes(grid, cells, figure, subject, &plot),
            footer: String::new(),
        };
        Chart { caption, plot }
    };
    let as_bars = |cells: &[usize]| chart(cells, bar_plot(grid, cells, subject, colours));
    match (figure, curve_axis(grid, &curves)) {
        (Figure::Syscalls, _) => key_cells().chunks(MOST_PANELS).map(as_bars).collect(),
        (Figure::Memory, _) => grid.weighed_cell().map(|it| as_bars(&[it])).into_iter().collect(),
        (Figure::Percentiles, _) => {
            let plot = |cells| Plot::Curves(lines::percentiles(grid, cells, subject, colours));
            key_cells().chunks(MOST_PANELS).map(|cells| chart(cells, plot(cells))).collect()
        }
        (Figure::Timeline, _) => {
            let last = reached.iter().filter_map(|cells| cells.last());
            let plots = last.map(|&it| (it, lines::timeline(&grid.cells[it], subject, colours)));
            let drawn = plots.filter(|(_, plot)| !plot.panels.is_empty());
            drawn.map(|(cell, plot)| chart(&[cell], Plot::Curves(plot))).collect()
        }
        (_, Some(axis)) => {
            let plot = |curves| Plot::Curves(lines::along(grid, curves, axis, subject, colours));
            curves.chunks(MOST_PANELS).map(|it| chart(&it.concat(), plot(it))).collect()
        }
        (_, None) => filled.chunks(MOST_PANELS).map(as_bars).collect(),
    }
}

/// The horizontal axis, if the cells are best drawn as curves.
fn curve_axis(grid: &Grid, curves: &[Vec<usize>]) -> Option<Axis> {
    let is_long = curves.iter().any(|cells| cells.len() >= LEAST_CURVE);
    // A curve over workers that lacked cores would read as scaling.
    let lacks_cores = grid.rows().any(|row| row.has(Flag::Oversubscribed));
    grid.layout.across.filter(|&axis| is_long && !(axis == Axis::Workers && lacks_cores))
}

/// A panel for each cell, with a bar for each contender.
fn bar_plot(grid: &Grid, cells: &[usize], subject: &Subject, colours: &Colours) -> Plot {
    let absence = |row: &Row| if row.is_measured() { "unknown" } else { row.state.word() };
    let (title, unit) = (&subject.title, subject.metric.unit());
    if subject.layers.is_empty() {
        let value = |row: &Row| Value {
            name: caveats::name(row),
            colour: colours.get(row.label()),
            estimate: subject.estimate(row).ok_or(absence(row)),
            remark: caveats::remark(row, subject),
        };
        return bars::values(title, unit, &panels(grid, cells, subject, value));
    }
    let stack = |row: &Row| Stack {
        name: caveats::name(row),
        amounts: subject.amounts(row).ok_or(absence(row)),
        remark: caveats::remark(row, subject),
    };
    let layers = subject.layers.iter().map(|layer| layer.1).collect_vec();
    bars::stacks(title, unit, &layers, &panels(grid, cells, subject, stack))
}

fn panels<T>(
    grid: &Grid,
    cells: &[usize],
    subject: &Subject,
    item: impl Fn(&Row) -> T,
) -> Vec<Panel<T>> {
    let conditions = Conditions::of(grid, cells);
    let panel = |&cell: &usize| Panel {
        title: capitalised(&conditions.of_cell(cell)),
        items: grid.cells[cell].iter().filter(|row| subject.applies_to(row)).map(&item).collect(),
    };
    cells.iter().map(panel).collect()
}

/// How to read the plot, and then what its symbols mean.
fn notes(
    grid: &Grid,
    cells: &[usize],
    figure: Figure,
    subject: &Subject,
    plot: &Plot,
) -> Vec<String> {
    let (mut reading, mut gaps) = (Vec::new(), None);
    let shared = format!("Names on one line are within {}% of each other.", MARGIN * 100.0);
    match plot {
        Plot::Curves(plot) => {
            let lines = || plot.panels.iter().flat_map(|panel| &panel.items);
            let mut points = lines().flat_map(|line| &line.points).flatten();
            let has_bands = points.any(|point| point.y.interval.is_some());
            reading.extend(has_bands.then_some("Bands are 95% confidence intervals."));
            reading.extend(lines().any(|line| line.names.len() > 1).then_some(&*shared));
            let limit = "FD_SETSIZE is the limit of libc's descriptor sets.";
            reading.extend(plot.upright.as_ref().map(|_| limit));
            gaps = caveats::gaps(grid, cells);
        }
        Plot::Bars(plot) => {
            let has_whiskers =
                plot.panels.iter().flat_map(|it| &it.items).any(|bar| bar.interval.is_some());
            reading.extend(has_whiskers.then_some("Whiskers are 95% confidence intervals."));
        }
    }
    let mut rows = cells.iter().flat_map(|&cell| &grid.cells[cell]);
    let against = format!("Extra means beyond what {} needs.", grid.baseline_label());
    reading.extend(match figure {
        Figure::Syscalls if rows.any(|it| it.is_measured() && subject.estimate(it).is_none()) => {
            Some("Unknown: it makes calls that cannot be counted, in a library or to start a thread.")
        }
        Figure::Memory => Some(
            "The kernel's part is its slabs, stacks and page tables. It includes the client's \
             socket, if the client has one on this machine.",
        ),
        Figure::Percentiles => Some("A line ends where fewer than ten requests were slower."),
        Figure::Timeline => Some("One example of each. The slow request is sent early in it."),
        Figure::SwitchPrice => Some(against.as_str()),
        Figure::SwitchCost => Some("The time of the same calls in a single task is subtracted."),
        _ => None,
    });
    [reading.join(" ")]
        .into_iter()
        .chain(caveats::notes(grid, cells, subject))
        .chain(gaps)
        .collect()
}
