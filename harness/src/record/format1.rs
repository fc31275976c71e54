//! Reads format 1 into today's types.
//!
//! It had a line for each cell, with all of a contender's launches in it and their histograms
//! merged. Those histograms go with the first launch, which gives the same percentiles and no
//! interval.

use std::collections::BTreeMap;
use std::time::Duration;

use muxbench_backends::{Notification, Work};
use serde::Deserialize;
use serde_json::Value;

use super::launch::{Entry, Latencies, Launch, Measured, Outcome, Shape};
use super::manifest::{Kind, Manifest};
use crate::workload::{Arrivals, Network, Placement, Point, Senders, Transport};

/// The backends of that time, in the order that gave them their colours.
const BACKENDS: &str = "threads select poll epoll-level epoll-edge epoll-oneshot epoll-edge-drain \
                        polling io-uring mio tokio libuv";

#[derive(Deserialize)]
struct Cell {
    placement: Placement,
    workload: Workload,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Workload {
    Echo(Traffic),
    Ring { tasks: u64, working_set_bytes: u64 },
}

#[derive(Deserialize)]
struct Traffic {
    connections: u64,
    active: u64,
    active_percent: Option<f64>,
    size_bytes: u64,
    depth: u64,
    rate_per_s: Option<f64>,
    arrivals: Arrivals,
    churn: bool,
    transport: Transport,
    workers: u64,
    generators: u64,
    slow: Option<Slow>,
}

#[derive(Clone, Copy, Deserialize)]
struct Slow {
    cost: Duration,
    work: Work,
    clients: u64,
}

impl Cell {
    fn point(self) -> Point {
        let placed = Point { placement: Some(self.placement), ..Point::default() };
        match self.workload {
            Workload::Ring { tasks, working_set_bytes } => {
                Point { tasks: Some(tasks), working_set: Some(working_set_bytes), ..placed }
            }
            Workload::Echo(traffic) => Point {
                connections: Some(traffic.connections),
                active: Some(Senders { count: traffic.active, percent: traffic.active_percent }),
                size: Some(traffic.size_bytes),
                depth: Some(traffic.depth),
                knee: Some(false),
                rate: traffic.rate_per_s,
                arrivals: traffic.rate_per_s.and(Some(traffic.arrivals)),
                churn: Some(traffic.churn),
                work: Some(Duration::ZERO),
                workers: Some(traffic.workers),
                generators: Some(traffic.generators).filter(|&count| count != traffic.workers),
                slow_cost: traffic.slow.map(|slow| slow.cost),
                slow_work: traffic.slow.map(|slow| slow.work),
                slow_clients: traffic.slow.map(|slow| slow.clients),
                transport: Some(traffic.transport),
                network: Some(Network::Loopback),
                ..placed
            },
        }
    }
}

pub fn manifest(mut stored: Value) -> serde_json::Result<Manifest> {
    let parts = stored.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten();
    for cell in parts.filter_map(|part| part.get_mut("cells")?.as_array_mut()).flatten() {
        *cell = serde_json::to_value(Cell::deserialize(&*cell)?.point())?;
    }
    let mut manifest = Manifest::deserialize(stored)?;
    for contender in manifest.parts.iter_mut().flat_map(|part| &mut part.contenders) {
        if let Kind::Backend(backend) = &mut contender.kind {
            backend.position = BACKENDS.split(' ').position(|name| name == backend.name);
            backend.classically_limited = backend.name == "select";
            backend.notification = match &*backend.name {
                "select" | "poll" => Some(Notification::Scan),
                "epoll-level" | "epoll-oneshot" => Some(Notification::Level),
                "epoll-edge" | "epoll-edge-drain" => Some(Notification::Edge),
                _ => None,
            };
        }
    }
    Ok(manifest)
}

#[derive(Deserialize)]
struct Trial {
    part: usize,
    cell: usize,
    wall_ns: i64,
    outcomes: Vec<CellOutcome>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum CellOutcome {
    Measured {
        version: Option<String>,
        shape: Box<Shape>,
        launches: Vec<Numbered>,
        latencies: Latencies,
    },
    Skipped(String),
    Failed(String),
}

/// Contenders' launches with the same number ran side by side.
#[derive(Deserialize)]
struct Numbered {
    number: u64,
    #[serde(flatten)]
    counts: Measured,
}

pub fn launches(line: &str) -> serde_json::Result<Vec<Launch>> {
    let Trial { part, cell, mut wall_ns, outcomes } = serde_json::from_str(line)?;
    let mut entries = BTreeMap::<u64, Vec<Entry>>::new();
    for (contender, outcome) in outcomes.into_iter().enumerate() {
        let mut add =
            |number, outcome| entries.entry(number).or_default().push(Entry { contender, outcome });
        match outcome {
            CellOutcome::Skipped(reason) => add(0, Outcome::Skipped(reason)),
            CellOutcome::Failed(reason) => add(0, Outcome::Failed(reason)),
            CellOutcome::Measured { version, shape, launches, mut latencies } => {
                for Numbered { number, counts } in launches {
                    let (version, shape) = (version.clone(), Shape::clone(&shape));
                    let latencies = std::mem::take(&mut latencies);
                    let measured = Measured { version, shape, latencies, ..counts };
                    add(number, Outcome::Measured(Box::new(measured)));
                }
            }
        }
    }
    let launch = |(pass, entries)| {
        let wall_ns = std::mem::take(&mut wall_ns);
        Launch { part, cell, pass, wall_ns, entries, ..Launch::default() }
    };
    Ok(entries.into_iter().map(launch).collect())
}
