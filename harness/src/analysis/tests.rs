//! Metrics, verdicts and gates of made-up records.

use super::gate::{Decision, decide};
use super::made_up::{measured, record, record_of, second};
use super::verdict::Verdict;
use super::{Aspect, Flag, Grid, Metric, NoVerdict};
use crate::histogram::Histogram;
use crate::record::{Measured, Outcome, Record};

const CHEAP: [f64; 3] = [5.0, 5.01, 4.99];
const DEAR: [f64; 3] = [10.0; 3];

/// Of the second contender in the first cell: throughput's, and CPU's.
fn verdicts(record: &Record) -> [Result<Verdict, NoVerdict>; 2] {
    let rows = &Grid::all(record).unwrap()[0].cells[0];
    [Aspect::Throughput, Aspect::Cpu].map(|aspect| rows[1].verdict(aspect, rows))
}

fn decision(record: &Record, margin: f64) -> Decision {
    let rows = &Grid::all(record).unwrap()[0].cells[0];
    rows.iter().map(|row| decide(row, rows, margin)).max().unwrap()
}

#[test]
fn pauses_at_equal_cpu_are_worse_in_throughput() {
    let mut record = record(&[[DEAR, DEAR]], false);
    for launch in measured(&mut record, 0, 1) {
        launch.slices[0].window_ns *= 2;
        launch.totals.elapsed_ns *= 2;
    }
    assert_eq!(verdicts(&record), [Ok(Verdict::Worse), Ok(Verdict::Same)]);
}

#[test]
fn servers_that_the_load_did_not_fill_get_no_verdict_on_capacity() {
    let mut record = record(&[[CHEAP, DEAR]], true);
    assert_eq!(verdicts(&record), [Err(NoVerdict::ClientBound); 2]);
    for contender in 0..2 {
        measured(&mut record, 0, contender).for_each(|launch| launch.totals.client_cpu_ns /= 2);
    }
    assert_eq!(verdicts(&record), [Err(NoVerdict::Unsaturated), Ok(Verdict::Worse)]);
}

#[test]
fn another_protocol_gets_no_verdict() {
    let file = "external = ['own:redis=x {port}']";
    let record = record_of(file, |_, contender, _| second([5.0, 10.0][contender], false));
    assert_eq!(verdicts(&record), [Err(NoVerdict::OtherProtocol); 2]);
}

#[test]
fn the_reference_workload_takes_drift_out_of_a_curve() {
    let mut record =
        record(&[[CHEAP, DEAR], [CHEAP, DEAR].map(|costs| costs.map(|us| 1.4 * us))], false);
    for (cell, cost_us) in [(0, 5.0), (1, 7.0)] {
        let reference = Some(second(cost_us, false).sum());
        record.of_cell_mut(0, cell).iter_mut().for_each(|launch| launch.reference = reference);
    }
    let grid = &Grid::all(&record).unwrap()[0];
    for metric in [Metric::Cpu, Metric::Throughput] {
        let [first, second] = [0, 1].map(|cell| metric.value(&grid.cells[cell][1]).unwrap());
        assert!((first / second - 1.0).abs() < 1e-3, "{first} and {second}");
    }
}

/// 10,000 requests at `usual_us`, of which `stalled` take 50 ms.
fn paced(usual_us: u64, stalled: u64) -> Measured {
    let mut histogram = Histogram::default();
    (0..10_000)
        .for_each(|it| histogram.record(if it < stalled { 50_000_000 } else { usual_us * 1000 }));
    let mut measured = second(100.0, false);
    (measured.latencies.echo, measured.totals.offered) = (histogram.pack(), 10_000);
    measured
}

#[test]
fn a_stall_in_every_launch_fails_the_gate_and_one_in_a_single_launch_widens_the_interval() {
    let file = "backends = 'poll,poll'\nrate = '10k'\nlaunches = 6";
    let stalling = |stalls: fn(usize) -> bool| {
        record_of(file, |_, contender, pass| {
            paced(20 + pass as u64 % 2, u64::from(contender == 1 && stalls(pass)) * 900)
        })
    };
    assert!(
        matches!(decision(&stalling(|_| true), 0.05), Decision::Failed(why) if why.contains("p99"))
    );
    let once = stalling(|pass| pass == 2);
    let ratio = Metric::P99Ratio.of(&Grid::all(&once).unwrap()[0].cells[0][1]).unwrap();
    assert!(ratio.value > 1000.0 && !ratio.is_above(1.0), "{ratio:?}");
}

#[test]
fn the_gate_passes_fails_or_cannot_tell() {
    let gate = |rival| decision(&record(&[[CHEAP, rival]], false), 0.05);
    assert_eq!(gate([5.1, 5.12, 5.09]), Decision::Passed);
    assert_eq!(gate([2.0, 2.5, 3.0]), Decision::Passed);
    assert!(matches!(gate([5.5, 5.51, 5.5]), Decision::Failed(_)));
    assert!(matches!(gate([4.5, 5.5, 5.1]), Decision::Undecided(_)));
    let mut missing = record(&[[CHEAP, CHEAP]], false);
    missing.of_cell_mut(0, 0)[1].entries[0].outcome = Outcome::Skipped("no room".into());
    assert_eq!(decision(&missing, 0.05), Decision::Failed("skipped: no room".into()));
}

#[test]
fn replies_that_wait_for_a_delayed_ack_are_explained() {
    let record = record_of("external = ['own=x {port}']", |_, contender, _| {
        let mut measured = paced([30, 41_000][contender], 0);
        measured.slices[0].server_cpu_ns /= 100;
        measured
    });
    let rows = &Grid::all(&record).unwrap()[0].cells[0];
    assert_eq!([0, 1].map(|row| rows[row].has(Flag::DelayedAck)), [false, true]);
}
