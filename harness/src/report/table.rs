//! Tables of text, and how they and paragraphs fit a terminal.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement};
use itertools::Itertools;
use textwrap::core::display_width;

use crate::text::one_line;

const TERMINAL_COLUMNS: usize = 100;
const PADDING: usize = 2;

/// A paragraph for the terminal, hanging under `lead`.
pub fn wrapped(text: &str, lead: &str) -> String {
    let hang = " ".repeat(lead.len());
    let options =
        textwrap::Options::new(TERMINAL_COLUMNS).initial_indent(lead).subsequent_indent(&hang);
    textwrap::fill(&one_line(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Columns of figures, which align to the right.
    pub figures: std::ops::Range<usize>,
}

/// A table, and a line that says what its figures were measured under.
pub struct Captioned {
    pub caption: String,
    pub table: Table,
}

impl Table {
    pub fn of_text(header: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self { header: header.iter().map(|&it| it.into()).collect(), rows, figures: 0..0 }
    }

    /// Text wraps within its column; figures never do.
    pub fn for_terminal(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(TERMINAL_COLUMNS as u16);
        let harmless = |row: &Vec<String>| row.iter().map(|cell| one_line(cell)).collect_vec();
        table.set_header(harmless(&self.header)).add_rows(self.rows.iter().map(harmless));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((PADDING as u16, 0));
            if self.figures.contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.trim_fmt()
    }

    /// As few tables as fit a terminal without wrapping, each with the first column and an even
    /// share of the others, which all hold figures.
    pub fn split_to_fit(&self) -> Vec<Self> {
        let lines = || [&self.header].into_iter().chain(&self.rows);
        let width = |column: usize| {
            PADDING + lines().map(|line| display_width(&line[column])).max().unwrap_or(0)
        };
        let widths = (1..self.header.len()).map(width).collect_vec();
        let room = TERMINAL_COLUMNS.saturating_sub(width(0));
        let fits = |&each: &usize| widths.chunks(each).all(|it| it.iter().sum::<usize>() <= room);
        let each = (1..=widths.len()).map(|tables| widths.len().div_ceil(tables)).find(fits);
        let columns = (1..self.header.len()).collect_vec();
        let part = |columns: &[usize]| {
            let pick = |line: &Vec<String>| {
                [0].iter().chain(columns).map(|&column| line[column].clone()).collect()
            };
            // Names that are too long for any table may wrap.
            let figures = if each.is_some() { 1..columns.len() + 1 } else { 0..0 };
            Self { header: pick(&self.header), rows: self.rows.iter().map(pick).collect(), figures }
        };
        columns.chunks(each.unwrap_or(1)).map(part).collect()
    }
}
