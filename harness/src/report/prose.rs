//! Lists, ranges and groups, as a sentence has them.

use itertools::Itertools;

use crate::analysis::{Row, Unit};
use crate::units;

/// Figures closer than this factor are given together.
const ALIKE: f64 = 1.12;
/// Figures further apart than this factor are never given together.
const UNLIKE: f64 = 1.5;
/// A sentence with more groups than this is hard to read.
pub const MOST_GROUPS: usize = 3;

/// `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = items.into_iter().map(|item| item.to_string()).collect_vec();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `a, b, and c`, with semicolons where commas would mislead. Nothing if there is no clause.
pub fn clauses(clauses: impl IntoIterator<Item = String>) -> Option<String> {
    let clauses = clauses.into_iter().collect_vec();
    let (last, rest) = clauses.split_last()?;
    let mark = if rest.iter().any(|clause| clause.contains(", ")) { "; " } else { ", " };
    Some(if rest.is_empty() {
        last.clone()
    } else {
        format!("{}{mark}and {last}", rest.join(mark))
    })
}

/// The verb's form for this many subjects.
pub fn agreeing<'a>(subjects: usize, one: &'a str, several: &'a str) -> &'a str {
    if subjects == 1 { one } else { several }
}

/// Their labels, in the order of the tables.
pub fn names<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> String {
    listed(rows.into_iter().sorted_by_key(|row| row.series.contender).map(Row::label))
}

/// `2.1 to 2.3 µs`, or one figure if both ends read the same.
pub fn range(low: String, high: String) -> String {
    match (low.split_once(' '), high.split_once(' ')) {
        _ if low == high => low,
        (Some((number, unit)), Some((_, same))) if unit == same => format!("{number} to {high}"),
        _ => format!("{low} to {high}"),
    }
}

/// A figure to two digits, as one would say it.
pub fn spoken(unit: Unit, value: f64) -> String {
    match unit {
        Unit::Count => units::in_full(units::two_digits(value)),
        Unit::Bytes => {
            let step = 1024_f64.powf(value.abs().max(1.0).log(1024.0).floor());
            units::bytes(units::two_digits(value / step) * step)
        }
        _ => unit.show(units::two_digits(value)),
    }
}

/// The range of some figures, as one would say it.
pub fn span(unit: Unit, values: impl IntoIterator<Item = f64>) -> Option<String> {
    let (low, high) = values.into_iter().minmax_by(f64::total_cmp).into_option()?;
    Some(range(spoken(unit, low), spoken(unit, high)))
}

/// Sorts positive figures, and cuts them at their widest gaps into `most` groups, or fewer if they
/// are alike, or more if they are far apart.
pub fn groups<T>(mut figures: Vec<(T, f64)>, most: usize) -> Vec<Vec<(T, f64)>> {
    figures.sort_by(|a, b| a.1.total_cmp(&b.1));
    let gaps = (1..figures.len()).map(|next| (next, figures[next].1 / figures[next - 1].1));
    let widest = gaps.filter(|gap| gap.1 > ALIKE).sorted_by(|a, b| b.1.total_cmp(&a.1));
    let cuts = widest.zip(1..).take_while(|&(gap, groups)| groups < most || gap.1 > UNLIKE);
    let cuts = cuts.map(|(gap, _)| gap.0).sorted().rev().collect_vec();
    let mut groups = cuts.into_iter().map(|cut| figures.split_off(cut)).collect_vec();
    groups.extend((!figures.is_empty()).then_some(figures));
    groups.reverse();
    groups
}

/// `33 KiB with threads, and 4 KiB with the others`: the largest figure first.
pub fn with_each(unit: Unit, figures: Vec<(&Row, f64)>) -> Option<String> {
    let is_everyone = figures.len() == figures.first()?.0.part.contenders.len();
    let groups = groups(figures, MOST_GROUPS);
    let clause = |(index, group): (usize, &Vec<(&Row, f64)>)| {
        let whom = match group.len() {
            3.. if is_everyone && groups.len() == 1 => "every server".into(),
            3.. if is_everyone && index == 0 => "the others".into(),
            _ => names(group.iter().map(|it| it.0)),
        };
        Some(format!("{} with {whom}", span(unit, group.iter().map(|it| it.1))?))
    };
    clauses(groups.iter().enumerate().rev().filter_map(clause))
}

/// A share as a percentage, rounded up, for saying "within" or "at most".
pub fn percent_bound(share: f64) -> String {
    format!("{}%", (100.0 * share - 1e-9).ceil().max(1.0))
}
