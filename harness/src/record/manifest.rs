//! `manifest.json`: what was to be measured, by which build, on which hosts.

use std::time::Duration;

use muxbench_backends::{Notification, SlowPolicy, Topology};
use serde::{Deserialize, Serialize};

use super::host::Host;
use crate::words::words;
use crate::workload::{Axis, Point};

pub const FORMAT: u64 = 2;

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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    pub cells: Vec<Point>,
    /// For each cell, the launches that make it whole. Empty in format 1, which stored no others.
    #[serde(default)]
    pub launches: Vec<u64>,
    /// Which routes the load takes, why, and what would allow a better one.
    #[serde(default)]
    pub route_note: String,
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
}

/// How long and how finely each cell is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    /// For each contender, over all launches.
    pub time: Duration,
    pub launches: Option<u64>,
    pub slice: Option<Duration>,
    /// The wanted half-width of the ratios' intervals, as a fraction.
    pub precision: Option<f64>,
    /// The gate's margin, as a fraction.
    #[serde(default)]
    pub fail_above: Option<f64>,
    /// The wall time after which a cell stops chasing `precision` or the gate's decision.
    pub max_time: Duration,
    /// How long a reply may take.
    pub timeout: Duration,
    /// How long an external server is loaded before it is measured, if the user chose.
    #[serde(default)]
    pub warm_up: Option<Duration>,
    /// How long an external server may take to listen.
    #[serde(default)]
    pub start_timeout: Duration,
    /// Whether the servers' stacks are sampled, in extra slices.
    #[serde(default)]
    pub profile: bool,
}

impl Effort {
    /// Whether launches go on until `precision` or the gate's decision is reached.
    pub fn is_open_ended(&self) -> bool {
        self.precision.or(self.fail_above).is_some()
    }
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
    Backend(Backend),
    External(External),
    HandOff(HandOff),
}

impl Kind {
    pub fn backend(&self) -> Option<&Backend> {
        if let Self::Backend(backend) = self { Some(backend) } else { None }
    }

    pub fn is_threaded(&self) -> bool {
        self.backend().is_some_and(|backend| backend.thread_per_connection)
    }

    /// What it is asked, and how it answers. Only contenders that agree in this get a verdict.
    pub fn conversation(&self) -> (Protocol, &str) {
        match self {
            Self::External(external) => (external.framing, &external.request),
            Self::Backend(_) | Self::HandOff(_) => (Protocol::Echo, ""),
        }
    }
}

/// A backend with its options, and all that a report needs to know of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    pub name: String,
    pub topology: Topology,
    pub policy: SlowPolicy,
    pub thread_per_connection: bool,
    /// Whether libc's form of its mechanism stops at `FD_SETSIZE`.
    #[serde(default)]
    pub classically_limited: bool,
    #[serde(default)]
    pub notification: Option<Notification>,
    /// Its place among the built-in backends, which picks its colour.
    #[serde(default)]
    pub position: Option<usize>,
}

/// Somebody else's server, without private names, header values or passwords.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct External {
    pub command: Vec<String>,
    /// A command whose first line of output is recorded.
    pub version: Vec<String>,
    pub framing: Protocol,
    /// What tells its requests from others of that protocol, such as `GET /`.
    #[serde(default)]
    pub request: String,
    /// For a server that would be unsafe to open to a network.
    pub loopback_only: bool,
    /// For a server that cannot be told its port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

words! {
    #[derive(Default)]
    pub enum Protocol {
        /// The bytes themselves.
        #[default]
        Echo,
        /// Redis's `ECHO` command.
        Redis,
        /// Echo, a line at a time.
        Line,
        Http,
        /// One given request, and one given reply.
        Fixed,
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
        Knee,
    }
}
