//! Sets two runs side by side. Absolute figures drift between runs, so what is compared is each
//! contender's ratio to the baseline of its own run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::figures::{self, Caption, Colours, MOST_PANELS, Panel, Picture, Value};
use super::host::{facts, host_role};
use super::render::plain;
use super::table::{Table, wrapped};
use crate::analysis::Flag;
use crate::analysis::series::{Reading, cpu_us_per_echo, echoes_per_s};
use crate::analysis::stats::{Estimate, geometric_mean, quotient};
use crate::analysis::{Grid, Row};
use crate::analysis::{Metric, Unit};
use crate::output::{self, Derived};
use crate::record::Record;
use crate::units;

pub struct Comparison {
    pub terminal: String,
    /// The rows that are worse by more than the threshold.
    pub regressions: Vec<String>,
}

/// One contender in one cell, in both runs.
struct Pair<'a> {
    place: String,
    rows: [&'a Row<'a>; 2],
    /// The row of the first run's baseline, in each run.
    baselines: [Option<&'a Row<'a>>; 2],
}

impl Pair<'_> {
    fn samples(&self, run: usize, reading: Reading) -> Option<Vec<f64>> {
        let baseline = self.baselines[run].filter(|_| !self.rows[0].is_baseline)?;
        Some(self.rows[run].series.ratios(baseline.series, reading))
            .filter(|_| baseline.is_measured())
    }

    /// The second run's ratio over the first's.
    fn change(&self, reading: Reading) -> Option<Estimate> {
        quotient(&self.samples(1, reading)?, &self.samples(0, reading)?)
    }

    fn regression(&self, threshold: f64) -> Option<String> {
        let involved = self.rows.into_iter().chain(self.baselines.into_iter().flatten());
        let by_cpu_alone = { involved }.any(|row| row.has(Flag::ClientBound));
        let costlier = self.change(cpu_us_per_echo).filter(|it| it.is_above(1.0 + threshold));
        let slower = self
            .change(echoes_per_s)
            .filter(|it| !by_cpu_alone && it.is_below(1.0 / (1.0 + threshold)));
        let how = match (costlier, slower) {
            _ if self.rows[1].state.word() == "failed" && self.rows[0].is_measured() => {
                "failed".into()
            }
            _ if self.rows[1].has(Flag::Unanswered) && !self.rows[0].has(Flag::Unanswered) => {
                "it left requests unanswered".into()
            }
            (Some(change), _) => {
                format!("its CPU ratio changed by {}", Unit::Ratio.show_estimate(change))
            }
            (_, Some(change)) => {
                format!("its throughput ratio changed by {}", Unit::Ratio.show_estimate(change))
            }
            (None, None) => return None,
        };
        Some(format!("{}, {}: {how}", self.place, self.rows[0].label()))
    }

    fn cells(&self) -> Vec<String> {
        let each_run = |show: &dyn Fn(usize) -> Option<String>| {
            let shown = [0, 1].map(|run| {
                show(run).unwrap_or(
                    if self.rows[run].is_measured() { "" } else { self.rows[run].state.word() }
                        .into(),
                )
            });
            if shown.concat().is_empty() { String::new() } else { shown.join(" → ") }
        };
        let change = |reading| {
            self.change(reading).map_or(String::new(), |it| Unit::Ratio.show_estimate(it))
        };
        vec![
            self.rows[0].label().into(),
            each_run(&|run| Metric::Cpu.value(self.rows[run]).map(|it| Unit::Micros.show(it))),
            each_run(&|run| {
                Some(
                    units::fixed(geometric_mean(&self.samples(run, cpu_us_per_echo)?)?.value) + "×",
                )
            }),
            change(cpu_us_per_echo),
            change(echoes_per_s),
        ]
    }
}

/// A cell is matched in a part of the same title if there is one, and else in any.
fn pair_up<'a>(first: &'a [Grid], second: &'a [Grid]) -> Vec<Pair<'a>> {
    let reached = second.iter().flat_map(|grid| &grid.cells).filter(|rows| !rows.is_empty());
    let by_cell: HashMap<_, Vec<&Vec<Row>>> =
        reached.into_group_map_by(|rows| rows[0].cell.point.key());
    let mut pairs = Vec::new();
    for (grid, (cell, rows)) in
        first.iter().flat_map(|grid| grid.cells.iter().enumerate().map(move |it| (grid, it)))
    {
        let Some(candidates) = rows.first().and_then(|row| by_cell.get(&row.cell.point.key()))
        else {
            continue;
        };
        let title = grid.part.title();
        let others =
            candidates.iter().find(|it| it[0].part.title() == title).unwrap_or(&candidates[0]);
        let other = |label: &str| others.iter().find(|row| row.label() == label);
        let baselines = [Some(&rows[grid.part.baseline]), other(grid.baseline_label())];
        let place = format!("{title} at {}", grid.layout.label(cell));
        pairs.extend(rows.iter().filter_map(|row| {
            Some(Pair { place: place.clone(), rows: [row, other(row.label())?], baselines })
        }));
    }
    pairs
}

fn differences(records: [&Record; 2], grids: [&[Grid]; 2], pairs: &[Pair]) -> Table {
    let describe = |run: usize| {
        let (manifest, rows) = (&records[run].manifest, || grids[run].iter().flat_map(Grid::rows));
        let of_host = |(index, host)| {
            let role = if index == 0 { String::new() } else { host_role(index, 2) + ": " };
            facts(host).into_iter().map(move |(name, value)| (format!("{role}{name}"), value))
        };
        let parts = || manifest.parts.iter();
        let time =
            |part: &crate::record::Part| humantime::format_duration(part.effort.time).to_string();
        let versions = rows().filter_map(|row| {
            Some((format!("Version of {}", row.label()), row.version()?.to_owned()))
        });
        let plan = [
            ("Build", manifest.build.to_string()),
            ("Experiments", parts().map(|part| &part.experiment).unique().join(", ")),
            ("Contenders", rows().map(Row::label).unique().join(", ")),
            ("Baselines", grids[run].iter().map(Grid::baseline_label).unique().join(", ")),
            ("Time per contender and cell", parts().map(time).unique().join(", ")),
        ];
        let all = plan.map(|(name, value)| (name.to_owned(), value)).into_iter();
        all.chain(manifest.hosts.iter().enumerate().flat_map(of_host)).chain(versions).collect_vec()
    };
    let sides = [describe(0), describe(1)];
    let value = |run: usize, name| {
        sides[run].iter().find(|it| it.0 == name).map_or("none".into(), |it| it.1.clone())
    };
    let names = sides.iter().flatten().map(|it| it.0.as_str()).unique();
    let mut rows = names
        .map(|name| vec![name.into(), value(0, name), value(1, name)])
        .filter(|it| it[1] != it[2])
        .collect_vec();
    let unmatched =
        grids.map(|run| run.iter().flat_map(Grid::rows).count().saturating_sub(pairs.len()));
    if unmatched != [0, 0] {
        rows.push(
            ["Rows that the other lacks".into()]
                .into_iter()
                .chain(unmatched.map(|it| it.to_string()))
                .collect(),
        );
    }
    Table::of_text(&["What differs", "A", "B"], rows)
}

fn draw(pairs: &[Pair], first: &Record) -> Vec<Picture> {
    let colours = Colours::of(&first.manifest.parts);
    let value = |pair: &Pair| {
        let (name, change) = (pair.rows[0].label(), pair.change(cpu_us_per_echo)?);
        let colour = colours.get(name);
        Some(Value { name: name.into(), colour, estimate: Ok(change), remark: String::new() })
    };
    let panel = |pairs: &[Pair]| Panel {
        title: pairs[0].place.clone(),
        items: pairs.iter().filter_map(value).collect(),
    };
    let panels = pairs.chunk_by(|a, b| a.place == b.place).map(panel);
    let panels = panels.filter(|panel| !panel.items.is_empty()).collect_vec();
    let picture = |(panels, number)| {
        let caption = Caption {
            title: "Change in CPU per echo against the baseline, from run A to run B".into(),
            notes: vec!["Whiskers are 95% confidence intervals.".into()],
            footer: format!("Run A: {}", figures::machine(&first.manifest)),
            ..Caption::default()
        };
        let file = format!("compare-{number}");
        figures::bar_chart(file, caption, "B over A (less is cheaper)", Unit::Ratio, panels)
    };
    panels.chunks(MOST_PANELS).zip(1..).map(picture).collect()
}

/// Writes `compare.md` and the figures into `folder`. `threshold` is a fraction.
pub fn write(
    first: &Record,
    second: &Record,
    threshold: Option<f64>,
    folder: &Path,
) -> Result<Comparison> {
    let grids = [Grid::all(first)?, Grid::all(second)?];
    let pairs = pair_up(&grids[0], &grids[1]);
    ensure!(!pairs.is_empty(), "the two runs have no contender and cell in common");
    let testable = pairs
        .iter()
        .filter_map(|pair| pair.change(cpu_us_per_echo))
        .any(|it| it.interval.is_some());
    let regressions = pairs.iter().filter_map(|pair| pair.regression(threshold?)).collect_vec();
    ensure!(
        testable || threshold.is_none() || !regressions.is_empty(),
        "a threshold needs a contender and its baseline in both runs, with two launches or more"
    );
    let differences = differences([first, second], [&grids[0], &grids[1]], &pairs);
    let intro = "Each pair is A → B. Ratios are to the baseline within a run, and a change is B's ratio over A's.";
    let mut terminal = vec![wrapped(intro, "")];
    let mut markdown = vec!["# Comparison of two runs".into(), intro.to_owned()];
    if differences.rows.is_empty() {
        terminal.push("The hosts, builds and plans are the same.".into());
        markdown.push(terminal[1].clone());
    } else {
        terminal.push(differences.for_terminal());
        markdown.push(differences.to_markdown());
    }
    let mut files = Vec::new();
    for picture in draw(&pairs, first) {
        files.extend(picture.files("")?);
        markdown.push(format!("![{}]({}.svg)", picture.title, picture.file));
    }
    for group in pairs.chunk_by(|a, b| a.place == b.place) {
        let header =
            ["Contender", "CPU per echo", "CPU ratio", "Its change", "Throughput's change"];
        let table = Table {
            figures: 1..5,
            ..Table::of_text(&header, group.iter().map(Pair::cells).collect())
        };
        let flags = group
            .iter()
            .flat_map(|pair| pair.rows)
            .flat_map(Row::flags)
            .sorted()
            .dedup()
            .join(", ");
        let heading =
            group[0].place.clone() + &if flags.is_empty() { flags } else { format!(" ({flags})") };
        terminal.push(format!("{}\n{}", wrapped(&heading, ""), table.for_terminal()));
        markdown.extend([format!("## {}", plain(&heading)), table.to_markdown()]);
    }
    files.push(Derived::new("compare.md", markdown.join("\n\n") + "\n"));
    output::write(folder, &files)?;
    Ok(Comparison { terminal: terminal.join("\n\n"), regressions })
}
