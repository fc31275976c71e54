//! What the harness and its agents say to each other: one JSON line each way, per request.
//!
//! A reply is `Result<T, String>`, with the `T` that the request names. Empty lines are heartbeats.

use std::time::Duration;

use anyhow::Result;
use derive_more::{Add, Sub, Sum};
use muxbench_backends::{Address, Options};
use serde::{Deserialize, Serialize};

pub use super::watcher::{CoreUse, Watch};
use crate::host::sampler::Target;
use crate::load::{Job, Pace, Phases};
use crate::process;
use crate::record::{Calls, HandOff, Usage};
use crate::workload::Ring;

/// How often the harness tells a remote agent that it is still there.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// How long a remote agent goes without a heartbeat before it cleans up and leaves.
pub const LEASE: Duration = Duration::from_secs(10);
/// Starts an agent's first line, which goes on to name its build.
pub const GREETING: &str = "agent of ";

#[derive(Debug, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum Request {
    /// `Host`.
    Describe,
    /// `Option<String>`: a version; or, as the error, why the contender cannot run here.
    ProbeBackend(String),
    /// The same.
    ProbeExternal(ExternalCommand),
    /// `i64`: bytes of kernel memory, once earlier frees have finished if `settled`.
    KernelMemory { settled: bool },
    /// `Option<u64>`: nanoseconds for a cache line to go from one core to the other and back.
    RoundTrip([usize; 2]),
    /// `(CoreUse, bool)`: what happened since the last such request, and whether the server's
    /// cores have fallen idle.
    Watch(Watch),
    /// `()`; or, as the error, what would allow sampling.
    StartSampling(Target),
    /// `Folded`.
    StopSampling,

    /// `Listening`.
    Serve { backend: String, options: Options, listen: Address, connections: u64, pinning: Pinning },
    /// `Listening`.
    Supervise { command: ExternalCommand, listen: Address, timeout: Duration, pinning: Pinning },
    /// `Option<String>`: the server's congestion control, if it cannot have the common one.
    AlignCongestionControl,
    /// `Snapshot`.
    Snapshot,
    /// `i64`: bytes of the server's private memory.
    UserMemory,
    /// `()`.
    Pause,
    /// `bool`: whether it went back to sleep within this time.
    Resume(Duration),

    /// `()`.
    Generate { job: Box<Job>, pinning: Pinning },
    /// `bool`: whether its first connection has had a reply. If the server ended that connection
    /// instead, the generator is of no further use.
    OpenFirst,
    /// `u64`: how many of its connections are now open and verified.
    Open { most: u64 },
    /// `SliceCounts`.
    Slice(Phases, Pace),
    /// `()`.
    Settle,
    /// `()`.
    DiscardLastSlice,
    /// `Latencies`.
    TakeLatencies,

    /// `i32`: the agent's process id.
    BuildRing { hand_off: HandOff, ring: Ring, cores: Vec<usize> },
    /// `RingCounts`.
    RingSlice(Phases),

    /// A new greeting, from a fresh process on the same connection.
    Restart,
}

/// Where a server or a generator runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pinning {
    pub cores: Vec<usize>,
    /// Whether it shares them with the other side. Both then run under `SCHED_BATCH`, where a
    /// wake-up preempts nobody, so that each works off a whole batch before the other's turn.
    pub takes_turns: bool,
    /// Where a server's agent answers the harness.
    pub housekeeping_core: usize,
}

impl Pinning {
    /// For the calling thread, and all that it starts later.
    pub fn apply(&self) -> Result<()> {
        process::pin(&self.cores)?;
        process::set_policy(if self.takes_turns { libc::SCHED_BATCH } else { libc::SCHED_OTHER })
    }
}

/// How to start an external server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExternalCommand {
    pub command: Vec<String>,
    /// A command whose first line of output is its version.
    pub version: Vec<String>,
    /// For a server that cannot be told its port.
    pub port: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listening {
    pub address: Address,
    pub slow_address: Option<Address>,
    /// The agent's.
    pub pid: i32,
    /// Whether the listening socket belongs to none of the processes that the agent started.
    pub is_elsewhere: bool,
}

impl Listening {
    pub fn at(address: Address) -> Self {
        Self { address, slow_address: None, pid: std::process::id() as i32, is_elsewhere: false }
    }
}

#[derive(Clone, Copy, Debug, Default, Add, Sub, Sum, Serialize, Deserialize)]
pub struct Snapshot {
    pub usage: Usage,
    pub calls: Calls,
    /// The servers that had left their cores, and were put back just now.
    pub strays: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RingCounts {
    pub hand_offs: i64,
    pub window_ns: i64,
    /// Of all its tasks, in the window.
    pub usage: Usage,
    /// The same calls, made by one task to itself.
    pub solo_hand_offs: i64,
    pub solo_ns: i64,
    pub elapsed_ns: i64,
}
