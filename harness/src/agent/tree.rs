//! Every process descended from this one: their resource use, their cores, and their end.

use std::collections::HashMap;
use std::os::fd::RawFd;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process, Task};

use crate::host;
use crate::process::cpu_ns;
use crate::record::Usage;

/// The tree as of the last [`Tree::refresh`]. A process may exit at any moment, so one that cannot
/// be read counts as gone.
#[derive(Default)]
pub struct Tree {
    pids: Vec<Pid>,
    threads: Vec<Pid>,
    /// The newest process id on the host, before each of the last two walks.
    newest_pids: [Option<u64>; 2],
}

impl Tree {
    /// Walks the tree again, unless no process or thread can have joined it: a walk reads a file
    /// for each thread. It takes two walks to be sure, as a new task has its id before it is listed.
    pub fn refresh(&mut self) -> Result<()> {
        let newest = host::newest_pid();
        if newest.is_none() || self.newest_pids != [newest; 2] {
            *self = Self { newest_pids: [self.newest_pids[1], newest], ..Self::find()? };
        }
        Ok(())
    }

    pub fn find() -> Result<Self> {
        let pid = |id: u32| Pid::from_raw(id as i32);
        let own = Process::myself()?.task_main_thread()?.children();
        let own = own.context("cannot list child processes, which needs CONFIG_PROC_CHILDREN")?;
        let mut tree = Self { pids: own.into_iter().map(pid).collect(), ..Self::default() };
        let mut next = 0;
        while let Some(parent) = tree.pids.get(next) {
            for thread in Process::new(parent.as_raw()).into_iter().flat_map(threads) {
                tree.threads.push(Pid::from_raw(thread.tid));
                tree.pids.extend(thread.children().into_iter().flatten().map(pid));
            }
            next += 1;
        }
        Ok(tree)
    }

    pub fn pids(&self) -> &[Pid] {
        &self.pids
    }

    fn processes(&self) -> impl Iterator<Item = Process> {
        self.pids.iter().flat_map(|pid| Process::new(pid.as_raw()))
    }

    pub fn is_running(&self) -> bool {
        self.processes()
            .flat_map(|process| process.stat())
            .any(|stat| stat.state != 'Z' || stat.num_threads > 1)
    }

    pub fn is_runnable(&self) -> bool {
        self.processes().flat_map(threads).flat_map(|it| it.stat()).any(|stat| stat.state == 'R')
    }

    /// Also signals the processes that were forked meanwhile, for a few generations.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        let mut signalled = std::collections::HashSet::new();
        for _ in 0..4 {
            self.refresh()?;
            let new: Vec<_> = self.pids.iter().filter(|&&pid| signalled.insert(pid)).collect();
            if new.is_empty() {
                break;
            }
            new.into_iter().for_each(|&pid| _ = kill(pid, signal));
        }
        Ok(())
    }

    /// Moves each thread that may run outside `cores` back onto them. Says whether there was one.
    pub fn confine(&self, cores: &CpuSet) -> Result<bool> {
        let outside: Vec<_> =
            (0..CpuSet::count()).filter(|&cpu| cores.is_set(cpu) == Ok(false)).collect();
        let strays =
            |mask: CpuSet| mask != *cores && outside.iter().any(|&it| mask.is_set(it) == Ok(true));
        let mut moved = false;
        for &thread in self.threads.iter().filter(|&&it| sched_getaffinity(it).is_ok_and(strays)) {
            match sched_setaffinity(thread, cores) {
                Ok(()) => moved = true,
                Err(Errno::ESRCH) => {}
                // Older kernels place io_uring's threads themselves, and let nobody move them.
                Err(Errno::EINVAL) if is_of_io_uring(thread) => {}
                Err(error) => {
                    return Err(error).context("it left its cores, and cannot be put back");
                }
            }
        }
        Ok(moved)
    }

    /// A process and descriptor for each socket's inode. Another user's processes show none.
    pub fn sockets(&self) -> HashMap<u64, (Pid, RawFd)> {
        let of_process = |process: Process| {
            let pid = Pid::from_raw(process.pid);
            process.fd().into_iter().flatten().flatten().filter_map(move |it| match it.target {
                FDTarget::Socket(inode) => Some((inode, (pid, it.fd))),
                _ => None,
            })
        };
        self.processes().flat_map(of_process).collect()
    }

    /// Without the processes that have been reaped.
    pub fn live_cpu_ns(&self) -> i64 {
        self.pids.iter().flat_map(|&pid| clock_getcpuclockid(pid).and_then(cpu_ns)).sum()
    }

    /// CPU time includes exited threads and waited-for children. Switches are of live threads only.
    pub fn usage(&self) -> Usage {
        let tick_ns = 1_000_000_000 / procfs::ticks_per_second() as i64;
        let mut usage = Usage { cpu_ns: self.live_cpu_ns(), ..Usage::default() };
        for process in self.processes() {
            let Ok(stat) = process.stat() else { continue };
            usage.cpu_ns += (stat.cutime + stat.cstime) * tick_ns;
            usage.user_ns += (stat.utime as i64 + stat.cutime) * tick_ns;
            for status in threads(process).flat_map(|thread| thread.status()) {
                usage.voluntary_switches += status.voluntary_ctxt_switches.unwrap_or(0) as i64;
                usage.involuntary_switches += status.nonvoluntary_ctxt_switches.unwrap_or(0) as i64;
            }
        }
        usage
    }

    pub fn private_bytes(&self) -> i64 {
        self.processes().flat_map(|process| private_bytes(&process)).sum()
    }

    /// Kills and reaps them all. A subreaper inherits the orphans, so none can slip away.
    pub fn end() {
        while let Some(tree) = Self::find().ok().filter(|tree| !tree.pids.is_empty()) {
            let killed = tree.pids.iter().filter(|&&pid| kill(pid, Signal::SIGKILL).is_ok());
            let reaped = killed.collect::<Vec<_>>().into_iter().flat_map(|&pid| waitpid(pid, None));
            if reaped.count() == 0 {
                return;
            }
        }
    }
}

fn threads(process: Process) -> impl Iterator<Item = Task> {
    process.tasks().into_iter().flatten().flatten()
}

fn is_of_io_uring(thread: Pid) -> bool {
    Process::new(thread.as_raw())
        .and_then(|it| it.stat())
        .is_ok_and(|it| it.comm.starts_with("iou-"))
}

/// Resident anonymous memory, with pages shared by forks divided among them.
pub fn private_bytes(process: &Process) -> Result<i64> {
    let rollup = process.smaps_rollup()?.memory_map_rollup;
    Ok(rollup.iter().flat_map(|map| map.extension.map.get("Pss_Anon")).sum::<u64>() as i64)
}
