//! One contender on its own, with the caller as the clock. The criterion benchmarks use this.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use muxbench_backends::Address;
use strum::VariantNames;

use super::entrant::Entrant;
use super::hosts::{Hosts, Placing};
use crate::analysis::echoes_per_s;
use crate::load::Phases;
use crate::plan::settings::Settings;
use crate::plan::{self, capacity::Fit};
use crate::record::{HandOff, Part, Slice, Totals};

/// A contender and a cell that this host can hold. Nothing runs until [`start`](Self::start).
pub struct Solo {
    hosts: Hosts,
    part: Part,
    fit: Fit,
}

/// A contender's processes, connected and waiting. Dropping this ends them.
pub struct Started<'a> {
    entrant: Option<Entrant<'a>>,
    hosts: &'a mut Hosts,
    sweep: u64,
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
        let mut hosts = Hosts::reach(&Placing::default())?;
        let part = plan::resolve(&plan::ad_hoc(&flags.settings)?, &hosts.site, &[])?.remove(0);
        let admitted = super::admit(&mut hosts, &part, &part.cells[0])?.remove(0);
        Ok(Self { fit: admitted.map_err(|reason| anyhow!(reason))?.fit, hosts, part })
    }

    /// Starts the processes and opens the connections.
    pub fn start(&mut self) -> Result<Started<'_>> {
        let Self { hosts, part, fit } = self;
        let cell = &part.cells[0];
        let mut entrant =
            Entrant::new(&part.contenders[0].kind, cell, fit.clone(), part.effort.timeout, 0);
        entrant.start_servers(hosts)?;
        entrant.connect(hosts, 0)?;
        let echoes = cell.traffic().map(|traffic| traffic.active * traffic.depth);
        let sweep = echoes.or(cell.ring().map(|ring| ring.tasks)).unwrap_or(1);
        Ok(Started { entrant: Some(entrant), hosts, sweep })
    }
}

impl Started<'_> {
    /// The steady-state time of `count` echoes; in a ring, of that many switches.
    pub fn time(&mut self, count: u64) -> Result<Duration> {
        let (slice, totals) = self.slice(count)?;
        let solo_ns = totals.solo_ns as f64 / totals.solo_hand_offs.max(1) as f64;
        let each_ns = 1e9 / echoes_per_s(slice) - solo_ns;
        // Criterion takes a zero for a broken benchmark, and then reports nothing.
        Ok(Duration::from_nanos((each_ns * count as f64).max(1.0) as u64))
    }

    /// The generator's CPU time for one echo, over about `count` of them.
    pub fn generator_cpu(&mut self, count: u64) -> Result<Duration> {
        let (slice, totals) = self.slice(count)?;
        Ok(Duration::from_nanos((totals.client_cpu_ns / slice.all_echoes) as u64))
    }

    /// Where the server listens. A ring has none.
    pub fn address(&self) -> Option<&Address> {
        self.entrant.as_ref()?.address()
    }

    fn slice(&mut self, count: u64) -> Result<(Slice, Totals)> {
        let entrant = self.entrant.as_mut().context("it has ended")?;
        let phases = Phases { sweeps: count.div_ceil(self.sweep), ..Phases::default() };
        let (slice, totals) = entrant.slice(self.hosts, phases)?;
        ensure!(totals.unanswered == 0 && slice.echoes > 0, "requests went unanswered");
        Ok((slice, totals))
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        let _ = Entrant::retire(self.entrant.take(), self.hosts);
    }
}
