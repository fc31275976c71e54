//! Slices that something else spoils are taken again, for servers and rings alike.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::support::{DOCTOR, ONCE, Sandbox, eventually};

const CONTENDERS: [&str; 2] = ["poll", "futex-threads"];

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![a_busy_neighbour_is_flagged, a_frozen_slice_is_taken_again]
}

fn a_busy_neighbour_is_flagged() {
    let (sandboxes, is_over) = (CONTENDERS.map(|it| (it, Sandbox::new())), &AtomicBool::new(false));
    let ended = thread::scope(|scope| {
        for core in DOCTOR["host"]["cores"].as_array().unwrap() {
            let mut own = CpuSet::new();
            own.set(core.as_u64().unwrap() as usize).unwrap();
            scope.spawn(move || {
                sched_setaffinity(Pid::from_raw(0), &own).unwrap();
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let ended = sandboxes.each_ref().map(|(contender, sandbox)| {
            sandbox.run(&format!("run --backends {contender} --slice 150ms {ONCE}"))
        });
        is_over.store(true, Relaxed);
        ended
    });
    for ((contender, sandbox), ended) in sandboxes.into_iter().zip(ended) {
        ended.with(0);
        assert!(sandbox.row(contender)["flags"].contains("disturbed"), "{contender}");
        assert!(sandbox.total(0, "retaken_ns") >= 150_000_000, "{contender}");
    }
}

fn a_frozen_slice_is_taken_again() {
    const FREEZE: Duration = Duration::from_secs(2);
    for contender in CONTENDERS {
        let sandbox = Sandbox::new();
        let run = sandbox.start(&format!("run --backends {contender} --slice 1s {ONCE}"));
        // Setting up and warming take an agent far less CPU time than this.
        let is_loaded = |pid: &Pid| {
            let stat = procfs::process::Process::new(pid.as_raw()).and_then(|it| it.stat());
            stat.is_ok_and(|it| (it.utime + it.stime) * 8 > procfs::ticks_per_second())
        };
        eventually("the slice is under way", || {
            sandbox.processes().iter().filter(|pid| pid.as_raw() != run.id()).any(is_loaded)
        });
        sandbox.signal_all(Signal::SIGSTOP);
        thread::sleep(FREEZE);
        sandbox.signal_all(Signal::SIGCONT);
        run.end().with(0);
        let [kept, retaken] =
            ["elapsed_ns", "retaken_ns"].map(|key| Duration::from_nanos(sandbox.total(0, key)));
        assert!(kept < FREEZE && retaken >= FREEZE, "{contender}: {kept:?}, {retaken:?}");
    }
}
