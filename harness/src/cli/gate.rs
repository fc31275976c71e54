//! What `--fail-above` decides of a whole run, or of a comparison.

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

impl FromIterator<Decision> for Gate {
    fn from_iter<T: IntoIterator<Item = Decision>>(decisions: T) -> Self {
        let (mut failures, mut undecided) = (Vec::new(), Vec::new());
        for decision in decisions {
            match decision {
                Decision::Passed => {}
                Decision::Undecided(reason) => undecided.push(reason),
                Decision::Failed(reason) => failures.push(reason),
            }
        }
        let decision = match (failures.is_empty(), undecided.is_empty()) {
            (false, _) => "failed",
            (true, false) => "undecided",
            (true, true) => "passed",
        };
        Self { decision, failures, undecided }
    }
}

impl Gate {
    /// Nothing if no part has a margin.
    pub fn of(grids: &[Grid]) -> Option<Self> {
        let gated =
            grids.iter().filter_map(|it| Some((it, it.part.effort.fail_above?))).collect_vec();
        let mut decisions = Vec::new();
        for &(grid, margin) in &gated {
            for (cell, rows) in grid.cells.iter().enumerate() {
                let place = format!("{} at {}", grid.part.title(), grid.layout.label(cell));
                if !grid.is_whole(cell) {
                    decisions.push(Decision::Failed(format!("{place}: the run ended first")));
                }
                decisions.extend(rows.iter().map(|row| {
                    gate::decide(row, rows, margin).about(&format!("{place}, {}", row.label()))
                }));
            }
        }
        (!gated.is_empty()).then(|| decisions.into_iter().collect())
    }

    pub fn exit_status(&self) -> u8 {
        match (self.failures.is_empty(), self.undecided.is_empty()) {
            (false, _) => FAILED,
            (true, false) => UNDECIDED,
            (true, true) => 0,
        }
    }

    /// `passed` says what a pass shows, and `remedy` what would bring a decision.
    pub fn text(&self, passed: &str, remedy: &str) -> String {
        let heading = match self.exit_status() {
            0 => format!("Gate passed: {passed}."),
            FAILED => "Gate failed:".into(),
            _ => format!("Gate undecided; {remedy}:"),
        };
        let reasons = if self.failures.is_empty() { &self.undecided } else { &self.failures };
        [wrapped(&heading, "")]
            .into_iter()
            .chain(reasons.iter().map(|it| wrapped(it, "- ")))
            .join("\n")
    }
}
