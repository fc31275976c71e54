//! One launch: fresh processes for some contenders, a warm-up, and rounds of slices.

use std::collections::{BTreeMap, hash_map};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::admission::Admitted;
use super::agents::Agents;
use super::contender::{LEAST_TO_WEIGH, LiveContender};
use super::external::REST;
use super::habits::Habits;
use super::interrupt::{self, unless_aborted};
use super::knee::Search;
use super::slice::{Stage, Throttled};
use crate::agent::protocol::Request;
use crate::analysis::series::echoes_per_s;
use crate::host::neighbours::ServerAgent;
use crate::load::{Pace, Phases};
use crate::plan::pacing::{self, Timing};
use crate::plan::{Part, capacity};
use crate::process::nanos;
use crate::record::{Entry, Host, Launch, Outcome};
use crate::workload::Workload;

/// The reference workload's key among the contenders.
const REFERENCE: usize = usize::MAX;

#[derive(Clone)]
pub struct Member {
    /// An index into the part's contenders.
    pub contender: usize,
    pub admitted: Admitted,
    pub habits: Habits,
}

/// What to launch.
pub struct Plan<'a> {
    pub part: &'a Part,
    pub cell: usize,
    pub members: Vec<Member>,
    pub rng: fastrand::Rng,
}

/// What a run is doing. Nothing is announced while a slice is being measured.
#[derive(Clone, Copy)]
pub enum Activity {
    Launching { cell: usize, pass: u64 },
    Connecting { contender: usize, open: u64, of: u64 },
}

struct Running<'a> {
    agents: &'a mut Agents,
    part: &'a Part,
    cell: usize,
    rng: fastrand::Rng,
    live: BTreeMap<usize, LiveContender<'a>>,
    outcomes: BTreeMap<usize, Outcome>,
}

impl Plan<'_> {
    /// `timing` holds what the cell's earlier warm-ups showed.
    pub fn run(
        self,
        agents: &mut Agents,
        timing: hash_map::Entry<usize, Timing>,
        part_index: usize,
        pass: u64,
        announce: &mut dyn FnMut(Activity),
    ) -> Result<Launch> {
        let (Self { part, cell, members, rng }, started) = (self, Instant::now());
        let (effort, hosts) = (&part.stored.effort, &agents.hosts);
        let reference = part.reference(&part.cells[cell]).filter(|_| !members.is_empty());
        let mut live = BTreeMap::new();
        for Member { contender, admitted, habits } in members {
            let kind = &part.contenders[contender].kind;
            live.insert(
                contender,
                LiveContender::new(kind, part.cells[cell], admitted, habits, effort, hosts),
            );
        }
        if let Some((contender, cell)) = &reference
            && let Ok(fit) = capacity::fit(&contender.kind, cell, hosts)
        {
            let (admitted, habits) = (Admitted { fit, version: None }, Habits::default());
            live.insert(
                REFERENCE,
                LiveContender::new(&contender.kind, *cell, admitted, habits, effort, hosts),
            );
        }
        let mut running = Running { agents, part, cell, rng, live, outcomes: BTreeMap::new() };
        running.connect(announce)?;
        let round_trip_ns = running.round_trip_ns()?;
        running.measure(timing)?;
        if pass == 0 && part.profiled_cell() == Some(cell) {
            running.profile()?;
        }
        running.finish(running.live.keys().copied().collect())?;
        running.agents.free_links();

        let reference = running.outcomes.remove(&REFERENCE);
        let entry = |(contender, outcome)| Entry { contender, outcome };
        Ok(Launch {
            part: part_index,
            cell,
            pass,
            wall_ns: nanos(started.elapsed()),
            round_trip_ns,
            reference: reference.and_then(|outcome| Some(outcome.measured()?.sum())),
            entries: running.outcomes.into_iter().map(entry).collect(),
        })
    }
}

impl Running<'_> {
    /// Takes a step with each contender, in random order. One that fails is out of the cell, and
    /// so is one with unanswered requests, which would go on working in the others' slices.
    fn each(
        &mut self,
        mut step: impl FnMut(&mut LiveContender, &mut Stage, usize) -> Result<()>,
    ) -> Result<()> {
        let mut order: Vec<_> = self.live.keys().copied().collect();
        self.rng.shuffle(&mut order);
        for index in order {
            let servers =
                self.live.iter().flat_map(|(&other, it)| it.server_agents(other == index));
            let mut stage =
                Stage { servers: servers.collect::<Vec<ServerAgent>>(), agents: self.agents };
            let contender = self.live.get_mut(&index).expect("only its own step removes it");
            if let Err(error) = unless_aborted(step(contender, &mut stage, index))? {
                let outcome =
                    if error.is::<Throttled>() { Outcome::Skipped } else { Outcome::Failed };
                self.outcomes.insert(index, outcome(format!("{error:#}")));
                LiveContender::retire(self.live.remove(&index), self.agents)?;
            } else if contender.measured.totals.unanswered > 0 {
                self.finish(vec![index])?;
            }
        }
        Ok(())
    }

    fn connect(&mut self, announce: &mut dyn FnMut(Activity)) -> Result<()> {
        let tracked = self.live.values().map(|contender| contender.fit.tracked()).sum();
        let room = await_room_to_track(self.agents, tracked)?;
        // Every listener is bound before the clients start to use up ports.
        self.each(|contender, stage, _| {
            ensure!(room, "the firewall's table of connections stayed too full");
            contender.start_servers(stage.agents)
        })?;
        let traffic = self.part.cells[self.cell].traffic();
        if traffic.is_some_and(|traffic| traffic.connections >= LEAST_TO_WEIGH) {
            self.agents.watcher.ask::<i64>(&Request::KernelMemory { settled: true })?;
        }
        let seed = self.rng.u64(..);
        self.each(|live, stage, contender| {
            let of = live.cell.workload.population();
            live.connect(stage.agents, seed, |open| {
                announce(Activity::Connecting { contender, open, of })
            })
        })
    }

    fn round_trip_ns(&mut self) -> Result<Option<u64>> {
        let cores = self.agents.hosts.cores(&self.part.cells[self.cell]);
        let other = cores.generators[0].first().or(cores.server.get(1));
        other.map_or(Ok(None), |&other| {
            self.agents.watcher.ask(&Request::RoundTrip([cores.server[0], other]))
        })
    }

    fn measure(&mut self, timing: hash_map::Entry<usize, Timing>) -> Result<()> {
        let (stored, cell) = (&self.part.stored, &self.part.cells[self.cell]);
        self.each(|contender, stage, _| contender.warm_until_steady(stage))?;
        let slowest = self.warm_up()?;
        let least = timing.or_insert(slowest);
        *least = Timing {
            sweep: least.sweep.min(slowest.sweep),
            overhead: least.overhead.min(slowest.overhead),
        };

        let budget = pacing::budget(cell, &stored.effort, stored.launches[self.cell]);
        let senders = self.live.values().map(LiveContender::senders).max().unwrap_or(1);
        let phases = pacing::phases(cell, &stored.effort, budget, *least, senders);
        self.rest(|contender| contender.end_first_rest())?;
        self.rounds(phases, budget)?;
        self.rest(|contender| contender.end_last_rest())?;
        if let Workload::Knee(_, arrivals) = cell.workload {
            self.search_for_knees(arrivals)?;
        }
        Ok(())
    }

    /// Gives each contender a slice that is not kept, and times the slowest.
    fn warm_up(&mut self) -> Result<Timing> {
        let mut slowest = Timing::default();
        self.each(|contender, stage, _| {
            let started = Instant::now();
            let account = contender.unmeasured_slice(
                stage,
                pacing::warm_up(&contender.cell),
                contender.pace(),
            )?;
            let elapsed = Duration::from_nanos(account.totals.elapsed_ns as u64);
            let sweeps =
                account.slice.all_echoes.max(1) as f64 / contender.cell.workload.sweep() as f64;
            if contender.pace() == Pace::Closed {
                slowest.sweep = slowest.sweep.max(elapsed.div_f64(sweeps));
            }
            slowest.overhead = slowest.overhead.max(started.elapsed().saturating_sub(elapsed));
            Ok(())
        })?;
        Ok(slowest)
    }

    /// Leaves external servers without load for long enough that their timers fire.
    fn rest(&mut self, end: fn(&mut LiveContender<'_>) -> Result<()>) -> Result<()> {
        self.each(|contender, _, _| contender.begin_rest())?;
        if self.live.values().any(LiveContender::needs_rest) {
            interrupt::sleep(REST)?;
        }
        self.each(|contender, _, _| end(contender))
    }

    /// Has the watcher start afresh, so that no slice is billed for what came before the rounds.
    fn mark_start(&mut self) -> Result<()> {
        let last = self.live.keys().next().copied();
        self.each(
            |contender, stage, index| {
                if Some(index) == last { contender.watch(stage).map(drop) } else { Ok(()) }
            },
        )
    }

    fn rounds(&mut self, phases: Phases, budget: Duration) -> Result<()> {
        self.mark_start()?;
        let mut spent_ns = 0;
        while !self.live.is_empty() {
            let (mut round_ns, count) = (0, self.live.len() as i64);
            self.each(|contender, stage, _| {
                let account = contender.sound_slice(stage, phases, contender.pace())?;
                round_ns += account.slice.window_ns / count;
                contender.keep(account)
            })?;
            spent_ns += round_ns;
            if spent_ns + round_ns / 2 >= nanos(budget) {
                break;
            }
        }
        Ok(())
    }

    fn profile(&mut self) -> Result<()> {
        self.each(|contender, stage, index| {
            if index != REFERENCE {
                contender.measured.profile = Some(contender.profile(stage)?);
            }
            Ok(())
        })
    }

    /// The contenders take their steps in turn, each from its own closed-loop throughput.
    fn search_for_knees(&mut self, arrivals: crate::workload::Arrivals) -> Result<()> {
        let capacity = |contender: &LiveContender| echoes_per_s(contender.measured.sum());
        let mut searches: BTreeMap<_, _> =
            self.live.iter().map(|(&index, it)| (index, Search::below(capacity(it)))).collect();
        let phases = pacing::knee_step(&self.part.stored);
        self.each(|contender, _, _| contender.take_latencies().map(drop))?;
        self.mark_start()?;
        for _ in 0..pacing::KNEE_STEPS {
            self.each(|contender, stage, index| {
                let search = searches.get_mut(&index).expect("each has one");
                let probe = search.step(|rate_per_s| {
                    let account = contender.sound_slice(
                        stage,
                        phases,
                        Pace::Open { rate_per_s, arrivals },
                    )?;
                    contender.discard_last_slice()?;
                    contender.measured.totals.unanswered += account.totals.unanswered;
                    Ok(account.meets_target())
                })?;
                contender.measured.probes.push(probe);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Gives these contenders their outcomes, and ends their processes.
    fn finish(&mut self, indices: Vec<usize>) -> Result<()> {
        let mut finished = Vec::new();
        for index in indices {
            let mut contender = self.live.remove(&index).expect("it is live");
            let outcome = match unless_aborted(contender.take_latencies())? {
                Ok(latencies) => {
                    contender.measured.latencies = latencies;
                    contender.measured.shape.spins = contender.habits.spins;
                    Outcome::Measured(Box::new(std::mem::take(&mut contender.measured)))
                }
                Err(error) => Outcome::Failed(format!("{error:#}")),
            };
            self.outcomes.insert(index, outcome);
            finished.push(contender);
        }
        LiveContender::retire(finished, self.agents)
    }
}

/// A firewall remembers the last launch's connections for some seconds, and a full table drops
/// everybody's packets. Says whether there came to be room for `entries` more.
fn await_room_to_track(agents: &mut Agents, entries: u64) -> Result<bool> {
    let tracking = agents.hosts.server().limits.connection_tracking.as_ref();
    let Some(seconds) = tracking.filter(|_| entries > 0).map(|it| it.after_close_s) else {
        return Ok(true);
    };
    for _ in 0..=2 * seconds {
        let now = agents.watcher.ask::<Host>(&Request::Describe)?.limits.connection_tracking;
        if now.is_none_or(|it| {
            it.entries.free as f64 * (1.0 + capacity::OUR_SHARE) / 2.0 >= entries as f64
        }) {
            return Ok(true);
        }
        interrupt::sleep(Duration::from_secs(1))?;
    }
    Ok(false)
}
