//! One launch: fresh processes for a heat's contenders, a warm-up, and rounds of slices.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::entrant::{Entrant, LEAST_TO_WEIGH};
use super::hosts::Hosts;
use super::row_outcome;
use crate::agent::protocol::Request;
use crate::load::Phases;
use crate::plan::pacing::{self, Timing};
use crate::record::{Cell, Effort, Outcome, Slice, Totals};

pub struct Heat<'a> {
    pub hosts: &'a mut Hosts,
    pub cell: &'a Cell,
    pub effort: &'a Effort,
    pub rng: &'a mut fastrand::Rng,
    /// By their index in `outcomes`.
    pub entrants: BTreeMap<usize, Entrant<'a>>,
    pub outcomes: &'a mut [Outcome],
    /// The least of the cell's warm-ups so far, since a stall in one would stretch every slice.
    pub timings: &'a mut BTreeMap<usize, Timing>,
}

impl Heat<'_> {
    pub fn launch(mut self) -> Result<()> {
        // Every listener is bound before the clients start to use up ports.
        self.each(|entrant, hosts, _| entrant.start_servers(hosts))?;
        if self.cell.traffic().is_some_and(|traffic| traffic.connections >= LEAST_TO_WEIGH) {
            self.hosts.watcher.ask::<i64>(&Request::KernelMemory { settled: true })?;
        }
        let seed = self.rng.u64(..);
        self.each(|entrant, hosts, _| entrant.connect(hosts, seed))?;
        let phases = self.warm_up()?;
        self.rounds(&phases)?;
        self.finish(self.entrants.keys().copied().collect())
    }

    /// Takes a step with each entrant, in random order. One that fails is out of the cell, and so
    /// is one with unanswered requests, which would go on working in the others' slices.
    fn each(
        &mut self,
        mut step: impl FnMut(&mut Entrant, &mut Hosts, usize) -> Result<()>,
    ) -> Result<()> {
        let mut order: Vec<_> = self.entrants.keys().copied().collect();
        self.rng.shuffle(&mut order);
        for index in order {
            let entrant = self.entrants.get_mut(&index).expect("only its own step removes it");
            if let Err(reason) = row_outcome(step(entrant, self.hosts, index))? {
                self.outcomes[index] = Outcome::Failed(reason);
                Entrant::retire(self.entrants.remove(&index), self.hosts)?;
            } else if entrant.launch.totals.unanswered > 0 {
                self.finish(vec![index])?;
            }
        }
        Ok(())
    }

    fn warm_up(&mut self) -> Result<BTreeMap<usize, Phases>> {
        let (cell, mut timings) = (self.cell, std::mem::take(self.timings));
        let sweep = match (cell.traffic(), cell.ring()) {
            (Some(traffic), _) if traffic.rate_per_s.is_none() => traffic.active * traffic.depth,
            (_, ring) => ring.map_or(0, |ring| ring.tasks),
        };
        self.each(|entrant, hosts, index| {
            let started = Instant::now();
            let (slice, totals) = entrant.slice(hosts, pacing::warm_up(cell, entrant.kind))?;
            let elapsed = Duration::from_nanos(totals.elapsed_ns as u64);
            let sweep = elapsed.mul_f64(sweep as f64 / slice.all_echoes.max(1) as f64);
            let overhead = started.elapsed().saturating_sub(elapsed);
            let least = timings.entry(index).or_insert(Timing { sweep, overhead });
            *least =
                Timing { sweep: least.sweep.min(sweep), overhead: least.overhead.min(overhead) };
            if totals.unanswered > 0 {
                keep(entrant, slice, totals)
            } else {
                entrant.take_latencies().map(drop)
            }
        })?;
        timings.retain(|index, _| self.entrants.contains_key(index));
        let slowest = timings.values().fold(Timing::default(), |slowest, timing| Timing {
            sweep: slowest.sweep.max(timing.sweep),
            overhead: slowest.overhead.max(timing.overhead),
        });
        let phases = |(&index, entrant): (&usize, &Entrant)| {
            let (kind, own) = (entrant.kind, timings[&index]);
            (index, pacing::phases(cell, self.effort, kind, own, slowest, entrant.senders()))
        };
        let phases = self.entrants.iter().map(phases).collect();
        *self.timings = timings;
        Ok(phases)
    }

    fn rounds(&mut self, phases: &BTreeMap<usize, Phases>) -> Result<()> {
        let budget = self.effort.time / pacing::launches(self.cell, self.effort) as u32;
        let (mut spent_ns, is_closed_loop) = (0, self.cell.rate_per_s().is_none());
        while !self.entrants.is_empty() {
            let (mut round_ns, entrants) = (0, self.entrants.len() as i64);
            self.each(|entrant, hosts, index| {
                let (mut slice, mut totals) = entrant.slice(hosts, phases[&index])?;
                // The kernel's count decides, never the result, so a contender's own pauses stand.
                if is_closed_loop
                    && totals.unanswered == 0
                    && totals.stolen_ns * 10 > totals.elapsed_ns
                {
                    let retaken_ns = totals.elapsed_ns;
                    (slice, totals) = entrant.slice(hosts, phases[&index])?;
                    totals.retaken_ns = retaken_ns;
                }
                round_ns += slice.window_ns / entrants;
                keep(entrant, slice, totals)
            })?;
            spent_ns += round_ns;
            if spent_ns + round_ns / 2 >= budget.as_nanos() as i64 {
                break;
            }
        }
        Ok(())
    }

    /// Adds these entrants' launches to their outcomes, and ends their processes.
    fn finish(&mut self, indices: Vec<usize>) -> Result<()> {
        let mut finished = Vec::new();
        for index in indices {
            let mut entrant = self.entrants.remove(&index).expect("it is an entrant");
            match (row_outcome(entrant.take_latencies())?, &mut self.outcomes[index]) {
                (Ok(latencies), Outcome::Measured(measured)) => {
                    measured.shape = entrant.shape(&self.hosts.site);
                    measured.latencies.merge(&latencies)?;
                    measured.launches.push(std::mem::take(&mut entrant.launch));
                }
                (Ok(_), _) => {}
                (Err(reason), outcome) => *outcome = Outcome::Failed(reason),
            }
            finished.push(entrant);
        }
        Entrant::retire(finished, self.hosts)
    }
}

fn keep(entrant: &mut Entrant, slice: Slice, totals: Totals) -> Result<()> {
    ensure!(slice.all_echoes > 0 || totals.unanswered == 0, "no request was answered in time");
    entrant.launch.slices.push(slice);
    entrant.launch.totals += totals;
    Ok(())
}
