//! A cell: one point on the axes, read as the kind of workload that it is.

use std::num::NonZeroU32;
use std::time::Duration;

use muxbench_backends::{Options, RequestWork, SlowPolicy, SlowRequests, Topology, Work};
use serde::{Deserialize, Serialize};

use super::axes::Point;
use super::choices::{Arrivals, Network, Placement, Route, Transport};

/// One workload, under which a part's contenders are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    pub point: Point,
    pub workload: Workload,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    /// Each active connection sends its next request when a reply arrives.
    Closed(Traffic),
    /// Requests are due on a schedule, whatever the server does.
    Open(Traffic, Schedule),
    /// Open-loop load at rates that close in on the highest that meets a latency target.
    Knee(Traffic, Arrivals),
    /// Open-loop load, and a slow request in every slice.
    Slow(Traffic, Schedule, Slow),
    /// No sockets: the bare price of a context switch.
    Ring(Ring),
}

/// The connections, and what is sent on them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traffic {
    pub connections: u64,
    pub active: u64,
    pub size_bytes: u64,
    pub depth: u64,
    /// Whether an active client makes a new connection for each echo.
    pub churn: bool,
    pub transport: Transport,
    /// CPU time that a built-in backend spends on each request.
    pub work: Duration,
    pub workers: u64,
    /// Generator processes on each load host, if the user chose.
    pub generators: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub rate_per_s: f64,
    pub arrivals: Arrivals,
}

/// Extra clients, each of which sends one slow request in every slice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slow {
    pub cost: Duration,
    pub work: Work,
    pub clients: u64,
}

/// Tasks that pass a token round, each reading its own memory when its turn comes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub tasks: u64,
    pub working_set_bytes: u64,
}

impl Cell {
    /// Nothing if the point lacks an axis that its kind of workload needs.
    pub fn at(point: Point) -> Option<Self> {
        let route = match (point.network, point.placement?) {
            (Some(Network::Wire), _) => Route::Wire,
            (_, Placement::Split) => Route::OwnCores,
            (_, Placement::Shared) => Route::SharedCores,
        };
        Some(Self { point, workload: Workload::at(&point)?, route })
    }

    pub fn traffic(&self) -> Option<&Traffic> {
        self.workload.traffic()
    }

    /// Even arrivals can fall in step with the kernel's tick. What it samples there then shows a
    /// lightly loaded core as always busy, or never.
    pub fn is_periodic(&self) -> bool {
        self.workload.schedule().is_some_and(|schedule| schedule.arrivals == Arrivals::Even)
    }

    /// How a backend is to be run.
    pub fn options(&self, topology: Topology, policy: SlowPolicy) -> Options {
        let slow =
            self.workload.slow().map(|it| SlowRequests { cost: it.cost, work: it.work, policy });
        let workers = self.traffic().map_or(1, |traffic| traffic.workers as usize);
        let work = self.traffic().filter(|traffic| !traffic.work.is_zero()).and_then(|traffic| {
            let request_bytes = NonZeroU32::new(traffic.size_bytes as u32)?;
            Some(RequestWork { cost: traffic.work, request_bytes })
        });
        Options { topology, workers, slow, work }
    }
}

impl Workload {
    pub fn at(point: &Point) -> Option<Self> {
        if let Some(tasks) = point.tasks {
            return Some(Self::Ring(Ring { tasks, working_set_bytes: point.working_set? }));
        }
        let traffic = Traffic {
            connections: point.connections?,
            active: point.active?.count,
            size_bytes: point.size?,
            depth: point.depth?,
            churn: point.churn?,
            transport: point.transport?,
            work: point.work.unwrap_or_default(),
            workers: point.workers?,
            generators: point.generators,
        };
        let schedule = |rate_per_s| Some(Schedule { rate_per_s, arrivals: point.arrivals? });
        Some(match (point.rate, point.slow_cost) {
            _ if point.knee == Some(true) => Self::Knee(traffic, point.arrivals?),
            (None, _) => Self::Closed(traffic),
            (Some(rate), None) => Self::Open(traffic, schedule(rate)?),
            (Some(rate), Some(cost)) => {
                let slow = Slow { cost, work: point.slow_work?, clients: point.slow_clients? };
                Self::Slow(traffic, schedule(rate)?, slow)
            }
        })
    }

    pub fn traffic(&self) -> Option<&Traffic> {
        match self {
            Self::Closed(traffic)
            | Self::Open(traffic, _)
            | Self::Knee(traffic, _)
            | Self::Slow(traffic, ..) => Some(traffic),
            Self::Ring(_) => None,
        }
    }

    /// The offered load, where that is fixed.
    pub fn schedule(&self) -> Option<Schedule> {
        match *self {
            Self::Open(_, schedule) | Self::Slow(_, schedule, _) => Some(schedule),
            Self::Closed(_) | Self::Knee(..) | Self::Ring(_) => None,
        }
    }

    pub fn slow(&self) -> Option<Slow> {
        if let Self::Slow(.., slow) = *self { Some(slow) } else { None }
    }

    /// Connections or tasks: what a launch has to set up.
    pub fn population(&self) -> u64 {
        match self {
            Self::Ring(ring) => ring.tasks,
            _ => self.traffic().map_or(0, |traffic| traffic.connections),
        }
    }

    /// The echoes or hand-offs in a sweep: one for each request that can be in flight, or each task.
    pub fn sweep(&self) -> u64 {
        self.traffic().map_or(self.population(), |traffic| traffic.active * traffic.depth)
    }
}
