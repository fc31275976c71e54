//! One contender on its own, with the caller as the clock. The criterion benchmarks use this.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use muxbench_backends::Address;
use strum::VariantNames;

use super::accounting::Account;
use super::admission::{Admitted, admit};
use super::agents::Agents;
use super::contender::LiveContender;
use super::habits::Habits;
use super::host_flags::HostFlags;
use super::slice::Stage;
use crate::analysis::series::echoes_per_s;
use crate::load::{Pace, Phases};
use crate::plan::settings::Settings;
use crate::plan::{self, Part};
use crate::record::{HandOff, Outcome};

/// A contender and a cell that this host can hold. Nothing runs until [`start`](Self::start).
pub struct Solo {
    agents: Agents,
    part: Part,
    admitted: Admitted,
}

/// A contender's processes, connected and waiting. Dropping this ends them.
pub struct Started<'a> {
    contender: Option<LiveContender<'a>>,
    stage: Stage<'a>,
}

impl Solo {
    /// The names that `--backends` takes for a ring.
    pub const HAND_OFFS: &[&str] = HandOff::VARIANTS;

    /// Takes the first contender and cell of `muxbench run` with these flags. The program's `main`
    /// must begin with [`agent_if_asked`](crate::agent_if_asked).
    pub fn plan(flags: &str) -> Result<Self> {
        #[derive(Parser)]
        #[command(no_binary_name = true)]
        struct Flags {
            #[command(flatten)]
            settings: Settings,
        }
        let flags = Flags::try_parse_from(flags.split_whitespace())?;
        let mut agents = Agents::reach(&HostFlags::default())?;
        let part = plan::resolve(&plan::ad_hoc(&flags.settings)?, &agents.hosts, &[])?.remove(0);
        match admit(&mut agents, &part, 0)?.remove(0) {
            Ok(admitted) => Ok(Self { agents, part, admitted }),
            Err(Outcome::Skipped(reason) | Outcome::Failed(reason)) => Err(anyhow!(reason)),
            Err(Outcome::Measured(_)) => unreachable!("nothing has been measured"),
        }
    }

    /// Starts the processes and opens the connections.
    pub fn start(&mut self) -> Result<Started<'_>> {
        let Self { agents, part, admitted } = self;
        let (kind, effort) = (&part.contenders[0].kind, &part.stored.effort);
        let mut contender = LiveContender::new(
            kind,
            part.cells[0],
            admitted.clone(),
            Habits::default(),
            effort,
            &agents.hosts,
        );
        contender.start_servers(agents)?;
        contender.connect(agents, 0, |_| ())?;
        let stage = Stage { servers: contender.server_agents(true).collect(), agents };
        Ok(Started { contender: Some(contender), stage })
    }
}

impl Started<'_> {
    /// The steady-state time of `count` echoes; in a ring, of that many switches.
    pub fn time(&mut self, count: u64) -> Result<Duration> {
        let Account { slice, totals, .. } = self.slice(count)?;
        let solo_ns = totals.solo_ns as f64 / totals.solo_hand_offs.max(1) as f64;
        let each_ns = 1e9 / echoes_per_s(slice) - solo_ns;
        // Criterion takes a zero for a broken benchmark, and then reports nothing.
        Ok(Duration::from_nanos((each_ns * count as f64).max(1.0) as u64))
    }

    /// The generator's CPU time for one echo, over about `count` of them.
    pub fn generator_cpu(&mut self, count: u64) -> Result<Duration> {
        let Account { slice, totals, .. } = self.slice(count)?;
        Ok(Duration::from_nanos((totals.client_cpu_ns / slice.all_echoes) as u64))
    }

    /// The core on which the generator runs. A ring has none.
    pub fn generator_core(&self) -> Option<usize> {
        self.contender.as_ref()?.cores.generators[0].first().copied()
    }

    /// Where the server listens. A ring has none.
    pub fn address(&self) -> Option<&Address> {
        self.contender.as_ref()?.address()
    }

    fn slice(&mut self, count: u64) -> Result<Account> {
        let contender = self.contender.as_mut().context("it has ended")?;
        let phases =
            Phases { sweeps: count.div_ceil(contender.cell.workload.sweep()), ..Phases::default() };
        let account = contender.unmeasured_slice(&mut self.stage, phases, Pace::Closed)?;
        ensure!(
            account.totals.unanswered == 0 && account.slice.echoes > 0,
            "requests went unanswered"
        );
        Ok(account)
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        let _ = LiveContender::retire(self.contender.take(), self.stage.agents);
        self.stage.agents.free_links();
    }
}
