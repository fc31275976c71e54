//! Everything derived from a record: tables, findings, figures, documents and comparisons.
//!
//! It depends on the record alone, so it comes out the same on any machine, and it runs nothing.

pub mod compare;
mod conditions;
mod document;
mod figures;
mod gaps;
mod host;
mod prices;
mod profile;
mod prose;
mod render;
mod selection;
mod standing;
pub mod summary;
mod table;
mod tables;
mod terminal;
#[cfg(test)]
mod tests;
mod views;

use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

pub use document::route_notes;
pub use host::facts;
pub use selection::Selection;
pub use table::{Table, wrapped};

use crate::analysis::Grid;
use crate::output::{self, Derived};
use crate::record::Record;
use document::Document;

/// Writes the derived files into `folder`, and returns the summary for a terminal. `preface`
/// goes before the findings.
pub fn write(
    record: &Record,
    grids: &[Grid],
    preface: Option<String>,
    folder: &Path,
) -> Result<String> {
    let mut document = Document::new(record, grids, figures::draw(record, grids));
    document.preface = preface;
    let (profiles, mut files) = profile::sections(record, grids)?;
    document.sections.extend(prices::section(grids, record.manifest.hosts.len() > 1));
    document.sections.extend(profiles);
    let pictures = document.sections.par_iter().flat_map(|section| &section.pictures);
    let drawn = pictures.map(|picture| picture.files("figures/"));
    files.extend(drawn.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    files.extend([
        Derived::new("summary.csv", summary::csv(grids)?),
        Derived::new("report.md", document.to_markdown()?),
        Derived::new("report.html", document.to_html()?),
    ]);
    output::write(folder, &files)?;
    Ok(terminal::text(&document))
}
