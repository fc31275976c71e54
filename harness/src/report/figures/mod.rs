//! Chooses each figure's form and words, and saves it as SVG and PNG.

pub mod bars;
mod curves;
mod scale;
pub mod sheet;
pub mod style;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use itertools::Itertools;
use resvg::{tiny_skia, usvg};

use super::gaps::first_gaps;
use crate::analysis::Flag;
use crate::analysis::Metric;
use crate::analysis::stats::Estimate;
use crate::analysis::{Grid, Row};
use crate::record::Figure;
use crate::workload::Axis;
use sheet::{Mark, Panel, Sheet};
use style::{Style, Styles};

/// More go on a further sheet.
pub const PANELS_PER_SHEET: usize = 6;
const MOST_GAPS_NOTED: usize = 4;

pub struct Drafter<'a> {
    pub grid: &'a Grid<'a>,
    pub styles: &'a Styles,
}

/// The values that an axis must hold. A very wide interval runs off it, and flattens nothing.
fn reach(estimates: impl Iterator<Item = Estimate>) -> Vec<f64> {
    let ends = |Estimate { value, interval }| {
        let (low, high) = interval.unwrap_or((value, value));
        [value, low.max(value - value.abs() / 3.0), high.min(value + value.abs() / 2.0)]
    };
    estimates.flat_map(ends).collect()
}

impl Drafter<'_> {
    /// None if the record holds nothing for this figure.
    pub fn sheets(&self, figure: Figure) -> Vec<Sheet> {
        use Metric::*;
        let baseline = self.grid.baseline_label();
        let (metric, title, axis_title) = match figure {
            Figure::Throughput => (Throughput, "Throughput".into(), "Echoes per second"),
            Figure::ThroughputRatio => (
                ThroughputRatio,
                format!("Throughput against {baseline}"),
                "Ratio (more is faster)",
            ),
            Figure::Bandwidth => (Bandwidth, "Bandwidth".into(), "Bytes echoed per second"),
            Figure::Cpu => (Cpu, "Server CPU per echo".into(), "CPU time per echo"),
            Figure::CpuRatio => (
                CpuRatio,
                format!("Server CPU per echo against {baseline}"),
                "Ratio (less is cheaper)",
            ),
            Figure::Switches => {
                (Switches, "Context switches of the server".into(), "Switches per echo")
            }
            Figure::SwitchPrice => (
                SwitchPrice,
                format!("The price of a switch in a real server, against {baseline}"),
                "CPU per extra switch",
            ),
            Figure::Knee => {
                (Knee, "Highest rate under the p99 target".into(), "Requests per second")
            }
            Figure::P50 => (P50, "Median latency".into(), "p50 latency"),
            Figure::P99 => (P99, "99th percentile of latency".into(), "p99 latency"),
            Figure::SlowTime => {
                (SlowMean, "The slow request's own time".into(), "Mean time to its reply")
            }
            Figure::EmptyAccepts => (
                EmptyAccepts,
                "Wake-ups that found no connection".into(),
                "Empty accepts per connection",
            ),
            Figure::HandOff => {
                (HandOff, "Time per hand-off, calls included".into(), "Time per hand-off")
            }
            Figure::SwitchCost => {
                (SwitchCost, "Cost of a hand-off, beyond its calls".into(), "Time per hand-off")
            }
            Figure::Syscalls => {
                let layers = [WaitCalls, RecvCalls, SendCalls, ControlCalls, OpenCloseCalls];
                let is_unseen = |row: &Row| row.is_measured() && Syscalls.of(row).is_none();
                let note = match self.grid.rows().any(is_unseen) {
                    true => {
                        "Unknown: it makes calls that cannot be seen, in a library or to start a thread."
                    }
                    false => "",
                };
                let cells = self.grid.key_cells().into_iter().take(4).collect_vec();
                return self.stacked(
                    "Syscalls per echo, by kind",
                    &cells,
                    &layers,
                    "Syscalls per echo",
                    note,
                );
            }
            Figure::Memory => {
                let weighed = |&cell: &usize| {
                    self.grid.cells[cell].iter().filter_map(|it| UserMemory.of(it)).count()
                };
                let fullest = (0..self.grid.cells.len()).max_by_key(weighed);
                let note = "Kernel memory is slab, stacks and page tables; on one host it holds both ends of each connection.";
                let layers = [UserMemory, KernelMemory];
                return self.stacked(
                    "Memory per idle connection",
                    fullest.as_slice(),
                    &layers,
                    "Bytes per connection",
                    note,
                );
            }
            Figure::Percentiles => {
                let note = "A curve ends where fewer than ten samples lie beyond it.".to_owned();
                return self.bind(
                    "Latency by percentile",
                    self.percentiles(),
                    self.legend(P50),
                    vec![note],
                );
            }
            Figure::Timeline => {
                let of_sweep = |(_, cells): &(String, Vec<usize>)| {
                    let cell = cells[cells.len() - 1];
                    let title = format!(
                        "Fast clients' latency over time: {}",
                        self.grid.layout.label(cell)
                    );
                    let note = "Each point is the worst of the requests due then. The slow request is sent a fifth of the way in.";
                    self.bind(&title, self.timelines(cell), Vec::new(), vec![note.into()])
                };
                return self.grid.sweeps().iter().flat_map(of_sweep).collect();
            }
        };
        self.of_metric(metric, &title, axis_title)
    }

    fn of_metric(&self, metric: Metric, title: &str, axis_title: &str) -> Vec<Sheet> {
        let grid = self.grid;
        let shown = || grid.rows().filter(|row| metric.of(row).is_some());
        let has = |flag| shown().any(|row| row.has(flag));
        let is_long = grid.sweeps().iter().any(|(_, cells)| cells.len() >= 3);
        // A curve over workers would read as scaling.
        let across = grid
            .layout
            .across
            .filter(|&axis| is_long && !(axis == Axis::Workers && has(Flag::Oversubscribed)));
        let (panels, legend) = match across {
            _ if shown().next().is_none() => return Vec::new(),
            Some(axis) => (self.along(axis, metric, axis_title), self.legend(metric)),
            None => (self.dots(metric, axis_title), Vec::new()),
        };
        let has_mark =
            |wanted: fn(&Mark) -> bool| panels.iter().flat_map(|panel| &panel.marks).any(wanted);
        let reading = [
            (
                has_mark(|mark| matches!(mark, Mark::Whisker { .. })),
                "Whiskers are 95% intervals over launches.",
            ),
            (legend.len() > 1, "Markers are spread sideways so that none hides another."),
        ];
        let mut notes = vec![reading.iter().filter(|it| it.0).map(|it| it.1).join(" ")];
        let bears_on = |flag: &Flag| match flag {
            Flag::ClientBound => !matches!(
                metric,
                Metric::Cpu | Metric::CpuRatio | Metric::Switches | Metric::SwitchPrice
            ),
            _ => true,
        };
        for flag in shown().flat_map(|row| row.flags()).sorted().dedup().filter(bears_on) {
            let count = shown().filter(|row| row.has(flag)).count();
            let meaning = flag.advice().split_inclusive(". ").next().unwrap_or_default();
            notes.push(format!("Flagged {flag}: {count} of {} points. {meaning}", shown().count()));
        }
        let cross = if has_mark(|mark| matches!(mark, Mark::Stop { .. })) { "× " } else { "" };
        let gaps = first_gaps(grid);
        notes.extend(gaps.iter().take(MOST_GAPS_NOTED).map(|gap| format!("{cross}{gap}")));
        if gaps.len() > MOST_GAPS_NOTED {
            notes.push(format!(
                "{cross}The report gives the reasons for {} more.",
                gaps.len() - MOST_GAPS_NOTED
            ));
        }
        self.bind(title, panels, legend, notes)
    }

    fn stacked(
        &self,
        title: &str,
        cells: &[usize],
        layers: &[Metric],
        axis_title: &str,
        note: &str,
    ) -> Vec<Sheet> {
        let rows = || cells.iter().flat_map(|&cell| &self.grid.cells[cell]);
        let is_used =
            |layer: &Metric| rows().any(|row| layer.value(row).is_some_and(|it| it > 0.0));
        let keys = layers.iter().enumerate().filter(|(_, layer)| is_used(layer));
        let legend = keys.map(|(position, layer)| (layer.title().to_owned(), Style::nth(position)));
        self.bind(
            title,
            self.stacks(cells, layers, axis_title),
            legend.collect(),
            vec![note.into()],
        )
    }

    fn legend(&self, metric: Metric) -> Vec<(String, Style)> {
        let is_shown = |label: &String| {
            self.grid.rows().any(|row| row.label() == label && metric.of(row).is_some())
        };
        let labels = self.grid.part.contenders.iter().map(|contender| &contender.label);
        labels
            .filter(|label| is_shown(label))
            .map(|label| (label.clone(), self.styles.get(label)))
            .collect()
    }

    fn bind(
        &self,
        title: &str,
        panels: Vec<Panel>,
        legend: Vec<(String, Style)>,
        notes: Vec<String>,
    ) -> Vec<Sheet> {
        let sheet = |panels| Sheet {
            title: title.into(),
            subtitle: format!("{}: {}", self.grid.part.title(), self.grid.layout.common()),
            legend: legend.clone(),
            panels,
            notes: notes.clone(),
        };
        panels
            .into_iter()
            .chunks(PANELS_PER_SHEET)
            .into_iter()
            .map(|it| sheet(it.collect()))
            .collect()
    }
}

/// Drawn with the embedded font alone, so that it is the same on every machine.
pub fn to_png(svg: &str) -> Result<Vec<u8>> {
    static FONTS: LazyLock<Arc<usvg::fontdb::Database>> = LazyLock::new(|| {
        let mut fonts = usvg::fontdb::Database::new();
        fonts.load_font_data(dejavu::sans::regular().to_vec());
        fonts.load_font_data(dejavu::sans::bold().to_vec());
        Arc::new(fonts)
    });
    let font = usvg::FontdbResolver::new(|| FONTS.clone());
    let resolvers = usvg::Resolvers { font: &font, ..Default::default() };
    let tree = usvg::Tree::from_str(svg, &usvg::Options::default(), &resolvers)?;
    let size = tree.size().to_int_size();
    let mut picture =
        tiny_skia::Pixmap::new(size.width(), size.height()).context("the figure is too large")?;
    resvg::render(&tree, tiny_skia::Transform::identity(), &mut picture.as_mut());
    Ok(picture.encode_png()?)
}
