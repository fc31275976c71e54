//! Sentences on the rows that are missing or flagged.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::prose::listed;
use crate::analysis::{Grid, Row};

/// Why rows are missing, with one sentence for those that are missing alike.
pub fn gaps(grid: &Grid) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    for (index, contender) in grid.part.contenders.iter().enumerate() {
        let rows =
            grid.cells.iter().enumerate().filter_map(|(cell, rows)| Some((cell, rows.get(index)?)));
        let missing = rows.filter(|(_, row)| !row.is_measured());
        let reasons = missing.map(|(cell, row)| (row.state, cell)).into_group_map();
        for (state, cells) in reasons.into_iter().sorted_by_key(|it| it.1[0]) {
            alike.entry((cells, state)).or_default().push(&contender.label);
        }
    }
    let mut gaps = Vec::new();
    for ((cells, state), labels) in alike {
        let (word, reason) = (state.word(), state.reason());
        gaps.push(format!("{} {word}{}: {reason}.", listed(labels), place(grid, &cells)));
    }
    match grid.cells.iter().filter(|rows| rows.is_empty()).count() {
        0 => {}
        all if all == grid.cells.len() => gaps.push("The run ended before this experiment.".into()),
        some => {
            gaps.push(format!("The run ended before {some} of its {} workloads.", grid.cells.len()))
        }
    }
    gaps
}

/// Which rows have which flag.
pub fn flagged(grid: &Grid) -> Vec<String> {
    let sentence = |flag| {
        let mut alike = BTreeMap::<_, Vec<usize>>::new();
        for (cell, rows) in grid.cells.iter().enumerate() {
            let (with, without): (Vec<_>, Vec<_>) =
                rows.iter().filter(|row| row.is_measured()).partition(|row| row.has(flag));
            let whom = match (with.len(), without.len()) {
                (0, _) => continue,
                (2.., 0) => "all".into(),
                _ => listed(with.into_iter().map(Row::label)),
            };
            alike.entry(whom).or_default().push(cell);
        }
        let alike = alike.into_iter().sorted_by_key(|it| it.1[0]);
        format!("Flagged {flag}: {}.", alike.map(|it| it.0 + &place(grid, &it.1)).join("; "))
    };
    grid.rows().flat_map(Row::flags).sorted().dedup().map(sentence).collect()
}

fn place(grid: &Grid, cells: &[usize]) -> String {
    match cells.len() {
        count if count == grid.cells.len() => String::new(),
        ..=3 => format!(" at {}", listed(cells.iter().map(|&cell| grid.layout.label(cell)))),
        count => format!(" in {count} of {} workloads", grid.cells.len()),
    }
}
