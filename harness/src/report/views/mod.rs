//! One view for each kind of workload. A view picks its sentences by the shape of the data, never
//! by a name, and ranks only by verdicts.

mod closed;
mod knee;
pub mod memory;
mod open;
mod ring;
pub mod scan;
mod slow;
mod sweep;
#[cfg(test)]
mod tests;
mod view;

use std::mem::discriminant;

use itertools::Itertools;

pub use view::{View, heading};

use super::prose::names;
use crate::analysis::{Flag, Grid};
use crate::workload::Workload;

/// The view of the part's first kind of workload; an empty one if nothing was measured.
pub fn of(grid: &Grid) -> View {
    let Some(first) = grid.rows().next().map(|row| row.cell.workload) else {
        return View::default();
    };
    let is_alike =
        |&cell: &usize| discriminant(&grid.cells[cell][0].cell.workload) == discriminant(&first);
    let sweeps =
        grid.sweeps().into_iter().map(|it| it.1.into_iter().filter(is_alike).collect_vec());
    let sweeps = sweeps.filter(|cells| !cells.is_empty()).collect_vec();
    let mut view = match first {
        Workload::Closed(_) => closed::view(grid, &sweeps),
        Workload::Open(..) => open::view(grid, &sweeps),
        Workload::Knee(..) => knee::view(grid, &sweeps),
        Workload::Slow(..) => slow::view(grid, &sweeps),
        Workload::Ring(_) => ring::view(grid, &sweeps),
    };
    view.answer.splice(..0, unanswered(grid));
    view.more.retain(|sentence| !view.answer.contains(sentence));
    view
}

/// Lost requests come before any ranking, unless overload explains them.
fn unanswered(grid: &Grid) -> Option<String> {
    let lossy = grid.rows().filter(|row| row.has(Flag::Unanswered) && !row.has(Flag::Saturated));
    let names = names(lossy.unique_by(|row| row.label()));
    (!names.is_empty()).then(|| format!("{names} left requests unanswered."))
}
