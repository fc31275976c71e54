//! Prices that were put into made-up records come out again.

use strum::VariantArray;

use super::*;
use crate::analysis::made_up::{record_of, second};
use crate::record::{Memory, Record};

/// Three launches, 1% apart, at a cost and with these calls for each echo.
fn launch(pass: usize, cost_us: f64, [wait, recv, control]: [f64; 3]) -> Measured {
    let mut launch = second(cost_us * (0.99 + 0.01 * pass as f64), false);
    let count = |each: f64| (each * launch.sum().all_echoes as f64).round() as i64;
    let [wait, recv, control, send] = [wait, recv, control, 1.0].map(count);
    launch.totals.calls = Calls { wait, recv, control, send, ..Calls::default() };
    (launch.shape.counts_syscalls, launch.shape.counts_switches) = (true, true);
    launch
}

fn record(file: &str, each: impl Fn(usize, usize, usize) -> Measured) -> Record {
    record_of(&format!("launches = 3\n{file}"), each)
}

/// Each price as `row - against = value`, in nanoseconds or bytes; `?` if it is unresolved.
fn prices(record: &Record, item: Item) -> Vec<String> {
    let scale = if item.unit() == Unit::Micros { 1e3 } else { 1.0 };
    let grids = Grid::all(record).unwrap();
    let shown = |price: Price| {
        let against = price.against.map(|it| format!(" - {}", it.label())).unwrap_or_default();
        let value = format!("{:.0}", price.estimate.value * scale);
        let value = if price.is_resolved() { &value } else { "?" };
        format!("{}{against} = {value}", price.row.label())
    };
    item.prices(&grids).into_iter().map(shown).collect()
}

#[test]
fn a_watched_socket_costs_the_same_when_calls_sleep_or_the_server_is_sharded() {
    for (sleeping_share, processes) in [(0.0, 1), (1.0, 1), (0.5, 4)] {
        let file = "backends = 'select,poll,epoll-level'\nconnections = 1000\nactive = 10";
        let record = record(file, |_, contender, pass| {
            let visits = 0.1 * (1.0 + sleeping_share) * 1000.0 / processes as f64;
            let cost_us = 5.0 + visits * [0.12, 0.1, 0.0][contender];
            let mut launch = launch(pass, cost_us, [0.1, 1.0, 0.0]);
            let sleeps = launch.totals.calls.wait as f64 * sleeping_share;
            launch.totals.server.voluntary_switches = sleeps as i64;
            launch.shape.server_processes = processes;
            launch
        });
        let expected = ["select - epoll-level = 120", "poll - epoll-level = 100"];
        assert_eq!(prices(&record, Item::WatchedSocket), expected);
    }
}

#[test]
fn a_watched_socket_is_priced_in_the_largest_cell_that_one_process_held() {
    let file = "backends = 'poll,epoll-level'\nconnections = [10, 1000, 2000, 4000]\nactive = 10";
    let record = record(file, |cell, contender, pass| {
        let scan_us = [1.0, 100.0, 300.0, 900.0][cell] * f64::from(contender == 0);
        let mut launch = launch(pass, 5.0 + 0.1 * scan_us, [0.1, 1.0, 0.0]);
        launch.shape.server_processes = if cell == 3 { 2 } else { 1 };
        launch
    });
    assert_eq!(prices(&record, Item::WatchedSocket), ["poll - epoll-level = 150"]);
}

const MODES: &str =
    "backends = 'epoll-level,epoll-edge,epoll-edge-drain,epoll-oneshot'\nconnections = 100";

#[test]
fn an_extra_call_is_priced_against_the_loop_with_the_same_trigger() {
    let record = record(MODES, |_, contender, pass| {
        let (recv, control) = [(1.0, 0.0), (1.0, 0.0), (2.0, 0.0), (1.0, 0.8)][contender];
        launch(pass, [5.0, 4.9, 5.1, 5.4][contender], [0.01, recv, control])
    });
    assert_eq!(prices(&record, Item::Rearm), ["epoll-oneshot - epoll-level = 500"]);
    assert_eq!(prices(&record, Item::EmptyRead), ["epoll-edge-drain - epoll-edge = 200"]);
}

#[test]
fn a_difference_that_may_be_nothing_or_has_a_second_cause_is_no_price() {
    let rearm = |costs_us: [f64; 3], waits: f64| {
        let record = record(MODES, |_, contender, pass| match contender {
            3 => launch(pass, costs_us[pass], [waits, 1.0, 1.0]),
            _ => launch(pass, 5.0, [0.01, 1.0, 0.0]),
        });
        prices(&record, Item::Rearm)
    };
    assert_eq!(rearm([4.9, 5.6, 5.1], 0.01), ["epoll-oneshot - epoll-level = ?"]);
    assert_eq!(rearm([4.5; 3], 0.01), ["epoll-oneshot - epoll-level = ?"]);
    assert_eq!(rearm([5.5; 3], 0.5), [""; 0]);
}

/// A hand-off's calls take 0.5 µs, a switch 1.5 µs on one core, and a working set 4 µs to read.
fn rings(working_sets: &str) -> Record {
    let file = format!(
        "backends = 'event-loop,pipe-processes,pipe-threads'\nplacement = 'shared'\n\
         tasks = [100, 2]\nworking_set = {working_sets}"
    );
    let cells = record(&file, |_, _, _| Measured::default()).manifest.parts.remove(0).cells;
    record(&file, |cell, contender, pass| {
        let misses_us = if cells[cell].working_set == Some(0) { 0.0 } else { 4.0 };
        let switch_us = if cells[cell].tasks == Some(2) { 1.5 } else { 1.8 };
        let cost_us = 0.5 + misses_us + [0.25, 2.5, switch_us][contender];
        let mut launch = launch(pass, cost_us, [0.0; 3]);
        (launch.totals.solo_ns, launch.totals.solo_hand_offs) = (500_000, 1000);
        launch.totals.server.voluntary_switches = launch.sum().echoes * i64::from(contender > 0);
        launch
    })
}

#[test]
fn the_switch_is_that_of_two_threads_without_a_working_set() {
    assert_eq!(prices(&rings("['16KiB', 0]"), Item::Switch), ["pipe-threads = 1500"]);
    assert_eq!(prices(&rings("'16KiB'"), Item::Switch), [""; 0]);
}

#[test]
fn cache_misses_that_the_event_loop_also_pays_are_not_the_switchs() {
    let record = rings("['16KiB', 0]");
    let grids = Grid::all(&record).unwrap();
    let pairs = grids[0].rows().filter(|row| row.cell.point.tasks == Some(2));
    let beyond = pairs
        .filter(|row| row.label() != "pipe-processes")
        .map(|row| Metric::BeyondEventLoop.value(row).map(|us| (us * 100.0).round() / 100.0));
    assert_eq!(beyond.collect_vec(), [None, Some(1.25), None, Some(1.25)]);
}

#[test]
fn a_thread_is_priced_beyond_the_event_loop() {
    let listed = |churn: bool| {
        let file = format!("backends = 'threads,epoll-level'\nconnections = 1000\nchurn = {churn}");
        let record = record(&file, |_, contender, pass| {
            let (user, kernel) = [(14_000, 28_000), (50, 4000)][contender];
            let kernel_bytes = (kernel + pass as i64 - 1) * 1000;
            let memory = (!churn).then_some(Memory { user_bytes: user * 1000, kernel_bytes });
            Measured { memory, ..launch(pass, [50.0, 20.0][contender], [0.0; 3]) }
        });
        Item::VARIANTS.iter().flat_map(|&item| prices(&record, item)).collect_vec()
    };
    assert_eq!(listed(true), ["threads - epoll-level = 30000"]);
    assert_eq!(listed(false), ["epoll-level = 4050", "threads - epoll-level = 37950"]);
}
