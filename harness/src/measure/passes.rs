//! The order of a run's launches.
//!
//! The cells of all parts take turns, a launch at a time, so that each one's interval spans the
//! whole run and the machine's drift favours none. What to do next follows from the record alone,
//! which is all that resuming needs.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::admission::{admit, already_saturated};
use super::agents::Agents;
use super::habits::Habits;
use super::interrupt;
use super::launch::{Activity, Member, Plan};
use crate::analysis::gate::{self, Decision};
use crate::analysis::{MARGIN, Row, Series, State};
use crate::plan::pacing::{self, Timing};
use crate::plan::{Part, capacity};
use crate::record::{Entry, Launch, Outcome, Record, Recorder};
use crate::workload::Workload;

/// After its planned passes, a part may take this much longer, on the cells that need it most.
const SPARE_TIME: f64 = 0.1;

/// Makes every launch that the record lacks. `announce` also hears the index of the part.
pub fn run(
    agents: &mut Agents,
    recorder: &mut Recorder,
    parts: &[Part],
    mut announce: impl FnMut(usize, Activity),
) -> Result<()> {
    let passes = parts.iter().flat_map(|part| &part.stored.launches).copied().max().unwrap_or(0);
    let mut timings = vec![HashMap::new(); parts.len()];
    for (pass, (index, part)) in (0..=passes).cartesian_product(parts.iter().enumerate()) {
        let (announce, timings) = (&mut |it| announce(index, it), &mut timings[index]);
        let mut launches = PartLaunches { agents, recorder, part, index, announce, timings };
        if pass < passes { launches.planned(pass, passes) } else { launches.extra(passes) }?;
    }
    Ok(())
}

struct PartLaunches<'a> {
    agents: &'a mut Agents,
    recorder: &'a mut Recorder,
    part: &'a Part,
    index: usize,
    announce: &'a mut dyn FnMut(Activity),
    /// By cell: the least of its warm-ups so far, since a stall in one would stretch every slice.
    timings: &'a mut HashMap<usize, Timing>,
}

/// Whether it takes part in further launches. One with unanswered requests would go on working in
/// its rivals' slices.
fn is_still_in(series: Series) -> bool {
    matches!(series.state(), State::Measured | State::Unreached) && series.totals().unanswered == 0
}

/// The launches that every contender of a cell has had; nothing if none is left in it.
pub fn launches_done(record: &Record, part: usize, cell: usize) -> Option<u64> {
    let contenders = 0..record.manifest.parts[part].contenders.len();
    let each =
        contenders.map(|contender| Series { launches: record.of_cell(part, cell), contender });
    each.filter(|&series| is_still_in(series)).map(|series| series.each().count() as u64).min()
}

impl PartLaunches<'_> {
    fn planned(&mut self, pass: u64, passes: u64) -> Result<()> {
        for cell in self.order(pass) {
            // A cell with fewer launches sits some passes out, at even intervals.
            let due = ((pass + 1) * self.part.stored.launches[cell]).div_ceil(passes);
            while self.done(cell).is_some_and(|done| done < due) {
                self.launch(cell)?;
            }
        }
        Ok(())
    }

    fn extra(&mut self, passes: u64) -> Result<()> {
        let effort = self.part.stored.effort;
        if effort.is_open_ended() {
            self.chase_answers(passes)
        } else if effort.launches.is_none() {
            self.spend_spare_time()
        } else {
            Ok(())
        }
    }

    fn launches(&self, cell: usize) -> &[Launch] {
        self.recorder.record.of_cell(self.index, cell)
    }

    fn done(&self, cell: usize) -> Option<u64> {
        launches_done(&self.recorder.record, self.index, cell)
    }

    fn wall_ns(&self, cell: usize) -> i64 {
        self.launches(cell).iter().map(|launch| launch.wall_ns).sum()
    }

    fn rng(&self, pass: u64, salt: usize) -> fastrand::Rng {
        let inputs = [self.index as u64, pass, salt as u64];
        let mix = |seed: u64, input: &u64| fastrand::Rng::with_seed(seed ^ input).u64(..);
        fastrand::Rng::with_seed(inputs.iter().fold(self.recorder.record.manifest.seed.into(), mix))
    }

    fn order(&self, pass: u64) -> Vec<usize> {
        let mut cells = (0..self.part.cells.len()).collect_vec();
        self.rng(pass, usize::MAX).shuffle(&mut cells);
        if pass == 0 {
            // Lower rates go first, as they show which of the higher ones are hopeless.
            let rate = |cell: usize| self.part.cells[cell].point.rate.unwrap_or(0.0);
            cells.sort_by(|&a, &b| rate(a).total_cmp(&rate(b)));
        }
        cells
    }

    /// Further passes over the cells that lack their precision, or the gate's decision.
    fn chase_answers(&mut self, first_pass: u64) -> Result<()> {
        for pass in first_pass.. {
            let mut is_finished = true;
            for cell in self.order(pass) {
                if self.wants_more(cell)? {
                    is_finished = false;
                    self.launch(cell)?;
                }
            }
            if is_finished {
                break;
            }
        }
        Ok(())
    }

    fn wants_more(&self, cell: usize) -> Result<bool> {
        let stored = &self.part.stored;
        let has_time = self.wall_ns(cell) < crate::process::nanos(stored.effort.max_time);
        let Some(done) = self.done(cell).filter(|_| has_time) else { return Ok(false) };
        if pacing::looks(stored.launches[cell]).find(|&look| look >= done) != Some(done) {
            return Ok(true);
        }
        let rows = Row::all(stored, self.part.cells[cell], self.launches(cell), None)?;
        let is_rough =
            stored.effort.precision.is_some_and(|wanted| self.uncertainty(cell) > wanted);
        let decisions = stored.effort.fail_above.iter().cartesian_product(&rows);
        let decision = decisions.map(|(&margin, row)| gate::decide(row, &rows, margin)).max();
        Ok(is_rough || matches!(decision, Some(Decision::Undecided(_))))
    }

    /// The widest half-width among a cell's ratios.
    fn uncertainty(&self, cell: usize) -> f64 {
        let of = |contender| Series { launches: self.launches(cell), contender };
        let rivals = (0..self.part.contenders.len()).map(of).filter(|&series| is_still_in(series));
        rivals.filter_map(|it| it.uncertainty(of(self.part.stored.baseline))).fold(0.0, f64::max)
    }

    /// More launches for the widest intervals. The choice goes by their width alone, never by
    /// where they lie, so it favours no outcome.
    fn spend_spare_time(&mut self) -> Result<()> {
        let planned = &self.part.stored.launches;
        loop {
            let launches = self.recorder.record.of_part(self.index);
            let spare_ns = |launch: &Launch| match launch.pass < planned[launch.cell] {
                true => launch.wall_ns as f64 * SPARE_TIME,
                false => -launch.wall_ns as f64,
            };
            let left_ns: f64 = launches.map(spare_ns).sum();
            let is_affordable = |&cell: &usize| {
                let is_timed = matches!(
                    self.part.cells[cell].workload,
                    Workload::Closed(_) | Workload::Ring(_)
                );
                is_timed
                    && self
                        .done(cell)
                        .is_some_and(|done| (self.wall_ns(cell) as f64) < left_ns * done as f64)
            };
            let cells =
                (0..planned.len()).filter(is_affordable).map(|it| (it, self.uncertainty(it)));
            match cells.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|widest| widest.1 > MARGIN) {
                Some((cell, _)) => self.launch(cell)?,
                None => return Ok(()),
            }
        }
    }

    /// Gives each of a cell's contenders one more launch: all side by side, or in groups with the
    /// baseline if the host cannot hold them all at once.
    fn launch(&mut self, cell: usize) -> Result<()> {
        let Some(pass) = self.done(cell) else { return Ok(()) };
        (self.announce)(Activity::Launching { cell, pass });
        let (mut members, mut left_out) = (Vec::new(), Vec::new());
        let (record, baseline) = (&self.recorder.record, self.part.stored.baseline);
        for (contender, admitted) in admit(self.agents, self.part, cell)?.into_iter().enumerate() {
            let series = Series { launches: record.of_cell(self.index, cell), contender };
            let is_due = is_still_in(series)
                && (series.each().count() as u64 == pass || contender == baseline);
            let hopeless =
                (pass == 0).then(|| already_saturated(record, self.index, cell, contender));
            match hopeless.flatten().map_or(admitted, |reason| Err(Outcome::Skipped(reason))) {
                Ok(admitted) if is_due => {
                    let habits = Habits::of(
                        record.of_part(self.index).filter_map(|it| it.measured(contender)),
                    );
                    members.push(Member { contender, admitted, habits });
                }
                Err(outcome) if is_due => left_out.push(Entry { contender, outcome }),
                _ => {}
            }
        }
        let fit = |contender| {
            members.iter().find(|it| it.contender == contender).map(|it| it.admitted.fit.clone())
        };
        let fits = (0..self.part.contenders.len()).map(fit).collect_vec();
        let mut groups = capacity::groups(&fits, baseline, &self.agents.hosts);
        // A resumed pass needs the baseline again only beside a contender.
        let of_baseline =
            Series { launches: record.of_cell(self.index, cell), contender: baseline };
        let has_had_its_turn = of_baseline.each().count() as u64 > pass;
        groups.retain(|group| *group != [baseline] || !has_had_its_turn);
        for (number, group) in groups.into_iter().pad_using(1, |_| Vec::new()).enumerate() {
            let plan = Plan {
                part: self.part,
                cell,
                members: members
                    .iter()
                    .filter(|it| group.contains(&it.contender))
                    .cloned()
                    .collect(),
                rng: self.rng(pass, cell << 8 | number),
            };
            let mut launch =
                plan.run(self.agents, self.timings.entry(cell), self.index, pass, self.announce)?;
            launch.entries.append(&mut left_out);
            launch.entries.sort_by_key(|entry| entry.contender);
            for Entry { contender, outcome } in &mut launch.entries {
                let external = self.part.contenders[*contender].kind.external();
                if let (Some(external), Outcome::Failed(reason)) = (external, outcome) {
                    external.withhold_secrets(reason);
                }
            }
            if launch.entries.iter().any(|entry| matches!(entry.outcome, Outcome::Failed(_))) {
                // A signal to all of the run's processes may reach a server before the harness.
                interrupt::sleep(Duration::from_millis(100))?;
            }
            self.recorder.append(launch)?;
        }
        Ok(())
    }
}
