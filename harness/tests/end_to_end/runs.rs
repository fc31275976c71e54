//! `muxbench run`: what it measures, skips and flags.

use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use muxbench::backends::REGISTRY;

use crate::support::{BRIEFLY, Running, Sandbox, number};

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        every_available_backend_is_measured,
        each_kind_of_workload_is_measured,
        connections_past_the_descriptor_limit_are_sharded,
        fixed_buffers_are_no_part_of_a_connections_memory,
        a_forbidden_ring_or_a_broken_library_is_skipped,
        a_slow_request_stalls_the_others_only_inline,
        a_pinned_ring_switches_once_for_each_hand_off,
        one_core_gets_the_shared_placement,
        a_precision_adds_launches_until_the_time_is_up,
        a_busy_neighbour_is_flagged,
    ]
}

fn every_available_backend_is_measured() {
    let sandbox = Sandbox::new();
    let ended = sandbox.run(&format!("run --connections 30 --active 1 {BRIEFLY}")).with(0);
    assert!(ended.stdout.lines().all(|line| line.chars().count() <= 100), "{}", ended.stdout);
    for backend in REGISTRY.iter().filter(|backend| backend.probe().is_ok()) {
        let row = sandbox.row(backend.info().name);
        assert_eq!([&row["outcome"], &row["connections"], &row["active"]], ["measured", "30", "1"]);
        for column in ["echoes_per_s", "cpu_ratio", "client_cpu_us_per_echo", "max_us"] {
            assert!(number(&row, column) > 0.0, "{column} in {row:?}");
        }
        assert_eq!(row["syscalls_per_echo"].is_empty(), !backend.info().counts_syscalls);
    }
    assert!(sandbox.path("run/figures/ad-hoc-cpu.png").exists());
    sandbox.await_no_process();
}

fn each_kind_of_workload_is_measured() {
    for (flags, column, least) in [
        ("--size 65537 --depth 3 --transport unix", "recv_calls_per_echo", 1.0),
        ("--churn", "accept_close_calls_per_echo", 2.0),
        ("--generators 3 --placement shared", "send_calls_per_echo", 1.0),
        ("--rate 2k --arrivals poisson --slice 100ms", "send_lag_p50_us", 0.0),
        ("--workers 2 --backends epoll-oneshot:shared-set", "control_calls_per_echo", 1.0),
    ] {
        let sandbox = Sandbox::new();
        let backends = if flags.contains("--backends") { "" } else { "--backends poll,epoll-edge" };
        sandbox.run(&format!("run --connections 7 {backends} {flags} {BRIEFLY}")).with(0);
        assert!(sandbox.rows().iter().all(|row| number(row, column) >= least), "{flags}");
    }
}

fn connections_past_the_descriptor_limit_are_sharded() {
    let sandbox = Sandbox::new();
    let run = format!("run --backends poll --connections 1000 {BRIEFLY}");
    sandbox.run_after("ulimit -n 512", &run).with(0);
    let row = sandbox.row("poll");
    assert!(number(&row, "server_processes") > 1.0 && row["flags"].contains("sharded"), "{row:?}");
}

fn fixed_buffers_are_no_part_of_a_connections_memory() {
    let sandbox = Sandbox::new();
    let cell = "--connections 1000 --active 1 --size 16KiB";
    sandbox.run(&format!("run --backends poll,io-uring {cell} {BRIEFLY}")).with(0);
    for row in sandbox.rows().iter().filter(|row| row["outcome"] != "skipped") {
        assert!(number(row, "user_bytes_per_connection") < 1024.0, "{row:?}");
    }
}

/// As a container's default policy does.
fn forbid_io_uring() -> std::io::Result<()> {
    let step = |code: u32, skip_if_not, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_not,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the filter and its steps outlive the call.
    let outcome = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
    Ok(nix::errno::Errno::result(outcome).map(drop)?)
}

fn a_forbidden_ring_or_a_broken_library_is_skipped() {
    let sandbox = Sandbox::new();
    sandbox.write("libuv.so.1", "no library");
    let run = format!("run --backends io-uring,libuv,epoll-level {BRIEFLY}");
    let mut command = sandbox.command("export LD_LIBRARY_PATH=$PWD", &run);
    // SAFETY: it makes only bare syscalls.
    Running::of(unsafe { command.pre_exec(forbid_io_uring) }).end().with(0);
    for (backend, reason) in [("io-uring", "forbidden"), ("libuv", "libuv1")] {
        let row = sandbox.row(backend);
        assert_eq!([&row["outcome"], &row["echoes_per_s"]], ["skipped", ""]);
        assert!(row["reason"].contains(reason), "{row:?}");
    }
    assert_eq!(sandbox.row("epoll-level")["outcome"], "measured");
}

fn a_slow_request_stalls_the_others_only_inline() {
    let sandbox = Sandbox::new();
    let slow = "--rate 500 --slow-cost 500ms --slow-work blocking --launches 1 --out run";
    sandbox.run(&format!("run --backends poll,poll:pool {slow}")).with(0);
    let [inline, pool] = ["poll", "poll:pool"].map(|backend| sandbox.row(backend));
    assert!(number(&inline, "p90_us") > 350e3 && number(&pool, "p90_us") < 350e3);
    assert!([inline, pool].iter().all(|row| number(row, "slow_request_mean_us") >= 499e3));
}

fn a_pinned_ring_switches_once_for_each_hand_off() {
    let sandbox = Sandbox::new();
    let rings = "--backends pipe-processes,futex-threads,eventfd-threads,event-loop --tasks 5";
    sandbox.run(&format!("run {rings} --placement shared {BRIEFLY}")).with(0);
    for row in sandbox.rows() {
        let expected = if row["backend"] == "event-loop" { 0.0..0.1 } else { 0.95..2.1 };
        assert!(expected.contains(&number(&row, "switches_per_echo")), "{row:?}");
    }
    sandbox.await_no_process();
}

fn one_core_gets_the_shared_placement() {
    let (sandbox, core) = (Sandbox::new(), nix::sched::sched_getcpu().unwrap());
    let run = format!("run --backends poll {BRIEFLY}");
    sandbox.run_after(&format!("taskset -pc {core} $$"), &run).with(0);
    assert_eq!(sandbox.row("poll")["placement"], "shared");
}

fn a_precision_adds_launches_until_the_time_is_up() {
    let run = |precision: &str| {
        let sandbox = Sandbox::new();
        let twins = "--backends poll,poll --connections 2";
        sandbox.run(&format!("run {twins} --precision {precision} {BRIEFLY}")).with(0);
        let row = sandbox.row("poll#2");
        (number(&row, "launches"), row["flags"].contains("imprecise"))
    };
    assert!(matches!(run("0.01% --max-time 2s"), (3.0.., true)));
    assert!(matches!(run("50%"), (10.0.., false)));
}

fn a_busy_neighbour_is_flagged() {
    let (sandbox, done) = (Sandbox::new(), AtomicBool::new(false));
    let ended = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let ended = sandbox.run("run --backends poll --slice 300ms --launches 3 --out run");
        done.store(true, Relaxed);
        ended
    });
    ended.with(0);
    assert!(sandbox.row("poll")["flags"].contains("disturbed"));
}
