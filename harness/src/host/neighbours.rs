//! Which other processes ran on which core, from their own CPU clocks.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::{Process, StatFlags, Task};
use serde::{Deserialize, Serialize};

use crate::process::cpu_ns;

/// An agent that holds a server, as its other threads or as its descendants.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ServerAgent {
    pub pid: i32,
    /// Whether it is the one being measured, and so no neighbour.
    pub is_measured: bool,
    /// Whether it has thousands of threads, which all sleep unless it is measured. Adding up their
    /// clocks would take milliseconds.
    pub has_many_threads: bool,
}

/// CPU time since the last look.
#[derive(Default)]
pub struct Usage {
    /// Of muxbench's own processes other than servers, by the core that each thread last ran on.
    pub harness_ns: HashMap<usize, i64>,
    /// Of other programs, likewise. Kernel threads are left out: they work for the server.
    pub others_ns: HashMap<usize, i64>,
    /// Of the servers whose turn it is not. They are pinned to the measured server's cores.
    pub rivals_ns: i64,
}

#[derive(Default)]
struct Known {
    parent: i32,
    is_kernel_thread: bool,
    cpu_ns: i64,
    /// By thread id.
    threads_ns: HashMap<i32, i64>,
}

#[derive(Default)]
pub struct Neighbours(HashMap<i32, Known>);

impl Neighbours {
    /// A process that came and went between two looks is never seen.
    pub fn look(&mut self, servers: &[ServerAgent]) -> Result<Usage> {
        let names = fs::read_dir("/proc")?.flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok());
        let mut earlier = std::mem::take(&mut self.0);
        self.0 = pids
            .filter_map(|pid| Some((pid, earlier.remove(&pid).or_else(|| meet(pid))?)))
            .collect();
        let mut usage = Usage::default();
        for pid in self.0.keys().copied().collect::<Vec<_>>() {
            self.add(pid, servers, &mut usage);
        }
        Ok(usage)
    }

    fn add(&mut self, pid: i32, servers: &[ServerAgent], usage: &mut Usage) -> Option<()> {
        let agent = servers.iter().find(|server| server.pid == pid);
        let known = self.0.get_mut(&pid).filter(|known| !known.is_kernel_thread)?;
        let mut spent_ns = 0;
        if agent.is_none_or(|agent| !agent.has_many_threads) {
            let now_ns = clock_getcpuclockid(Pid::from_raw(pid)).and_then(cpu_ns).ok()?;
            spent_ns =
                Some(now_ns - std::mem::replace(&mut known.cpu_ns, now_ns)).filter(|&it| it > 0)?;
        }
        let process = Process::new(pid).ok()?;
        if let Some(agent) = agent {
            // Its main thread only answers the harness.
            let own_ns = known.add_thread(&process.task_main_thread().ok()?, &mut usage.harness_ns);
            usage.rivals_ns += if agent.is_measured { 0 } else { (spent_ns - own_ns?).max(0) };
            return Some(());
        }
        // An orphan gets a new parent.
        known.parent = main_thread_stat(pid)?.ppid;
        if let Some(server) = self.server_above(pid, servers) {
            usage.rivals_ns += if server.is_measured { 0 } else { spent_ns };
            return Some(());
        }
        let (known, harness) = (self.0.get_mut(&pid)?, nix::unistd::getppid().as_raw());
        let is_ours = pid == harness || known.parent == harness;
        let by_core = if is_ours { &mut usage.harness_ns } else { &mut usage.others_ns };
        process.tasks().ok()?.flatten().for_each(|thread| _ = known.add_thread(&thread, by_core));
        Some(())
    }

    fn server_above<'a>(&self, pid: i32, servers: &'a [ServerAgent]) -> Option<&'a ServerAgent> {
        let ancestors = std::iter::successors(Some(pid), |pid| Some(self.0.get(pid)?.parent));
        // Reused ids could make a loop.
        ancestors.take(64).find_map(|pid| servers.iter().find(|server| server.pid == pid))
    }
}

impl Known {
    /// Adds a thread's new time to its core, and returns it.
    fn add_thread(&mut self, thread: &Task, by_core: &mut HashMap<usize, i64>) -> Option<i64> {
        let now_ns = thread.schedstat().ok()?.sum_exec_runtime as i64;
        let spent_ns = now_ns - self.threads_ns.insert(thread.tid, now_ns).unwrap_or(0);
        if spent_ns > 0 {
            *by_core.entry(thread.stat().ok()?.processor? as usize).or_default() += spent_ns;
        }
        Some(spent_ns)
    }
}

fn meet(pid: i32) -> Option<Known> {
    let stat = main_thread_stat(pid)?;
    let is_kernel_thread = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
    Some(Known { parent: stat.ppid, is_kernel_thread, ..Known::default() })
}

/// The process's own file adds up all its threads.
pub(super) fn main_thread_stat(pid: i32) -> Option<procfs::process::Stat> {
    Process::new(pid).ok()?.task_main_thread().ok()?.stat().ok()
}
