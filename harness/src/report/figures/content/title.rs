//! A figure's title: the result that its verdicts support, or else what it measures.

use itertools::Itertools;

use super::caveats;
use super::conditions::{Conditions, listed};
use super::subject::Subject;
use crate::analysis::stats::Estimate;
use crate::analysis::{Aspect, Flag, Grid, MARGIN, Metric, Row, Unit, Verdict};
use crate::units;
use crate::workload::Axis;

/// From this factor on, a difference is told as "times" and not in percent, and a rise as "far".
const LARGE: f64 = 2.0;
const MOST_NAMES: usize = 3;

pub fn of(grid: &Grid, cells: &[usize], subject: &Subject) -> String {
    let shown = Shown { grid, cells, subject, conditions: Conditions::of(grid, cells) };
    let result = match subject.aspect {
        Some(aspect) => (shown.divergence(aspect))
            .or_else(|| shown.convergence(aspect))
            .or_else(|| shown.widest_gap(aspect))
            .or_else(|| shown.tie(aspect)),
        None => shown.range(),
    };
    result.unwrap_or_else(|| subject.title.clone())
}

/// What one figure shows.
struct Shown<'a> {
    grid: &'a Grid<'a>,
    cells: &'a [usize],
    subject: &'a Subject,
    conditions: Conditions<'a>,
}

/// A contender against the baseline, in one cell.
#[derive(Clone, Copy)]
struct Comparison<'a> {
    cell: usize,
    row: &'a Row<'a>,
    verdict: Verdict,
    /// The ratio in which less is better.
    cost: Estimate,
}

impl Comparison<'_> {
    /// The factor by which the two differ at the least, whichever way.
    fn sure_gap(&self) -> f64 {
        self.cost.interval.map_or(1.0, |(low, high)| low.max(high.recip()))
    }
}

/// Whether a title may rest on the row without a word of warning.
fn is_sound(row: &Row) -> bool {
    ![Flag::Sharded, Flag::Unanswered, Flag::Disturbed].into_iter().any(|flag| row.has(flag))
}

/// Whether `high` is surely above `factor` times `low`.
fn exceeds(high: Estimate, factor: f64, low: Estimate) -> bool {
    low.interval.is_some_and(|(_, top)| high.is_above(factor * top))
}

/// To two digits, which is all that a title needs.
fn rounded(value: f64) -> String {
    units::number(format!("{value:.1e}").parse().unwrap_or(value))
}

/// `15`, or `12 to 15`.
fn span(values: impl Iterator<Item = f64>, show: impl Fn(f64) -> String) -> String {
    let ends = values.minmax().into_option().map(|(least, most)| [show(least), show(most)]);
    ends.into_iter().flatten().dedup().join(" to ")
}

fn names(comparisons: &[Comparison]) -> String {
    listed(&comparisons.iter().map(|it| it.row.label()).collect_vec())
}

impl<'a> Shown<'a> {
    /// None without a verdict.
    fn compare(&self, aspect: Aspect, cell: usize, contender: usize) -> Option<Comparison<'a>> {
        let rows = &self.grid.cells[cell];
        let row = &rows[contender];
        let verdict = row.verdict(aspect, rows).ok()?;
        let is_fair = is_sound(row) && is_sound(&rows[self.grid.part.baseline]);
        is_fair.then_some(Comparison { cell, row, verdict, cost: aspect.cost(row)? })
    }

    /// For each contender that has any, its comparisons in the order of the cells.
    fn comparisons(&self, aspect: Aspect) -> Vec<Vec<Comparison<'a>>> {
        let of = |contender| {
            self.cells
                .iter()
                .filter_map(|&cell| self.compare(aspect, cell, contender))
                .collect_vec()
        };
        (0..self.grid.part.contenders.len()).map(of).filter(|it| !it.is_empty()).collect()
    }

    /// The axis, if the figure is a single curve along it.
    fn axis(&self) -> Option<Axis> {
        let mut curves =
            self.cells.iter().map(|&it| self.conditions.of_curve(it, self.grid.layout.across));
        self.grid.layout.across.filter(|_| self.cells.len() > 2 && curves.all(|it| it.is_empty()))
    }

    fn within(&self, cell: usize, claim: String) -> String {
        match self.conditions.of_cell(cell) {
            setting if setting.is_empty() => claim,
            setting => format!("With {setting}, {claim}"),
        }
    }

    /// The verb for one and for several, and what it is said of.
    fn words(&self, aspect: Aspect) -> ([&'static str; 2], &'static str) {
        match aspect {
            Aspect::Cpu => (["needs", "need"], "CPU"),
            Aspect::Throughput if self.subject.metric == Metric::Knee => {
                (["sustains", "sustain"], "load")
            }
            Aspect::Throughput => (["has", "have"], "throughput"),
            Aspect::P99 => (["has", "have"], "99th-percentile latency"),
        }
    }

    /// "Idle connections slow select and poll, but not epoll-level"
    fn divergence(&self, aspect: Aspect) -> Option<String> {
        let actives =
            self.cells.iter().map(|&it| self.grid.part.cells[it].active.map(|it| it.count));
        let cause = match self.axis()? {
            _ if self.subject.metric.unit() == Unit::Ratio => return None,
            Axis::Connections if { actives }.all_equal() => "Idle connections",
            Axis::Connections => "More connections",
            _ => return None,
        };
        // The row's own figure, turned so that less is better.
        let own = |row: &Row| {
            let estimate = self.subject.estimate(row).filter(|it| it.value > 0.0)?;
            Some(if aspect == Aspect::Throughput { estimate.map(f64::recip) } else { estimate })
        };
        let last_if_slowed = |curve: &Vec<Comparison<'a>>| {
            let (first, last) = (curve[0], curve[curve.len() - 1]);
            let falls_behind =
                last.verdict == Verdict::Worse && exceeds(last.cost, LARGE, first.cost);
            (falls_behind && exceeds(own(last.row)?, LARGE, own(first.row)?)).then_some(last)
        };
        let slowed = self.comparisons(aspect).iter().filter_map(last_if_slowed).collect_vec();
        let baseline =
            self.cells.iter().map(|&cell| &self.grid.cells[cell][self.grid.part.baseline]);
        let baseline = baseline.filter_map(own).collect_vec();
        let is_level = baseline.iter().all(|it| it.value <= baseline[0].value * (1.0 + MARGIN));
        let contrast = if is_level { ", but not" } else { " far more than" };
        let claim =
            format!("{cause} slow {}{contrast} {}", names(&slowed), self.grid.baseline_label());
        (1..=MOST_NAMES).contains(&slowed.len()).then_some(claim)
    }

    /// "With 3k active, poll catches up with epoll-level", or how far the gap narrows.
    fn convergence(&self, aspect: Aspect) -> Option<String> {
        self.axis()?;
        let (baseline, all) = (self.grid.baseline_label(), self.comparisons(aspect));
        // Only where the widest gap of all is at the start, and closes to a fraction of itself.
        let widest = all.iter().flatten().max_by(|a, b| a.sure_gap().total_cmp(&b.sure_gap()))?;
        let curve = all.iter().find(|it| it[0].row.label() == widest.row.label())?;
        let (first, last, name) = (curve[0], curve[curve.len() - 1], widest.row.label());
        let (_, noun) = self.words(aspect);
        let is_wide = first.cost.value - 1.0 > (widest.sure_gap() - 1.0) / LARGE;
        let closes = last.cost.is_below(1.0 + (first.cost.value - 1.0) / 4.0);
        if first.verdict != Verdict::Worse || !is_wide || !closes {
            return None;
        }
        let is_level = |it: &&Comparison| matches!(it.verdict, Verdict::Same | Verdict::Better);
        if let Some(from) = curve.iter().rev().take_while(is_level).last() {
            let claim = format!("{name} has caught up with {baseline} in {noun}");
            return Some(self.within(from.cell, claim));
        }
        let [from, to] = [first, last].map(|it| Unit::Ratio.show(it.cost.value));
        let claim =
            format!("the {noun} gap between {name} and {baseline} shrinks from {from} to {to}");
        (last.verdict == Verdict::Worse).then(|| self.within(last.cell, claim))
    }

    /// "With 5k connections, select and poll need 14 to 15 times the CPU of epoll-level"
    fn widest_gap(&self, aspect: Aspect) -> Option<String> {
        let differs = |it: &Comparison| matches!(it.verdict, Verdict::Better | Verdict::Worse);
        let all = self.comparisons(aspect).concat().into_iter().filter(differs);
        let all = all.sorted_by(|a, b| b.sure_gap().total_cmp(&a.sure_gap())).collect_vec();
        let widest = *all.first()?;
        let factor = |it: &Comparison| it.cost.value.max(it.cost.value.recip());
        let is_large = factor(&widest) >= LARGE;
        let is_alike = |it: &Comparison| {
            (it.cell, it.verdict, factor(it) >= LARGE) == (widest.cell, widest.verdict, is_large)
                && factor(it) - 1.0 >= (factor(&widest) - 1.0) / LARGE
        };
        let mut alike = all.into_iter().filter(is_alike).take(MOST_NAMES).collect_vec();
        alike.sort_by_key(|it| it.row.series.contender);

        let ((verbs, noun), baseline) = (self.words(aspect), self.grid.baseline_label());
        let (names, verb) = (names(&alike), verbs[usize::from(alike.len() > 1)]);
        let has_more = (widest.verdict == Verdict::Worse) != (aspect == Aspect::Throughput);
        let times = span(alike.iter().map(factor), rounded);
        let percent = |of: fn(f64) -> f64| {
            span(alike.iter().map(|it| 100.0 * of(factor(it))), |it| format!("{it:.0}%"))
        };
        let claim = match (is_large, has_more) {
            (true, true) => format!("{names} {verb} {times} times the {noun} of {baseline}"),
            (true, false) => format!("{baseline} {} {times} times the {noun} of {names}", verbs[0]),
            (false, true) => {
                format!("{names} {verb} {} more {noun} than {baseline}", percent(|it| it - 1.0))
            }
            (false, false) => {
                let less = percent(|it| 1.0 - it.recip());
                format!("{names} {verb} {less} less {noun} than {baseline}")
            }
        };
        Some(self.within(widest.cell, claim))
    }

    /// "mio and tokio are within 2% of epoll-level in CPU"
    fn tie(&self, aspect: Aspect) -> Option<String> {
        let is_tied = |curve: &&Vec<Comparison>| {
            curve.len() == self.cells.len() && curve.iter().all(|it| it.verdict == Verdict::Same)
        };
        let tied = self.comparisons(aspect).iter().filter(is_tied).map(|it| it[0]).collect_vec();
        let verb = if tied.len() > 1 { "are" } else { "is" };
        let (baseline, (_, noun)) = (self.grid.baseline_label(), self.words(aspect));
        let claim =
            format!("{} {verb} within {}% of {baseline} in {noun}", names(&tied), MARGIN * 100.0);
        (!tied.is_empty()).then_some(claim)
    }

    /// For figures that get no verdict: the least and the greatest value in the last cell that
    /// allows it. "System calls per echo: from 2 for threads to 3 for epoll-oneshot"
    fn range(&self) -> Option<String> {
        let (subject, unit) = (self.subject, self.subject.metric.unit());
        let of_cell = |&cell: &usize| {
            let rows = self.grid.cells[cell].iter();
            let shown = rows.filter_map(|row| Some((row, subject.estimate(row)?))).collect_vec();
            let is_plain = |row: &Row| {
                caveats::symbols(row, subject).is_empty() && !caveats::has_other_protocol(row)
            };
            let ends = shown.iter().minmax_by(|a, b| a.1.value.total_cmp(&b.1.value));
            let (&(lowest, least), &(highest, most)) = ends.into_option()?;
            let bounds = |it: Estimate| it.interval.unwrap_or((it.value, it.value));
            let (from, to) = (unit.show(least.value), unit.show(most.value));
            let are_apart = from != to && bounds(most).0 > bounds(least).1 * (1.0 + MARGIN);
            let values = match shown.len() {
                _ if !is_plain(lowest) || !is_plain(highest) || least.value < 0.0 => return None,
                1 if bounds(least).0 > 0.0 => format!("{from} for {}", lowest.label()),
                2.. if are_apart => {
                    format!("from {from} for {} to {to} for {}", lowest.label(), highest.label())
                }
                _ => return None,
            };
            let setting = self.conditions.of_cell(cell);
            let with = if setting.is_empty() { "" } else { ", with " };
            Some(format!("{}{with}{setting}: {values}", subject.title))
        };
        self.cells.iter().rev().find_map(of_cell)
    }
}
