//! A figure's title: the result that its verdicts support, or else what it measures.

use itertools::Itertools;

use super::caveats;
use super::conditions::{Conditions, capitalised};
use super::subject::Subject;
use crate::analysis::stats::Estimate;
use crate::analysis::{Aspect, Flag, Grid, MARGIN, Metric, Row, Unit, Verdict};
use crate::report::prose::{self, agreeing, percent_bound};
use crate::report::standing::{is_copy, reach};
use crate::workload::Axis;

/// From this factor on, a difference is told in times and not in percent, and a rise is steep.
const LARGE: f64 = 2.0;
/// A gap has closed if no more than this share of it can be left.
const CLOSED: f64 = 0.25;
const MOST_NAMES: usize = 3;

pub fn of(grid: &Grid, cells: &[usize], subject: &Subject) -> String {
    let shown = Shown { grid, cells, subject, conditions: Conditions::of(grid, cells) };
    let result = shown.overload().or_else(|| match subject.aspect {
        Some(it) => shown.divergence(it).or_else(|| shown.widest_gap(it)).or_else(|| shown.tie(it)),
        None => shown.values(),
    });
    result.unwrap_or_else(|| subject.title.clone())
}

/// A row, and the value that is drawn for it.
type Drawn<'a> = (&'a Row<'a>, Estimate);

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
    /// By which the two differ, whichever way.
    fn factor(&self) -> f64 {
        self.cost.value.max(self.cost.value.recip())
    }

    /// The least that the interval allows for that.
    fn least_factor(&self) -> f64 {
        self.cost.interval.map_or(1.0, |(low, high)| low.max(high.recip()))
    }
}

fn rises_steeply(from: Estimate, to: Estimate) -> bool {
    to.value >= LARGE * from.value && from.interval.is_some_and(|(_, high)| to.is_above(high))
}

fn names(comparisons: &[Comparison]) -> String {
    prose::names(comparisons.iter().map(|it| it.row))
}

impl<'a> Shown<'a> {
    fn baseline(&self, cell: usize) -> &'a Row<'a> {
        &self.grid.cells[cell][self.grid.part.baseline]
    }

    /// None without a verdict, or if either value carries a warning that the title would lack.
    fn compare(&self, aspect: Aspect, cell: usize, contender: usize) -> Option<Comparison<'a>> {
        let rows = &self.grid.cells[cell];
        let row = &rows[contender];
        let verdict = row.verdict(aspect, rows).ok()?;
        let symbols = [row, self.baseline(cell)].map(|row| caveats::symbols(row, self.subject));
        // The verdict has already allowed for the generator's limit.
        let is_sound = symbols.iter().flatten().all(|&it| it == caveats::GENERATOR_LIMITED);
        let is_ranked = !is_copy(row) || verdict == Verdict::Same;
        (is_sound && is_ranked).then_some(Comparison {
            cell,
            row,
            verdict,
            cost: aspect.cost(row)?,
        })
    }

    /// For each contender that has any, its comparisons in the order of the cells.
    fn comparisons(&self, aspect: Aspect) -> Vec<Vec<Comparison<'a>>> {
        let of = |contender| {
            self.cells.iter().filter_map(|&it| self.compare(aspect, it, contender)).collect_vec()
        };
        (0..self.grid.part.contenders.len()).map(of).filter(|it| !it.is_empty()).collect()
    }

    /// The axis, if the cells differ along no other.
    fn axis(&self) -> Option<Axis> {
        let across = self.grid.layout.across;
        across.filter(|_| {
            self.cells.iter().all(|&it| self.conditions.of_curve(it, across).is_empty())
        })
    }

    fn in_cell(&self, cell: usize, claim: String) -> String {
        match self.conditions.of_cell(cell) {
            setting if setting.is_empty() => claim,
            setting => format!("With {setting}, {claim}"),
        }
    }

    /// The verb for one and for several, and what it is said of.
    fn words(&self, aspect: Aspect) -> (&'static str, &'static str, &'static str) {
        match aspect {
            Aspect::Cpu => ("needs", "need", "CPU"),
            _ if self.subject.metric == Metric::Knee => ("sustains", "sustain", "load"),
            Aspect::Throughput => ("has", "have", "throughput"),
            Aspect::P99 => ("has", "have", "99th-percentile latency"),
        }
    }

    /// "With 100,000 requests a second, only threads cannot keep up". Its latency then depends on
    /// how long the load lasts, so no ratio is given.
    fn overload(&self) -> Option<String> {
        let cell = *self
            .cells
            .iter()
            .find(|&&it| self.grid.cells[it].iter().any(|it| it.has(Flag::Saturated)))?;
        let rows = &self.grid.cells[cell];
        let is_plain = |row: &Row| {
            let symbols = caveats::symbols(row, self.subject);
            row.is_measured()
                && !row.has_other_protocol()
                && symbols.iter().all(|&it| it == caveats::OVERLOADED)
        };
        let behind = rows.iter().filter(|row| row.has(Flag::Saturated)).collect_vec();
        let is_told = matches!(self.subject.metric, Metric::P50 | Metric::P99)
            && rows.iter().all(is_plain)
            && behind.len() < rows.len().min(MOST_NAMES + 1);
        let claim = format!("only {} cannot keep up", prose::names(behind));
        is_told.then(|| capitalised(&self.in_cell(cell, claim)))
    }

    /// "Idle connections slow select and poll, but not epoll-level"
    fn divergence(&self, aspect: Aspect) -> Option<String> {
        let active = |&cell: &usize| self.grid.part.cells[cell].active.map(|it| it.count);
        let cause = match self.axis()? {
            _ if self.subject.metric.unit() == Unit::Ratio => return None,
            Axis::Connections if self.cells.iter().map(active).all_equal() => "Idle connections",
            Axis::Connections => "More connections",
            _ => return None,
        };
        // The row's own figure, turned so that less is better.
        let own = |row: &Row| {
            let estimate = self.subject.estimate(row).filter(|it| it.is_above(0.0))?;
            Some(if aspect == Aspect::Throughput { estimate.map(f64::recip) } else { estimate })
        };
        let last_if_slowed = |curve: &Vec<Comparison<'a>>| {
            let (first, last) = (curve[0], curve[curve.len() - 1]);
            let falls_behind =
                last.verdict == Verdict::Worse && rises_steeply(first.cost, last.cost);
            (falls_behind && rises_steeply(own(first.row)?, own(last.row)?)).then_some(last)
        };
        let slowed = self.comparisons(aspect).iter().filter_map(last_if_slowed).collect_vec();
        let baseline = self.cells.iter().map(|&cell| Some(own(self.baseline(cell))?.value));
        let is_level = baseline
            .collect::<Option<Vec<_>>>()
            .is_some_and(|values| values.iter().all(|&value| value <= values[0] * (1.0 + MARGIN)));
        let contrast = if is_level { ", but not" } else { " far more than" };
        let (names, baseline) = (names(&slowed), self.grid.baseline_label());
        let claim = format!("{cause} slow {names}{contrast} {baseline}");
        (1..=MOST_NAMES).contains(&slowed.len()).then_some(claim)
    }

    /// "With 1 active, select and poll need 26 times the CPU of epoll-level", and where that ends.
    fn widest_gap(&self, aspect: Aspect) -> Option<String> {
        let differs = |it: &Comparison| matches!(it.verdict, Verdict::Better | Verdict::Worse);
        let all = self.comparisons(aspect).concat().into_iter().filter(differs);
        let all = all.sorted_by(|a, b| b.least_factor().total_cmp(&a.least_factor())).collect_vec();
        let widest = *all.first()?;
        let kind = |it: &Comparison| (it.cell, it.verdict, it.factor() >= LARGE);
        let is_alike = |it: &Comparison| {
            kind(it) == kind(&widest) && LARGE * (it.factor() - 1.0) >= widest.factor() - 1.0
        };
        let alike = all.into_iter().filter(is_alike).take(MOST_NAMES).collect_vec();

        let ((one, several, noun), baseline) = (self.words(aspect), self.grid.baseline_label());
        // In the order of the range that follows them, which readers match to the names.
        let rising = alike.iter().sorted_by_key(|it| it.row.series.contender);
        let rising = rising.sorted_by(|a, b| a.factor().total_cmp(&b.factor()));
        let names = prose::listed(rising.map(|it| it.row.label()));
        let verb = agreeing(alike.len(), one, several);
        let has_more = (widest.verdict == Verdict::Worse) != (aspect == Aspect::Throughput);
        let factors = || alike.iter().map(Comparison::factor);
        let claim = if widest.factor() >= LARGE {
            let times = prose::span(Unit::Count, factors())?;
            match has_more {
                true => format!("{names} {verb} {times} times the {noun} of {baseline}"),
                false => format!("{baseline} {one} {times} times the {noun} of {names}"),
            }
        } else {
            let share = |factor: f64| if has_more { factor - 1.0 } else { 1.0 - factor.recip() };
            let (least, most) = factors().map(share).minmax().into_option()?;
            let [least, most] = [least, most].map(|share| format!("{:.0}%", 100.0 * share));
            let way = if has_more { "more" } else { "less" };
            format!("{names} {verb} {} {way} {noun} than {baseline}", prose::range(least, most))
        };
        Some(self.in_cell(widest.cell, claim + &self.closing(aspect, &alike).unwrap_or_default()))
    }

    /// "; with 2,000 active, the gap is at most 5%", if the gaps have all closed by the curve's end.
    fn closing(&self, aspect: Aspect, gaps: &[Comparison]) -> Option<String> {
        let last = *self.axis().and(self.cells.last())?;
        let left = |gap: &Comparison| {
            let left = reach(self.compare(aspect, last, gap.row.series.contender)?.cost)?;
            (left <= CLOSED * (gap.factor() - 1.0).min(1.0)).then_some(left)
        };
        let most = gaps.iter().map(left).fold_options(MARGIN, f64::max)?;
        let setting = self.conditions.of_cell(last);
        Some(format!("; with {setting}, the gap is at most {}", percent_bound(most)))
    }

    /// "mio and tokio are within 2% of epoll-level in CPU"
    fn tie(&self, aspect: Aspect) -> Option<String> {
        let is_tied = |curve: &&Vec<Comparison>| {
            curve.len() == self.cells.len() && curve.iter().all(|it| it.verdict == Verdict::Same)
        };
        let tied = self.comparisons(aspect).iter().filter(is_tied).map(|it| it[0]).collect_vec();
        let (names, verb) = (names(&tied), agreeing(tied.len(), "is", "are"));
        let (baseline, (.., noun)) = (self.grid.baseline_label(), self.words(aspect));
        let margin = percent_bound(MARGIN);
        (!tied.is_empty())
            .then(|| format!("{names} {verb} within {margin} of {baseline} in {noun}"))
    }

    /// For what gets no verdict, the values without a ranking, from the last cell in which none
    /// carries a warning: "Memory per idle connection: 42 KiB for threads; 4 KiB for 5 others"
    fn values(&self) -> Option<String> {
        let subject = self.subject;
        let of_cell = |&cell: &usize| {
            let rows = self.grid.cells[cell].iter();
            let shown = rows.filter_map(|row| Some((row, subject.estimate(row)?))).collect_vec();
            let is_plain = |(row, estimate): &Drawn| {
                caveats::symbols(row, subject).is_empty()
                    && !row.has_other_protocol()
                    && estimate.interval.map_or(estimate.value, |(low, _)| low) >= 0.0
            };
            let most = shown.iter().map(|it| it.1.value).reduce(f64::max)?;
            if !shown.iter().all(is_plain) {
                return None;
            }
            // Values that look like zero beside the greatest belong together.
            let sizes = shown.iter().map(|it| (it, it.1.value.max(most / 20.0))).collect();
            let mut groups = prose::groups(sizes, prose::MOST_GROUPS);
            groups.reverse();
            groups.sort_by_key(|group| group.len() > 2);
            let clause = |(position, group): (usize, &Vec<(&Drawn<'a>, f64)>)| {
                let whom = match group.len() {
                    count @ 3.. if groups.len() == 1 => format!("all {count}"),
                    count @ 3.. if position > 0 => format!("{count} others"),
                    _ => prose::names(group.iter().map(|it| it.0.0)),
                };
                let values =
                    prose::span(subject.metric.unit(), group.iter().map(|it| it.0.1.value))?;
                Some(format!("{values} for {whom}"))
            };
            let values = groups.iter().enumerate().filter_map(clause).join("; ");
            let setting = self.conditions.of_cell(cell);
            let with = if setting.is_empty() { "" } else { " with " };
            Some(format!("{}{with}{setting}: {values}", subject.title))
        };
        self.cells.iter().rev().find_map(of_cell)
    }
}
