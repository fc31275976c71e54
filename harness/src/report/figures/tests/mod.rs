//! Figures of made-up records.

mod layout;
mod titles;

use super::chart::{Chart, Curves, Plot, Symbol};
use super::{Colours, content};
use crate::analysis::Grid;
use crate::analysis::made_up::{measured, record, record_of, second};
use crate::record::{External, Figure, Kind, Outcome, Protocol, Record};
use crate::workload::{Network, Placement};

const NAMES: [&str; 5] = ["epoll-level", "poll", "select", "threads", "epoll-oneshot"];
const CONNECTIONS: [u64; 4] = [10, 100, 1000, 3000];

/// A record in which results are reversed, tied, noisy, missing, sharded or limited by the
/// generator, at random.
fn random_record(seed: u64) -> Record {
    let mut random = fastrand::Rng::with_seed(seed);
    let (cells, contenders) = (random.usize(1..=4), random.usize(2..=5));
    let mut pick = |choices: &[f64]| choices[random.usize(..choices.len())];
    let mut costs = Vec::new();
    for _ in 0..contenders {
        let (start, growth) =
            (pick(&[8.0, 8.0, 8.05, 5.0, 40.0]), pick(&[1.0, 1.0, 1.0, 0.6, 3.0]));
        let noise = pick(&[0.001, 0.001, 0.02, 0.3]);
        let launches = |cell| {
            [(); 3].map(|_| start * growth.powi(cell) * (1.0 + noise * pick(&[-1.0, 0.0, 1.0])))
        };
        costs.push((0..cells as i32).map(launches).collect::<Vec<_>>());
    }
    let (backends, connections) = (&NAMES[..contenders], &CONNECTIONS[..cells]);
    let file = format!(
        "backends = {backends:?}\nconnections = {connections:?}\nactive = 10\nlaunches = 3"
    );
    let mut record =
        record_of(&file, |cell, contender, pass| second(costs[contender][cell][pass], false));
    for cell in 0..cells {
        for contender in 0..contenders {
            let each = measured(&mut record, cell, contender);
            match random.u8(..20) {
                0 => each.for_each(|it| it.shape.server_processes = 2),
                1 => each.for_each(|it| *it = second(8.0, true)),
                2 => {
                    drop(each);
                    record.of_cell_mut(0, cell)[0].entries[contender].outcome =
                        Outcome::Failed("it died".into());
                }
                _ => {}
            }
        }
    }
    if random.u8(..6) == 0 {
        let external = External { framing: Protocol::Redis, ..External::default() };
        record.manifest.parts[0].contenders[1].kind = Kind::External(external);
    }
    record
}

fn chart(record: &Record, figure: Figure) -> Option<Chart> {
    let colours = Colours::of(&record.manifest.parts);
    content::charts(&Grid::all(record).unwrap()[0], figure, &colours).pop()
}

fn curves(record: &Record) -> Curves {
    let Plot::Curves(curves) = chart(record, Figure::Cpu).unwrap().plot else { panic!("bars") };
    curves
}

/// Epoll-level at 8 µs all along, and poll at these costs.
fn against_flat(costs_us: [f64; 3]) -> Record {
    record(&costs_us.map(|cost| [[8.0; 3], [cost; 3]]), false)
}

#[test]
fn lines_are_shared_only_if_they_agree_all_along() {
    let names = |costs| {
        let plot = curves(&against_flat(costs));
        plot.panels[0].items.iter().map(|line| line.names.len()).collect::<Vec<_>>()
    };
    assert_eq!(names([8.1, 7.9, 8.0]), [2]);
    assert_eq!(names([8.0, 8.2, 8.0]), [1, 1]);
}

#[test]
fn a_sharded_point_is_marked_and_explained() {
    let mut record = against_flat([8.0; 3]);
    measured(&mut record, 2, 1).for_each(|it| it.shape.server_processes = 2);
    let plot = curves(&record);
    let poll = plot.panels[0].items.iter().find(|line| line.names[0].0 == "poll").unwrap();
    let symbols: Vec<_> = poll.points.iter().flatten().map(|it| it.symbols.clone()).collect();
    assert_eq!(symbols, [vec![], vec![], vec![Symbol::Square]]);
    assert!(chart(&record, Figure::Cpu).unwrap().caption.notes.concat().contains("□ Several"));
}

#[test]
fn another_protocol_is_marked_and_keeps_its_own_line() {
    let mut record = against_flat([8.0; 3]);
    let external = External { framing: Protocol::Redis, ..External::default() };
    record.manifest.parts[0].contenders[1].kind = Kind::External(external);
    let plot = curves(&record);
    let names: Vec<_> = plot.panels[0].items.iter().map(|line| &*line.names[0].0).collect();
    assert_eq!(names, ["poll †", "epoll-level"]);
}

#[test]
fn a_line_never_joins_two_routes() {
    let file = "backends = 'epoll-level'\nconnections = [10, 20, 30, 40]\nlaunches = 2";
    let mut record = record_of(file, |_, _, _| second(8.0, false));
    let last = &mut record.manifest.parts[0].cells[3];
    (last.network, last.placement) = (Some(Network::Loopback), Some(Placement::Shared));
    let panels = curves(&record).panels;
    assert_eq!(panels.iter().map(|it| it.items[0].points.len()).collect::<Vec<_>>(), [3, 1]);
    assert!(panels[0].title.contains("link") && panels[1].title.contains("sockets"));
}

#[test]
fn no_work_lies_before_a_break_in_the_axis() {
    let file = "backends = 'epoll-level'\nwork = [0, '1us', '10us', '100us']\nlaunches = 2";
    let x = curves(&record_of(file, |_, _, _| second(8.0, false))).x;
    let [zero, one, ten, hundred] = [0.0, 1.0, 10.0, 100.0].map(|it| x.fraction(it));
    assert!(zero == 0.0 && x.break_at().is_some_and(|it| zero < it && it < one));
    assert!(((ten - one) - (hundred - ten)).abs() < 1e-9 && x.title().ends_with("(log scale)"));
}

#[test]
fn a_backend_keeps_its_colour_and_no_neighbour_shares_it() {
    let colours = |backends: &str| {
        let file = format!("backends = '{backends}'\nrate = 100\nslow_cost = '1ms'\nlaunches = 2");
        Colours::of(&record_of(&file, |_, _, _| second(8.0, false)).manifest.parts)
    };
    let (few, more) = (colours("threads"), colours("epoll-level:pool,epoll-level,threads"));
    assert_eq!(few.get("threads"), more.get("threads"));
    assert!(
        ["epoll-level", "threads"].iter().all(|it| more.get(it) != more.get("epoll-level:pool"))
    );
}
