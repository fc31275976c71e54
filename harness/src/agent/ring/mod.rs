//! The bare price of a context switch: tasks pass a token round a ring.
//!
//! Each slice also times one task that passes the token to itself. That makes the same calls and
//! reads one working set, always cached, so the difference is the switch and its cache misses.

mod wakeup;

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::prctl;
use nix::unistd::{ForkResult, fork};

use super::protocol::RingCounts;
use super::tree::Tree;
use crate::load::Phases;
use crate::process::{self, nanos};
use crate::record::{HandOff, Usage};
use crate::workload::Ring;
use wakeup::Wakeup;

const STACK_BYTES: usize = 64 * 1024;
/// Hand-offs between two looks at the clock.
const UNTIMED: usize = 32;

struct WorkingSet(Vec<u64>);

impl WorkingSet {
    /// Written once, or every page would be the one shared page of zeros.
    fn new(bytes: u64) -> Self {
        Self(vec![1; bytes.div_ceil(8) as usize])
    }

    /// One copy of the loop, or the one that is subtracted may run at another speed.
    #[inline(never)]
    fn read(&self) {
        black_box(black_box(&self.0).iter().fold(0, |sum: u64, word| sum.wrapping_add(*word)));
    }
}

/// The ring's first task, which times it.
pub struct Runner {
    /// One for each task, and a last one for the lone task.
    wakeups: &'static [Wakeup],
    /// Its own; or, in an event loop, every task's.
    sets: Vec<WorkingSet>,
    event_loop: Option<Epoll>,
}

impl Runner {
    /// Tasks take `cores` in turn.
    pub fn build(hand_off: HandOff, ring: Ring, cores: &[usize]) -> Result<Self> {
        // In a longer ring, a woken task often preempts its waker, which then runs again only to go
        // to sleep: 1.3 switches for each hand-off. The other tasks inherit the policy.
        if ring.tasks > 2 {
            process::set_policy(libc::SCHED_BATCH)?;
        }
        let (tasks, set_bytes) = (ring.tasks as usize, ring.working_set_bytes);
        let forks = hand_off.forks();
        let wakeups: &'static [Wakeup] = Vec::leak(match hand_off {
            HandOff::PipeThreads | HandOff::PipeProcesses => Wakeup::pipes(tasks + 1),
            HandOff::FutexThreads | HandOff::FutexProcesses => Wakeup::futexes(tasks + 1, forks),
            _ => Wakeup::eventfds(tasks + 1),
        }?);
        let mut runner = Self { wakeups, sets: Vec::new(), event_loop: None };
        if hand_off == HandOff::EventLoop {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            for (task, wakeup) in wakeups[..tasks].iter().enumerate() {
                let Wakeup::Eventfd(counter) = wakeup else { unreachable!("made just above") };
                epoll.add(counter, EpollEvent::new(EpollFlags::EPOLLIN, task as u64))?;
            }
            runner.event_loop = Some(epoll);
        }
        for task in (1..tasks).filter(|_| hand_off != HandOff::EventLoop) {
            process::pin(&[cores[task % cores.len()]])?;
            let follow = move || follow(&wakeups[task], &wakeups[(task + 1) % tasks], set_bytes);
            let started = match forks {
                true => start_process(follow),
                false => thread::Builder::new().stack_size(STACK_BYTES).spawn(follow).map(drop),
            };
            started.with_context(|| format!("cannot start task {task}"))?;
        }
        process::pin(&cores[..1])?;
        let own_sets = if runner.event_loop.is_some() { tasks } else { 1 };
        runner.sets.resize_with(own_sets, || WorkingSet::new(set_bytes));
        runner.lap()?;
        Ok(runner)
    }

    fn tasks(&self) -> usize {
        self.wakeups.len() - 1
    }

    fn lap(&self) -> io::Result<()> {
        self.sets[0].read();
        self.wakeups[1].send()?;
        let Some(epoll) = &self.event_loop else { return self.wakeups[0].receive() };
        let mut ready = [EpollEvent::empty()];
        loop {
            while epoll.wait(&mut ready, EpollTimeout::NONE) == Err(nix::errno::Errno::EINTR) {}
            let task = ready[0].data() as usize;
            self.wakeups[task].receive()?;
            if task == 0 {
                return Ok(());
            }
            self.sets[task].read();
            self.wakeups[(task + 1) % self.tasks()].send()?;
        }
    }

    fn solo_hand_off(&self) -> io::Result<()> {
        self.sets[0].read();
        self.wakeups[self.tasks()].send()?;
        self.wakeups[self.tasks()].receive()
    }

    pub fn slice(&self, phases: Phases) -> Result<RingCounts> {
        let (tasks, started) = (self.tasks(), Instant::now());
        repeat(phases.ramp, 1, tasks, || self.lap())?;
        let before = usage()?;
        let (hand_offs, window_ns) = repeat(phases.window, phases.sweeps, tasks, || self.lap())?;
        let usage = usage()? - before;
        self.solo_hand_off()?;
        let (solo_hand_offs, solo_ns) = repeat(phases.window / 4, 1, 1, || self.solo_hand_off())?;
        let elapsed_ns = nanos(started.elapsed());
        Ok(RingCounts { hand_offs, window_ns, usage, solo_hand_offs, solo_ns, elapsed_ns })
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        Tree::end();
    }
}

/// Runs at least `least` steps and for at least `time`. Returns hand-offs and nanoseconds.
fn repeat(
    time: Duration,
    least: u64,
    hand_offs_per_step: usize,
    step: impl Fn() -> io::Result<()>,
) -> io::Result<(i64, i64)> {
    let (started, mut steps) = (Instant::now(), 0);
    while steps < least || started.elapsed() < time {
        for _ in 0..UNTIMED.div_ceil(hand_offs_per_step) {
            step()?;
            steps += 1;
        }
    }
    Ok((steps as i64 * hand_offs_per_step as i64, nanos(started.elapsed())))
}

fn follow(own: &Wakeup, next: &Wakeup, set_bytes: u64) -> io::Result<()> {
    let set = WorkingSet::new(set_bytes);
    loop {
        own.receive()?;
        set.read();
        next.send()?;
    }
}

fn start_process(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: a ring of processes starts no thread, so the child may run any code.
    if let ForkResult::Child = unsafe { fork()? } {
        let ended = prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL).map(|()| work());
        std::process::exit(i32::from(ended.is_err()));
    }
    Ok(())
}

fn usage() -> Result<Usage> {
    Ok(Tree::find()?.usage() + process::process_usage()?)
}
