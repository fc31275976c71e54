//! How the contenders of one cell stand against its baseline, in clauses that rest on verdicts.

use itertools::Itertools;

use super::prose::{MOST_GROUPS, agreeing, clauses, groups, listed, names, percent_bound, range};
use crate::analysis::stats::Estimate;
use crate::analysis::{Aspect, MARGIN, NoVerdict, Row, Verdict};
use crate::units;
use crate::workload::Workload;

/// An interval that reaches further from 1 than this does not show two servers to be alike.
const WIDEST_LIKENESS: f64 = 0.1;
/// In closed loop the tail mostly follows throughput and the order of replies. It is news if it is
/// worse by this factor, or better by [`TIMES`].
const LEAST_CLOSED_TAIL: f64 = 1.25;
/// From this factor a difference is given in times, and not in percent.
const TIMES: f64 = 2.0;

/// The rows of a cell, and the aspects to judge them by, the foremost first.
#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub rows: &'a [Row<'a>],
    pub aspects: &'a [Aspect],
}

/// A difference that a verdict has shown.
#[derive(Clone, Copy)]
struct Difference {
    aspect: Aspect,
    is_better: bool,
    /// Above 1.
    factor: f64,
}

/// A row, and the differences that are said of it.
type Differing<'a> = (&'a Row<'a>, Vec<Difference>);

/// The share by which a ratio may differ from 1, either way.
pub fn reach(ratio: Estimate) -> Option<f64> {
    ratio.interval.map(|(low, high)| (1.0 / low).max(high) - 1.0)
}

/// A second copy of the baseline shows noise, and is never ranked.
pub fn is_copy(row: &Row) -> bool {
    !row.is_baseline && row.contender.kind == row.part.contenders[row.part.baseline].kind
}

pub fn noun(aspect: Aspect) -> &'static str {
    match aspect {
        Aspect::Throughput => "throughput",
        Aspect::Cpu => "CPU",
        Aspect::P99 => "p99 latency",
    }
}

impl<'a> Standing<'a> {
    pub fn baseline(self) -> &'a Row<'a> {
        &self.rows[self.rows[0].part.baseline]
    }

    pub fn rivals(self) -> impl Iterator<Item = &'a Row<'a>> {
        self.rows.iter().filter(|row| row.is_measured() && !row.is_baseline && !is_copy(row))
    }

    /// The rivals that have no verdict at all, for this reason in the foremost aspect.
    pub fn unranked(self, reason: NoVerdict) -> Vec<&'a Row<'a>> {
        let verdicts =
            |row: &'a Row| self.aspects.iter().map(move |&it| row.verdict(it, self.rows));
        let is_unranked = |row: &&'a Row| {
            verdicts(row).all(|it| it.is_err()) && verdicts(row).next() == Some(Err(reason))
        };
        self.rivals().filter(is_unranked).collect()
    }

    /// The first difference, and each later one that goes the other way or is far larger.
    fn differences_of(self, row: &Row) -> Vec<Difference> {
        let difference = |&aspect: &Aspect| {
            let is_better = match row.verdict(aspect, self.rows).ok()? {
                Verdict::Better => true,
                Verdict::Worse => false,
                Verdict::Same | Verdict::Unresolved => return None,
            };
            let cost = aspect.cost(row)?.value;
            let factor = cost.max(cost.recip());
            let least = match (aspect, row.cell.workload) {
                (Aspect::P99, Workload::Closed(_)) if is_better => TIMES,
                (Aspect::P99, Workload::Closed(_)) => LEAST_CLOSED_TAIL,
                _ => 1.0,
            };
            (factor >= least).then_some(Difference { aspect, is_better, factor })
        };
        let mut all = self.aspects.iter().filter_map(difference);
        let Some(first) = all.next() else { return Vec::new() };
        let is_news =
            |it: &Difference| it.is_better != first.is_better || it.factor > TIMES * first.factor;
        [first].into_iter().chain(all.filter(is_news)).collect()
    }

    /// `poll is about 10 times slower than epoll-level, and io-uring is 5% faster`.
    pub fn differences(self) -> Option<String> {
        let each = self.rivals().map(|row| (row, self.differences_of(row)));
        let kinds = each.filter(|it| !it.1.is_empty()).into_group_map_by(|(_, differences)| {
            differences.iter().map(|it| (it.aspect, it.is_better)).collect_vec()
        });
        let mut spare = MOST_GROUPS.saturating_sub(kinds.len());
        let mut all = Vec::new();
        for (_, members) in
            kinds.into_iter().sorted_by_key(|it| (-(it.1.len() as i64), it.0.clone()))
        {
            let factors = members.into_iter().map(|member| (member.clone(), member.1[0].factor));
            let split = groups(factors.collect(), spare + 1);
            spare = spare.saturating_sub(split.len() - 1);
            all.extend(split);
        }
        all.sort_by(|a, b| b[0].1.total_cmp(&a[0].1));
        let clause = |(position, group): (usize, &Vec<(Differing, f64)>)| {
            let first = &group[0].0.1;
            let mut text = names(group.iter().map(|it| it.0.0));
            for (index, difference) in first.iter().enumerate() {
                text += match index {
                    0 => " ",
                    _ if difference.is_better == first[index - 1].is_better => " and ",
                    _ => " but ",
                };
                let factors = group.iter().map(|it| it.0.1[index].factor).collect_vec();
                text += &self.predicate(*difference, &factors);
                if position == 0 && index == 0 {
                    text = format!("{text} than {}", self.baseline().label());
                }
            }
            text
        };
        clauses(all.iter().enumerate().map(clause))
    }

    /// `are 5% to 8% slower`, of servers that differ in the same way by these factors.
    fn predicate(
        self,
        Difference { aspect, is_better, .. }: Difference,
        factors: &[f64],
    ) -> String {
        let is_knee = matches!(self.baseline().cell.workload, Workload::Knee(..));
        let (one, several, better, worse) = match aspect {
            Aspect::Throughput if is_knee => ("sustains", "sustain", "more load", "less load"),
            Aspect::Throughput => ("is", "are", "faster", "slower"),
            Aspect::Cpu => ("needs", "need", "less CPU", "more CPU"),
            Aspect::P99 => ("has", "have", "lower p99 latency", "higher p99 latency"),
        };
        let (least, most) =
            factors.iter().fold((f64::MAX, 1.0), |(a, b), &it| (it.min(a), it.max(b)));
        let rises = is_better == (aspect == Aspect::Throughput);
        let percent = |factor: f64| {
            format!("{:.0}%", 100.0 * if rises { factor - 1.0 } else { 1.0 - factor.recip() })
        };
        let amount = match most >= TIMES {
            true => times(least, most),
            false => range(percent(least), percent(most)),
        };
        let verb = agreeing(factors.len(), one, several);
        format!("{verb} {amount} {}", if is_better { better } else { worse })
    }

    /// `epoll-edge is within 2% of epoll-level in CPU`, of the rivals that differ in none of the
    /// aspects; and which of them were measured too roughly to say.
    pub fn likenesses(self) -> Option<String> {
        let judged = |row: &Row| {
            let verdict = |&aspect: &Aspect| Some((aspect, row.verdict(aspect, self.rows).ok()?));
            self.aspects.iter().filter_map(verdict).collect_vec()
        };
        let (mut alike, mut unclear) = (Vec::new(), Vec::new());
        for (row, judged) in self.rivals().map(|row| (row, judged(row))) {
            let differs = judged.iter().any(|it| matches!(it.1, Verdict::Better | Verdict::Worse));
            if judged.is_empty() || differs {
                continue;
            }
            let mut reaches = judged.iter().map(|it| it.0.cost(row).and_then(reach));
            match reaches.fold_options(MARGIN, f64::max).filter(|&it| it <= WIDEST_LIKENESS) {
                Some(reach) => {
                    alike.push((judged.iter().map(|it| it.0).collect_vec(), (row, reach)))
                }
                None => unclear.push(row),
            }
        }
        let baseline = self.baseline().label();
        let alike = alike.into_iter().into_group_map().into_iter().sorted_by_key(|it| it.0.clone());
        let alike = alike.map(|(aspects, group)| {
            format!(
                "{} {} within {} of {baseline} in {}",
                names(group.iter().map(|it| it.0)),
                agreeing(group.len(), "is", "are"),
                percent_bound(group.iter().map(|it| it.1).fold(0.0, f64::max)),
                listed(aspects.into_iter().map(noun))
            )
        });
        let unclear = (!unclear.is_empty()).then(|| {
            let aspects = listed(self.aspects.iter().copied().map(noun));
            format!("this run cannot tell {} from {baseline} in {aspects}", names(unclear))
        });
        clauses(alike.chain(unclear))
    }

    /// Names the rivals whose measurement was spoilt, and by what.
    pub fn spoilt(self) -> Option<String> {
        let causes = [
            (NoVerdict::ClientBound, "the load generator was too slow"),
            (NoVerdict::Disturbed, "the machine was too noisy"),
        ];
        clauses(causes.into_iter().filter_map(|(reason, cause)| {
            let (rows, baseline) = (self.unranked(reason), self.baseline().label());
            (!rows.is_empty())
                .then(|| format!("{cause} to compare {} with {baseline}", names(rows)))
        }))
    }
}

/// `about 10 times`, or `2.5 to 10 times`.
pub fn times(least: f64, most: f64) -> String {
    // Two digits would make 1.04 into 1.
    let say = |it: f64| units::in_full(if it < 1.1 { it } else { units::two_digits(it) });
    match most / least < 1.06 || say(least) == say(most) {
        true => format!("about {} times", say(f64::midpoint(least, most))),
        false => format!("{} to {} times", say(least), say(most)),
    }
}
