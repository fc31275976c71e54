//! Everything derived from a record: tables, findings, figures, documents and comparisons.
//!
//! It depends on the record alone, so it comes out the same on any machine, and it runs nothing.

pub mod compare;
mod document;
mod figures;
mod findings;
pub mod summary;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;

pub use document::facts;
pub use table::{Table, wrapped};

use crate::analysis::{Grid, Row};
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
    Ok(for_terminal(&document, grids))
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

fn for_terminal(document: &Document, grids: &[Grid]) -> String {
    let mut blocks = Vec::new();
    for (section, grid) in
        document.sections.iter().zip(grids).filter(|it| it.1.rows().next().is_some())
    {
        let heading = wrapped(&format!("{}: {}", section.title, section.common), "");
        let table = Table::of_part(grid, true).for_terminal_in_groups();
        let gaps = section.gaps.iter().map(|gap| wrapped(gap, " "));
        blocks.push([heading, table].into_iter().chain(gaps).join("\n"));
    }
    let flags = grids.iter().flat_map(Grid::rows).flat_map(Row::flags).sorted().dedup();
    let flags =
        flags.map(|it| wrapped(&format!("{it}: {}", it.advice()), &(table::footnote(it) + " ")));
    let headlines = document.sections.iter().filter_map(|section| {
        Some(wrapped(&format!("{}. {}", section.title, section.findings.first()?), "- "))
    });
    for (heading, lines) in [("Flags", flags.collect_vec()), ("Findings", headlines.collect())] {
        blocks.extend((!lines.is_empty()).then(|| format!("{heading}\n{}", lines.join("\n"))));
    }
    blocks.extend(document.warnings.iter().map(|warning| wrapped(warning, "")));
    blocks.join("\n\n")
}
