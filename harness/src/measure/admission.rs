//! Which of a cell's contenders can run, before any is started.

use anyhow::Result;

use super::agents::Agents;
use crate::analysis::{Series, State, answered_share};
use crate::plan::Part;
use crate::plan::capacity::{self, Fit};
use crate::record::{Outcome, Record};
use crate::units;
use crate::workload::Point;

/// A contender that is to be measured.
#[derive(Clone)]
pub struct Admitted {
    pub fit: Fit,
    pub version: Option<String>,
}

/// For each contender: how it will run, or the outcome that it gets instead.
pub fn admit(
    agents: &mut Agents,
    part: &Part,
    cell: usize,
) -> Result<Vec<Result<Admitted, Outcome>>> {
    let admit = |contender: &crate::plan::contender::Contender| {
        let is_required = contender.kind.external().is_some_and(|external| !external.is_optional);
        let absent = if is_required { Outcome::Failed } else { Outcome::Skipped };
        Ok(agents.version(&contender.kind)?.map_err(absent).and_then(|version| {
            let fit = capacity::fit(&contender.kind, &part.cells[cell], &agents.hosts);
            Ok(Admitted { fit: fit.map_err(Outcome::Skipped)?, version })
        }))
    };
    part.contenders.iter().map(admit).collect()
}

/// The reason to skip a rate, if the contender has already fallen far short of a lower one.
pub fn already_saturated(
    record: &Record,
    part: usize,
    cell: usize,
    contender: usize,
) -> Option<String> {
    let points = &record.manifest.parts[part].cells;
    let rate = points[cell].rate?;
    points.iter().enumerate().find_map(|(other, point)| {
        let lower = point.rate.filter(|&lower| lower < rate)?;
        let series = Series { launches: record.of_cell(part, other), contender };
        let is_alike = *point == Point { rate: Some(lower), ..points[cell] };
        (is_alike && series.state() == State::Measured && answered_share(series) < 0.8)
            .then(|| format!("already saturated at {}/s", units::exact_count(lower)))
    })
}
