//! Titles are read back as a reader would, and checked against the rows.

use std::collections::HashSet;

use super::{CONNECTIONS, against_flat, chart, random_record};
use crate::analysis::made_up::{measured, record_of, second};
use crate::analysis::{Aspect, Flag, Grid, Metric, Row, Verdict};
use crate::histogram::Histogram;
use crate::record::{Figure, Record};

fn title(record: &Record, figure: Figure) -> String {
    chart(record, figure).unwrap().caption.title
}

#[test]
fn a_title_follows_the_shape_of_the_data() {
    for (costs_us, expected) in [
        ([8.0, 20.0, 80.0], "Idle connections slow poll, but not epoll-level"),
        ([8.0, 8.0, 10.0], "With 10,000 connections, poll needs 25% more CPU than epoll-level"),
        ([8.0, 4.0, 2.0], "With 10,000 connections, epoll-level needs 4 times the CPU of poll"),
        ([8.0, 8.1, 7.9], "poll is within 2% of epoll-level in CPU"),
        (
            [80.0, 20.0, 8.0],
            "With 100 connections, poll needs 10 times the CPU of epoll-level; with 10,000 \
             connections, the gap is at most 2%",
        ),
    ] {
        assert_eq!(title(&against_flat(costs_us), Figure::Cpu), expected);
    }
}

#[test]
fn what_has_no_verdict_is_told_without_a_ranking() {
    let file = "backends = 'epoll-level,poll,select,threads'\nlaunches = 2";
    let mut record = record_of(file, |_, contender, _| {
        let mut measured = second(10.0, false);
        measured.shape.counts_switches = true;
        measured.totals.server.voluntary_switches = [1_000, 2_000, 1_000, 100_000][contender];
        measured
    });
    let expected = "Context switches per echo: 1 for threads; 0.01 to 0.02 for 3 others";
    assert_eq!(title(&record, Figure::Switches), expected);
    measured(&mut record, 0, 3).for_each(|it| it.shape.server_processes = 2);
    assert_eq!(title(&record, Figure::Switches), "Context switches per echo");
}

#[test]
fn a_server_that_falls_behind_its_load_gets_no_latency_ratio() {
    let file = "backends = 'epoll-level,poll'\nrate = '100k'\nlaunches = 2";
    let record = record_of(file, |_, contender, _| {
        let (mut measured, mut latencies) =
            (second([10.0, 20.0][contender], false), Histogram::default());
        (0..2000).for_each(|_| latencies.record([50_000, 9_000_000][contender]));
        (measured.totals.offered, measured.latencies.echo) = (100_000, latencies.pack());
        measured
    });
    assert_eq!(title(&record, Figure::P99), "Only poll cannot keep up");
}

fn numbers(text: &str) -> Vec<f64> {
    text.split([' ', '%']).filter_map(|word| word.replace(',', "").parse().ok()).collect()
}

fn named<'a>(text: &str, rows: &'a [Row<'a>]) -> Vec<&'a Row<'a>> {
    let is_named = |row: &&Row| text.split([' ', ',']).any(|word| word == row.label());
    rows.iter().filter(is_named).collect()
}

/// The row's verdict, which it must have, on a footing that needs no warning.
fn sound_verdict(row: &Row, aspect: Aspect, rows: &[Row]) -> Verdict {
    assert!(!row.has(Flag::Sharded) && !rows[0].has(Flag::Sharded));
    row.verdict(aspect, rows).unwrap()
}

/// Panics if the title is untrue. Returns what kind of claim it makes.
fn check(title: &str, grid: &Grid, metric: Metric, aspect: Aspect) -> &'static str {
    let value = |row: &Row| metric.value(row).unwrap();
    let shown = || grid.cells.iter().filter(|rows| rows.iter().any(Row::is_measured));
    let cell_of = |setting: &str| {
        &grid.cells[CONNECTIONS.iter().position(|&it| it as f64 == numbers(setting)[0]).unwrap()]
    };
    let rivals = |text: &str, rows| named(text, rows).into_iter().filter(|it| !it.is_baseline);
    if title.starts_with("Idle connections slow") {
        let cost = |row: &Row| if aspect == Aspect::Cpu { value(row) } else { 1.0 / value(row) };
        for rival in rivals(title, &grid.cells[0]) {
            let index = rival.series.contender;
            let is_sound = |rows: &&Vec<Row>| {
                rows[index].verdict(aspect, rows).is_ok()
                    && !rows[index].has(Flag::Sharded)
                    && !rows[0].has(Flag::Sharded)
            };
            let sound: Vec<_> = shown().filter(is_sound).collect();
            let growth =
                |index: usize| cost(&sound[sound.len() - 1][index]) / cost(&sound[0][index]);
            assert!(growth(index) > 1.99 && growth(index) > 1.99 * growth(0));
            assert!(!title.contains("but not") || growth(0) < 1.1 || sound.len() < shown().count());
        }
        return "divergence";
    }
    if title.contains("within 2%") {
        for rows in shown() {
            for rival in rivals(title, rows) {
                assert_eq!(sound_verdict(rival, aspect, rows), Verdict::Same);
            }
        }
        return "tie";
    }
    if named(title, &grid.cells[0]).is_empty() {
        return "neutral";
    }
    let (gap, closing) = title.split_once("; ").unwrap_or((title, ""));
    let (rows, claim) = match gap.strip_prefix("With ").and_then(|it| it.split_once(", ")) {
        Some((setting, claim)) => (cell_of(setting), claim),
        None => (shown().next().filter(|_| shown().count() == 1).unwrap(), gap),
    };
    let stated = numbers(claim);
    for rival in rivals(claim, rows) {
        assert!(matches!(sound_verdict(rival, aspect, rows), Verdict::Better | Verdict::Worse));
        let ratio = value(rival) / value(&rows[0]);
        let (actual, rounding) = match claim {
            _ if claim.starts_with("epoll-level") => (1.0 / ratio, 0.05 / ratio),
            _ if claim.contains(" times ") => (ratio, 0.05 * ratio),
            _ if claim.contains(" more ") => (100.0 * (ratio - 1.0), 0.51),
            _ => (100.0 * (1.0 - ratio), 0.51),
        };
        assert!((stated[0] - rounding..=stated[stated.len() - 1] + rounding).contains(&actual));
        if !closing.is_empty() {
            let rows = cell_of(closing);
            let rival = &rows[rival.series.contender];
            sound_verdict(rival, aspect, rows);
            let ratio = value(rival) / value(&rows[0]);
            assert!(ratio.max(1.0 / ratio) <= 1.0 + numbers(closing)[1] / 100.0);
        }
    }
    if closing.is_empty() { "gap" } else { "closing" }
}

#[test]
fn titles_stay_true_whatever_the_results() {
    let mut kinds = HashSet::new();
    for seed in 0..400 {
        let record = random_record(seed);
        let grid = &Grid::all(&record).unwrap()[0];
        for (figure, metric, aspect) in [
            (Figure::Cpu, Metric::Cpu, Aspect::Cpu),
            (Figure::Throughput, Metric::Throughput, Aspect::Throughput),
        ] {
            let Some(chart) = chart(&record, figure) else { continue };
            println!("seed {seed}: {}", chart.caption.title);
            kinds.insert(check(&chart.caption.title, grid, metric, aspect));
        }
    }
    assert_eq!(kinds.len(), 5, "only {kinds:?} came up");
}
