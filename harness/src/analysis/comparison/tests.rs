use super::*;
use crate::analysis::made_up::{measured, record_of, second};
use crate::histogram::Histogram;
use crate::record::{Outcome, Record};

const PLAN: &str = "backends = 'epoll-level,poll'\nlaunches = 3\n";

/// With these costs for the baseline and for poll, and launches that differ by a thousandth.
fn run(more: &str, costs_us: [f64; 2]) -> Record {
    record_of(&format!("{PLAN}{more}"), |_, contender, pass| {
        second(costs_us[contender] * (1.0 + 0.001 * (pass * contender) as f64), false)
    })
}

fn usual() -> Record {
    run("", [5.0, 6.0])
}

/// The gravest decision at a margin of 5%, and its reason.
fn decided(first: &Record, second: &Record) -> Decision {
    let grids = [first, second].map(|record| Grid::all(record).unwrap());
    let matches = Match::all([&first.manifest, &second.manifest], [&grids[0], &grids[1]]);
    matches.iter().flat_map(|it| it.decide(0.05)).max().unwrap()
}

#[track_caller]
fn assert_fails(first: &Record, second: &Record, words: &str) {
    let decision = decided(first, second);
    assert!(matches!(&decision, Decision::Failed(it) if it.contains(words)), "{decision:?}");
}

#[track_caller]
fn assert_refused(first: &Record, second: &Record, words: &str) {
    let decision = decided(first, second);
    assert!(matches!(&decision, Decision::Undecided(it) if it.contains(words)), "{decision:?}");
}

#[test]
fn drift_passes_however_tight_the_intervals_are() {
    for costs_us in [[7.5, 9.0], [5.0, 6.6], [5.0, 3.0]] {
        assert_eq!(decided(&usual(), &run("", costs_us)), Decision::Passed, "{costs_us:?}");
    }
    assert_eq!(decided(&run("", [5.0, 75.0]), &run("", [5.0, 110.0])), Decision::Passed);
    assert_fails(&usual(), &run("", [5.0, 7.8]), "ratio changed by");
}

#[test]
fn a_longer_tail_fails_under_a_rate() {
    let with_tail = |tail_us: u64| {
        let mut record = run("rate = 100", [5.0, 6.0]);
        for (contender, latency_us) in [(0, 700), (1, tail_us)] {
            let mut histogram = Histogram::default();
            (0..2000).for_each(|_| histogram.record(latency_us * 1000));
            measured(&mut record, 0, contender).for_each(|it| it.latencies.echo = histogram.pack());
        }
        record
    };
    assert_eq!(decided(&with_tail(700), &with_tail(1500)), Decision::Passed);
    assert_fails(&with_tail(700), &with_tail(48_000), "p99");
}

#[test]
fn a_row_that_is_lost_fails() {
    let with_outcome = |outcome: Outcome| {
        let mut record = usual();
        record.of_cell_mut(0, 0)[0].entries[1].outcome = outcome;
        record
    };
    let [skipped, failed] =
        [Outcome::Skipped, Outcome::Failed].map(|it| with_outcome(it("x".into())));
    assert_fails(&usual(), &skipped, "skipped");
    assert_eq!(decided(&skipped, &skipped), Decision::Passed);
    assert_fails(&failed, &failed, "failed");

    let (mut renamed, mut lossy, mut half) = (usual(), usual(), usual());
    renamed.manifest.parts[0].contenders[1].label = "other".into();
    assert_fails(&usual(), &renamed, "poll: B lacks it");
    assert_fails(&run("connections = [100, 200]", [5.0, 6.0]), &usual(), "B lacks it");
    assert_fails(&run("network = 'wire,loopback'", [5.0, 6.0]), &usual(), "B lacks it");
    measured(&mut lossy, 0, 1).next().unwrap().totals.unanswered = 1;
    assert_fails(&usual(), &lossy, "unanswered");
    half.of_cell_mut(0, 0).pop();
    assert_fails(&usual(), &half, "run B ended first");
    assert_fails(&half, &usual(), "run A ended first");
}

#[test]
fn a_baseline_that_may_have_changed_is_no_yardstick() {
    assert_refused(&usual(), &run("", [25.0, 6.0]), "own speed");
    assert_refused(&usual(), &run("network = 'loopback'", [5.0, 9.0]), "routes differ");
    let mut rebuilt = usual();
    rebuilt.manifest.build.commit = Some("another".into());
    assert_refused(&usual(), &rebuilt, "builds differ");

    let with_version = |version: Option<&str>| {
        let mut record = usual();
        record.manifest.parts[0].contenders[0].kind = Kind::External(Default::default());
        measured(&mut record, 0, 0).for_each(|it| it.version = version.map(String::from));
        record
    };
    assert_refused(&with_version(None), &with_version(None), "external");
    assert_refused(&with_version(Some("1")), &with_version(Some("2")), "external");
    assert_eq!(decided(&with_version(Some("1")), &with_version(Some("1"))), Decision::Passed);
}

#[test]
fn a_busy_generator_or_neighbour_leaves_it_undecided() {
    let held_back = record_of(PLAN, |_, _, _| second(5.0, true));
    assert_refused(&held_back, &held_back, "client-bound");
    let mut noisy = run("", [5.0, 9.0]);
    measured(&mut noisy, 0, 1).for_each(|it| it.totals.foreign_ns = it.totals.elapsed_ns);
    assert_refused(&usual(), &noisy, "disturbed");
}

#[test]
fn only_a_verdict_that_a_second_run_repeats_is_confirmed() {
    let (kept, revoked) = (Ok(Verdict::Worse), Err(NoVerdict::NotRepeated));
    let first = usual();
    let cases = [
        (run("", [10.0, 12.0]), kept, [2, 0, 2, 0]),
        (run("", [5.0, 9.0]), kept, [2, 2, 2, 0]),
        (run("", [5.0, 5.0]), revoked, [2, 2, 0, 0]),
        (run("", [6.0, 5.0]), revoked, [2, 2, 0, 2]),
        (run("connections = 200", [5.0, 6.0]), revoked, [0, 0, 0, 0]),
        (run("baseline = 'poll'", [5.0, 6.0]), revoked, [0, 0, 0, 0]),
    ];
    for (second, verdict, counts) in cases {
        let [mut grids, others] = [&first, &second].map(|record| Grid::all(record).unwrap());
        let it = confirm([&first.manifest, &second.manifest], &mut grids, &others);
        assert_eq!([it.intervals, it.disjoint.len(), it.repeated, it.reversed.len()], counts);
        let rows = &grids[0].cells[0];
        assert_eq!(rows[1].verdict(Aspect::Cpu, rows), verdict, "{counts:?}");
    }
}
