//! Everything derived from a record: tables, findings, figures, documents and comparisons.
//!
//! It depends on the record alone, so it comes out the same on any machine, and it runs nothing.

pub mod compare;
mod conditions;
mod document;
mod figures;
mod gaps;
mod host;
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
use itertools::Itertools;
use rayon::prelude::*;

pub use host::facts;
pub use selection::Selection;
pub use table::{Table, wrapped};

use crate::analysis::Grid;
use crate::output::{self, Derived};
use crate::record::Record;
use document::{Document, Picture};
use figures::{Drafter, style::Styles};

/// Writes the derived files into `folder`, and returns the summary for a terminal.
pub fn write(record: &Record, grids: &[Grid], folder: &Path) -> Result<String> {
    let pictures = draw(record, grids)?;
    let drawn = pictures.par_iter().flatten().map(|picture| picture_files("figures/", picture));
    let mut files = drawn.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect_vec();
    let document = Document::new(record, grids, pictures);
    files.extend([
        Derived::new("summary.csv", summary::csv(grids)?),
        Derived::new("report.md", document.to_markdown()?),
        Derived::new("report.html", document.to_html()?),
    ]);
    output::write(folder, &files)?;
    Ok(terminal::text(&document))
}

fn draw(record: &Record, grids: &[Grid]) -> Result<Vec<Vec<Picture>>> {
    let styles = Styles::of(&record.manifest.parts);
    let mut taken = std::collections::HashSet::new();
    let mut of_grid = |grid: &Grid| {
        let mut pictures = Vec::new();
        for figure in &grid.part.figures {
            for sheet in (Drafter { grid, styles: &styles }).sheets(*figure) {
                let title = grid.part.title().to_lowercase();
                let words =
                    title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
                let slug = words
                    .take(8)
                    .map(|word| &word[..word.len().min(20)])
                    .chain([&*figure.to_string()])
                    .join("-");
                let mut names =
                    [slug.clone()].into_iter().chain((2..).map(|it| format!("{slug}-{it}")));
                let file = names.find(|name| taken.insert(name.clone())).expect("it is endless");
                pictures.push(Picture { file, svg: sheet.to_svg()?, title: sheet.title });
            }
        }
        Ok(pictures)
    };
    grids.iter().map(&mut of_grid).collect()
}

fn picture_files(prefix: &str, picture: &Picture) -> Result<[Derived; 2]> {
    Ok([
        Derived::new(format!("{prefix}{}.svg", picture.file), &*picture.svg),
        Derived::new(format!("{prefix}{}.png", picture.file), figures::to_png(&picture.svg)?),
    ])
}
