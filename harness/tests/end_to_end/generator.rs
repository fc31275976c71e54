//! `muxbench load`, against servers that misbehave.

use std::thread::sleep;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::misbehaving::{self, DELAY, Fault, Log, PAUSE};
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
        a_steady_delay_loses_no_request,
        an_overloaded_server_shows_its_own_rate,
        a_very_low_rate_gets_a_window_of_whole_gaps,
        a_sweep_longer_than_the_duration_does_not_stretch_it,
        a_short_accept_queue_is_measured,
        a_burst_of_reconnections_gets_through_a_short_accept_queue,
        a_refusal_is_shown_as_harmless_text_with_the_framing_to_try,
        ctrl_c_prints_the_result_so_far,
        lines_are_counted_exactly,
        http_requests_are_counted_exactly_however_the_server_closes,
        an_http_error_or_a_cut_reply_fails,
        a_url_is_sent_as_headers_and_its_password_is_never_printed,
        flags_that_do_not_suit_the_framing_are_refused,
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
    let result =
        load(Fault::StallsOne, "--connections 4 --duration 200ms --timeout 1s").0.with(1).json();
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
    let result = ended.with(1).json();
    assert!(result["echoes"].as_u64().unwrap() > 0, "{result}");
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
        let result = load.end().with(0).json();
        assert!(result["frozen_s"].as_f64().unwrap() > (PAUSE * 2).as_secs_f64(), "{result}");
    }
}

fn a_crawling_reply_does_not_outlast_the_timeout() {
    let flags = "--connections 1 --duration 100ms --timeout 500ms";
    load(Fault::Crawls(0), flags).0.with(1).saying("0 of 1 connections").saying("unfinished");
    assert_eq!(load(Fault::Crawls(2), flags).0.with(1).json()["unanswered"], 1);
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

/// Counted when they arrive, half of these replies would miss the window.
fn a_steady_delay_loses_no_request() {
    let result = result(Fault::Delays, "--connections 50 --rate 200 --duration 200ms");
    assert_eq!(result["echoes"], 40);
    assert!(result["p50_us"].as_f64().unwrap() >= DELAY.as_micros() as f64, "{result}");
}

fn an_overloaded_server_shows_its_own_rate() {
    let (ended, log) = load(Fault::IsSerial, "--connections 1 --rate 100 --duration 600ms");
    let (result, log) = (ended.with(0).json(), log.lock().unwrap());
    let served = (log.len() - 1) as f64 / (log[log.len() - 1] - log[0]).as_secs_f64();
    let ratio = result["echoes_per_s"].as_f64().unwrap() / served;
    assert!((0.7..1.4).contains(&ratio), "{served} against {result}");
    assert_flagged(&result, "saturated");
}

fn a_very_low_rate_gets_a_window_of_whole_gaps() {
    let result = result(Fault::None, "--connections 1 --rate 0.8 --duration 300ms");
    assert_eq!((&result["echoes"], &result["echoes_per_s"]), (&1.into(), &0.8.into()));
}

/// In whole sweeps, ramp and window would each take 20 echoes, and the drain 19.
fn a_sweep_longer_than_the_duration_does_not_stretch_it() {
    let result = result(Fault::IsSerial, "--connections 20 --duration 100ms");
    assert!(result["all_echoes"].as_u64().unwrap() < 40, "{result}");
}

fn a_short_accept_queue_is_measured() {
    let result = result(Fault::AcceptsSlowly, "--connections 400 --active 1 --duration 10ms");
    assert_eq!(result["requests"].as_u64().unwrap() - result["all_echoes"].as_u64().unwrap(), 400);
}

/// The kernel's own retries would get a few through each second, and then ever more seldom.
fn a_burst_of_reconnections_gets_through_a_short_accept_queue() {
    let flags = "--connections 150 --churn --duration 50ms --timeout 15s";
    let (ended, log) = load(Fault::AcceptsSlowly, flags);
    assert_eq!(ended.with(0).json()["requests"], log.lock().unwrap().len());
}

fn a_refusal_is_shown_as_harmless_text_with_the_framing_to_try() {
    let ended = load(Fault::Refuses, "").0.with(1);
    ended.saying(r"-NOAUTH \x1b[31mlog in first\r\n").saying("try the redis framing");
    let ended = load(Fault::None, &format!("--framing http --body {:064}", 0)).0.with(1);
    ended.saying("try the echo framing");
}

fn ctrl_c_prints_the_result_so_far() {
    for rate in ["", "--rate 1k"] {
        let ((address, log), sandbox) = (misbehaving::start(Fault::IsSluggish), Sandbox::new());
        let load =
            sandbox.start(&format!("load {address} --connections 2 --duration 1h --json {rate}"));
        eventually("load is under way", || log.lock().unwrap().len() > 300);
        load.signal(Signal::SIGINT);
        let result = load.end().with(130).json();
        assert!(result["interrupted"] == true && result["unanswered"] == 0, "{result}");
        assert!(result["requests"].as_u64().unwrap() >= 298, "{result}");
        assert!(result["window_s"].as_f64().unwrap() < 600.0, "{result}");
    }
}

fn lines_are_counted_exactly() {
    let (ended, log) =
        load(Fault::None, "--framing line --connections 3 --depth 2 --duration 50ms");
    assert_eq!(ended.with(0).json()["requests"], log.lock().unwrap().len());
}

const HELLO: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";

fn http_requests_are_counted_exactly_however_the_server_closes() {
    let servers = [
        (HELLO, usize::MAX),
        (HELLO, 1),
        ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello", 1),
        ("HTTP/1.0 200 OK\r\n\r\nhello", 1),
    ];
    for (reply, most) in servers {
        for flags in ["--depth 3", "--rate 300"] {
            let (address, heads) = misbehaving::start_http(reply, most);
            let flags =
                format!("--connections 3 --duration 50ms --expect-body hello --json {flags}");
            let result =
                Sandbox::new().run(&format!("load http://{address} {flags}")).with(0).json();
            assert_eq!(result["requests"], heads.lock().unwrap().len(), "{reply}");
            assert_eq!(result["server_closes"] == 0, most > 1, "{result}");
        }
    }
}

fn an_http_error_or_a_cut_reply_fails() {
    let missing = "HTTP/1.1 404 Not Found\r\nContent-Length: 4\r\n\r\ngone";
    let run = |reply, flags: &str| {
        let (address, _) = misbehaving::start_http(reply, 1);
        Sandbox::new().run(&format!("load {address} --framing http --connections 1 {flags}"))
    };
    assert_eq!(run(missing, "").with(1).saying("404 Not Found").saying("gone").stdout, "");
    run(missing, "--expect-status 404 --duration 10ms").with(0);
    run(HELLO, "--expect-body help").with(1).saying("offset 3");
    run(&HELLO[..HELLO.len() - 1], "").with(1).saying("the server closed it");
    run("", "").with(1).saying("the server closed it");
}

fn a_url_is_sent_as_headers_and_its_password_is_never_printed() {
    for (flags, status) in [("--duration 10ms", 0), ("--expect-status 201", 1)] {
        let (address, heads) = misbehaving::start_http(HELLO, usize::MAX);
        let command =
            format!("load 'http://me:secret@{address}/a?b' --header 'X-Y: z' --connections 1");
        let ended = Sandbox::new().run(&format!("{command} {flags}")).with(status);
        assert!(!format!("{ended:?}").contains("secret"), "{ended:?}");
        let head = format!(
            "GET /a?b HTTP/1.1\nHost: {address}\nAuthorization: Basic bWU6c2VjcmV0\nX-Y: z"
        );
        assert_eq!(heads.lock().unwrap()[0], head);
    }
}

fn flags_that_do_not_suit_the_framing_are_refused() {
    let (address, log) = misbehaving::start(Fault::None);
    for (arguments, cause) in [
        (format!("https://{address}"), "TLS"),
        (format!("{address} --method PUT"), "--framing http"),
        (format!("http://{address} --framing line"), "HOST:PORT"),
        (format!("http://{address} --size 9"), "--body"),
        (format!("http://{address}/a --path /b"), "not both"),
    ] {
        Sandbox::new().run(&format!("load {arguments}")).with(2).saying(cause);
    }
    assert!(log.lock().unwrap().is_empty());
}
