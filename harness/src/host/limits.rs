//! Finds the tightest limit on each resource that a launch uses.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Uid;
use procfs::process::Process;
use procfs::{Current, LoadAverage, Meminfo};

use crate::record::{Limit, Limits};

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The number in a given column of a file. A cgroup's `max` and `-1` are no numbers.
fn column(path: impl AsRef<Path>, index: usize) -> Option<u64> {
    read(path)?.split_whitespace().nth(index)?.parse().ok()
}

fn sysctl(name: &str, index: usize) -> Option<u64> {
    column(Path::new("/proc/sys").join(name.replace('.', "/")), index)
}

fn limit(name: &str, value: u64, used: u64, remedy: &str) -> Limit {
    Limit { name: name.into(), value, free: value.saturating_sub(used), remedy: remedy.into() }
}

fn sysctl_limit(name: &str, used: u64) -> Option<Limit> {
    Some(limit(name, sysctl(name, 0)?, used, &format!("sysctl -w {name}=N")))
}

fn tightest(limits: impl IntoIterator<Item = Limit>) -> Limit {
    let unlimited = || limit("no limit that can be read", u64::MAX, 0, "");
    limits.into_iter().min_by_key(|limit| limit.free).unwrap_or_else(unlimited)
}

/// This process's cgroup and its ancestors, in both versions of the hierarchy.
fn cgroups(controller: &str) -> Vec<PathBuf> {
    let groups = Process::myself().and_then(|process| process.cgroups());
    let mut folders = Vec::new();
    for group in groups.into_iter().flatten() {
        let root = match &group.controllers {
            all if all.is_empty() => PathBuf::from("/sys/fs/cgroup"),
            some if some.iter().any(|it| it == controller) => {
                Path::new("/sys/fs/cgroup").join(controller)
            }
            _ => continue,
        };
        let own = Path::new(group.pathname.trim_start_matches('/'));
        folders.extend(own.ancestors().map(|ancestor| root.join(ancestor)));
    }
    folders
}

pub fn cpu_quota() -> Option<f64> {
    let quota = |folder: PathBuf| {
        let number = |file, index| column(folder.join(file), index);
        let (time, period) =
            (number("cpu.max", 0).zip(number("cpu.max", 1)))
                .or(number("cpu.cfs_quota_us", 0).zip(number("cpu.cfs_period_us", 0)))?;
        Some(time as f64 / period as f64)
    };
    cgroups("cpu").into_iter().filter_map(quota).min_by(f64::total_cmp)
}

fn tasks() -> Result<Limit> {
    let running = u64::from(LoadAverage::current()?.max);
    let of_kernel =
        ["kernel.pid_max", "kernel.threads-max"].map(|name| sysctl_limit(name, running));
    let (of_user, _) = getrlimit(Resource::RLIMIT_NPROC)?;
    let of_user = (!Uid::effective().is_root())
        .then(|| limit("RLIMIT_NPROC", of_user as _, running, "ulimit -u N"));
    let of_cgroups = cgroups("pids").into_iter().filter_map(|folder| {
        let (most, used) =
            (column(folder.join("pids.max"), 0)?, column(folder.join("pids.current"), 0)?);
        Some(limit(
            "the cgroup's pids.max",
            most,
            used,
            "systemd's TasksMax, or docker --pids-limit",
        ))
    });
    Ok(tightest(of_kernel.into_iter().flatten().chain(of_user).chain(of_cgroups)))
}

fn memory() -> Result<Limit> {
    let memory = Meminfo::current()?;
    let used = memory.mem_total - memory.mem_available.unwrap_or(memory.mem_free);
    let of_cgroups = cgroups("memory").into_iter().filter_map(|folder| {
        let either = |new, old| column(folder.join(new), 0).or(column(folder.join(old), 0));
        let most = either("memory.max", "memory.limit_in_bytes")?;
        // Page cache is charged to the cgroup too, but gives way.
        let stats = read(folder.join("memory.stat")).unwrap_or_default();
        let cache =
            stats.lines().filter_map(|line| line.split_once("inactive_file ")?.1.parse().ok());
        let used = either("memory.current", "memory.usage_in_bytes")?;
        let used = used.saturating_sub(cache.max().unwrap_or(0));
        Some(limit(
            "the cgroup's memory.max",
            most,
            used,
            "systemd's MemoryMax, or docker --memory",
        ))
    });
    Ok(tightest(of_cgroups.chain([limit("memory", memory.mem_total, used, "more memory")])))
}

pub fn find() -> Result<Limits> {
    let ports = |index| sysctl("net.ipv4.ip_local_port_range", index);
    let tcp_pressure = sysctl("net.ipv4.tcp_mem", 1).map(|pages| {
        let remedy = "sysctl -w net.ipv4.tcp_mem='LOW PRESSURE HIGH'";
        limit("net.ipv4.tcp_mem", pages * procfs::page_size(), 0, remedy)
    });
    let files = sysctl_limit("fs.file-max", sysctl("fs.file-nr", 0).unwrap_or(0));
    Ok(Limits {
        descriptors: getrlimit(Resource::RLIMIT_NOFILE)?.1 as _,
        max_map_count: procfs::sys::vm::max_map_count()?,
        ephemeral_ports: ports(1).zip(ports(0)).map_or(28232, |(last, first)| last + 1 - first),
        somaxconn: sysctl("net.core.somaxconn", 0).unwrap_or(4096),
        tasks: tasks()?,
        memory_bytes: memory()?,
        files: tightest(files.into_iter().chain(sysctl_limit("fs.epoll.max_user_watches", 0))),
        tcp_memory_bytes: tightest(tcp_pressure),
    })
}
