//! Findings of made-up records, with reversed, tied and missing results.

mod claims;

use itertools::Itertools;

use crate::analysis::made_up::{measured, record_of, second};
use crate::analysis::{Aspect, Grid, Verdict};
use crate::histogram::{Histogram, Packed};
use crate::record::{External, Kind, Measured, Memory, Outcome, Probe, Protocol, Record};

const SERVERS: &str = "backends = 'threads,select,poll,epoll-level,epoll-edge'\nlaunches = 3\n";
const PAIR: &str = "backends = 'epoll-level,poll'\nlaunches = 3\n";

fn answer(record: &Record) -> String {
    super::of(&Grid::all(record).unwrap()[0]).answer.join(" ")
}

#[track_caller]
fn assert_says(record: &Record, words: &str) {
    assert!(answer(record).contains(words), "{}", answer(record));
}

/// Enough samples for a p99, also with a launch left out.
fn samples(micros: f64) -> Packed {
    let mut histogram = Histogram::default();
    (0..600).for_each(|_| histogram.record((micros * 1e3) as u64));
    histogram.pack()
}

/// A launch whose throughput, CPU, tail and memory are unrelated.
fn launch([slowness, cpu_us, tail_us, kibibytes]: [f64; 4]) -> Measured {
    let mut launch = second(cpu_us, false);
    let slice = &mut launch.slices[0];
    slice.window_ns = (slice.echoes as f64 * slowness * 1e3) as i64;
    launch.totals.offered = slice.echoes;
    (launch.latencies.echo, launch.latencies.slow) = (samples(tail_us), samples(cpu_us * 1e3));
    launch.memory = Some(Memory { user_bytes: 100, kernel_bytes: (kibibytes * 1024.0) as i64 });
    launch.probes = vec![Probe { rate_per_s: 1e6 / slowness, met: true }];
    launch
}

/// Ties, small and large differences either way, noise, and rows that are flagged or missing.
fn random_record(file: &str, seed: u64) -> Record {
    let generator = |key: usize| fastrand::Rng::with_seed(seed << 32 | key as u64);
    let mut record = record_of(&format!("{SERVERS}{file}"), |cell, contender, pass| {
        let (mut row, mut noise) =
            (generator(cell * 8 + contender), generator(99 + pass * 99 + cell * 8 + contender));
        let spread = row.choice([0.002, 0.002, 0.02, 0.5]).unwrap();
        let factors = [1.0, 1.0, 1.0, 1.0, 1.01, 0.94, 1.07, 0.6, 1.5, 0.1, 3.0, 40.0];
        let mut launch = launch(
            [5.0, 5.0, 100.0, 8.0]
                .map(|usual| usual * row.choice(factors).unwrap() * (1.0 + spread * noise.f64())),
        );
        match row.u8(..25) {
            0 => launch.totals.client_cpu_ns = launch.totals.elapsed_ns,
            1 => launch.totals.foreign_ns = launch.totals.elapsed_ns,
            2 => launch.shape.server_processes = 2,
            3 => launch.totals.offered *= 2,
            _ => {}
        }
        launch
    });
    let mut rng = generator(1 << 20);
    for cell in 0..record.manifest.parts[0].cells.len() {
        let launches = record.of_cell_mut(0, cell);
        match rng.u8(..12) {
            0 => launches.clear(),
            1 => launches.truncate(1),
            2 | 3 => launches[0].entries[rng.usize(..5)].outcome = Outcome::Failed("gone".into()),
            _ => {}
        }
    }
    record
}

fn assert_all_true(file: &str) {
    let mut count = 0;
    for seed in 0..30 {
        let record = random_record(file, seed);
        let grid = &Grid::all(&record).unwrap()[0];
        let view = super::of(grid);
        assert!(view.answer.len() <= super::view::MOST_SENTENCES, "{:?}", view.answer);
        let texts = [view.answer.join(" ")].into_iter().chain(view.more);
        count += texts.map(|text| claims::check(grid, &text)).sum::<usize>();
    }
    assert!(count > 50, "only {count} claims were read");
}

#[test]
fn every_claim_on_idle_connections_is_true() {
    assert_all_true("active = 10\nconnections = [10, 100, 1000]\nfigures = 'memory'");
}

#[test]
fn every_claim_on_busy_connections_is_true() {
    assert_all_true("connections = [10, 1000]");
}

#[test]
fn every_claim_on_open_loop_load_is_true() {
    assert_all_true("connections = [10, 1000]\nrate = 1000");
}

#[test]
fn every_claim_on_knees_is_true() {
    assert_all_true("connections = [10, 1000]\nknee = true");
}

#[test]
fn every_claim_on_slow_requests_is_true() {
    assert_all_true("rate = 1000\nslow_cost = [0, '10ms']");
}

#[test]
fn a_loss_in_throughput_or_cpu_is_never_left_out() {
    for seed in 0..30 {
        let record = random_record("connections = 100", seed);
        let (rows, answer) = (&Grid::all(&record).unwrap()[0].cells[0], answer(&record));
        for (aspect, words) in [(Aspect::Throughput, "slower"), (Aspect::Cpu, "")] {
            for row in rows.iter().filter(|row| row.verdict(aspect, rows) == Ok(Verdict::Worse)) {
                let first = answer.split(". ").next().unwrap();
                assert!(first.contains(row.label()) && first.contains(words), "{answer}");
            }
        }
    }
}

/// `each` gives a cell's and a contender's figures, as [`launch`] takes them.
fn steady(file: &str, each: impl Fn(usize, usize) -> [f64; 4]) -> Record {
    record_of(file, |cell, contender, pass| {
        launch(each(cell, contender).map(|it| it * (1.0 + 1e-4 * (pass * contender) as f64)))
    })
}

const USUAL: [f64; 4] = [5.0, 5.0, 100.0, 8.0];

#[test]
fn no_aspect_hides_another() {
    for (poll, words) in [
        ([12.5, 5.0, 100.0, 8.0], "poll is about 2.5 times slower than epoll-level."),
        ([5.0, 6.0, 100.0, 8.0], "poll needs 20% more CPU than epoll-level."),
        ([6.25, 4.0, 100.0, 8.0], "poll is 20% slower than epoll-level but needs 20% less CPU."),
        ([4.0, 5.0, 900.0, 8.0], "25% faster than epoll-level but has about 9 times higher p99"),
        (
            USUAL,
            "With 100 busy connections, poll is within 2% of epoll-level in throughput and CPU",
        ),
    ] {
        assert_says(&steady(PAIR, |_, contender| [USUAL, poll][contender]), words);
    }
}

#[test]
fn work_is_said_to_hide_a_mechanism_only_from_where_it_always_does() {
    let file = format!("{PAIR}work = [0, '5us', '20us', '1ms']");
    let sweep = |poll: [f64; 4]| steady(&file, |cell, it| [[5.0, poll[cell]][it], 5.0, 100.0, 8.0]);
    let near = "within 5% of the best throughput from 20 µs of work per request.";
    assert_says(&sweep([5.0, 7.0, 5.1, 5.0]), &format!("every server is {near} epoll-level is"));
    assert_says(&sweep([3.0, 4.0, 4.9, 5.0]), &format!("every server is {near} poll is"));
    assert_says(&sweep([5.0, 5.0, 5.0, 6.0]), "not shown to come within 5% of each other");
}

#[test]
fn catching_up_is_placed_where_it_lasts() {
    let file = format!("{PAIR}connections = 1000\nactive = [1, 10, 100, 1000]");
    let sweep = |poll: [f64; 4]| steady(&file, |cell, it| [[5.0, poll[cell]][it], 5.0, 100.0, 8.0]);
    assert_says(
        &sweep([50.0, 9.0, 5.0, 4.0]),
        "poll catches up with epoll-level in throughput at 100 active",
    );
    assert_says(&sweep([50.0, 5.0, 9.0, 5.0]), "at 1,000 active");
    for never in [[50.0, 9.0, 5.0, 6.0], [4.0; 4]] {
        assert!(!answer(&sweep(never)).contains("catch"));
    }
}

#[test]
fn copies_of_one_server_show_noise_and_are_not_ranked() {
    for workload in ["", "knee = true"] {
        let file = format!("backends = 'poll,poll,poll'\nlaunches = 3\n{workload}");
        let answer = answer(&steady(&file, |_, it| [[5.0, 5.0, 5.47][it], 5.0, 100.0, 8.0]));
        assert!(answer.contains("resolves differences of 10% or more"), "{answer}");
        assert!(!answer.contains('#'), "{answer}");
    }
}

#[test]
fn another_protocol_is_only_set_side_by_side() {
    let mut record = steady(PAIR, |_, contender| [USUAL, [10.0, 8.0, 900.0, 8.0]][contender]);
    let external = External { framing: Protocol::Redis, ..External::default() };
    record.manifest.parts[0].contenders[1].kind = Kind::External(external);
    assert_says(&record, "poll serves 100,000 requests a second at 8 µs of CPU each");
    assert_says(&record, "speak different protocols and are not ranked");
    assert_eq!(claims::check(&Grid::all(&record).unwrap()[0], &answer(&record)), 0);
}

#[test]
fn lost_requests_come_first() {
    let mut record = steady(PAIR, |_, _| USUAL);
    measured(&mut record, 0, 1).next().unwrap().totals.unanswered = 1;
    assert!(answer(&record).starts_with("poll left requests unanswered. With "));
}

#[test]
fn a_switch_is_priced_only_where_it_happened_and_cost_something() {
    let file =
        "backends = 'pipe-threads,futex-threads,event-loop'\nplacement = 'shared'\nlaunches = 3";
    let ring = |hand_offs_us: [f64; 3], switching: usize| {
        record_of(file, |_, contender, pass| {
            let mut launch = second(hand_offs_us[contender] + 0.001 * pass as f64, false);
            (launch.totals.solo_hand_offs, launch.totals.solo_ns) = (1, 500);
            let switches = launch.slices[0].all_echoes * i64::from(contender < switching);
            launch.totals.server.voluntary_switches = switches;
            launch
        })
    };
    let both =
        "a context switch costs 1.5 to 2 µs, while an event loop turns to its next task in 300 ns";
    assert_says(&ring([2.0, 2.5, 0.8], 2), both);
    assert_says(&ring([2.0, 2.5, 0.4], 1), "a context switch costs 1.5 µs.");
    assert_eq!(answer(&ring([0.4; 3], 2)), "");
}

#[test]
fn a_slow_request_stands_beside_none() {
    let file = format!("{PAIR}rate = 1000\nslow_cost = [0, '10ms']");
    let record = steady(&file, |cell, it| [5.0, 5.0, [[50.0; 2], [9000.0, 700.0]][cell][it], 8.0]);
    let said = answer(&record);
    let [stalled, _, calm] = said.split(". ").collect_array().unwrap();
    assert!(stalled.ends_with("is 9 ms with epoll-level, and 700 µs with poll"), "{said}");
    assert_eq!(calm, "With no slow request, the p99 is 50 µs with epoll-level and poll.");
}
