//! What concerns io_uring alone.

use libtest_mimic::Trial;
use muxbench_backends::{Backend, Count, IoUring, Options, Server, Topology};
use procfs::process::Process;
use procfs::{CurrentSI, KernelStats};

use crate::fixture::eventually;

/// So small that any burst exhausts the buffers and overflows the completion ring.
pub const CRAMPED: IoUring = IoUring { buffers: 2, completions: 4 };

pub fn trials() -> Vec<Trial> {
    let has_flag = io_uring::IoUring::new(1).is_ok_and(|ring| ring.params().is_feature_no_iowait());
    let trial = |name, run: fn(), lacking: Option<String>| {
        let left_out = lacking.filter(|_| std::env::var_os("MUXBENCH_TEST_ALL").is_none());
        left_out.iter().for_each(|reason| eprintln!("left out {name}: {reason}"));
        let trial = Trial::test(name, move || {
            run();
            Ok(())
        });
        trial.with_ignored_flag(left_out.is_some())
    };
    let mut trials = vec![trial(
        "io-uring::a_refused_buffer_ring_is_found_by_the_probe",
        a_refused_buffer_ring_is_found_by_the_probe,
        CRAMPED.probe().err(),
    )];
    // Before Linux 6.15 there is no such behaviour to test.
    if has_flag {
        trials.push(trial(
            "io-uring::waiting_is_not_iowait",
            waiting_is_not_iowait,
            CRAMPED.probe().err(),
        ));
    }
    trials
}

fn a_refused_buffer_ring_is_found_by_the_probe() {
    // Every kernel refuses a size that is no power of two, with the error that some give for all.
    let reason = IoUring { buffers: 3, ..CRAMPED }.probe().unwrap_err();
    assert!(reason.contains("buffer ring"), "{reason}");
}

/// Linux counts the tasks in iowait only for the whole machine, so this takes many rings.
fn waiting_is_not_iowait() {
    const RINGS: usize = 64;
    let options =
        Options { topology: Topology::SharedListener, workers: RINGS, ..Options::default() };
    let server = Server::start(&CRAMPED, &"127.0.0.1:0".parse().unwrap(), options).unwrap();
    eventually("all rings wait", || {
        let tasks = Process::myself().unwrap().tasks().unwrap().flatten().flat_map(|it| it.stat());
        tasks.filter(|task| task.comm == "io-uring" && task.state == 'S').count() == RINGS
            && server.counts()[Count::Wait] >= RINGS as u64
    });
    let in_iowait = || KernelStats::current().unwrap().procs_blocked.unwrap() as usize;
    eventually("they are not in iowait", || in_iowait() < RINGS / 2);
}
