//! What `run --fail-above` decides of a whole run.

use itertools::Itertools;
use serde::Serialize;

use super::terminal::{FAILED, UNDECIDED};
use crate::analysis::Grid;
use crate::analysis::gate::{self, Decision};
use crate::report::wrapped;

#[derive(Serialize)]
pub struct Gate {
    /// `passed`, `failed` or `undecided`.
    decision: &'static str,
    failures: Vec<String>,
    undecided: Vec<String>,
}

impl Gate {
    /// Nothing if no part has a margin.
    pub fn of(grids: &[Grid]) -> Option<Self> {
        let gated =
            grids.iter().filter_map(|it| Some((it, it.part.effort.fail_above?))).collect_vec();
        let (mut failures, mut undecided) = (Vec::new(), Vec::new());
        for &(grid, margin) in &gated {
            for (cell, rows) in grid.cells.iter().enumerate() {
                let place = format!("{} at {}", grid.part.title(), grid.layout.label(cell));
                failures.extend(
                    (!grid.is_whole(cell)).then(|| format!("{place}: the run ended first")),
                );
                for row in rows {
                    let said = |reason| format!("{place}, {}: {reason}", row.label());
                    match gate::decide(row, rows, margin) {
                        Decision::Passed => {}
                        Decision::Undecided(reason) => undecided.push(said(reason)),
                        Decision::Failed(reason) => failures.push(said(reason)),
                    }
                }
            }
        }
        let decision = match (failures.is_empty(), undecided.is_empty()) {
            (false, _) => "failed",
            (true, false) => "undecided",
            (true, true) => "passed",
        };
        (!gated.is_empty()).then_some(Self { decision, failures, undecided })
    }

    pub fn exit_status(&self) -> u8 {
        match (self.failures.is_empty(), self.undecided.is_empty()) {
            (false, _) => FAILED,
            (true, false) => UNDECIDED,
            (true, true) => 0,
        }
    }

    pub fn text(&self) -> String {
        let heading = match self.exit_status() {
            0 => "Gate passed: no contender is worse than the baseline by more than the margin.",
            FAILED => "Gate failed:",
            _ => "Gate undecided; raise --max-time or the margin, or quieten the host:",
        };
        let reasons = if self.failures.is_empty() { &self.undecided } else { &self.failures };
        [heading.to_owned()]
            .into_iter()
            .chain(reasons.iter().map(|it| wrapped(it, "- ")))
            .join("\n")
    }
}
