//! A machine, described without naming it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub kernel: String,
    pub architecture: String,
    pub cpu_model: String,
    /// One logical CPU of each physical core in the inherited affinity mask.
    pub cores: Vec<usize>,
    pub smt: bool,
    pub virtualised: bool,
    pub governor: Option<String>,
    /// A cgroup's quota of CPU time, in cores.
    pub cpu_quota: Option<f64>,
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
