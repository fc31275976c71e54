//! Tables of text, for the terminal and for both documents.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Width};
use itertools::Itertools;
use textwrap::core::display_width;

use super::findings::listed;
use crate::analysis::Flag;
use crate::analysis::Grid;
use crate::analysis::Metric;
use crate::workload::Workload;

const TERMINAL_COLUMNS: usize = 100;

/// Text from a record must not drive the terminal.
fn harmless(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A paragraph for the terminal, hanging under `lead`.
pub fn wrapped(text: &str, lead: &str) -> String {
    let hang = " ".repeat(lead.len());
    let options =
        textwrap::Options::new(TERMINAL_COLUMNS).initial_indent(lead).subsequent_indent(&hang);
    textwrap::fill(&harmless(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Columns of figures, which align to the right.
    pub figures: std::ops::Range<usize>,
}

impl Table {
    pub fn of_text(header: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self { header: header.iter().map(|&it| it.into()).collect(), rows, figures: 0..0 }
    }

    /// `brief` keeps to what fits a terminal.
    pub fn of_part(grid: &Grid, brief: bool) -> Self {
        use Metric::*;
        let first = &grid.part.cells[0];
        let (always, more): (&[Metric], &[Metric]) = match Workload::at(first) {
            Some(Workload::Knee(..)) => (&[Knee, KneeRatio, Throughput], &[Cpu, CpuRatio]),
            None | Some(Workload::Ring(_)) => (&[HandOff, SwitchCost, Switches], &[]),
            Some(Workload::Slow(..)) => (&[P50, P99, Max, SlowMean], &[P999, SlowMax]),
            Some(Workload::Open(..)) => {
                (&[Throughput, CpuRatio, P50, P99, P99Ratio], &[Cpu, P999, Max, LagP50, ClientCpu])
            }
            Some(_) if brief => (&[Throughput, ThroughputRatio, Cpu, CpuRatio, Switches], &[]),
            Some(_) => (
                &[Throughput, ThroughputRatio, Cpu, CpuRatio, ClientCpu],
                &[Switches, Syscalls, P50, P99],
            ),
        };
        let metrics = always.iter().chain(more.iter().filter(|_| !brief)).copied().collect_vec();
        let title = |metric: Metric| match metric {
            Switches if first.tasks.is_some() => "Switches per hand-off",
            Cpu if brief => "CPU/echo",
            ClientCpu if brief => "Client",
            SlowMean if brief => "Slow request",
            other => other.title(),
        };
        let mut rows = Vec::new();
        for (cell, cell_rows) in grid.cells.iter().enumerate() {
            for (index, row) in cell_rows.iter().enumerate() {
                let place = if index == 0 { grid.layout.label(cell) } else { String::new() };
                let notes = match row.is_measured() {
                    true if brief => row.flags().into_iter().map(footnote).collect(),
                    true => row.flags().iter().join(", "),
                    false => row.state.word().into(),
                };
                let figures = metrics.iter().map(|metric| metric.show(row));
                rows.push(
                    [place, row.label().into()].into_iter().chain(figures).chain([notes]).collect(),
                );
            }
        }
        let titles = ["Cell", "Contender"].into_iter().chain(metrics.iter().map(|&it| title(it)));
        let header = titles.chain(["Flags"]).map(String::from).collect();
        Self { header, rows, figures: 2..2 + metrics.len() }
    }

    pub fn for_terminal(&self) -> String {
        let mut table = self.terminal_frame(&self.rows);
        table.set_header(&self.header);
        table.trim_fmt()
    }

    /// With the first column as headings between the rows, which leaves the figures more room.
    pub fn for_terminal_in_groups(&self) -> String {
        let widths = self.terminal_widths();
        let inner = Self {
            header: self.header[1..].to_vec(),
            rows: Vec::new(),
            figures: self.figures.start - 1..self.figures.end - 1,
        };
        let lines = |rows: &[Vec<String>]| {
            let mut table =
                inner.terminal_frame(&rows.iter().map(|row| row[1..].to_vec()).collect_vec());
            table.set_constraints(
                widths.iter().map(|&it| ColumnConstraint::Absolute(Width::Fixed(it as u16))),
            );
            table.trim_fmt()
        };
        let groups = self.rows.chunk_by(|_, next| next[0].is_empty());
        let groups = groups.flat_map(|rows| [wrapped(&rows[0][0], " "), lines(rows)]);
        [lines(std::slice::from_ref(&self.header))].into_iter().chain(groups).join("\n")
    }

    /// Of all columns but the first. To fit, figures wrap between words before a name is cut.
    fn terminal_widths(&self) -> Vec<usize> {
        let cells =
            |column: usize| self.rows.iter().chain([&self.header]).map(move |row| &*row[column]);
        let padded = |text: &str| display_width(text) + 2;
        let columns = 1..self.header.len();
        let mut widths = columns
            .clone()
            .map(|column| cells(column).map(padded).max().unwrap_or(0))
            .collect_vec();
        let longest_word =
            |column| cells(column).flat_map(|cell| cell.split(' ')).map(padded).max();
        let least = columns.skip(1).map(|column| (column - 1, longest_word(column).unwrap_or(0)));
        for (index, least) in least.chain([(0, 12)]) {
            let excess = widths.iter().sum::<usize>().saturating_sub(TERMINAL_COLUMNS);
            widths[index] -= excess.min(widths[index].saturating_sub(least));
        }
        widths
    }

    fn terminal_frame(&self, rows: &[Vec<String>]) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(TERMINAL_COLUMNS as u16);
        table.add_rows(rows.iter().map(|row| row.iter().map(|cell| harmless(cell)).collect_vec()));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((2, 0));
            if self.figures.contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table
    }
}

/// How a terminal's table refers to a flag.
pub fn footnote(flag: Flag) -> String {
    format!("[{}]", flag as u8 + 1)
}

/// Why rows are missing, with one sentence for those that are missing alike.
pub fn gaps(grid: &Grid) -> Vec<String> {
    gaps_up_to(grid, usize::MAX)
}

/// Only where each contender first stopped.
pub fn first_gaps(grid: &Grid) -> Vec<String> {
    gaps_up_to(grid, 1)
}

fn gaps_up_to(grid: &Grid, reasons_each: usize) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    for (index, contender) in grid.part.contenders.iter().enumerate() {
        let rows =
            grid.cells.iter().enumerate().filter_map(|(cell, rows)| Some((cell, rows.get(index)?)));
        let missing = rows.filter(|(_, row)| !row.is_measured());
        let reasons = missing
            .map(|(cell, row)| ((row.state.word(), row.state.reason()), cell))
            .into_group_map();
        for (verdict, cells) in reasons.into_iter().sorted_by_key(|it| it.1[0]).take(reasons_each) {
            alike.entry((cells, verdict)).or_default().push(&contender.label);
        }
    }
    let sentence = |((cells, (verdict, reason)), labels): ((Vec<usize>, _), _)| {
        let place = match cells.len() {
            count if count == grid.cells.len() => String::new(),
            ..=3 => format!(" at {}", listed(cells.iter().map(|&cell| grid.layout.label(cell)))),
            count => format!(" in {count} cells"),
        };
        format!("{} {verdict}{place}: {reason}.", listed(labels))
    };
    let mut gaps = alike.into_iter().map(sentence).collect_vec();
    let unreached = grid.cells.iter().filter(|rows| rows.is_empty()).count();
    if unreached > 0 {
        gaps.push(format!("The run ended before {unreached} of these {} cells.", grid.cells.len()));
    }
    gaps
}
