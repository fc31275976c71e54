//! `muxbench load`, against servers that misbehave.

use std::thread::sleep;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::misbehaving::{self, Fault, Log, PAUSE};
use crate::support::{Ended, Sandbox, eventually};

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_wrong_reply_fails_with_its_connection_and_offset,
        a_silent_server_fails,
        a_server_that_accepts_only_some_fails_with_the_count,
        replies_in_single_bytes_are_counted_exactly,
        messages_beyond_the_socket_buffers_are_counted_exactly,
        the_rate_agrees_with_the_servers_count_and_clock,
        a_stalled_connection_is_unanswered_and_in_the_tail,
        a_starved_connection_breaks_littles_law,
        a_pause_delays_every_request_that_was_due_in_it,
        overload_is_flagged_and_takes_bounded_memory,
        a_generator_behind_its_schedule_is_flagged,
        a_generators_own_stall_is_not_blamed_on_the_server,
        a_crawling_reply_does_not_outlast_the_timeout,
        a_short_run_withholds_percentiles,
        a_low_rate_on_many_connections_is_spread_evenly,
    ]
}

fn load(fault: Fault, flags: &str) -> (Ended, Log) {
    let (address, log) = misbehaving::start(fault);
    (Sandbox::new().run(&format!("load {address} --json {flags}")), log)
}

fn result(fault: Fault, flags: &str) -> Value {
    load(fault, flags).0.with(0).json()
}

#[track_caller]
fn assert_flagged(result: &Value, flag: &str) {
    assert!(result["flags"].as_array().unwrap().contains(&flag.into()), "{result}");
}

fn a_wrong_reply_fails_with_its_connection_and_offset() {
    for (fault, offset) in [(Fault::Alters, 138), (Fault::Pads, 192), (Fault::Cuts, 188)] {
        let ended = load(fault, "--connections 1 --timeout 1s").0.with(1);
        assert_eq!(ended.saying("connection 0").saying(&format!("offset {offset}")).stdout, "");
    }
}

fn a_silent_server_fails() {
    for rate in ["", "--rate 1k"] {
        let flags = format!("--connections 4 --timeout 500ms --duration 2s {rate}");
        load(Fault::GoesSilent, &flags).0.with(1).saying("silent for 500ms");
    }
}

fn a_server_that_accepts_only_some_fails_with_the_count() {
    let (ended, _) = load(Fault::AcceptsFive, "--connections 20 --timeout 1s");
    ended.with(1).saying("5 of 20 connections echoed");
}

fn replies_in_single_bytes_are_counted_exactly() {
    let (ended, log) = load(Fault::Trickles, "--connections 3 --depth 4 --duration 200ms");
    // Each connection's first echo only verifies it.
    assert_eq!(ended.with(0).json()["all_echoes"], log.lock().unwrap().len() - 3);
}

fn messages_beyond_the_socket_buffers_are_counted_exactly() {
    let (ended, log) = load(Fault::None, "--connections 1 --size 8MiB --duration 1ms --timeout 1m");
    let pieces = (ended.with(0).json()["all_echoes"].as_u64().unwrap() + 1) * (8 << 20) / 64;
    assert_eq!(pieces, log.lock().unwrap().len() as u64);
}

fn the_rate_agrees_with_the_servers_count_and_clock() {
    let (ended, log) = load(Fault::IsSluggish, "--connections 5 --duration 2s");
    let log = log.lock().unwrap();
    let outside = log.len() as f64 / (log[log.len() - 1] - log[0]).as_secs_f64();
    let ratio = ended.with(0).json()["echoes_per_s"].as_f64().unwrap() / outside;
    assert!((0.94..1.06).contains(&ratio), "{ratio}");
}

fn a_stalled_connection_is_unanswered_and_in_the_tail() {
    let result = result(Fault::StallsOne, "--connections 4 --duration 200ms --timeout 1s");
    assert_eq!(result["unanswered"], 1);
    assert!(result["max_us"].as_f64().unwrap() >= 1e6, "{result}");
    assert_flagged(&result, "unanswered");
}

fn a_starved_connection_breaks_littles_law() {
    let result = result(Fault::StallsOneForAWhile, "--connections 2 --duration 300ms");
    assert_flagged(&result, "inconsistent");
    assert!(result["max_us"].as_f64().unwrap() >= 1e6, "{result}");
}

/// A closed loop would see one slow request for each connection, and a fine p99.
fn a_pause_delays_every_request_that_was_due_in_it() {
    let result = result(Fault::Pauses, "--connections 2 --rate 500 --duration 4s");
    let share = result["p99_us"].as_f64().unwrap() / PAUSE.as_micros() as f64;
    assert!(share > 0.85, "{result}");
    assert_eq!(result["samples"], 2000);
}

fn overload_is_flagged_and_takes_bounded_memory() {
    // Were they all queued, the two million due times alone would pass this limit.
    let (address, _) = misbehaving::start(Fault::IsSluggish);
    let flags = "--connections 2 --rate 2M --duration 1s --timeout 1s --json";
    let ended = Sandbox::new().run_after("ulimit -d 14000", &format!("load {address} {flags}"));
    let result = ended.with(0).json();
    assert_flagged(&result, "saturated");
    assert!(result["unanswered"].as_u64().unwrap() > 1_900_000, "{result}");
}

fn a_generator_behind_its_schedule_is_flagged() {
    let ((address, log), sandbox) = (misbehaving::start(Fault::None), Sandbox::new());
    let load = sandbox.start(&format!("load {address} --json --rate 1k --duration 2s"));
    eventually("load is under way", || log.lock().unwrap().len() > 300);
    load.signal(Signal::SIGSTOP);
    sleep(PAUSE);
    load.signal(Signal::SIGCONT);
    assert_flagged(&load.end().with(0).json(), "client-bound");
}

fn a_generators_own_stall_is_not_blamed_on_the_server() {
    for rate in ["", "--rate 2k"] {
        let ((address, log), sandbox) = (misbehaving::start(Fault::IsSluggish), Sandbox::new());
        let flags = format!("--connections 20 --duration 3s --timeout 1s {rate}");
        let load = sandbox.start(&format!("load {address} --json {flags}"));
        eventually("load is under way", || log.lock().unwrap().len() > 300);
        load.signal(Signal::SIGSTOP);
        sleep(PAUSE * 3);
        load.signal(Signal::SIGCONT);
        assert_eq!(load.end().with(0).json()["unanswered"], 0);
    }
}

fn a_crawling_reply_does_not_outlast_the_timeout() {
    let flags = "--connections 1 --duration 100ms --timeout 500ms";
    load(Fault::Crawls(0), flags).0.with(1).saying("0 of 1 connections").saying("unfinished");
    assert_eq!(result(Fault::Crawls(2), flags)["unanswered"], 1);
}

fn a_short_run_withholds_percentiles() {
    let result = result(Fault::None, "--connections 2 --rate 500 --duration 100ms");
    assert_eq!(result["samples"], 50);
    assert!(result["p50_us"].is_f64() && result["max_us"].is_f64(), "{result}");
    assert!(result["p90_us"].is_null() && result["p99_us"].is_null(), "{result}");
}

fn a_low_rate_on_many_connections_is_spread_evenly() {
    let (ended, log) = load(Fault::None, "--connections 100 --rate 50 --duration 1s");
    ended.with(0);
    let log = log.lock().unwrap();
    let mut gaps_ms: Vec<_> = log[100..].windows(2).map(|it| (it[1] - it[0]).as_millis()).collect();
    gaps_ms.sort();
    assert!((15..25).contains(&gaps_ms[gaps_ms.len() / 2]), "{gaps_ms:?}");
}
