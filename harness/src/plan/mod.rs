//! Turns experiment names, files and flags into parts and cells, and sizes them to the hosts.

pub mod builtin;
pub mod capacity;
pub mod cells;
pub mod contender;
pub mod file;
pub mod pacing;
pub mod settings;
mod site;
pub mod values;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use muxbench_backends::{SlowPolicy, Topology};

use crate::record::{Cell, Contender, Effort, Figure, Kind, Part, scrub};
use settings::{Settings, one};
pub use site::Site;
use values::{Time, canonical, unknown};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_RUN: Duration = Duration::from_secs(7 * 24 * 3600);

/// A part before its axes are crossed.
pub struct Draft {
    experiment: String,
    name: String,
    /// The built-in that it starts from, if any, and that one's settings.
    origin: Option<(String, Settings)>,
    /// What was set on top.
    changes: Settings,
}

/// With no names, the flags make an experiment of their own, or else tune `quick`.
pub fn drafts(names: &[String], flags: &Settings) -> Result<Vec<Draft>> {
    let mut drafts = match names {
        [] if flags.describe_a_workload() => return ad_hoc(flags),
        [] => of_builtin("quick")?,
        names => names.iter().map(|name| of_name(name)).flatten_ok().try_collect()?,
    };
    for draft in &mut drafts {
        draft.changes = flags.or(&draft.changes);
    }
    Ok(drafts)
}

pub fn ad_hoc(flags: &Settings) -> Result<Vec<Draft>> {
    split("ad-hoc", flags)
}

fn of_name(name: &str) -> Result<Vec<Draft>> {
    let path = Path::new(name);
    let is_builtin = builtin::find(name.split('/').next().unwrap_or(name)).is_ok();
    if path.extension().is_none() && (is_builtin || !path.exists() && !name.contains('/')) {
        return of_builtin(name);
    }
    let settings = file::read(path)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    split(settings.name.as_deref().unwrap_or(&stem), &settings).with_context(|| name.to_owned())
}

/// `experiment`, or `experiment/part`.
fn of_builtin(reference: &str) -> Result<Vec<Draft>> {
    let (experiment, part) = reference.split_once('/').unwrap_or((reference, ""));
    let (experiment, text) = builtin::find(experiment)?;
    let mut drafts = split(experiment, &file::parse(text)?)?;
    for draft in drafts.iter_mut().filter(|draft| draft.origin.is_none()) {
        let title = [experiment, &draft.name].join("/").trim_end_matches('/').to_owned();
        draft.origin = Some((title, std::mem::take(&mut draft.changes)));
    }
    if !part.is_empty() {
        let names = drafts.iter().map(|draft| draft.name.clone()).collect_vec();
        drafts.retain(|draft| draft.name == canonical(part));
        ensure!(!drafts.is_empty(), unknown(&format!("part of {experiment}"), part, &names));
    }
    Ok(drafts)
}

/// A file's parts, each inheriting what it does not set.
fn split(experiment: &str, file: &Settings) -> Result<Vec<Draft>> {
    let common = Settings { name: None, part: None, ..file.clone() };
    let parts = file.part.clone().unwrap_or(vec![Settings::default()]);
    ensure!(!parts.is_empty(), "its list of parts is empty");
    let mut drafts = Vec::new();
    for (part, number) in parts.iter().zip(1..) {
        ensure!(part.part.is_none(), "a part cannot have parts of its own");
        let mut changes = part.or(&common);
        let Some(reference) = changes.from.clone() else {
            let number = if parts.len() > 1 { number.to_string() } else { String::new() };
            let name = part.name.clone().unwrap_or(number);
            drafts.push(Draft { experiment: experiment.into(), name, origin: None, changes });
            continue;
        };
        // A suite's own question is not that of the experiments in it.
        if file.part.is_some() {
            (changes.question, changes.note) = (part.question.clone(), part.note.clone());
        }
        for draft in of_builtin(&reference)? {
            let name = part.name.clone().unwrap_or(draft.name.clone());
            drafts.push(Draft { name, changes: changes.or(&draft.changes), ..draft });
        }
    }
    Ok(drafts)
}

/// `common_flags` end the command that repeats each part.
pub fn resolve(drafts: &[Draft], site: &Site, common_flags: &[String]) -> Result<Vec<Part>> {
    let (mut parts, mut cells) = (Vec::new(), 0);
    for draft in drafts {
        let part = draft.resolve(site, common_flags).with_context(|| draft.experiment.clone())?;
        cells += part.cells.len();
        ensure!(cells <= cells::MOST_CELLS, "the plan has more than {} cells", cells::MOST_CELLS);
        parts.push(part);
    }
    let seconds = |part: &Part| -> f64 {
        let each = part.cells.iter().map(|cell| expected(part, cell, site).as_secs_f64());
        each.sum()
    };
    let days = parts.iter().map(seconds).sum::<f64>() / 86_400.0;
    ensure!(
        days * 86_400.0 <= LONGEST_RUN.as_secs_f64(),
        "the plan would take about {days:.1} days, and the limit is 7; cut its axes or its time"
    );
    Ok(parts)
}

/// A guess at a cell's wall time.
pub fn expected(part: &Part, cell: &Cell, site: &Site) -> Duration {
    let fitting = part.contenders.iter().filter(|it| capacity::fit(&it.kind, cell, site).is_ok());
    let each = fitting.map(|it| pacing::expected(cell, &part.effort, &it.kind));
    each.fold(Duration::ZERO, Duration::saturating_add)
}

impl Draft {
    fn resolve(&self, site: &Site, common_flags: &[String]) -> Result<Part> {
        let base = self.origin.as_ref().map(|origin| origin.1.clone()).unwrap_or_default();
        let mut settings = self.changes.or(&base);
        if self.changes.backends.is_some() {
            settings.baseline.clone_from(&self.changes.baseline);
        }
        let (contenders, baseline) = contender::resolve(&settings)?;
        let rings = matches!(contenders[0].kind, Kind::HandOff(_));
        ensure!(
            rings
                || base.tasks.is_some()
                || settings.tasks.is_none() && settings.working_set.is_none(),
            "tasks and working sets need hand-offs as backends, such as futex-threads"
        );
        ensure!(
            !rings
                || self.origin.is_some()
                || settings.connections.is_none()
                    && settings.rate.is_none()
                    && settings.size.is_none(),
            "hand-offs have tasks and working sets, and no connections, size or rate"
        );
        let cells = cells::expand(&settings, rings, site)?;
        contenders.iter().try_for_each(|contender| refuse_nonsense(contender, &cells))?;

        let origin = self.origin.iter().map(|origin| origin.0.clone());
        let words = ["muxbench".into(), "run".into()].into_iter().chain(origin);
        let flags = match self.changes.flags() {
            none if none.is_empty() && self.origin.is_none() => vec!["--connections=100".into()],
            flags => flags,
        };
        let words = words.chain(flags).chain(common_flags.iter().cloned());
        let time = |setting, default| one(setting).map_or(default, |Time(time)| time);
        let prose =
            |text: &Option<String>| text.iter().flat_map(|it| it.split_whitespace()).join(" ");
        Ok(Part {
            experiment: prose(&Some(self.experiment.clone())),
            name: prose(&Some(self.name.clone())),
            question: prose(&settings.question),
            note: prose(&settings.note),
            command: contender::shell_words(&words.map(|word| private(&word)).collect_vec()),
            contenders,
            baseline,
            effort: Effort {
                time: time(&settings.time, Duration::from_secs(1)),
                launches: one(&settings.launches).map(|launches| launches.0),
                slice: one(&settings.slice).map(|slice| slice.0),
                precision: one(&settings.precision).map(|percent| percent.0 / 100.0),
                max_time: time(&settings.max_time, Duration::from_secs(60)),
                timeout: time(&settings.timeout, DEFAULT_TIMEOUT),
            },
            figures: match one(&settings.figures) {
                Some(figures) => figures.0.iter().map(|word| word.0).collect(),
                None => usual_figures(&cells[0]).to_vec(),
            },
            against: one(&settings.against).map(|word| word.0),
            p99_target: time(&settings.p99_target, Duration::from_millis(1)),
            cells,
        })
    }
}

/// Of a command's words, only an external server's can name the account.
fn private(word: &str) -> String {
    match word.split_once('=').filter(|_| word.contains("{port}")) {
        Some((name, command)) => format!("{name}={}", scrub(command)),
        None => word.into(),
    }
}

/// The parts as a run folder may show them.
pub fn shareable(parts: &[Part]) -> Vec<Part> {
    let mut parts = parts.to_vec();
    for contender in parts.iter_mut().flat_map(|part| &mut part.contenders) {
        if let Kind::External(external) = &mut contender.kind {
            external.command.iter_mut().chain(&mut external.version).for_each(|it| *it = scrub(it));
        }
    }
    parts
}

/// Options that suit only some cells are skipped in the others; those that suit none are an error.
fn refuse_nonsense(contender: &Contender, cells: &[Cell]) -> Result<()> {
    let Kind::Backend { topology, policy, .. } = contender.kind else { return Ok(()) };
    if policy != SlowPolicy::Inline && cells[0].slow().is_none() {
        bail!("{} has a policy for slow requests, but no slow cost is set", contender.label);
    }
    let has_options = topology != Topology::Single || policy != SlowPolicy::Inline;
    let checks = cells.iter().filter_map(Cell::traffic);
    let mut checks = checks.map(|traffic| capacity::check_options(&contender.kind, traffic));
    match checks.next() {
        Some(Err(reason)) if has_options && checks.all(|check| check.is_err()) => {
            Err(anyhow!(reason))
        }
        _ => Ok(()),
    }
}

fn usual_figures(cell: &Cell) -> &'static [Figure] {
    match cell.traffic() {
        None => &[Figure::SwitchCost],
        Some(traffic) if traffic.slow.is_some() => &[Figure::P99, Figure::Timeline],
        Some(traffic) if traffic.rate_per_s.is_some() => &[Figure::P99, Figure::Percentiles],
        Some(_) => &[Figure::Throughput, Figure::Cpu, Figure::CpuRatio],
    }
}
