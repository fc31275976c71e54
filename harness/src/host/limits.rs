//! Finds the tightest limit on each resource that a launch uses.

use std::net::UdpSocket;

use anyhow::Result;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::Uid;
use procfs::process::{Process, all_processes};
use procfs::{Current, LoadAverage, Meminfo};

use super::cgroup;
use super::files::{column, read, sysctl};
use crate::record::{ConnectionTracking, Limit, Limits};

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

fn soft_limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().filter(|(soft, _)| *soft != RLIM_INFINITY).map(|(soft, _)| soft as _)
}

/// The kernel counts the threads of the real user, and exempts root, though not the root of a user
/// namespace that stands for someone else outside it.
fn tasks_of_user() -> Option<Limit> {
    let (most, user) = (soft_limit(Resource::RLIMIT_NPROC)?, Uid::current());
    if user.is_root() && column("/proc/self/uid_map", 1).is_none_or(|outside| outside == 0) {
        return None;
    }
    let statuses = all_processes().ok()?.flatten().flat_map(|process| process.status());
    let used = statuses.filter(|it| it.ruid == user.as_raw()).map(|it| it.threads).sum();
    Some(limit("RLIMIT_NPROC", most, used, "ulimit -u N"))
}

fn address_space() -> Option<Limit> {
    let most = soft_limit(Resource::RLIMIT_AS)?;
    let used = Process::myself().and_then(|it| it.stat()).map_or(0, |stat| stat.vsize);
    Some(limit("RLIMIT_AS", most, used, "ulimit -v unlimited"))
}

/// The sysctls exist as soon as the module is loaded, but a namespace tracks connections only once
/// a firewall rule there needs it. Then a datagram to ourselves leaves an entry.
fn connection_tracking() -> Option<ConnectionTracking> {
    let setting = |name: &str| sysctl(&format!("net.netfilter.nf_conntrack_{name}"), 0);
    if setting("count")? == 0 {
        for socket in ["127.0.0.1:0", "[::1]:0"].iter().flat_map(UdpSocket::bind) {
            let _ = socket.local_addr().and_then(|own| socket.send_to(&[], own));
        }
    }
    let used = setting("count").filter(|&count| count > 0)?;
    Some(ConnectionTracking {
        // A maximum of 0 means none.
        entries: tightest(
            sysctl_limit("net.netfilter.nf_conntrack_max", used).filter(|it| it.value > 0),
        ),
        after_reset_s: setting("tcp_timeout_close").unwrap_or(10),
        after_close_s: setting("tcp_timeout_time_wait").unwrap_or(120),
    })
}

fn tasks() -> Result<Limit> {
    let running = u64::from(LoadAverage::current()?.max);
    let of_kernel =
        ["kernel.pid_max", "kernel.threads-max"].map(|name| sysctl_limit(name, running));
    let of_cgroups = cgroup::folders("pids").into_iter().filter_map(|folder| {
        let (most, used) =
            (column(folder.join("pids.max"), 0)?, column(folder.join("pids.current"), 0)?);
        Some(limit(
            "the cgroup's pids.max",
            most,
            used,
            "systemd's TasksMax, or docker --pids-limit",
        ))
    });
    Ok(tightest(of_kernel.into_iter().flatten().chain(tasks_of_user()).chain(of_cgroups)))
}

fn memory() -> Result<Limit> {
    let memory = Meminfo::current()?;
    let used = memory.mem_total - memory.mem_available.unwrap_or(memory.mem_free);
    let of_cgroups = cgroup::folders("memory").into_iter().filter_map(|folder| {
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
        address_space_bytes: address_space(),
        connection_tracking: connection_tracking(),
    })
}
