//! What a reader must know of some values: symbols on them, and the notes that explain those.

use itertools::Itertools;

use super::conditions::Conditions;
use super::subject::Subject;
use crate::analysis::{Flag, Grid, Row};
use crate::report::figures::chart::Symbol;
use crate::report::prose::listed;

pub const GENERATOR_LIMITED: Symbol = Symbol::Circle;
pub const OVERLOADED: Symbol = Symbol::Triangle;
const CAVEATS: [(Flag, Symbol, &str); 7] = [
    (Flag::Sharded, Symbol::Square, "Several server processes shared the connections."),
    (Flag::ClientBound, GENERATOR_LIMITED, "Limited by the load generator, not by the server."),
    (Flag::Saturated, OVERLOADED, "The offered rate was not met."),
    (Flag::Unanswered, Symbol::Diamond, "Some requests had no reply in time."),
    (Flag::Disturbed, Symbol::Diamond, "Other programs took over 10% of the cores."),
    (Flag::Oversubscribed, Symbol::Diamond, "The workers did not have a core each."),
    (Flag::SwitchesMissing, Symbol::Diamond, "Not every hand-off was a context switch."),
];
const MOST_GAPS_NOTED: usize = 3;

fn applies(flag: Flag, row: &Row, subject: &Subject) -> bool {
    row.has(flag) && (subject.is_under_load() || flag == Flag::Sharded)
}

pub fn symbols(row: &Row, subject: &Subject) -> Vec<Symbol> {
    CAVEATS.iter().filter(|it| applies(it.0, row, subject)).map(|it| it.1).dedup().collect()
}

/// The same symbols, as text.
pub fn remark(row: &Row, subject: &Subject) -> String {
    symbols(row, subject).into_iter().map(Symbol::character).collect()
}

/// The contender's label, with a dagger if it cannot be compared with the baseline.
pub fn name(row: &Row) -> String {
    format!("{}{}", row.label(), if row.has_other_protocol() { " †" } else { "" })
}

/// Explains each symbol that the cells' values carry.
pub fn notes(grid: &Grid, cells: &[usize], subject: &Subject) -> Vec<String> {
    let rows = cells.iter().flat_map(|&cell| &grid.cells[cell]);
    let shown = rows.filter(|row| subject.estimate(row).is_some()).collect_vec();
    let used = CAVEATS.iter().filter(|it| shown.iter().any(|row| applies(it.0, row, subject)));
    let mut notes = Vec::new();
    for (symbol, alike) in &used.chunk_by(|it| it.1) {
        notes.push(format!("{} {}", symbol.character(), { alike }.map(|it| it.2).join(" Or: ")));
    }
    if shown.into_iter().any(Row::has_other_protocol) {
        let baseline = grid.baseline_label();
        notes.push(format!("† Speaks another protocol than {baseline}, so it does other work."));
    }
    notes
}

/// Says who was skipped or failed, and where.
pub fn gaps(grid: &Grid, cells: &[usize]) -> Option<String> {
    let conditions = Conditions::of(grid, cells);
    let place = |contender: usize| {
        let is_missing = |&&cell: &&usize| !grid.cells[cell][contender].is_measured();
        match cells.iter().filter(is_missing).collect_vec()[..] {
            [] => None,
            ref all if all.len() == cells.len() => Some(String::new()),
            [&only] => Some(format!(" with {}", conditions.of_cell(only))),
            ref some => Some(format!(" at {} of {} settings", some.len(), cells.len())),
        }
    };
    let contenders = grid.part.contenders.iter().enumerate();
    let missing = contenders.filter_map(|(at, it)| Some((place(at)?, &it.label))).collect_vec();
    let gap = |place: &String| {
        let alike = missing.iter().filter(|it| it.0 == *place).map(|it| it.1).collect_vec();
        listed(alike) + place
    };
    let gaps = missing.iter().map(|it| &it.0).unique().map(gap).collect_vec();
    let more = if gaps.len() > MOST_GAPS_NOTED { "; and more" } else { "" };
    let first = gaps.iter().take(MOST_GAPS_NOTED).join("; ");
    (!gaps.is_empty()).then(|| format!("Not measured: {first}{more}."))
}
