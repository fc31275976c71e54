//! How far a second run bears out the first: whose intervals overlap, and whose verdicts repeat.

use itertools::Itertools;
use serde::Serialize;
use strum::VariantArray;

use super::Match;
use crate::analysis::{Aspect, Grid, Row, Verdict};
use crate::record::Manifest;

/// Of the ratios that both runs have. Each text names a workload, a contender and an aspect.
#[derive(Default, Serialize)]
pub struct Agreement {
    pub intervals: usize,
    pub disjoint: Vec<String>,
    /// Those that A calls better, worse or the same.
    pub verdicts: usize,
    /// How many of them B gives too.
    pub repeated: usize,
    /// Better in one run, and worse in the other.
    pub reversed: Vec<String>,
}

impl Match<'_> {
    /// The rows of a contender in both runs, if their ratios are to the same baseline.
    fn comparable_pairs(&self) -> impl Iterator<Item = [&Row<'_>; 2]> {
        self.pairs().filter(|&pair| super::is_comparable(pair))
    }

    /// A's verdict, if it says anything, and B's.
    fn verdicts(&self, [a, b]: [&Row; 2], aspect: Aspect) -> Option<(Verdict, Option<Verdict>)> {
        let first = a.verdict(aspect, self.first.rows()).ok()?;
        let second = b.verdict(aspect, self.second?.rows()).ok();
        (first != Verdict::Unresolved).then_some((first, second))
    }

    /// The aspects in which B gives this row of A's the same verdict.
    fn repeated(&self, row: &Row) -> Vec<Aspect> {
        let pair = self.comparable_pairs().find(|pair| pair[0].label() == row.label());
        let repeats = |&aspect: &Aspect| {
            pair.and_then(|pair| self.verdicts(pair, aspect)).is_some_and(|(a, b)| Some(a) == b)
        };
        Aspect::VARIANTS.iter().copied().filter(repeats).collect()
    }
}

impl Agreement {
    pub fn of(matches: &[Match]) -> Self {
        let mut all = Self::default();
        for cell in matches {
            for (pair, &aspect) in cell.comparable_pairs().cartesian_product(Aspect::VARIANTS) {
                let place = || format!("{}, {}, {aspect}", cell.first.place(), pair[0].label());
                if let [Some(a), Some(b)] = pair.map(|row| aspect.cost(row)?.interval) {
                    all.intervals += 1;
                    all.disjoint.extend((a.1 < b.0 || b.1 < a.0).then(place));
                }
                if let Some((a, b)) = cell.verdicts(pair, aspect) {
                    use Verdict::{Better, Worse};
                    all.verdicts += 1;
                    all.repeated += usize::from(Some(a) == b);
                    let is_reversed =
                        matches!((a, b), (Better, Some(Worse)) | (Worse, Some(Better)));
                    all.reversed.extend(is_reversed.then(place));
                }
            }
        }
        all
    }
}

/// Leaves `first` only the verdicts that `second` gives too.
pub fn confirm(manifests: [&Manifest; 2], first: &mut [Grid], second: &[Grid]) -> Agreement {
    let matches = Match::all(manifests, [first, second]);
    let of_cell =
        |cell: &Match| cell.first.rows().iter().map(|row| cell.repeated(row)).collect_vec();
    let (agreement, repeated) =
        (Agreement::of(&matches), matches.iter().flat_map(of_cell).collect_vec());
    let rows = first.iter_mut().flat_map(|grid| grid.cells.iter_mut().flatten());
    rows.zip_eq(repeated).for_each(|(row, aspects)| row.confirmed = Some(aspects));
    agreement
}
