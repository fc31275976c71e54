//! A report as a terminal shows it: a table for each experiment, and then the answers.

use itertools::Itertools;

use super::document::{Document, Section};
use super::table::{Table, wrapped};
use super::tables::MARKS;

pub fn text(document: &Document) -> String {
    let mut blocks = document.sections.iter().filter_map(results).collect_vec();
    let mut overviews = document.sections.iter().filter_map(|it| it.overview.as_ref());
    if overviews.any(|it| it.table.header.iter().any(|name| name.ends_with('*'))) {
        blocks.push(wrapped(MARKS, ""));
    }
    let flags = document.flags.rows.iter().map(|row| wrapped(&row.join(": "), "- "));
    let answers = document.answered().into_iter().map(|(_, section)| {
        wrapped(&format!("{}. {}", section.title, section.answer.join(" ")), "- ")
    });
    let notes = document.routes.iter().chain(&document.quota).map(|note| wrapped(note, ""));
    blocks.extend(notes);
    for (heading, lines) in [("Flags", flags.collect_vec()), ("Findings", answers.collect())] {
        blocks.extend((!lines.is_empty()).then(|| format!("{heading}\n{}", lines.join("\n"))));
    }
    blocks.extend(document.preface.iter().chain(&document.warnings).map(|text| wrapped(text, "")));
    blocks.join("\n\n")
}

fn results(section: &Section) -> Option<String> {
    let overview = section.overview.as_ref()?;
    let heading = wrapped(&format!("{}: {}", section.title, overview.caption), "");
    let tables = overview.table.split_to_fit().iter().map(Table::for_terminal).join("\n\n");
    let caveats = section.caveats.iter().map(|caveat| wrapped(caveat, "  "));
    Some([heading, tables].into_iter().chain(caveats).filter(|it| !it.is_empty()).join("\n"))
}
