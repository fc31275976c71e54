//! What a host says about itself, and its machine-wide counters.

mod accounting;
mod cgroup;
pub mod cores;
mod files;
mod limits;
pub mod listeners;
pub mod neighbours;
pub mod network;
mod round_trip;
pub mod sampler;
mod topology;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::{CpuInfo, Current, LoadAverage, Meminfo};

use crate::privacy::scrub;
use crate::record::Host;
use cgroup::CpuQuota;
use files::read;
use topology::Topology;

pub use {cgroup::throttled_ns, round_trip::round_trip_ns};

/// The logical CPUs in the calling thread's affinity mask.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(Pid::from_raw(0)).context("cannot read the allowed CPUs")?;
    Ok((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect())
}

/// The core that servers are least likely to be given.
pub fn last_core(allowed: &[usize]) -> Option<usize> {
    Topology::of(Path::new("/sys"), allowed).cores.pop()
}

pub fn describe() -> Result<Host> {
    let Topology { cores, alike, description } = Topology::of(Path::new("/sys"), &allowed_cpus()?);
    let quota = CpuQuota::find();
    let (system, cpus) = (nix::sys::utsname::uname()?, CpuInfo::current().ok());
    let cpus = cpus.as_ref();
    let hypervisor =
        cpus.and_then(|cpus| cpus.flags(0)).is_some_and(|it| it.contains(&"hypervisor"));
    Ok(Host {
        kernel: scrub(&system.release().to_string_lossy()),
        architecture: system.machine().to_string_lossy().into_owned(),
        cpu_model: cpus.and_then(|cpus| cpus.model_name(0)).unwrap_or("unnamed CPU").into(),
        smt: read("/sys/devices/system/cpu/smt/active").as_deref() == Some("1"),
        virtualised: hypervisor || fs::exists("/sys/hypervisor/type").unwrap_or(false),
        governor: read(format!("/sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor", cores[0])),
        cpu_quota: quota.as_ref().map(|quota| quota.cores),
        cpu_quota_period_us: quota.map(|quota| quota.period_us),
        accounting: accounting::find(Path::new("/"), &system.release().to_string_lossy()),
        load_average: (f64::from(LoadAverage::current()?.one) * 100.0).round() / 100.0,
        memory_bytes: Meminfo::current()?.mem_total,
        congestion_control: read("/proc/sys/net/ipv4/tcp_congestion_control").unwrap_or_default(),
        ipv6_loopback: std::net::TcpListener::bind("[::1]:0").is_ok(),
        limits: limits::find()?,
        cores,
        alike_cores: alike,
        core_description: description,
    })
}

/// TCP segments received and sent so far in a process's network namespace.
pub fn tcp_segments(pid: i32) -> Option<[i64; 2]> {
    // Not through procfs, which fails when any other protocol's columns change.
    let snmp = read(format!("/proc/{pid}/net/snmp"))?;
    let (names, values) = snmp.lines().filter(|it| it.starts_with("Tcp:")).collect_tuple()?;
    let count =
        |wanted| values.split(' ').nth(names.split(' ').position(|it| it == wanted)?)?.parse().ok();
    Some([count("InSegs")?, count("OutSegs")?])
}

/// The last id given to a process or thread. While it stays the same, none has been started.
pub fn newest_pid() -> Option<u64> {
    read("/proc/sys/kernel/ns_last_pid")?.parse().ok()
}

/// Sockets, threads' stacks and page tables. Closed sockets are freed some time later, by RCU.
pub fn kernel_memory(settled: bool) -> Result<i64> {
    let now = || -> Result<i64> {
        let memory = Meminfo::current()?;
        let bytes =
            memory.slab + memory.kernel_stack.unwrap_or(0) + memory.page_tables.unwrap_or(0);
        Ok(bytes as i64)
    };
    let (started, mut bytes) = (Instant::now(), now()?);
    while settled && started.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_millis(40));
        if (std::mem::replace(&mut bytes, now()?) - bytes).abs() < 64 * 1024 {
            break;
        }
    }
    Ok(bytes)
}
