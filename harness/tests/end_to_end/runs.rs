//! `muxbench run`: what it measures, skips and flags.

use muxbench::backends::REGISTRY;

use crate::support::{BRIEFLY, DOCTOR, ONCE, Running, Sandbox, assert_within, forbid, number};

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![
        every_available_backend_is_measured,
        each_kind_of_workload_is_measured,
        connections_past_the_descriptor_limit_are_sharded,
        fixed_buffers_are_no_part_of_a_connections_memory,
        a_forbidden_ring_or_a_broken_library_is_skipped,
        a_slow_request_stalls_the_others_only_inline,
        a_pinned_ring_switches_once_for_each_hand_off,
        a_precision_adds_launches_until_the_time_is_up,
        a_rate_beyond_a_hopeless_one_is_skipped,
        a_low_rate_is_reported_as_it_is,
        a_knee_is_found_below_the_servers_capacity,
        json_holds_the_rows_of_the_summary,
    ];
    let ipv6 = crate::trials![ipv6_is_measured];
    all.extend(crate::needing("IPv6 on loopback", DOCTOR["host"]["ipv6_loopback"] == true, ipv6));
    all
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
        ("--size 65537 --depth 3 --transport unix", "recv_calls_per_echo", 0.33),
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

fn a_forbidden_ring_or_a_broken_library_is_skipped() {
    let sandbox = Sandbox::new();
    sandbox.write("libuv.so.1", "no library");
    let run = format!("run --backends io-uring,libuv,epoll-level {BRIEFLY}");
    let mut command = sandbox.command("export LD_LIBRARY_PATH=$PWD", &run);
    Running::of(forbid(&mut command, libc::SYS_io_uring_setup)).end().with(0);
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

fn a_precision_adds_launches_until_the_time_is_up() {
    for (precision, may_be_reached) in [("0.0001%", false), ("100%", true)] {
        let (sandbox, twins) = (Sandbox::new(), "--backends poll,poll --connections 2");
        sandbox.run(&format!("run {twins} --precision {precision} --max-time 2s {ONCE}")).with(0);
        let seconds = |launch: serde_json::Value| launch["wall_ns"].as_f64().unwrap() / 1e9;
        let wall_s: Vec<_> = sandbox.launches().into_iter().map(seconds).collect();
        let (last_s, total_s) = (wall_s[wall_s.len() - 1], wall_s.iter().sum::<f64>());
        let is_reached = !sandbox.row("poll#2")["flags"].contains("imprecise");
        assert!(total_s - last_s < 2.0 && (may_be_reached || !is_reached), "{wall_s:?}");
        assert!(total_s >= 2.0 || is_reached && wall_s.len() >= 10, "{wall_s:?}");
    }
}

fn a_rate_beyond_a_hopeless_one_is_skipped() {
    let sandbox = Sandbox::new();
    let cells = "--connections 4 --work 2ms --rate 4k,2k --slice 100ms";
    sandbox.run(&format!("run --backends poll {cells} {ONCE}")).with(0);
    let at = |rate| sandbox.rows().into_iter().find(|row| row["rate_per_s"] == rate).unwrap();
    assert!(at("2000")["flags"].contains("saturated"), "{:?}", at("2000"));
    assert_within(&at("2000"), "echoes_per_s", 1.0..600.0);
    assert_eq!(at("4000")["reason"], "already saturated at 2k/s");
}

fn a_low_rate_is_reported_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("run --backends poll --connections 2 --rate 0.5,1,3 {ONCE}")).with(0);
    assert_eq!(sandbox.rows().len(), 3);
    for row in sandbox.rows() {
        let rate = number(&row, "rate_per_s");
        assert_within(&row, "echoes_per_s", 0.9 * rate..1.1 * rate);
        assert!(!row["flags"].contains("saturated"), "{row:?}");
    }
}

fn a_knee_is_found_below_the_servers_capacity() {
    let sandbox = Sandbox::new();
    let search = "--knee --work 1ms --connections 4 --p99-target 100ms --slice 200ms";
    sandbox.run(&format!("run --backends poll {search} {ONCE}")).with(0);
    assert_within(&sandbox.row("poll"), "knee_per_s", 1.0..1200.0);
}

fn json_holds_the_rows_of_the_summary() {
    let sandbox = Sandbox::new();
    let run = format!("run --backends poll,select --connections 1,2 --json {BRIEFLY}");
    let (printed, rows) = (sandbox.run(&run).with(0).json(), sandbox.rows());
    assert!(printed["folder"] == "run" && printed["gate"].is_null(), "{printed}");
    assert_eq!((printed["rows"].as_array().unwrap().len(), rows.len()), (4, 4));
    for (printed, row) in printed["rows"].as_array().unwrap().iter().zip(rows) {
        assert_eq!(printed.as_object().unwrap().len(), row.len());
        assert_eq!(printed["backend"], row["backend"]);
        assert_eq!(printed["echoes_per_s"].as_f64(), Some(number(&row, "echoes_per_s")));
    }
}

fn ipv6_is_measured() {
    let sandbox = Sandbox::new();
    let cell = "--transport tcp6 --connections 7";
    sandbox.run(&format!("run --backends poll,threads {cell} {BRIEFLY}")).with(0);
    for row in ["poll", "threads"].map(|backend| sandbox.row(backend)) {
        assert_eq!([&row["outcome"], &row["transport"]], ["measured", "tcp6"]);
        assert!(row["network"] == "loopback" && number(&row, "tcp_segments_per_echo") > 1.0);
    }
}
