//! Everything derived from a record: tables, findings, figures, documents and comparisons.
//!
//! It depends on the record alone, so it comes out the same on any machine, and it runs nothing.

pub mod compare;
mod document;
mod figures;
mod findings;
mod labels;
mod metric;
mod row;
mod summary;
mod table;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;

pub use document::facts;
pub use labels::Layout;
pub use table::{Table, wrapped};

use crate::record::Record;
use document::{Document, Picture};
use figures::{Drafter, style::Styles};
use row::Grid;

/// Writes the derived files into `folder`, and returns the summary for a terminal.
pub fn write(record: &Record, folder: &Path) -> Result<String> {
    let grids = Grid::all(record)?;
    let pictures = draw(record, &grids)?;
    let figures = folder.join("figures");
    make_folder(&figures)?;
    pictures.par_iter().flatten().try_for_each(|picture| save_picture(&figures, picture))?;
    let document = Document::new(record, &grids, pictures);
    save(&folder.join("summary.csv"), &summary::render(&grids)?)?;
    save(&folder.join("report.md"), document.to_markdown()?.as_bytes())?;
    save(&folder.join("report.html"), document.to_html()?.as_bytes())?;
    Ok(for_terminal(&document, &grids))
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

fn save_picture(folder: &Path, picture: &Picture) -> Result<()> {
    save(&folder.join(format!("{}.svg", picture.file)), picture.svg.as_bytes())?;
    save(&folder.join(format!("{}.png", picture.file)), &figures::to_png(&picture.svg)?)
}

// A run folder may come from anyone, so a link in it is replaced and never written through.

fn make_folder(path: &Path) -> Result<()> {
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let _ = fs::remove_file(path);
    let written = fs::File::create_new(path).and_then(|mut file| file.write_all(bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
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
    let flags = grids.iter().flat_map(Grid::rows).flat_map(|row| &row.flags).sorted().dedup();
    let flags =
        flags.map(|&it| wrapped(&format!("{it}: {}", it.advice()), &(table::footnote(it) + " ")));
    let headlines = document.sections.iter().filter_map(|section| {
        Some(wrapped(&format!("{}. {}", section.title, section.findings.first()?), "- "))
    });
    for (heading, lines) in [("Flags", flags.collect_vec()), ("Findings", headlines.collect())] {
        blocks.extend((!lines.is_empty()).then(|| format!("{heading}\n{}", lines.join("\n"))));
    }
    blocks.extend(document.warnings.iter().map(|warning| wrapped(warning, "")));
    blocks.join("\n\n")
}
