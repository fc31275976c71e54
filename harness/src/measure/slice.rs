//! One contender's turn: load, the readings around it, and taking it again if it was disturbed.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::accounting::{Account, Context, Readings};
use super::agents::Agents;
use super::child::{Agent, REPLY_TIMEOUT, ask_all, gather};
use super::contender::LiveContender;
use super::habits::QUIET_TIMEOUT;
use super::interrupt;
use crate::agent::protocol::{CoreUse, Request, Snapshot, Watch};
use crate::host::neighbours::ServerAgent;
use crate::load::{Pace, Phases, SliceCounts};
use crate::process::nanos;
use crate::workload::Workload;

/// Longer than the harness waits for a core, even among thousands of threads.
const FREEZE: Duration = Duration::from_millis(200);
/// For a slice that must not be kept as it is.
const MOST_ATTEMPTS: u32 = 6;
/// A backend that is still at work this long after its last reply never sleeps.
const BACKEND_QUIET_TIMEOUT: Duration = Duration::from_secs(5);

/// What a slice needs beside its own contender.
pub struct Stage<'a> {
    pub agents: &'a mut Agents,
    /// Those of all the launch's contenders.
    pub servers: Vec<ServerAgent>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the cgroup's CPU quota held it back in every try at a slice; raise the quota, or shorten --slice"
)]
pub struct Throttled;

/// Why a slice cannot be kept. The cause is always a clock or a count of the kernel's, never the
/// result, so a contender's own pauses stand.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Throttled,
    /// The server moved itself to other cores.
    Strayed,
    Frozen,
}

impl LiveContender<'_> {
    pub fn pace(&self) -> Pace {
        self.cell.workload.schedule().into()
    }

    pub fn context(&self) -> Context {
        Context {
            route: self.cell.route,
            is_closed_loop: self.pace() == Pace::Closed,
            is_one_host: self.cores.generators.len() == 1,
            server_cores: self.cores.server.len() as i64,
            clocks_omit_interrupts: self.clocks_omit_interrupts,
            is_paused: self.habits.is_paused(),
            serves_elsewhere: self.measured.shape.serves_elsewhere,
            may_fork: self.kind.external().is_some(),
        }
    }

    /// A slice, taken again while it is flawed or, within an allowance, disturbed.
    pub fn sound_slice(
        &mut self,
        stage: &mut Stage,
        phases: Phases,
        pace: Pace,
    ) -> Result<Account> {
        // Two more for each round, so that a host that is never quiet at most triples the time.
        self.retakes_left += 2;
        let (mut retaken_ns, mut attempts) = (0, 1..);
        loop {
            let (mut account, flaw) = self.slice(stage, phases, pace)?;
            // A discarded slice would take with it a timer's payment for those that were kept.
            let may_retake = self.retakes_left > 0 && !self.habits.defers;
            let is_last = attempts.next() == Some(MOST_ATTEMPTS) || account.totals.unanswered > 0;
            match flaw {
                Some(Flaw::Throttled) if is_last => return Err(Throttled.into()),
                Some(Flaw::Strayed) if is_last => {
                    bail!("it keeps moving itself off the cores that it was given")
                }
                Some(Flaw::Throttled) => interrupt::sleep(quota_period(stage))?,
                Some(_) if !is_last => {}
                None if account.is_disturbed && may_retake && !is_last => {
                    // A long slice meets the same disturbances each time, and costs more to repeat.
                    let seconds = (account.totals.elapsed_ns / 1_000_000_000) as u32;
                    self.retakes_left = self.retakes_left.saturating_sub(seconds.max(1));
                }
                _ => {
                    account.totals.retaken_ns = retaken_ns;
                    return Ok(account);
                }
            }
            retaken_ns += account.totals.elapsed_ns;
            self.discard_last_slice()?;
            self.await_calm(stage)?;
        }
    }

    /// Other programs work in bursts, and waiting one out is cheaper than another spoilt slice.
    fn await_calm(&mut self, stage: &mut Stage) -> Result<()> {
        loop {
            let started = Instant::now();
            interrupt::sleep(Duration::from_millis(1))?;
            let (used, _) = self.watch(stage)?;
            let waited = started.elapsed();
            self.waiting_left = self.waiting_left.saturating_sub(waited);
            let others_ns = used.others_ns + used.others_beside_generators_ns;
            if others_ns * 20 < nanos(waited) || self.waiting_left.is_zero() {
                return Ok(());
            }
        }
    }

    /// A slice that is kept only if it left requests unanswered, which ends the contender's launch.
    pub fn unmeasured_slice(
        &mut self,
        stage: &mut Stage,
        phases: Phases,
        pace: Pace,
    ) -> Result<Account> {
        let (account, _) = self.slice(stage, phases, pace)?;
        if account.totals.unanswered > 0 { self.keep(account) } else { self.discard_last_slice() }?;
        Ok(account)
    }

    pub fn keep(&mut self, Account { slice, totals, .. }: Account) -> Result<()> {
        ensure!(slice.all_echoes > 0 || totals.unanswered == 0, "no request was answered in time");
        self.measured.slices.push(slice);
        self.measured.totals += totals;
        Ok(())
    }

    pub fn discard_last_slice(&mut self) -> Result<()> {
        self.ask_senders(&Request::DiscardLastSlice)
    }

    fn ask_senders(&mut self, request: &Request) -> Result<()> {
        let senders = self.senders().min(self.generators.len());
        ask_all::<()>(&mut self.generators[..senders], request, REPLY_TIMEOUT).map(drop)
    }

    /// What the cores did since anyone last asked, and whether the server's are now idle.
    pub fn watch(&mut self, stage: &mut Stage) -> Result<(CoreUse, bool)> {
        let own = self.cores.generators[0].iter().filter(|core| !self.cores.server.contains(core));
        stage.agents.watcher.ask(&Request::Watch(Watch {
            server_cores: self.cores.server.clone(),
            generator_cores: own.copied().collect(),
            housekeeping_core: self.cores.housekeeping,
            servers: stage.servers.clone(),
            times_cores: !matches!(self.cell.workload, Workload::Ring(_)),
        }))
    }

    fn slice(
        &mut self,
        stage: &mut Stage,
        phases: Phases,
        pace: Pace,
    ) -> Result<(Account, Option<Flaw>)> {
        // A generator gives up by itself: once in each phase at worst.
        let timeout =
            phases.ramp + phases.window * 2 + phases.tail + self.effort.timeout * 3 + REPLY_TIMEOUT;
        self.servers.iter_mut().chain(&mut self.generators).for_each(|it| _ = it.take_overslept());
        let (mut account, cores, strays) = if let Workload::Ring(_) = self.cell.workload {
            let ring = ask_all(&mut self.servers, &Request::RingSlice(phases), timeout)?.remove(0);
            let (cores, _) = self.watch(stage)?;
            (Account::of_ring(ring, cores), cores, 0)
        } else {
            let readings = self.load(stage, phases, pace, timeout)?;
            let context = Context { is_closed_loop: pace == Pace::Closed, ..self.context() };
            (context.account(&readings), readings.cores, readings.server.strays)
        };
        let waits = self.servers.iter_mut().chain(&mut self.generators).map(Agent::take_overslept);
        let frozen = waits.max().filter(|&overslept| overslept > FREEZE);
        account.totals.foreign_ns = account.totals.foreign_ns.max(frozen.map_or(0, nanos));
        let flaws = [
            (cores.throttled_ns > 0, Flaw::Throttled),
            (strays > 0, Flaw::Strayed),
            (frozen.is_some(), Flaw::Frozen),
        ];
        Ok((account, flaws.into_iter().find(|flaw| flaw.0).map(|flaw| flaw.1)))
    }

    fn load(
        &mut self,
        stage: &mut Stage,
        phases: Phases,
        pace: Pace,
        timeout: Duration,
    ) -> Result<Readings> {
        if self.habits.is_paused() {
            self.catch_up()?;
        }
        let (earlier, before) = (self.last_snapshot, self.snapshot()?);
        let (senders, active) =
            (self.senders(), self.fit.generators.iter().map(|it| it.active).sum::<u64>());
        for (generator, share) in self.generators.iter_mut().zip(&self.fit.generators).take(senders)
        {
            let pace = match pace {
                Pace::Open { rate_per_s, arrivals } => Pace::Open {
                    rate_per_s: rate_per_s * share.active as f64 / active as f64,
                    arrivals,
                },
                Pace::Closed => pace,
            };
            generator.send(&Request::Slice(phases, pace));
        }
        let generators = gather::<SliceCounts>(&mut self.generators[..senders], timeout);
        let generators = generators.map_err(|error| self.blame_server(error))?;
        self.ask_senders(&Request::Settle).map_err(|error| self.blame_server(error))?;
        let sum: SliceCounts = generators.iter().copied().sum();
        let (cores, after) = self.await_sleep(stage, sum.unanswered == 0)?;

        let server = Snapshot { strays: after.strays, ..after - before };
        ensure!(
            sum.unanswered > 0 || [0, sum.request_bytes].contains(&server.calls.bytes),
            "the generators verified {} bytes, but the server counted {}",
            sum.request_bytes,
            server.calls.bytes
        );
        let between_ns = if self.habits.spins { 0 } else { (before - earlier).usage.cpu_ns };
        Ok(Readings { generators, server, between_ns, cores })
    }

    /// A server may work on after its last reply: `poll` scans its whole set once more before it
    /// sleeps. That belongs on its own bill, and not in the next contender's slice.
    fn await_sleep(
        &mut self,
        stage: &mut Stage,
        should_sleep: bool,
    ) -> Result<(CoreUse, Snapshot)> {
        let (started, mut used, mut strays) = (Instant::now(), CoreUse::default(), 0);
        let mut last_cpu_ns = None;
        loop {
            if self.habits.is_paused() {
                self.pause()?;
            }
            let (more, is_idle) = self.watch(stage)?;
            let snapshot = self.snapshot()?;
            (used, strays) = (used + more, strays + snapshot.strays);
            // Cores that stay busy while the server's clock stands still are somebody else's doing.
            let cpu_ns = snapshot.usage.cpu_ns;
            let is_still =
                last_cpu_ns.replace(cpu_ns).is_some_and(|last| cpu_ns - last < 1_000_000);
            if is_idle || is_still || !should_sleep {
                return Ok((used, Snapshot { strays, ..snapshot }));
            }
            if self.kind.external().is_some() && started.elapsed() > QUIET_TIMEOUT {
                self.habits.spins = true;
            }
            ensure!(
                started.elapsed() < BACKEND_QUIET_TIMEOUT,
                "it uses CPU with nothing to do, which would slow its rivals; let it sleep, or run it with --external"
            );
        }
    }
}

/// After this, a CPU quota is whole again.
fn quota_period(stage: &Stage) -> Duration {
    Duration::from_micros(stage.agents.hosts.server().cpu_quota_period_us.unwrap_or(100_000))
}
