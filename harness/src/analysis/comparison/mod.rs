//! Two runs side by side, A and B. Absolute figures drift between runs, so what is compared is each
//! contender's ratio to the baseline of its own run.

mod agreement;

use itertools::Itertools;

pub use agreement::{Agreement, confirm};

use super::flags::Flag;
use super::gate::{self, Decision};
use super::grid::Grid;
use super::metric::Metric;
use super::row::Row;
use super::series::State;
use super::stats::{Estimate, quotient};
use super::unit::Unit;
use super::verdict::{Aspect, NoVerdict, Verdict};
use crate::record::{Kind, Manifest};
use crate::workload::{Cell, Point};

/// An interval covers one run's launches, and not what changes between runs, such as where the
/// hypervisor puts the cores. This is the factor by which that alone can move a ratio near 1.
const DRIFT: f64 = 1.1;
/// The more a contender differs from the baseline, the less their drifts cancel: a ratio of R can
/// move by a further R to this power.
const DRIFT_POWER: f64 = 0.25;
/// The same factor for a ratio of tails, which a few stalls decide.
const TAIL_DRIFT: f64 = 4.0;
/// A baseline whose own figures move by more than this share is no yardstick.
const MOST_BASELINE_MOVE: f64 = 1.0;

/// One cell of one run.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    manifest: &'a Manifest,
    grid: &'a Grid<'a>,
    cell: usize,
}

/// A cell of run A, and the same workload in run B if that planned it.
pub struct Match<'a> {
    pub first: Side<'a>,
    pub second: Option<Side<'a>>,
}

impl<'a> Side<'a> {
    fn all(manifest: &'a Manifest, grids: &'a [Grid]) -> Vec<Self> {
        let of_grid = |grid: &'a Grid| (0..grid.cells.len()).map(move |cell| (grid, cell));
        grids.iter().flat_map(of_grid).map(|(grid, cell)| Self { manifest, grid, cell }).collect()
    }

    /// None if the cell was never reached.
    pub fn rows(self) -> &'a [Row<'a>] {
        &self.grid.cells[self.cell]
    }

    pub fn row(self, label: &str) -> Option<&'a Row<'a>> {
        self.rows().iter().find(|row| row.label() == label)
    }

    pub fn place(self) -> String {
        format!("{} at {}", self.grid.part.title(), self.grid.layout.label(self.cell))
    }

    fn point(self) -> Point {
        self.grid.part.cells[self.cell]
    }

    /// A ring's placement is what it measures, and no route.
    fn point_without_route(self) -> Point {
        match self.point() {
            ring if ring.tasks.is_some() => ring,
            point => Point { network: None, placement: None, generators: None, ..point },
        }
    }
}

/// Gives B's parts the baselines of A's, where they have those contenders.
pub fn align_baselines(first: &Manifest, second: &mut Manifest) {
    for part in &mut second.parts {
        let alike = first.parts.iter().find(|it| it.title() == part.title());
        let label = alike.map(|it| &it.contenders[it.baseline].label);
        let position = part.contenders.iter().position(|it| Some(&it.label) == label);
        part.baseline = position.unwrap_or(part.baseline);
    }
}

impl<'a> Match<'a> {
    /// A cell is matched in a part of the same title if there is one, and on the same route if there
    /// is one.
    pub fn all(manifests: [&'a Manifest; 2], grids: [&'a [Grid]; 2]) -> Vec<Self> {
        let [firsts, seconds] = [0, 1].map(|run| Side::all(manifests[run], grids[run]));
        let by_workload = |sides: Vec<Side<'a>>| {
            sides.into_iter().into_group_map_by(|side| side.point_without_route().key())
        };
        let (own, others) = (by_workload(firsts.clone()), by_workload(seconds));
        let matched = |first: Side<'a>| {
            let workload = first.point_without_route().key();
            let is_exact = |a: Side, b: Side| a.point().key() == b.point().key();
            // Where A sets routes side by side, each has only its like.
            let is_free = |second: Side| {
                let mut rivals = own[&workload].iter().filter(|it| it.grid.part == first.grid.part);
                is_exact(first, second) || !rivals.any(|&rival| is_exact(rival, second))
            };
            let candidates = others.get(&workload).into_iter().flatten().copied();
            let second = candidates.filter(|&it| is_free(it)).min_by_key(|&it| {
                (it.grid.part.title() != first.grid.part.title(), !is_exact(first, it))
            });
            Self { first, second }
        };
        firsts.into_iter().map(matched).collect()
    }

    /// Each contender that both runs have.
    pub fn pairs(&self) -> impl Iterator<Item = [&'a Row<'a>; 2]> {
        self.first.rows().iter().filter_map(|row| Some([row, self.second?.row(row.label())?]))
    }

    /// Whether B is worse than A by more than `margin`, a fraction. Each decision names its place.
    pub fn decide(&self, margin: f64) -> Vec<Decision> {
        let (place, first) = (self.first.place(), self.first);
        let failed = |reason: &str| vec![Decision::Failed(format!("{place}: {reason}"))];
        let second = match self.second {
            _ if !first.grid.is_whole(first.cell) => return failed("run A ended first"),
            Some(it) if !it.grid.is_whole(it.cell) => return failed("run B ended first"),
            Some(second) => second,
            None if first.rows().iter().any(Row::is_measured) => return failed("B lacks it"),
            None => return Vec::new(),
        };
        let obstacle = obstacle(first, second);
        let of_row = |label: &str| {
            let (before, after) = (first.row(label), second.row(label));
            let decision = match (loss(before, after), before.zip(after)) {
                (Some(loss), _) => Decision::Failed(loss),
                (_, Some((a, b))) if obstacle.is_none() && !a.is_baseline && b.is_measured() => {
                    judge([a, b], [first, second], margin)
                }
                _ => Decision::Passed,
            };
            decision.about(&format!("{place}, {label}"))
        };
        let labels = first.rows().iter().chain(second.rows()).map(Row::label).unique();
        let mut decisions = labels.map(of_row).collect_vec();
        let has_figures = first.rows().iter().any(Row::is_measured);
        decisions.extend(
            obstacle.filter(|_| has_figures).map(|it| Decision::Undecided(it).about(&place)),
        );
        decisions
    }
}

/// B's ratio to its baseline over A's. Nothing for the baseline, or if the two runs' differ.
pub fn change(rows: [&Row; 2], aspect: Aspect) -> Option<Estimate> {
    moved(rows, aspect.metric(&rows[0].cell.workload)).filter(|_| is_comparable(rows))
}

fn is_comparable(rows: [&Row; 2]) -> bool {
    let [a, b] = rows.map(|row| &row.part.contenders[row.part.baseline].label);
    !rows[0].is_baseline && a == b
}

fn moved([first, second]: [&Row; 2], metric: Metric) -> Option<Estimate> {
    quotient(metric.of(second)?, metric.of(first)?)
}

/// What went wrong with a contender in B, whatever its figures.
fn loss(before: Option<&Row>, after: Option<&Row>) -> Option<String> {
    let was_measured = before.is_some_and(Row::is_measured);
    let Some(after) = after else { return was_measured.then(|| "B lacks it".into()) };
    match after.state {
        State::Failed(reason) => Some(format!("failed: {reason}")),
        State::Skipped(reason) if was_measured => Some(format!("skipped: {reason}")),
        _ if after.has(Flag::Unanswered) && !before.is_some_and(|it| it.has(Flag::Unanswered)) => {
            Some("it left requests unanswered".into())
        }
        _ => None,
    }
}

/// Why no ratio in a cell can be judged: the baseline must have stayed what it was.
fn obstacle(first: Side, second: Side) -> Option<String> {
    let [a, b] = [first, second].map(|side| &side.rows()[side.grid.part.baseline]);
    let route = |cell: Cell| (cell.route, cell.point.generators);
    let machines = |side: Side| {
        side.manifest.hosts.iter().map(|it| (it.cpu_model.clone(), it.kernel.clone())).collect_vec()
    };
    let is_external = matches!(a.contender.kind, Kind::External(_));
    let has_moved = |metric| {
        let verdict = moved([a, b], metric).map(|it| Verdict::of(it, MOST_BASELINE_MOVE));
        matches!(verdict, Some(Verdict::Better | Verdict::Worse))
    };
    let obstacles = [
        (route(a.cell) != route(b.cell), "the routes differ"),
        (machines(first) != machines(second), "the processors or kernels differ"),
        (a.label() != b.label(), "the baselines differ"),
        (first.rows().len() == 1, "there is no contender beside the baseline"),
        (!a.is_measured() || !b.is_measured(), "the baseline was not measured in both runs"),
        (a.has(Flag::Disturbed) || b.has(Flag::Disturbed), "other programs disturbed the baseline"),
        (
            !is_external && first.manifest.build != second.manifest.build,
            "the baseline is part of muxbench, whose builds differ",
        ),
        (
            is_external && (a.version().is_none() || a.version() != b.version()),
            "the baseline is an external server, and no `version` shows that it stayed the same",
        ),
        (
            [Metric::Throughput, Metric::Cpu].into_iter().any(has_moved),
            "the baseline's own speed changed more than twofold",
        ),
    ];
    obstacles.into_iter().find(|obstacle| obstacle.0).map(|obstacle| obstacle.1.into())
}

fn judge(rows: [&Row; 2], sides: [Side; 2], margin: f64) -> Decision {
    if !rows[0].is_measured() {
        return Decision::Undecided("it was not measured in A".into());
    } else if rows[0].contender.kind.conversation() != rows[1].contender.kind.conversation() {
        return Decision::Undecided("its requests differ".into());
    } else if rows.iter().any(|row| row.has(Flag::Disturbed)) {
        return Decision::Undecided("other programs disturbed it".into());
    }
    let of_aspect = |aspect: Aspect| {
        let (change, before) = (change(rows, aspect), aspect.cost(rows[0]));
        let Some((change, before)) = change.zip(before) else {
            return match aspect {
                Aspect::P99 => Decision::Passed,
                _ => Decision::Undecided(format!("its {aspect} ratio is unknown")),
            };
        };
        let cost = if aspect == Aspect::Throughput { change.map(f64::recip) } else { change };
        let drift = if aspect == Aspect::P99 { TAIL_DRIFT } else { DRIFT }
            * before.value.max(before.value.recip()).powf(DRIFT_POWER);
        let is_held_back = |run: usize| {
            rows[run].verdict_at(aspect, sides[run].rows(), margin) == Err(NoVerdict::ClientBound)
        };
        // Format 1 has no interval for a tail, and the allowance for drift is far wider than one.
        let assumed = (aspect == Aspect::P99).then_some((cost.value, cost.value));
        let interval = cost.interval.or(assumed).map(|(low, high)| (low / drift, high * drift));
        match Verdict::of(Estimate { interval, ..cost }, margin) {
            Verdict::Worse if aspect != Aspect::P99 || !is_held_back(1) => Decision::Failed(
                format!("its {aspect} ratio changed by {}", Unit::Ratio.show_estimate(change)),
            ),
            _ if aspect == Aspect::P99 => Decision::Passed,
            _ if interval.is_none() => Decision::Undecided("it needs two launches or more".into()),
            _ if is_held_back(0) || is_held_back(1) => {
                Decision::Undecided(format!("its {aspect} has no verdict: {}", Flag::ClientBound))
            }
            _ => Decision::Passed,
        }
    };
    gate::aspects(rows[0]).map(of_aspect).max().unwrap_or(Decision::Passed)
}

#[cfg(test)]
mod tests;
