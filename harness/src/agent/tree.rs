//! Every process descended from this one: their resource use, and their end.

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::Process;

use crate::process::cpu_ns;
use crate::record::Usage;

/// A process may exit at any moment, so one that cannot be read counts as gone.
pub struct Tree(Vec<Pid>);

impl Tree {
    pub fn find() -> Result<Self> {
        let own = Process::myself()?.task_main_thread()?.children()?;
        let mut pids: Vec<_> = own.into_iter().map(|pid| Pid::from_raw(pid as i32)).collect();
        let mut next = 0;
        while let Some(pid) = pids.get(next) {
            let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
            let children = threads.into_iter().flatten().flatten().flat_map(|it| it.children());
            pids.extend(children.flatten().map(|pid| Pid::from_raw(pid as i32)));
            next += 1;
        }
        Ok(Self(pids))
    }

    fn processes(&self) -> impl Iterator<Item = Process> {
        self.0.iter().flat_map(|pid| Process::new(pid.as_raw()))
    }

    pub fn is_running(&self) -> bool {
        self.processes()
            .flat_map(|process| process.stat())
            .any(|stat| stat.state != 'Z' || stat.num_threads > 1)
    }

    pub fn is_runnable(&self) -> bool {
        let threads = self.processes().flat_map(|process| process.tasks()).flatten().flatten();
        threads.flat_map(|thread| thread.stat()).any(|stat| stat.state == 'R')
    }

    pub fn signal(&self, signal: Signal) {
        self.0.iter().for_each(|&pid| _ = kill(pid, signal));
    }

    pub fn live_cpu_ns(&self) -> i64 {
        self.0.iter().flat_map(|&pid| clock_getcpuclockid(pid).and_then(cpu_ns)).sum()
    }

    /// CPU time includes exited threads and reaped children. Switches are of live threads only.
    pub fn usage(&self) -> Usage {
        let tick_ns = 1_000_000_000 / procfs::ticks_per_second() as i64;
        let mut usage = Usage { cpu_ns: self.live_cpu_ns(), ..Usage::default() };
        for process in self.processes() {
            let (Ok(stat), Ok(threads)) = (process.stat(), process.tasks()) else { continue };
            usage.cpu_ns += (stat.cutime + stat.cstime) * tick_ns;
            usage.user_ns += (stat.utime as i64 + stat.cutime) * tick_ns;
            for status in threads.flatten().flat_map(|thread| thread.status()) {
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
        while let Some(tree) = Self::find().ok().filter(|tree| !tree.0.is_empty()) {
            let killed = tree.0.iter().filter(|&&pid| kill(pid, Signal::SIGKILL).is_ok());
            let reaped = killed.collect::<Vec<_>>().into_iter().flat_map(|&pid| waitpid(pid, None));
            if reaped.count() == 0 {
                return;
            }
        }
    }
}

/// Resident anonymous memory, with pages shared by forks divided among them.
pub fn private_bytes(process: &Process) -> Result<i64> {
    let rollup = process.smaps_rollup()?.memory_map_rollup;
    Ok(rollup.iter().flat_map(|map| map.extension.map.get("Pss_Anon")).sum::<u64>() as i64)
}
