//! This process's own limits, cores and resource use.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use muxbench_backends::start_thread;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::record::Usage;

/// Descriptors kept for a process's own needs.
pub const SPARE_DESCRIPTORS: u64 = 64;

/// Raises the soft descriptor limit to the hard one, and returns it.
pub fn raise_descriptor_limit() -> Result<u64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).context("cannot raise the descriptor limit")?;
    Ok(hard as _)
}

/// Grows the descriptor table now. Once there is a second thread, each doubling waits out an RCU
/// grace period, which would stall the server for milliseconds.
pub fn reserve_descriptors(count: u64) -> Result<()> {
    let highest = (count + SPARE_DESCRIPTORS).min(raise_descriptor_limit()?) - 1;
    let copy = fcntl(std::io::stdout(), FcntlArg::F_DUPFD_CLOEXEC(highest as i32))?;
    // SAFETY: the kernel has just made this descriptor for us.
    drop(unsafe { OwnedFd::from_raw_fd(copy) });
    Ok(())
}

/// Gives rayon as many threads as the limits allow, the caller among them. Left to itself, it
/// panics if it cannot have one for each core.
pub fn start_thread_pool() {
    let start = |_| {
        let (sender, worker) = mpsc::channel();
        let work = move || worker.recv().map(rayon::ThreadBuilder::run);
        start_thread("pool", |thread| thread.spawn(work)).ok().map(|_| sender)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut waiting: Vec<_> = (1..cores).map_while(start).collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(waiting.len() + 1).use_current_thread();
    let hand_over = |worker| {
        let sent = waiting.pop().and_then(|sender| sender.send(worker).ok());
        sent.ok_or(io::ErrorKind::BrokenPipe.into())
    };
    // It fails only if the program has made a pool of its own, which will do.
    let _ = pool.spawn_handler(hand_over).build_global();
}

/// Names the limits behind a failure to start a process or a thread.
pub fn explain_start(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => {
            anyhow!("{error}; raise RLIMIT_NPROC (ulimit -u) or the cgroup's pids.max")
        }
        _ => error.into(),
    }
}

pub fn cpu_set(cores: &[usize]) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    Ok(set)
}

/// Keeps the calling thread, and all that it starts later, alive through the signals that end a
/// run. An agent that died of them could not end its servers; it leaves when its stdin closes.
pub fn block_termination_signals() -> Result<()> {
    Ok(SigSet::from_iter([Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT]).thread_block()?)
}

/// Pins the calling thread, and so all that it starts later.
pub fn pin(cores: &[usize]) -> Result<()> {
    let set = cpu_set(cores)?;
    sched_setaffinity(Pid::from_raw(0), &set).with_context(|| format!("cannot pin to {cores:?}"))
}

/// Sets the calling thread's scheduling policy to one without priorities.
pub fn set_policy(policy: libc::c_int) -> Result<()> {
    let priority: libc::c_int = 0;
    // SAFETY: the kernel's `sched_param` is this one integer, which outlives the call.
    let outcome = unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &priority) };
    nix::errno::Errno::result(outcome).map(drop).context("cannot set the scheduling policy")
}

pub fn nanos(duration: Duration) -> i64 {
    duration.as_nanos() as i64
}

pub fn cpu_ns(clock: ClockId) -> nix::Result<i64> {
    Ok(clock.now()?.num_nanoseconds())
}

pub fn thread_usage() -> Result<Usage> {
    usage(cpu_ns(ClockId::CLOCK_THREAD_CPUTIME_ID)?, UsageWho::RUSAGE_THREAD)
}

/// All threads, exited ones too.
pub fn process_usage() -> Result<Usage> {
    usage(cpu_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID)?, UsageWho::RUSAGE_SELF)
}

/// The thread's clock is read first: the process's takes milliseconds to sum many threads, but
/// counts the caller only up to its start.
pub fn other_threads_cpu_ns() -> Result<i64> {
    let own = cpu_ns(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
    Ok(cpu_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID)? - own)
}

pub fn other_threads_usage() -> Result<Usage> {
    Ok(usage(other_threads_cpu_ns()?, UsageWho::RUSAGE_SELF)? - usage(0, UsageWho::RUSAGE_THREAD)?)
}

fn usage(cpu_ns: i64, who: UsageWho) -> Result<Usage> {
    let usage = getrusage(who)?;
    Ok(Usage {
        cpu_ns,
        user_ns: usage.user_time().num_nanoseconds(),
        voluntary_switches: usage.voluntary_context_switches() as _,
        involuntary_switches: usage.involuntary_context_switches() as _,
    })
}
