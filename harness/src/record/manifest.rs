//! `manifest.json`: what was to be measured, by which build, on which hosts.

use std::time::Duration;

use muxbench_backends::{SlowPolicy, Topology};
use serde::{Deserialize, Serialize};

use super::{Cell, Host, words};

pub const FORMAT: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    pub build: Build,
    /// RFC 3339, in UTC.
    pub started: String,
    pub seed: u32,
    /// The server's host, and then any separate load hosts.
    pub hosts: Vec<Host>,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub version: String,
    pub commit: Option<String>,
    pub optimised: bool,
}

impl Build {
    pub fn current() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            commit: Some(env!("MUXBENCH_COMMIT").to_owned()).filter(|commit| !commit.is_empty()),
            optimised: !cfg!(debug_assertions),
        }
    }

    /// Whether a build that displays as `other` is the same. One from a package has no commit.
    pub fn works_with(&self, other: &str) -> bool {
        let unnamed = Self { commit: None, ..self.clone() }.to_string();
        let (name, rest) = other.split_once(" (").unwrap_or((other, ""));
        let other_unnamed = [name, rest.split_once(')').map_or("", |it| it.1)].concat();
        let one_lacks_commit = self.commit.is_none() || rest.is_empty();
        other == self.to_string() || one_lacks_commit && unnamed == other_unnamed
    }
}

impl std::fmt::Display for Build {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "muxbench {}", self.version)?;
        if let Some(commit) = &self.commit {
            write!(f, " ({commit})")?;
        }
        f.write_str(if self.optimised { "" } else { ", unoptimised" })
    }
}

/// An experiment, or one of its parts: some contenders, compared in each of some cells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub experiment: String,
    /// Empty if the experiment has no parts.
    pub name: String,
    pub question: String,
    pub note: String,
    /// The command that repeats this part. It is shown, never run.
    pub command: String,
    pub contenders: Vec<Contender>,
    /// An index into `contenders`.
    pub baseline: usize,
    pub cells: Vec<Cell>,
    pub effort: Effort,
    pub figures: Vec<Figure>,
    pub against: Option<Axis>,
    pub p99_target: Duration,
}

impl Part {
    pub fn title(&self) -> String {
        match self.name.as_str() {
            "" => self.experiment.clone(),
            name => format!("{}/{name}", self.experiment),
        }
    }

    pub fn runs_commands(&self) -> bool {
        self.contenders.iter().any(|contender| matches!(contender.kind, Kind::External(_)))
    }
}

/// How long and how finely each cell is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// For each contender, over all launches.
    pub time: Duration,
    pub launches: Option<u64>,
    pub slice: Option<Duration>,
    /// The wanted half-width of the ratios' intervals, as a fraction.
    pub precision: Option<f64>,
    /// The wall time after which a cell stops chasing `precision`.
    pub max_time: Duration,
    /// How long a reply may take.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contender {
    /// Unique within the part.
    pub label: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Backend { name: String, topology: Topology, policy: SlowPolicy, thread_per_connection: bool },
    External(External),
    HandOff(HandOff),
}

/// Somebody else's server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct External {
    pub command: Vec<String>,
    /// A command whose first line of output is recorded.
    pub version: Vec<String>,
    pub framing: Framing,
    /// For a server that would be unsafe to open to a network.
    pub loopback_only: bool,
    /// For a server that cannot be told its port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

words! {
    pub enum Framing {
        /// The bytes themselves.
        Echo,
        /// Redis's `ECHO` command.
        Redis,
    }
}

words! {
    /// How a ring's token is passed, and between what.
    pub enum HandOff {
        PipeThreads,
        PipeProcesses,
        FutexThreads,
        FutexProcesses,
        EventfdThreads,
        EventfdProcesses,
        /// Eventfds in one thread's epoll set: no switch at all.
        EventLoop,
    }
}

impl HandOff {
    pub fn forks(self) -> bool {
        matches!(self, Self::PipeProcesses | Self::FutexProcesses | Self::EventfdProcesses)
    }
}

words! {
    /// What can vary between a part's cells.
    pub enum Axis {
        Connections,
        Active,
        Size,
        Depth,
        Rate,
        Arrivals,
        SlowCost,
        SlowWork,
        SlowClients,
        Workers,
        Tasks,
        WorkingSet,
        Transport,
        Placement,
    }
}

words! {
    pub enum Figure {
        Throughput,
        ThroughputRatio,
        Bandwidth,
        Cpu,
        CpuRatio,
        Switches,
        SwitchPrice,
        Syscalls,
        Memory,
        P50,
        P99,
        Percentiles,
        Timeline,
        SlowTime,
        EmptyAccepts,
        HandOff,
        SwitchCost,
    }
}
