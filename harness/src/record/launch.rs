//! A line of `trials.jsonl`: one launch of one cell.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::counts::{Slice, Totals};
use super::profile::Profile;
use crate::histogram::Packed;

/// Contenders that ran side by side, as fresh processes, a slice of each in every round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// Indices into the manifest.
    pub part: usize,
    pub cell: usize,
    /// How many launches these contenders had had in the cell before.
    pub pass: u64,
    /// With set-up and teardown.
    pub wall_ns: i64,
    /// A cache line's trip from a server's core to a generator's and back.
    #[serde(default)]
    pub round_trip_ns: Option<u64>,
    /// The summed slices of a fixed workload that ran beside them, and shows the machine's speed.
    #[serde(default)]
    pub reference: Option<Slice>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// An index into the part's contenders.
    pub contender: usize,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Measured(Box<Measured>),
    Skipped(String),
    Failed(String),
}

impl Outcome {
    pub fn measured(&self) -> Option<&Measured> {
        match self {
            Self::Measured(measured) => Some(measured),
            Self::Skipped(_) | Self::Failed(_) => None,
        }
    }
}

impl Launch {
    pub fn outcome(&self, contender: usize) -> Option<&Outcome> {
        Some(&self.entries.iter().find(|entry| entry.contender == contender)?.outcome)
    }

    pub fn measured(&self, contender: usize) -> Option<&Measured> {
        self.outcome(contender)?.measured()
    }
}

/// One contender in one launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    /// Of the library or external server.
    pub version: Option<String>,
    pub shape: Shape,
    pub connect_ns: i64,
    /// The load that an external server needed to reach its steady speed.
    pub warm_up_ns: i64,
    pub memory: Option<Memory>,
    /// One for each round.
    pub slices: Vec<Slice>,
    pub totals: Totals,
    pub latencies: Latencies,
    /// The steps of a search for the highest rate, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

impl Measured {
    pub fn sum(&self) -> Slice {
        self.slices.iter().copied().sum()
    }
}

/// The processes and cores of one contender, and which counters it has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub server_processes: u64,
    pub server_cores: u64,
    pub generator_cores: u64,
    /// The cores that `foreign_ns` covers.
    pub watched_cores: u64,
    /// Their numbers, the server's first.
    pub cpus: Vec<usize>,
    pub counts_syscalls: bool,
    pub counts_switches: bool,
    /// Whether cost is the busy time of the server's cores, less what others took of them. If
    /// not, it is the server processes' own CPU time.
    pub accounts_by_core: bool,
    /// Whether a process that muxbench did not start, and so cannot pin or time, was listening.
    pub serves_elsewhere: bool,
    /// Whether it used CPU with nothing to do, and was stopped during its rivals' slices.
    pub spins: bool,
    /// Where the server could not be given the one that all the others have.
    pub congestion_control: Option<String>,
}

/// Growth while the later connections were opened, scaled to them all.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub user_bytes: i64,
    pub kernel_bytes: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub rate_per_s: f64,
    /// Whether the server kept up, with p99 under the target.
    pub met: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Latencies {
    pub echo: Packed,
    /// How late the open-loop generator took up each request.
    pub send_lag: Packed,
    pub slow: Packed,
    /// The worst latency in each equal step of one window that had slow requests; 0 for no echo.
    pub timeline_ns: Vec<u64>,
}

impl Latencies {
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.echo.merge(&other.echo)?;
        self.send_lag.merge(&other.send_lag)?;
        self.slow.merge(&other.slow)?;
        if self.timeline_ns.is_empty() {
            self.timeline_ns.clone_from(&other.timeline_ns);
        }
        Ok(())
    }
}
