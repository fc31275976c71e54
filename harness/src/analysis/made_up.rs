//! Records with made-up counts, for tests.

use crate::plan::Hosts;
use crate::plan::tests::planned;
use crate::record::{
    Build, Entry, FORMAT, Launch, Manifest, Measured, Outcome, Record, Shape, Slice, Totals,
};

const SECOND: i64 = 1_000_000_000;

/// A second of load, at this many microseconds of server CPU for each echo.
pub fn second(cost_us: f64, is_client_bound: bool) -> Measured {
    let echoes = (1e6 / if is_client_bound { 50.0 } else { cost_us }) as i64;
    let server_cpu_ns = (echoes as f64 * cost_us * 1e3) as i64;
    let mut totals = Totals { elapsed_ns: SECOND, latency_ns: 100 * SECOND, ..Totals::default() };
    totals.server.cpu_ns = server_cpu_ns;
    totals.client_cpu_ns = if is_client_bound { SECOND } else { SECOND / 2 };
    let slice =
        Slice { echoes, all_echoes: echoes, window_ns: SECOND, server_cpu_ns, ..Slice::default() };
    let shape = Shape {
        server_processes: 1,
        server_cores: 1,
        watched_cores: 2,
        accounts_by_core: true,
        ..Shape::default()
    };
    Measured { shape, slices: vec![slice], totals, ..Measured::default() }
}

/// The first part of an experiment file. `each` gives a cell's, a contender's and a pass's counts.
pub fn record_of(file: &str, each: impl Fn(usize, usize, usize) -> Measured) -> Record {
    let hosts = Hosts::made_up(&[0, 1], Ok(()));
    let part = planned(file, &hosts).unwrap().stored;
    let (planned, contenders) = (part.launches.clone(), part.contenders.len());
    let (build, started) = (Build::current(), String::new());
    let mut record = Record::new(Manifest {
        format: FORMAT,
        build,
        started,
        seed: 1,
        hosts: hosts.all,
        parts: vec![part],
    });
    for (cell, launches) in planned.into_iter().enumerate() {
        for pass in 0..launches {
            let outcome =
                |contender| Outcome::Measured(Box::new(each(cell, contender, pass as usize)));
            let entries =
                (0..contenders).map(|contender| Entry { contender, outcome: outcome(contender) });
            record.add(Launch {
                cell,
                pass,
                wall_ns: 2 * SECOND,
                entries: entries.collect(),
                ..Launch::default()
            });
        }
    }
    record
}

/// `costs_us` holds, for each cell, the launches of epoll-level and then of poll.
pub fn record(costs_us: &[[[f64; 3]; 2]], is_client_bound: bool) -> Record {
    let connections: Vec<_> =
        (0..costs_us.len() as u32).map(|cell| 100 * 10_u64.pow(cell)).collect();
    let file = format!(
        "backends = 'epoll-level,poll'\nactive = 100\nlaunches = 3\nconnections = {connections:?}"
    );
    record_of(&file, |cell, contender, pass| {
        second(costs_us[cell][contender][pass], is_client_bound)
    })
}

/// A contender's launches in a cell, to be changed.
pub fn measured(
    record: &mut Record,
    cell: usize,
    contender: usize,
) -> impl Iterator<Item = &mut Measured> {
    record.of_cell_mut(0, cell).iter_mut().filter_map(move |launch| {
        match &mut launch.entries[contender].outcome {
            Outcome::Measured(measured) => Some(&mut **measured),
            _ => None,
        }
    })
}
