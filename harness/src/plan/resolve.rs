//! Turns drafts into parts: contenders, cells and routes, or what is wrong with the request.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use muxbench_backends::{SlowPolicy, Topology};

use super::contender::{self, Contender, Kind};
use super::draft::Draft;
use super::external::shell_words;
use super::hosts::Hosts;
use super::part::Part;
use super::settings::{Settings, one};
use super::{capacity, pacing, routes};
use crate::record::{self, Figure, Protocol};
use crate::values::canonical;
use crate::workload::{Axis, Cell, Family, MOST_CELLS, Workload};

const LONGEST_RUN: Duration = Duration::from_secs(7 * 24 * 3600);

/// `common_flags` end the command that repeats each part.
pub fn resolve(drafts: &[Draft], hosts: &Hosts, common_flags: &[String]) -> Result<Vec<Part>> {
    let (mut parts, mut cells) = (Vec::new(), 0);
    for draft in drafts {
        let part =
            resolve_part(draft, hosts, common_flags).with_context(|| draft.experiment.clone())?;
        cells += part.cells.len();
        ensure!(cells <= MOST_CELLS, "the plan has more than {MOST_CELLS} cells");
        parts.push(part);
    }
    for draft in drafts {
        refuse_idle_settings(&draft.changes, &parts)?;
    }
    let each_cell =
        parts.iter().flat_map(|part| (0..part.cells.len()).map(|it| part.expected(it, hosts)));
    let seconds: f64 = each_cell.map(|time| time.as_secs_f64()).sum();
    ensure!(
        seconds <= LONGEST_RUN.as_secs_f64(),
        "the plan would take about {:.1} days, and the limit is 7; cut its axes or its time",
        seconds / 86_400.0
    );
    Ok(parts)
}

fn resolve_part(draft: &Draft, hosts: &Hosts, common_flags: &[String]) -> Result<Part> {
    let base = draft.origin.as_ref().map(|origin| origin.1.clone()).unwrap_or_default();
    let mut settings = draft.changes.or(&base);
    if draft.changes.backends.is_some() {
        settings.baseline.clone_from(&draft.changes.baseline);
    } else if has_own_baseline(&draft.changes) {
        let is_ring = |it: &Contender| matches!(it.kind, Kind::HandOff(_));
        settings.backends.take_if(|backends| !backends.value.0.iter().any(is_ring));
    }
    let (contenders, baseline) = contender::resolve(
        one(&settings.backends).map(|list| list.0),
        settings.external.as_deref().unwrap_or_default(),
        &settings.http,
        one(&settings.baseline).as_deref(),
    )?;
    refuse_shared_ports(&contenders)?;
    let family = match contenders[0].kind {
        Kind::HandOff(_) => Family::HandOffs,
        _ => Family::Servers,
    };
    let points = settings.axes.0.cross(family, &hosts.automatic_workers())?;
    let (mut cells, route_note) = routes::choose(&points, &contenders, hosts);
    keep_possible_routes(&mut cells, &draft.changes, hosts)?;
    contenders.iter().try_for_each(|contender| refuse_nonsense(contender, &cells))?;

    // No flag takes an experiment's external servers away, so such a part is spelt out in full.
    let drops_externals = draft.changes.external.as_ref().is_some_and(Vec::is_empty);
    let origin = draft.origin.as_ref().filter(|_| !drops_externals).map(|it| it.0.clone());
    let mut changes = if origin.is_some() { &draft.changes } else { &settings }.clone();
    changes.axes.0.retain(|axis| cells.iter().any(|cell| cell.point.get(axis).is_some()));
    if origin.is_none() && !changes.describe_a_workload() {
        changes.axes.0.set(Axis::Connections, "100").map_err(anyhow::Error::msg)?;
    }
    let words = ["muxbench".into(), "run".into()].into_iter().chain(origin);
    let words = words.chain(changes.flags()).chain(common_flags.iter().cloned());
    let prose = |text: Option<&String>| text.iter().flat_map(|it| it.split_whitespace()).join(" ");
    let effort = settings.effort();
    let has_external = contenders.iter().any(|contender| contender.kind.external().is_some());
    let stored = record::Part {
        experiment: prose(Some(&draft.experiment)),
        name: prose(Some(&draft.name)),
        question: prose(settings.question.as_ref()),
        note: prose(settings.note.as_ref()),
        command: shell_words(&words.collect_vec()),
        contenders: contenders.iter().map(Contender::stored).collect(),
        baseline,
        cells: cells.iter().map(|cell| cell.point).collect(),
        launches: cells.iter().map(|cell| pacing::launches(cell, &effort, has_external)).collect(),
        route_note,
        effort,
        figures: match one(&settings.figures) {
            Some(figures) => figures.0.iter().map(|word| word.0).collect(),
            None => usual_figures(&cells[0].workload).to_vec(),
        },
        against: one(&settings.against).map(|word| word.0),
        p99_target: one(&settings.p99_target).map_or(Duration::from_millis(1), |time| time.0),
    };
    if effort.fail_above.is_some() {
        refuse_blind_gate(&stored)?;
    }
    Ok(Part { stored, contenders, cells })
}

/// Whether the user's own server is the baseline, so that an experiment's backends stay out.
fn has_own_baseline(changes: &Settings) -> bool {
    let baseline = one(&changes.baseline).map(|name| canonical(&name));
    changes.external.iter().flatten().any(|it| Some(canonical(&it.name)) == baseline)
}

/// Of a user's networks and placements, each must be possible in some combination; the impossible
/// combinations go. A built-in experiment's stay, and are skipped with their reason.
fn keep_possible_routes(cells: &mut Vec<Cell>, changes: &Settings, hosts: &Hosts) -> Result<()> {
    let is_possible = |cell: &Cell| routes::check(cell, hosts).is_ok();
    for axis in changes.axes.0.listed().filter(|it| matches!(it, Axis::Network | Axis::Placement)) {
        for alike in cells.iter().into_group_map_by(|cell| cell.point.phrase(axis)).values() {
            if !alike.iter().any(|cell| is_possible(cell)) && alike[0].point.get(axis).is_some() {
                routes::check(alike[0], hosts).map_err(anyhow::Error::msg)?;
            }
        }
        if cells.iter().any(is_possible) {
            cells.retain(is_possible);
        }
    }
    Ok(())
}

/// A setting that changes nothing in any part is a mistake.
fn refuse_idle_settings(changes: &Settings, parts: &[Part]) -> Result<()> {
    let cells = || parts.iter().flat_map(|part| &part.cells);
    let contenders = || parts.iter().flat_map(|part| &part.contenders);
    let protocols = || contenders().map(|it| it.stored().kind.conversation().0);
    let has_external = contenders().any(|it| it.kind.external().is_some());
    for axis in changes.axes.0.listed() {
        let applies = cells().any(|cell| cell.point.get(axis).is_some());
        ensure!(applies, "--{axis} does not apply here: it needs {}", axis.spec().scope.needs());
    }
    let has_target =
        cells().any(|it| !matches!(it.workload, Workload::Closed(_) | Workload::Ring(_)));
    let has_size = protocols().any(|it| !matches!(it, Protocol::Http | Protocol::Fixed));
    let has_backend = contenders().any(|it| matches!(it.kind, Kind::Backend(_)));
    let is_profiled = parts.iter().any(|part| part.profiled_cell().is_some());
    let chases = parts.iter().any(|it| it.stored.effort.is_open_ended());
    for (name, is_set, applies, needs) in [
        ("--warm-up", changes.warm_up.is_some(), has_external, "an --external"),
        ("--start-timeout", changes.start_timeout.is_some(), has_external, "an --external"),
        ("--p99-target", changes.p99_target.is_some(), has_target, "a --rate or --knee"),
        ("--max-time", changes.max_time.is_some(), chases, "--precision or --fail-above"),
        ("--profile", changes.profile == Some(true), is_profiled, "servers under closed-loop load"),
        ("--work", changes.axes.0.work.is_some(), has_backend, "a built-in backend"),
        ("--size", changes.axes.0.size.is_some(), has_size, "a framing without a fixed request"),
        (
            "an HTTP option",
            !changes.http.is_empty(),
            protocols().contains(&Protocol::Http),
            "an --external with :http",
        ),
    ] {
        ensure!(applies || !is_set, "{name} does not apply here: it needs {needs}");
    }
    Ok(())
}

/// Options that suit only some cells are skipped in the others; those that suit none are an error.
fn refuse_nonsense(contender: &Contender, cells: &[Cell]) -> Result<()> {
    let Kind::Backend(backend) = &contender.kind else { return Ok(()) };
    if backend.policy != SlowPolicy::Inline && cells.iter().all(|it| it.workload.slow().is_none()) {
        bail!("{} has a policy for slow requests, but no slow cost is set", contender.label);
    }
    let has_options = backend.topology != Topology::Single || backend.policy != SlowPolicy::Inline;
    let mut checks = cells.iter().map(|cell| capacity::check_options(backend, cell));
    match checks.next() {
        Some(Err(reason)) if has_options && checks.all(|check| check.is_err()) => {
            Err(anyhow!(reason))
        }
        _ => Ok(()),
    }
}

fn refuse_shared_ports(contenders: &[Contender]) -> Result<()> {
    let fixed =
        contenders.iter().filter_map(|it| Some((&it.label, it.kind.external()?.stored.port?)));
    for ((first, port), (second, other)) in fixed.tuple_combinations() {
        ensure!(
            port != other,
            "{first} and {second} both need port {port}, but they run side by side; give one another"
        );
    }
    Ok(())
}

fn refuse_blind_gate(part: &record::Part) -> Result<()> {
    ensure!(part.contenders.len() > 1, "--fail-above needs a contender beside the baseline");
    let baseline = &part.contenders[part.baseline];
    match part.contenders.iter().find(|it| it.kind.conversation() != baseline.kind.conversation()) {
        Some(other) => bail!(
            "--fail-above cannot judge {} against {}, as they get different requests",
            other.label,
            baseline.label
        ),
        None => Ok(()),
    }
}

fn usual_figures(workload: &Workload) -> &'static [Figure] {
    match workload {
        Workload::Closed(_) => &[Figure::Throughput, Figure::Cpu, Figure::CpuRatio],
        Workload::Open(..) => &[Figure::P99, Figure::Percentiles],
        Workload::Knee(..) => &[Figure::Knee],
        Workload::Slow(..) => &[Figure::P99, Figure::Timeline],
        Workload::Ring(_) => &[Figure::SwitchCost],
    }
}
