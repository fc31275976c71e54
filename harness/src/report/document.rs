//! The report's content, which the page, the Markdown and the terminal all show.

use itertools::Itertools;

use super::figures::Picture;
use super::gaps::{flagged, gaps};
use super::standing::is_copy;
use super::table::{Captioned, Table};
use super::{host, tables, views};
use crate::analysis::{Grid, Row, State};
use crate::record::{Part, Record};
use crate::units;

/// With more sections than this, the opening gives only each answer's first sentence.
const MOST_ANSWERED_IN_FULL: usize = 8;

pub struct Link {
    pub text: String,
    /// Within the report's folder.
    pub file: String,
}

/// An experiment's part, or anything else that has a title. What is empty is left out.
#[derive(Default)]
pub struct Section {
    pub title: String,
    pub question: String,
    /// A few sentences, of which the first can stand alone.
    pub answer: Vec<String>,
    /// Findings that are no part of the answer.
    pub more: Vec<String>,
    pub note: String,
    pub pictures: Vec<Picture>,
    /// Small enough to paste.
    pub tables: Vec<Captioned>,
    pub links: Vec<Link>,
    /// Folded away.
    pub full_table: Option<Captioned>,
    /// For the terminal, with figures in all columns but the first.
    pub overview: Option<Captioned>,
    /// On rows that are missing or flagged.
    pub caveats: Vec<String>,
    /// The command that repeats it.
    pub command: String,
    /// Whether it measures the machine's noise, and so does not lead.
    pub is_control: bool,
}

pub struct Document {
    pub byline: String,
    pub preface: Option<String>,
    pub warnings: Vec<String>,
    pub sections: Vec<Section>,
    pub flags: Table,
    pub hosts: Table,
    /// How the load reached the servers, and why.
    pub routes: Vec<String>,
    pub quota: Option<String>,
    pub method: Vec<String>,
}

impl Section {
    fn of_part(grid: &Grid, pictures: Vec<Picture>) -> Self {
        let view = views::of(grid);
        let is_reached = grid.rows().next().is_some();
        let overview = tables::overview(grid, &view).unwrap_or(Table::of_text(&[""], Vec::new()));
        Self {
            title: grid.part.title(),
            question: grid.part.question.clone(),
            note: grid.part.note.clone(),
            pictures,
            tables: tables::small(grid, &view)
                .into_iter()
                .chain(views::memory::table(grid))
                .collect(),
            links: Vec::new(),
            full_table: tables::full(grid, &view),
            overview: is_reached
                .then(|| Captioned { caption: grid.layout.common(), table: overview }),
            caveats: [gaps(grid), flagged(grid)].concat(),
            command: grid.part.command.clone(),
            is_control: grid.rows().any(is_copy),
            answer: view.answer,
            more: view.more,
        }
    }
}

impl Document {
    /// `pictures` holds those of each part.
    pub fn new(record: &Record, grids: &[Grid], pictures: Vec<Vec<Picture>>) -> Self {
        let (manifest, server) = (&record.manifest, &record.manifest.hosts[0]);
        let flags = grids.iter().flat_map(Grid::rows).flat_map(Row::flags).sorted().dedup();
        let sections = grids.iter().zip(pictures).map(|(grid, it)| Section::of_part(grid, it));
        Self {
            byline: format!(
                "{}, {}, on {} with {}, Linux {}.",
                manifest.build,
                manifest.started,
                server.cpu_model,
                units::counted(server.cores.len() as f64, "core"),
                server.kernel
            ),
            preface: None,
            warnings: warnings(record, grids),
            sections: sections.collect(),
            flags: Table::of_text(
                &["Flag", "What it means, and what to do"],
                flags.map(|it| vec![it.to_string(), it.advice().into()]).collect(),
            ),
            hosts: host::table(record, grids),
            routes: route_notes(grids.iter().map(|grid| grid.part)),
            quota: host::quota(record),
            method: host::method(record, grids),
        }
    }

    /// The sections that have an answer, with their numbers from 1, and those on noise last.
    pub fn answered(&self) -> Vec<(usize, &Section)> {
        let answered = (1..).zip(&self.sections).filter(|it| !it.1.answer.is_empty());
        answered.sorted_by_key(|it| it.1.is_control).collect()
    }

    /// As much of a section's answer as the opening has room for.
    pub fn opening(&self, section: &Section) -> String {
        let count = if self.sections.len() > MOST_ANSWERED_IN_FULL { 1 } else { usize::MAX };
        section.answer.iter().take(count).join(" ")
    }

    pub fn lead_picture(&self) -> Option<&Picture> {
        self.answered().into_iter().find_map(|(_, section)| section.pictures.first())
    }
}

/// Each distinct note once; with the experiments that it is about, unless there is no other.
pub fn route_notes<'a>(parts: impl Iterator<Item = &'a Part> + Clone) -> Vec<String> {
    let parts = || parts.clone().filter(|part| !part.route_note.is_empty());
    let notes = parts().map(|part| &part.route_note).unique().collect_vec();
    let attributed = |&note: &&String| {
        let mut titles = parts().filter(|part| part.route_note == *note).map(|part| part.title());
        if notes.len() == 1 { note.clone() } else { format!("{}: {note}", titles.join(", ")) }
    };
    notes.iter().map(attributed).collect()
}

/// What a reader must know before trusting any of it.
pub fn warnings(record: &Record, grids: &[Grid]) -> Vec<String> {
    let planned: usize = grids.iter().map(|grid| grid.cells.len()).sum();
    let rows = grids.iter().flat_map(Grid::rows);
    let failed = rows.filter(|row| matches!(row.state, State::Failed(_))).count();
    let done: usize =
        grids.iter().map(|it| (0..it.cells.len()).filter(|&cell| it.is_whole(cell)).count()).sum();
    let all = [
        (
            !record.manifest.build.optimised,
            "This was an unoptimised build, so its figures mean little. Use --release.".into(),
        ),
        (
            done < planned,
            format!(
                "The run is incomplete: {done} of its {planned} workloads were measured in full."
            ),
        ),
        (record.torn_bytes > 0, "The last line of trials.jsonl is torn, and is left out.".into()),
        (failed > 0, format!("{} failed.", units::counted(failed as f64, "row"))),
    ];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}
