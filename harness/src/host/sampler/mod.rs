//! Samples call stacks on the server's cores, and keeps those that are the server's work.
//!
//! It samples cores and not processes, since receive work also runs in kernel threads and in
//! interrupts. The timer is `cpu-clock`, which needs no hardware counters.

mod symbols;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag};
use procfs::process::StatFlags;
use serde::{Deserialize, Serialize};

use super::files::read;
use super::neighbours::main_thread_stat;
use crate::record::{Folded, KERNEL_SUFFIX};
use symbols::{Code, OwnProgram, Symbols};

/// No simple fraction of the kernel's tick, with which it would fall in step.
const PERIOD: Duration = Duration::from_micros(397);
/// For each core: what `kernel.perf_event_mlock_kb` allows by default. It holds about 0.6 s of
/// samples, and is read only after a slice, so that no reader competes with the server.
const BUFFER_BYTES: usize = 512 * 1024;
/// In a call chain, these say whose addresses follow. From `linux/perf_event.h`.
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER: u64 = -512_i64 as u64;

/// What to sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub cores: Vec<usize>,
    /// The agents that hold the server, as their other threads or as their descendants.
    pub agents: Vec<i32>,
    /// Whether a generator runs on those cores too. Interrupts within its time are then its own.
    pub is_shared: bool,
}

/// Whose time a sample fell in.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Server,
    KernelThread,
    /// Also any task outside this PID namespace.
    Idle,
    Other,
}

pub struct Sampler {
    kernel: Symbols,
    own: OwnProgram,
    running: Option<(Target, Vec<perf_event::Sampler>)>,
}

impl Sampler {
    /// The error says what would allow sampling.
    pub fn new() -> Result<Self> {
        let kernel = read("/proc/kallsyms").and_then(|text| Symbols::of_kernel(&text)).context(
            "the kernel hides the addresses of its functions; run as root, or set the sysctls \
             kernel.perf_event_paranoid and kernel.kptr_restrict to 0. A container also needs \
             --cap-add PERFMON --cap-add SYSLOG",
        )?;
        Ok(Self { kernel, own: OwnProgram::read(), running: None })
    }

    pub fn start(&mut self, target: Target) -> Result<()> {
        let buffers: io::Result<_> = target.cores.iter().map(|&core| open(core)).collect();
        self.running = Some((target, buffers.map_err(with_advice)?));
        Ok(())
    }

    pub fn stop(&mut self) -> Result<Folded> {
        let (target, mut buffers) = self.running.take().context("sampling has not started")?;
        buffers.iter_mut().try_for_each(|buffer| buffer.disable())?;
        let (mut folded, mut processes) = (Folded::new(), HashMap::new());
        for buffer in &mut buffers {
            while let Some(record) = buffer.next_record() {
                let Record::Sample(sample) = record.parse_record()? else { continue };
                let [pid, tid] = [sample.pid(), sample.tid()].map(|id| id.unwrap_or(0) as i32);
                let (owner, code) =
                    processes.entry(pid).or_insert_with(|| (target.owner(pid), Code::of(pid)));
                // An agent's main thread only answers the harness.
                let owner = if target.agents.contains(&tid) { Owner::Other } else { *owner };
                let chain = sample.callchain().unwrap_or_default();
                let kernel = addresses(chain, CONTEXT_KERNEL)
                    .map(|address| self.kernel.name(address).unwrap_or("[unknown]"))
                    .collect_vec();
                // Without frame pointers, a chain soon leaves the code.
                let user = addresses(chain, CONTEXT_USER).map_while(|it| code.name(it, &self.own));
                if let Some(stack) = fold(owner, target.is_shared, &kernel, user.collect()) {
                    *folded.entry(stack).or_default() += 1;
                }
            }
        }
        Ok(folded)
    }
}

impl Target {
    fn owner(&self, pid: i32) -> Owner {
        let parent = |&pid: &i32| Some(main_thread_stat(pid)?.ppid);
        // Reused ids could make a loop.
        let mut ancestors = std::iter::successors(Some(pid), parent).take(64);
        match main_thread_stat(pid) {
            _ if pid == 0 => Owner::Idle,
            Some(stat) if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 => Owner::KernelThread,
            Some(_) if !ancestors.any(|pid| self.agents.contains(&pid)) => Owner::Other,
            // One that has ended is taken for a forking server's child, as in the server's cost.
            _ => Owner::Server,
        }
    }
}

fn open(core: usize) -> io::Result<perf_event::Sampler> {
    let mut builder = Builder::new(Software::CPU_CLOCK);
    builder.any_pid().one_cpu(core).include_kernel().sample_period(PERIOD.as_nanos() as u64);
    builder.sample(SampleFlag::TID | SampleFlag::CALLCHAIN);
    let mut buffer = builder.build()?.sampled(BUFFER_BYTES)?;
    buffer.enable().map(|()| buffer)
}

fn with_advice(error: io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => {
            "run as root, or set the sysctl kernel.perf_event_paranoid to 0. A container also \
             needs --cap-add PERFMON"
        }
        _ => "it needs CONFIG_PERF_EVENTS, and any sandbox must allow perf_event_open",
    };
    anyhow!("the kernel refused to sample: {error}; {advice}")
}

/// One context's part of a call chain, from the innermost out.
fn addresses(chain: &[u64], context: u64) -> impl Iterator<Item = u64> {
    let own = chain.iter().skip_while(move |&&it| it != context).skip(1);
    // A return address lies just past its call, which may be a function's last instruction.
    let own = own.take_while(|&&it| it != CONTEXT_USER).enumerate();
    own.map(|(depth, address)| address.saturating_sub(u64::from(depth > 0)))
}

/// Joins frames that run from the innermost out. Nothing if they are not the server's work.
fn fold(owner: Owner, is_shared: bool, kernel: &[&str], user: Vec<String>) -> Option<String> {
    let softirq = kernel.iter().position(|it| matches!(*it, "handle_softirqs" | "__do_softirq"));
    let waking = kernel.iter().position(|it| matches!(*it, "schedule_idle" | "sched_ttwu_pending"));
    let (root, user, kernel) = match owner {
        Owner::Server if user.is_empty() => ("server", vec!["[unknown]".into()], kernel),
        Owner::Server => ("server", user, kernel),
        Owner::KernelThread => ("kernel threads", Vec::new(), kernel),
        Owner::Idle => ("interrupts", Vec::new(), &kernel[..=softirq.or(waking)?]),
        Owner::Other if is_shared => return None,
        Owner::Other => ("interrupts", Vec::new(), &kernel[..=softirq?]),
    };
    let kernel = kernel.iter().rev().map(|name| format!("{name}{KERNEL_SUFFIX}"));
    Some([root.into()].into_iter().chain(user.into_iter().rev()).chain(kernel).join(";"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receive_work_is_the_servers_unless_a_generator_on_its_core_does_it() {
        let receiving = ["tcp_v4_rcv", "handle_softirqs", "outer"];
        let folded = |owner, is_shared, kernel: &[&str]| {
            fold(owner, is_shared, kernel, vec!["inner".into(), "main".into()]).unwrap_or_default()
        };
        let work = "handle_softirqs_[k];tcp_v4_rcv_[k]";
        for (owner, is_shared, start) in [
            (Owner::Server, true, "server;main;inner;outer_[k]"),
            (Owner::KernelThread, true, "kernel threads;outer_[k]"),
            (Owner::Idle, false, "interrupts"),
            (Owner::Other, false, "interrupts"),
        ] {
            assert_eq!(folded(owner, is_shared, &receiving), format!("{start};{work}"));
        }
        assert_eq!(folded(Owner::Other, true, &receiving), "");
        assert_eq!(folded(Owner::Other, false, &["vfs_read"]), "");
        assert_eq!(folded(Owner::Idle, false, &["default_idle", "do_idle"]), "");
    }

    #[test]
    fn a_chain_is_split_at_its_contexts() {
        let chain = [CONTEXT_KERNEL, 90, 80, CONTEXT_USER, 20, 10];
        assert_eq!(addresses(&chain, CONTEXT_KERNEL).collect_vec(), [90, 79]);
        assert_eq!(addresses(&chain, CONTEXT_USER).collect_vec(), [20, 9]);
        assert_eq!(addresses(&chain[3..], CONTEXT_KERNEL).count(), 0);
    }
}
