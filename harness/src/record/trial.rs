//! A line of `trials.jsonl`: the raw counts of one finished cell.

use anyhow::Result;
use derive_more::{Add, AddAssign, Sub, Sum};
use serde::{Deserialize, Serialize};

use super::Packed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// Indices into the manifest.
    pub part: usize,
    pub cell: usize,
    /// With set-up and teardown.
    pub wall_ns: i64,
    /// One for each of the part's contenders.
    pub outcomes: Vec<Outcome>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// Of the library or external server.
    pub version: Option<String>,
    pub shape: Shape,
    pub launches: Vec<Launch>,
    pub latencies: Latencies,
}

impl Measured {
    pub fn totals(&self) -> Totals {
        self.launches.iter().map(|launch| launch.totals).sum()
    }

    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.launches.iter().flat_map(|launch| &launch.slices)
    }
}

/// The processes and cores of one contender, and which counters it has.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    pub server_processes: u64,
    pub server_cores: u64,
    pub generator_cores: u64,
    /// The cores that `outside_ns` and `foreign_ns` cover.
    pub watched_cores: u64,
    pub counts_syscalls: bool,
    pub counts_switches: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// Contenders' launches with the same number ran side by side, a slice of each in a round.
    pub number: u64,
    pub connect_ns: i64,
    pub memory: Option<Memory>,
    pub slices: Vec<Slice>,
    pub totals: Totals,
}

/// In a ring, an echo is one hand-off and the server is the whole ring.
#[derive(Clone, Copy, Debug, Default, Add, Sum, Serialize, Deserialize)]
pub struct Slice {
    /// In the steady window.
    pub echoes: i64,
    pub window_ns: i64,
    /// How many more replies were waiting to be read when the window closed than when it opened.
    pub backlog_growth: i64,
    /// With ramp and drain, like the CPU time.
    pub all_echoes: i64,
    pub server_cpu_ns: i64,
}

/// Sums over slices.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sum, Serialize, Deserialize)]
pub struct Totals {
    pub elapsed_ns: i64,
    /// Open-loop requests scheduled in the windows.
    pub offered: i64,
    pub unanswered: i64,
    /// Of the echoes in the windows.
    pub latency_ns: i64,
    pub server: Usage,
    /// Without the time spent spinning on nothing.
    pub client_cpu_ns: i64,
    pub calls: Calls,
    pub tcp_segments: i64,
    /// Busy time on the watched cores that was neither server's nor generator's.
    pub outside_ns: i64,
    /// The part of it that is surely not network work: other programs, and the hypervisor.
    pub foreign_ns: i64,
    /// The same, going by user time alone. Both are lower bounds.
    pub foreign_user_ns: i64,
    /// What the hypervisor took, and what other tasks took from a generator's own core.
    pub stolen_ns: i64,
    /// Spent in slices that were taken again because of it. Only their latencies are kept.
    pub retaken_ns: i64,
    /// A ring's calls made by one task to itself, with no switch.
    pub solo_hand_offs: i64,
    pub solo_ns: i64,
}

#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sub, Sum, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_ns: i64,
    /// Sampled by the kernel's tick, so good only over seconds.
    pub user_ns: i64,
    pub voluntary_switches: i64,
    pub involuntary_switches: i64,
}

impl Usage {
    pub fn switches(&self) -> i64 {
        self.voluntary_switches + self.involuntary_switches
    }
}

/// A backend's own counts.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sub, Sum, Serialize, Deserialize)]
pub struct Calls {
    pub wait: i64,
    pub recv: i64,
    pub send: i64,
    pub control: i64,
    pub accept: i64,
    pub close: i64,
    pub events: i64,
    pub bytes: i64,
    pub empty_accepts: i64,
}

impl Calls {
    pub fn syscalls(&self) -> i64 {
        self.wait + self.recv + self.send + self.control + self.accept + self.close
    }
}

/// Growth while the later connections were opened, scaled to them all.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub user_bytes: i64,
    pub kernel_bytes: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
