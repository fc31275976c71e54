//! One workload, under which a part's contenders are compared.

use std::time::Duration;

use muxbench_backends::{Options, SlowPolicy, SlowRequests, Topology, Work};
use serde::{Deserialize, Serialize};

use super::words;

words! {
    pub enum Placement {
        /// Server and generator on different physical cores.
        Split,
        /// Both on the same cores, so that throughput shows the whole cost.
        Shared,
    }
}

words! {
    pub enum Transport { Tcp, Tcp6, Unix }
}

words! {
    pub enum Arrivals { Even, Poisson }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub placement: Placement,
    pub workload: Workload,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    Echo(Traffic),
    Ring(Ring),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub connections: u64,
    pub active: u64,
    /// Set if `active` was given as a share of the connections.
    pub active_percent: Option<f64>,
    pub size_bytes: u64,
    pub depth: u64,
    /// Set for open-loop load.
    pub rate_per_s: Option<f64>,
    pub arrivals: Arrivals,
    /// Whether an active client makes a new connection for each echo.
    pub churn: bool,
    pub transport: Transport,
    pub workers: u64,
    /// The least number of generator processes on each load host.
    pub generators: u64,
    pub slow: Option<Slow>,
}

/// Extra clients, each of which sends one slow request in every slice.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slow {
    pub cost: Duration,
    pub work: Work,
    pub clients: u64,
}

/// Tasks that pass a token round, each reading its own memory when its turn comes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub tasks: u64,
    pub working_set_bytes: u64,
}

impl Cell {
    pub fn traffic(&self) -> Option<&Traffic> {
        match &self.workload {
            Workload::Echo(traffic) => Some(traffic),
            Workload::Ring(_) => None,
        }
    }

    pub fn ring(&self) -> Option<&Ring> {
        match &self.workload {
            Workload::Echo(_) => None,
            Workload::Ring(ring) => Some(ring),
        }
    }

    pub fn rate_per_s(&self) -> Option<f64> {
        self.traffic()?.rate_per_s
    }

    /// Even arrivals can fall in step with the kernel's tick. What it samples there then shows a
    /// lightly loaded core as always busy, or never.
    pub fn is_periodic(&self) -> bool {
        self.traffic().is_some_and(|it| it.rate_per_s.is_some() && it.arrivals == Arrivals::Even)
    }

    pub fn slow(&self) -> Option<Slow> {
        self.traffic()?.slow
    }
}

impl Traffic {
    /// How a backend is to be run under this traffic.
    pub fn options(&self, topology: Topology, policy: SlowPolicy) -> Options {
        let slow = self.slow.map(|Slow { cost, work, .. }| SlowRequests { cost, work, policy });
        Options { topology, workers: self.workers as usize, slow, work: None }
    }
}
