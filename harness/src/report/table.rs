//! Tables of text, for the terminal and for both documents.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::findings::listed;
use super::metric::Metric;
use super::row::Grid;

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
        let (always, more): (&[Metric], &[Metric]) = match first.traffic() {
            None => (&[HandOff, SwitchCost, Switches], &[]),
            Some(traffic) if traffic.slow.is_some() => {
                (&[P50, P99, Max, SlowMean], &[P999, SlowMax])
            }
            Some(traffic) if traffic.rate_per_s.is_some() => {
                (&[Throughput, Cpu, P50, P99], &[P999, Max, LagP50, ClientCpu])
            }
            Some(_) if brief => (&[Throughput, ThroughputRatio, Cpu, CpuRatio, ClientCpu], &[]),
            Some(_) => (
                &[Throughput, ThroughputRatio, Cpu, CpuRatio, ClientCpu],
                &[Switches, Syscalls, P50, P99],
            ),
        };
        let metrics = always.iter().chain(more.iter().filter(|_| !brief)).copied().collect_vec();
        let title = |metric: Metric| match metric {
            Switches if first.ring().is_some() => "Switches per hand-off",
            Cpu if brief => "CPU/echo",
            ClientCpu if brief => "Client",
            SlowMean if brief => "Slow request",
            other => other.title(),
        };
        let mut rows = Vec::new();
        for (cell, cell_rows) in grid.cells.iter().enumerate() {
            for (index, row) in cell_rows.iter().enumerate() {
                let place = if index == 0 { grid.layout.label(cell) } else { String::new() };
                let notes =
                    row.measured().map_or(row.verdict().0.into(), |_| row.flags.iter().join(", "));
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
        use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement};
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(TERMINAL_COLUMNS as u16);
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| harmless(cell)).collect_vec());
        table.set_header(&self.header).add_rows(rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((1, 0));
            if self.figures.contains(&index) {
                column.set_padding((1, 1));
                column.set_cell_alignment(CellAlignment::Right);
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.trim_fmt()
    }
}

/// Why rows are missing, with one sentence for those that are missing alike.
pub fn gaps(grid: &Grid) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    for (index, contender) in grid.part.contenders.iter().enumerate() {
        let rows =
            grid.cells.iter().enumerate().filter_map(|(cell, rows)| Some((cell, rows.get(index)?)));
        let missing = rows.filter(|(_, row)| row.measured().is_none());
        for (verdict, cells) in missing.map(|(cell, row)| (row.verdict(), cell)).into_group_map() {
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
