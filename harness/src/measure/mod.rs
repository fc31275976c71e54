//! Measures cells: launches of fresh processes, in which the contenders take turns.

mod child;
mod entrant;
mod hosts;
mod launch;
pub mod solo;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;

pub use child::{Abort, catch_interrupts};
pub use hosts::{Hosts, Placing};

use crate::analysis::{self, flags};
use crate::plan::capacity::{self, Fit};
use crate::plan::pacing;
use crate::record::{Cell, Measured, Outcome, Part, Record, Traffic, Trial};
use crate::{process, units};
use entrant::Entrant;
use launch::Heat;

/// Parts an error that ends the run from one that only fails or skips a row.
fn row_outcome<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error) if error.is::<Abort>() => Err(error),
        result => Ok(result.map_err(|error| format!("{error:#}"))),
    }
}

/// A contender that is to be measured.
pub struct Admitted {
    pub fit: Fit,
    version: Option<String>,
}

/// For each contender, how it will run or why it is skipped.
pub fn admit(hosts: &mut Hosts, part: &Part, cell: &Cell) -> Result<Vec<Result<Admitted, String>>> {
    let admit = |contender: &crate::record::Contender| {
        Ok(hosts.probe(&contender.kind)?.and_then(|version| {
            Ok(Admitted { fit: capacity::fit(&contender.kind, cell, &hosts.site)?, version })
        }))
    };
    part.contenders.iter().map(admit).collect()
}

/// `record` holds the cells measured so far. `progress` hears what share of the cell is done.
pub fn cell(
    hosts: &mut Hosts,
    record: &Record,
    part: &Part,
    (part_index, cell_index): (usize, usize),
    mut progress: impl FnMut(f64),
) -> Result<Trial> {
    let (cell, effort, started) = (&part.cells[cell_index], &part.effort, Instant::now());
    let (mut fits, mut outcomes) = (Vec::new(), Vec::new());
    for (index, admitted) in admit(hosts, part, cell)?.into_iter().enumerate() {
        let admitted = overwhelmed(record, part_index, cell, index).map_or(admitted, Err);
        fits.push(admitted.as_ref().ok().map(|admitted| admitted.fit.clone()));
        outcomes.push(admitted.map_or_else(Outcome::Skipped, |Admitted { version, .. }| {
            Outcome::Measured(Box::new(Measured { version, ..Measured::default() }))
        }));
    }
    let place = (part_index << 16 ^ cell_index) as u64;
    let mut rng = fastrand::Rng::with_seed(u64::from(record.manifest.seed) << 32 ^ place);
    let (planned, mut number) = (pacing::launches(cell, effort), 0);
    let heats = capacity::heats(&fits, part.baseline, &hosts.site);
    for (members, heat) in heats.iter().zip(1..) {
        let deadline = started + effort.max_time * heat / heats.len() as u32;
        let timings = &mut BTreeMap::new();
        for done in 0.. {
            let looks_now = pacing::looks(planned).find(|&look| look >= done) == Some(done);
            let enough = effort.precision.is_none_or(|wanted| {
                let baseline = outcomes[part.baseline].measured();
                let mut measured = members.iter().filter_map(|&index| outcomes[index].measured());
                let tight = |it| analysis::is_precise(it, baseline, wanted);
                Instant::now() > deadline || looks_now && measured.all(tight)
            });
            let entrants: BTreeMap<_, _> = members
                .iter()
                .filter(|&&index| {
                    outcomes[index].measured().is_some_and(|it| it.totals().unanswered == 0)
                })
                .filter_map(|&index| {
                    let (kind, fit) = (&part.contenders[index].kind, fits[index].clone()?);
                    Some((index, Entrant::new(kind, cell, fit, effort.timeout, number)))
                })
                .collect();
            if entrants.is_empty() || done >= planned && enough {
                break;
            }
            Heat { hosts, cell, effort, rng: &mut rng, entrants, outcomes: &mut outcomes, timings }
                .launch()?;
            number += 1;
            progress((number as f64 / (planned * heats.len() as u64) as f64).min(1.0));
        }
    }
    let wall_ns = process::nanos(started.elapsed());
    Ok(Trial { part: part_index, cell: cell_index, wall_ns, outcomes })
}

/// The reason to skip a rate, if the contender has already fallen far short of a lower one.
fn overwhelmed(record: &Record, part: usize, cell: &Cell, contender: usize) -> Option<String> {
    let (traffic, rate) = (cell.traffic()?, cell.rate_per_s()?);
    record.trials.range((part, 0)..(part + 1, 0)).find_map(|(_, trial)| {
        let earlier = &record.manifest.parts[part].cells[trial.cell];
        let lower = earlier.rate_per_s().filter(|&lower| lower < rate)?;
        let alike = earlier.placement == cell.placement
            && *earlier.traffic()? == Traffic { rate_per_s: Some(lower), ..traffic.clone() };
        let answered = flags::answered_share(trial.outcomes[contender].measured()?);
        (alike && answered < 0.8)
            .then(|| format!("already saturated at {}/s", units::exact_count(lower)))
    })
}
