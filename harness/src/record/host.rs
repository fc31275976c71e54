//! A machine, described without naming it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub kernel: String,
    pub architecture: String,
    pub cpu_model: String,
    /// One logical CPU of each physical core in the inherited affinity mask, the best first.
    pub cores: Vec<usize>,
    /// How many of the first cores are of one kind and under one cache; 0 if that is unknown.
    #[serde(default)]
    pub alike_cores: usize,
    /// Of those cores: their number, kind, package and cache.
    #[serde(default)]
    pub core_description: String,
    pub smt: bool,
    pub virtualised: bool,
    pub governor: Option<String>,
    /// A cgroup's quota of CPU time, in cores.
    pub cpu_quota: Option<f64>,
    /// The period in which that quota is given.
    #[serde(default)]
    pub cpu_quota_period_us: Option<u64>,
    #[serde(default)]
    pub accounting: Accounting,
    pub load_average: f64,
    pub memory_bytes: u64,
    pub congestion_control: String,
    pub ipv6_loopback: bool,
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// For one process.
    pub descriptors: u64,
    pub max_map_count: u64,
    pub ephemeral_ports: u64,
    pub somaxconn: u64,
    /// Threads and processes.
    pub tasks: Limit,
    pub memory_bytes: Limit,
    /// Open files on the whole machine.
    pub files: Limit,
    /// What TCP may buffer before it starts to economise.
    pub tcp_memory_bytes: Limit,
    /// For one process, if there is a limit. Stacks count in full, used or not.
    #[serde(default)]
    pub address_space_bytes: Option<Limit>,
    /// If a firewall tracks connections in this network namespace.
    #[serde(default)]
    pub connection_tracking: Option<ConnectionTracking>,
}

/// Netfilter's table of connections. When it is full, the host drops everyone's new connections.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionTracking {
    /// A connection takes one, even if both its ends are in this namespace.
    pub entries: Limit,
    /// How long an entry outlives a connection that was reset.
    pub after_reset_s: u64,
    /// And one that was closed in order.
    pub after_close_s: u64,
}

/// How the kernel accounts for CPU time. Each field is empty if that cannot be told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accounting {
    /// Whether interrupts, network receiving among them, are left out of processes' clocks.
    pub irq_time: Option<bool>,
    pub tick: Option<Tick>,
    pub tick_hz: Option<u32>,
}

/// When the scheduler's tick runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Tick {
    /// Always, so idle time is only sampled.
    Periodic,
    /// Not on an idle core, whose idle time is then measured.
    NohzIdle,
    /// Nor, on some cores, while one task runs; which makes their syscalls dearer.
    NohzFull,
}

/// The tightest of the limits on one resource.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limit {
    pub name: String,
    pub value: u64,
    pub free: u64,
    /// How to raise it.
    pub remedy: String,
}
