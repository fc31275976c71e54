//! The write-up's content, and its two forms.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::table::{Table, gaps};
use crate::analysis::{Grid, Row};
use crate::record::{Host, Record};
use crate::units;

pub struct Picture {
    /// Without folder or extension.
    pub file: String,
    pub title: String,
    pub svg: String,
}

pub struct Section {
    pub title: String,
    pub question: String,
    pub note: String,
    pub common: String,
    pub findings: Vec<String>,
    pub pictures: Vec<Picture>,
    pub table: Table,
    pub gaps: Vec<String>,
    pub command: String,
}

pub struct Document {
    pub byline: String,
    pub warnings: Vec<String>,
    pub sections: Vec<Section>,
    pub flags: Table,
    pub hosts: Table,
    pub method: Vec<String>,
}

/// A host's facts, in a fixed order.
pub fn facts(host: &Host) -> Vec<(&'static str, String)> {
    let yes_no = |yes| if yes { "yes" } else { "no" }.to_owned();
    vec![
        ("CPU", format!("{} ({})", host.cpu_model, host.architecture)),
        ("Physical cores allowed", host.cores.len().to_string()),
        ("SMT", yes_no(host.smt)),
        ("Virtual machine", yes_no(host.virtualised)),
        ("Frequency governor", host.governor.clone().unwrap_or("none visible".into())),
        ("Memory", units::bytes(host.memory_bytes as f64)),
        ("Kernel", format!("Linux {}", host.kernel)),
        ("Congestion control", host.congestion_control.clone()),
        ("Descriptors per process", host.limits.descriptors.to_string()),
    ]
}

pub fn host_role(index: usize, hosts: usize) -> String {
    match index {
        0 if hosts == 1 => "Server and generator".into(),
        0 => "Server".into(),
        index => format!("Load host {index}"),
    }
}

/// What a reader must know before trusting any of it.
pub fn warnings(record: &Record, grids: &[Grid]) -> Vec<String> {
    let planned: usize = grids.iter().map(|grid| grid.cells.len()).sum();
    let failed =
        grids.iter().flat_map(Grid::rows).filter(|row| row.state.word() == "failed").count();
    let done: usize =
        grids.iter().map(|it| (0..it.cells.len()).filter(|&cell| it.is_whole(cell)).count()).sum();
    let all = [
        (
            !record.manifest.build.optimised,
            "This was an unoptimised build, so its figures mean little. Use --release.".into(),
        ),
        (
            done < planned,
            format!("The run is incomplete: {done} of its {planned} cells had all their launches."),
        ),
        (record.torn_bytes > 0, "The last line of trials.jsonl is torn, and is left out.".into()),
        (failed > 0, format!("{} failed.", units::counted(failed as f64, "row"))),
    ];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}

impl Document {
    pub fn new(record: &Record, grids: &[Grid], pictures: Vec<Vec<Picture>>) -> Self {
        let manifest = &record.manifest;
        let section = |(grid, pictures): (&Grid, _)| Section {
            title: grid.part.title(),
            question: grid.part.question.clone(),
            note: grid.part.note.clone(),
            common: grid.layout.common(),
            findings: super::findings::of(grid),
            pictures,
            table: Table::of_part(grid, false),
            gaps: gaps(grid),
            command: grid.part.command.clone(),
        };
        let rows = || grids.iter().flat_map(Grid::rows);
        let flags = rows().flat_map(Row::flags).sorted().dedup();
        let each_host = manifest.hosts.iter().map(facts).collect_vec();
        let roles = (0..each_host.len()).map(|index| host_role(index, each_host.len()));
        let fact = |(index, (name, _)): (usize, &(&str, String))| {
            [name.to_string()]
                .into_iter()
                .chain(each_host.iter().map(|it| it[index].1.clone()))
                .collect()
        };
        let host = &manifest.hosts[0];
        Self {
            byline: format!(
                "{}, {}, on {} with {}, Linux {}.",
                manifest.build,
                manifest.started,
                host.cpu_model,
                units::counted(host.cores.len() as f64, "core"),
                host.kernel
            ),
            warnings: warnings(record, grids),
            sections: grids.iter().zip(pictures).map(section).collect(),
            flags: Table::of_text(
                &["Flag", "What it means, and what to do"],
                flags.map(|it| vec![it.to_string(), it.advice().into()]).collect(),
            ),
            hosts: Table {
                header: ["Host".into()].into_iter().chain(roles).collect(),
                ..Table::of_text(&[], each_host[0].iter().enumerate().map(fact).collect())
            },
            method: method(record, grids),
        }
    }

    pub fn to_markdown(&self) -> Result<String> {
        Ok(Markdown { document: self }.render()?)
    }

    pub fn to_html(&self) -> Result<String> {
        Ok(Html { document: self }.render()?)
    }
}

fn method(record: &Record, grids: &[Grid]) -> Vec<String> {
    let rows = || grids.iter().flat_map(Grid::rows);
    let wall_ns: i64 = record.all().map(|launch| launch.wall_ns).sum();
    let retaken_ns: i64 = rows().map(|row| row.totals.retaken_ns).sum();
    let sliced_ns = retaken_ns + rows().map(|row| row.totals.elapsed_ns).sum::<i64>();
    let percent = |ns: i64| 100.0 * ns as f64 / wall_ns.max(1) as f64;
    let versions = rows().filter_map(|row| Some(format!("{}: {}", row.label(), row.version()?)));
    let versions = versions.unique().join("; ");
    let paragraphs = [
        "In each launch, all of a cell's contenders run as fresh, pinned processes and take turns in \
         short slices, in random order, so that the machine's drift falls on all alike. Every echo is \
         verified. Brackets hold 95% intervals over launches; one in twenty will miss, so a lone small \
         difference among many rows may be chance. Ratios within a cell are paired, and are far steadier \
         than absolute figures."
            .into(),
        "Open-loop latency runs from the scheduled send. A percentile is left empty unless ten samples \
         lie beyond it. An echo server does no work of its own, so mechanisms differ more here than in \
         an application."
            .into(),
        grids.iter().map(|grid| &grid.part.route_note).unique().join(" "),
        format!(
            "Seed {}. Measuring took {}, {:.0}% of it inside slices. {:.1}% went on slices that were \
             taken again, as other tasks or the hypervisor disturbed them.",
            record.manifest.seed,
            units::rough(std::time::Duration::from_nanos(wall_ns as u64)),
            percent(sliced_ns), percent(retaken_ns)
        ),
        if versions.is_empty() { versions } else { format!("Versions: {versions}.") },
    ];
    paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect()
}

#[derive(Template)]
#[template(path = "report.md", escape = "none")]
struct Markdown<'a> {
    document: &'a Document,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    document: &'a Document,
}

/// Text that Markdown shows as it is, even at the start of a line or in a table.
pub fn plain(text: &str) -> String {
    let text = text.trim();
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let list_mark = [". ", ") "]
        .iter()
        .any(|it| after_digits.starts_with(it))
        .then(|| text.len() - after_digits.len());
    let mut escaped = String::new();
    for (offset, c) in text.char_indices() {
        let starts_block = offset == 0 && "#+=".contains(c)
            || offset == 0 && c == '-' && !text[1..].starts_with(char::is_numeric);
        let starts_link = c == ':' && text[offset..].starts_with("://")
            || c == '.' && text[..offset].ends_with("www");
        if "\\`*_[]<>|~&$@".contains(c) || starts_block || starts_link || list_mark == Some(offset)
        {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// A fence that no line of the text can close.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}sh\n{text}\n{fence}")
}

impl Table {
    pub fn to_markdown(&self) -> String {
        let line = |cells: &Vec<String>| {
            format!("| {} |", cells.iter().map(|cell| plain(cell)).join(" | "))
        };
        let rule =
            (0..self.header.len()).map(|it| if self.figures.contains(&it) { "--:" } else { "---" });
        let rule = format!("|{}|", { rule }.join("|"));
        [line(&self.header), rule].into_iter().chain(self.rows.iter().map(line)).join("\n")
    }
}
