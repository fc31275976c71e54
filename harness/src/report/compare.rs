//! Shows two runs side by side: what differs between them, and how each ratio changed.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};
use strum::VariantArray;

use super::document::warnings;
use super::figures::{self, Caption, Colours, MOST_PANELS, Panel, Picture};
use super::host::{facts, host_role};
use super::render::plain;
use super::table::{Table, wrapped};
use crate::analysis::comparison::{Agreement, Match, change};
use crate::analysis::{Aspect, Grid, Metric, Row, Unit, gate};
use crate::output::{self, Derived};
use crate::record::{Manifest, Part, Record};
use crate::units;
use crate::workload::Route;

const INTRODUCTION: &str = "Each pair is A → B. Ratios are to the baseline within a run, and a \
                            change is B's ratio over A's.";

pub struct Comparison<'a> {
    pub manifests: [&'a Manifest; 2],
    pub grids: [&'a [Grid<'a>]; 2],
    pub matches: &'a [Match<'a>],
}

#[derive(Serialize)]
pub struct Difference {
    what: String,
    a: String,
    b: String,
}

/// Says how far the second run bore out the first.
fn agreement(agreement: &Agreement) -> String {
    let Agreement { intervals, disjoint, verdicts, repeated, reversed } = agreement;
    let overlapping = intervals - disjoint.len();
    let reversals = match reversed.len() {
        0 => "none".into(),
        count => format!("{count} ({})", reversed.join("; ")),
    };
    format!(
        "Of the {intervals} ratios that have an interval in both runs, {overlapping} overlap. Of the \
         first run's {verdicts} verdicts, the second repeats {repeated} and reverses {reversals}."
    )
}

impl Comparison<'_> {
    /// Writes `compare.md` and the figures into `folder`, and returns the same for a terminal.
    pub fn write(&self, folder: &Path) -> Result<String> {
        let mut terminal = vec![wrapped(INTRODUCTION, "")];
        let mut markdown = vec!["# Comparison of two runs".into(), INTRODUCTION.to_owned()];
        let differences = self.differences().into_iter().map(|it| vec![it.what, it.a, it.b]);
        let differences = Table::of_text(&["What differs", "A", "B"], differences.collect());
        if differences.rows.is_empty() {
            terminal.push("The hosts, builds and plans are the same.".into());
            markdown.push(terminal[1].clone());
        } else {
            terminal.push(differences.for_terminal());
            markdown.push(differences.to_markdown());
        }
        let mut files = Vec::new();
        for picture in draw(self.matches, self.manifests[0]) {
            files.extend(picture.files("")?);
            markdown.push(format!("![{}]({}.svg)", picture.title, picture.file));
        }
        for cell in self.matches.iter().filter(|it| it.pairs().next().is_some()) {
            let flags = cell.pairs().flatten().flat_map(Row::flags).sorted().dedup().join(", ");
            let flags = if flags.is_empty() { flags } else { format!(" ({flags})") };
            let (heading, table) = (cell.first.place() + &flags, table(cell));
            terminal.push(format!("{}\n{}", wrapped(&heading, ""), table.for_terminal()));
            markdown.extend([format!("## {}", plain(&heading)), table.to_markdown()]);
        }
        let agreement = agreement(&Agreement::of(self.matches));
        terminal.push(wrapped(&agreement, ""));
        markdown.insert(1, plain(&agreement));
        files.push(Derived::new("compare.md", markdown.join("\n\n") + "\n"));
        output::write(folder, &files)?;
        Ok(terminal.join("\n\n"))
    }

    /// For a report of the first run that keeps only the verdicts which `second` gave too.
    pub fn preface(&self, found: &Agreement, second: &Record) -> String {
        let started = &second.manifest.started;
        let rule =
            format!("A verdict stands here only if a second run, begun at {started}, gave it too.");
        let unlike = self.differences().iter().map(|it| &it.what).join("; ");
        let unlike =
            (!unlike.is_empty()).then(|| format!("What differs between the runs: {unlike}."));
        let warnings =
            warnings(second, self.grids[1]).into_iter().map(|it| format!("Of the second: {it}"));
        [rule, agreement(found)].into_iter().chain(unlike).chain(warnings).join(" ")
    }

    pub fn differences(&self) -> Vec<Difference> {
        let sides = [self.describe(0), self.describe(1)];
        let value = |run: usize, name: &str| {
            sides[run].iter().find(|it| it.0 == name).map_or("none".into(), |it| it.1.clone())
        };
        let names = sides.iter().flatten().map(|it| it.0.as_str()).unique();
        let all = names.map(|it| Difference { what: it.into(), a: value(0, it), b: value(1, it) });
        let mut differences = all.filter(|it| it.a != it.b).collect_vec();
        let pairs = self.matches.iter().flat_map(Match::pairs).count();
        let lone =
            self.grids.map(|run| run.iter().flat_map(Grid::rows).count().saturating_sub(pairs));
        if lone != [0, 0] {
            let [a, b] = lone.map(|count| count.to_string());
            differences.push(Difference { what: "Rows that the other lacks".into(), a, b });
        }
        differences
    }

    /// The facts of one run, by name.
    fn describe(&self, run: usize) -> Vec<(String, String)> {
        let (manifest, grids) = (self.manifests[run], self.grids[run]);
        let (parts, rows) = (|| manifest.parts.iter(), || grids.iter().flat_map(Grid::rows));
        let of_host = |(index, host)| {
            let role = if index == 0 { String::new() } else { host_role(index, 2) + ": " };
            facts(host).into_iter().map(move |(name, value)| (format!("{role}{name}"), value))
        };
        let time = |part: &Part| humantime::format_duration(part.effort.time).to_string();
        let versions = rows().filter_map(|row| {
            Some((format!("Version of {}", row.label()), row.version()?.to_owned()))
        });
        let matched = self.matches.iter().flat_map(Match::pairs).map(|pair| pair[run].cell);
        let routes = matched.filter(|cell| cell.traffic().is_some()).map(|cell| match cell.route {
            Route::Wire => "the wire",
            Route::OwnCores => "sockets on separate cores",
            Route::SharedCores => "sockets on shared cores",
        });
        let plan = [
            ("Build", manifest.build.to_string()),
            ("Experiments", parts().map(|part| &part.experiment).unique().join(", ")),
            ("Contenders", rows().map(Row::label).unique().join(", ")),
            ("Baselines", grids.iter().map(Grid::baseline_label).unique().join(", ")),
            ("Routes", routes.unique().join(", ")),
            ("Time per contender and cell", parts().map(time).unique().join(", ")),
        ];
        let all = plan.map(|(name, value)| (name.to_owned(), value)).into_iter();
        all.chain(manifest.hosts.iter().enumerate().flat_map(of_host)).chain(versions).collect()
    }

    /// One for each contender and cell that both runs have. An unknown value is null.
    pub fn json_rows(&self) -> Vec<Map<String, Value>> {
        let of_pair = |cell: &Match, pair: [&Row; 2]| {
            let words = [
                ("cell", &*cell.first.place()),
                ("backend", pair[0].label()),
                ("outcome_a", pair[0].state.word()),
                ("outcome_b", pair[1].state.word()),
            ]
            .map(|(key, word)| (key.to_owned(), word.into()));
            let changes = Aspect::VARIANTS.iter().flat_map(|&aspect| {
                let change = change(pair, aspect);
                let (low, high) = change.and_then(|it| it.interval).unzip();
                [("", change.map(|it| it.value)), ("_low", low), ("_high", high)]
                    .map(|(end, value)| (format!("{aspect}_change{end}"), value.into()))
            });
            words.into_iter().chain(changes).collect()
        };
        self.matches.iter().flat_map(|it| it.pairs().map(move |pair| of_pair(it, pair))).collect()
    }
}

fn table(cell: &Match) -> Table {
    // At a fixed rate throughput is given, and the tail is what moves.
    let has_tail = cell.pairs().any(|pair| gate::aspects(pair[0]).contains(&Aspect::P99));
    let (other, title) = match has_tail {
        true => (Aspect::P99, "p99's change"),
        false => (Aspect::Throughput, "Throughput's change"),
    };
    let of_pair = |pair: [&Row; 2]| {
        let in_each_run = |metric: Metric, show: fn(f64) -> String| {
            let shown = pair.map(|row| match metric.value(row) {
                _ if !row.is_measured() => row.state.word().into(),
                Some(value) if !row.is_baseline || metric == Metric::Cpu => show(value),
                _ => String::new(),
            });
            if shown.concat().is_empty() { String::new() } else { shown.join(" → ") }
        };
        let change =
            |aspect| change(pair, aspect).map_or(String::new(), |it| Unit::Ratio.show_estimate(it));
        vec![
            pair[0].label().into(),
            in_each_run(Metric::Cpu, units::micros),
            in_each_run(Metric::CpuRatio, |ratio| units::fixed(ratio) + "×"),
            change(Aspect::Cpu),
            change(other),
        ]
    };
    let header = ["Contender", "CPU per echo", "CPU ratio", "Its change", title];
    Table { figures: 1..5, ..Table::of_text(&header, cell.pairs().map(of_pair).collect()) }
}

fn draw(matches: &[Match], first: &Manifest) -> Vec<Picture> {
    let colours = Colours::of(&first.parts);
    let value = |pair: [&Row; 2]| {
        let (name, change) = (pair[0].label(), change(pair, Aspect::Cpu)?);
        let colour = colours.get(name);
        Some(figures::Value {
            name: name.into(),
            colour,
            estimate: Ok(change),
            remark: String::new(),
        })
    };
    let panel = |cell: &Match| Panel {
        title: cell.first.place(),
        items: cell.pairs().filter_map(value).collect(),
    };
    let panels = matches.iter().map(panel).filter(|panel| !panel.items.is_empty()).collect_vec();
    let picture = |(panels, number)| {
        let caption = Caption {
            title: "Change in CPU per echo against the baseline, from run A to run B".into(),
            notes: vec!["Whiskers are 95% confidence intervals.".into()],
            footer: format!("Run A: {}", figures::machine(first)),
            ..Caption::default()
        };
        let file = format!("compare-{number}");
        figures::bar_chart(file, caption, "B over A (less is cheaper)", Unit::Ratio, panels)
    };
    panels.chunks(MOST_PANELS).zip(1..).map(picture).collect()
}
