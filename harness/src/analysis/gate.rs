//! `--fail-above`: whether any contender is worse than the baseline by more than a margin.

use serde::Serialize;

use super::flags::Flag;
use super::row::Row;
use super::unit::Unit;
use super::verdict::{Aspect, NoVerdict, Verdict};

/// Ordered so that the gravest of several is the greatest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case", tag = "decision", content = "reason")]
pub enum Decision {
    Passed,
    Undecided(String),
    Failed(String),
}

impl Decision {
    /// With what it is about before its reason.
    pub fn about(self, subject: &str) -> Self {
        match self {
            Self::Passed => self,
            Self::Undecided(reason) => Self::Undecided(format!("{subject}: {reason}")),
            Self::Failed(reason) => Self::Failed(format!("{subject}: {reason}")),
        }
    }
}

/// What a gate judges. In closed loop, latency only mirrors throughput.
pub fn aspects(row: &Row) -> impl Iterator<Item = Aspect> {
    let has_rate = row.cell.workload.schedule().is_some();
    [Aspect::Throughput, Aspect::Cpu].into_iter().chain(has_rate.then_some(Aspect::P99))
}

/// `rows` are those of its cell, and `margin` is a fraction.
pub fn decide(row: &Row, rows: &[Row], margin: f64) -> Decision {
    if !row.is_measured() {
        return Decision::Failed(format!("{}: {}", row.state.word(), row.state.reason()));
    }
    if row.has(Flag::Unanswered) {
        return Decision::Failed("it left requests unanswered".into());
    }
    if row.is_baseline || row.baseline.is_none() {
        return Decision::Passed;
    }
    let of_aspect = |aspect: Aspect| {
        let metric = aspect.metric(&row.cell.workload);
        let ratio = metric.of(row).map_or("unknown".into(), |it| Unit::Ratio.show_estimate(it));
        let finding = format!("its {aspect} ratio is {ratio}");
        let is_within = aspect.cost(row).is_some_and(|cost| cost.is_below(1.0 + margin));
        match row.verdict_at(aspect, rows, margin) {
            Ok(Verdict::Worse) => Decision::Failed(finding),
            // A tail is too noisy to be shown within a few percent, so it can only fail a gate.
            _ if aspect == Aspect::P99 => Decision::Passed,
            Ok(_) if is_within => Decision::Passed,
            Ok(_) | Err(NoVerdict::NoRatio) => Decision::Undecided(finding),
            Err(cause) => Decision::Undecided(format!("its {aspect} has no verdict: {cause}")),
        }
    };
    aspects(row).map(of_aspect).max().unwrap_or(Decision::Passed)
}
