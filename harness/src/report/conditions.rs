//! What a cell's figures were measured under, in words that need no glossary.

use itertools::Itertools;
use strum::VariantArray;

use super::prose::{listed, names};
use crate::analysis::{Flag, Grid};
use crate::units::{in_full, number_of};
use crate::workload::{Axis, Network, Placement, Point, Traffic, Transport, Workload};

/// `5,000 connections open and 10 active`, and whatever else sets the cell apart or clouds it.
pub fn of(grid: &Grid, cell: usize) -> String {
    described(grid, cell, None) + &caveats(grid, &[cell])
}

/// The same for a sweep: all but its horizontal axis.
pub fn of_sweep(grid: &Grid, cells: &[usize]) -> String {
    described(grid, cells[0], grid.layout.across) + &caveats(grid, cells)
}

fn described(grid: &Grid, cell: usize, without: Option<Axis>) -> String {
    let point = &grid.part.cells[cell];
    let load = Workload::at(point).and_then(|workload| {
        let clients = clients(workload.traffic()?, &workload, without);
        Some(match workload.schedule().filter(|_| without != Some(Axis::Rate)) {
            Some(it) => format!("{} a second on {clients}", number_of(it.rate_per_s, "request")),
            None => clients,
        })
    });
    let others = Axis::VARIANTS.iter().filter(|&&axis| Some(axis) != without);
    let others = others.filter_map(|&axis| detail(grid, point, axis));
    listed(load.into_iter().chain(others))
}

fn clients(traffic: &Traffic, workload: &Workload, without: Option<Axis>) -> String {
    let (open, active) = (traffic.connections as f64, traffic.active as f64);
    let is_closed = matches!(workload, Workload::Closed(_));
    match without {
        Some(Axis::Active) => number_of(open, "connection") + " open",
        Some(Axis::Connections) if active < open => number_of(active, "active connection"),
        Some(Axis::Connections) => "every connection active".into(),
        _ if active < open => {
            format!("{} open and {} active", number_of(open, "connection"), in_full(active))
        }
        _ if traffic.churn => number_of(open, "client"),
        _ if is_closed => number_of(open, "busy connection"),
        _ => number_of(open, "connection"),
    }
}

/// A cell's value on an axis, unless it goes without saying.
fn detail(grid: &Grid, point: &Point, axis: Axis) -> Option<String> {
    // The network mostly follows from the other axes.
    let varies =
        match axis {
            Axis::Network => grid.part.cells.iter().any(|other| {
                other != point && Point { network: point.network, ..*other } == *point
            }),
            _ => grid.layout.varies(axis),
        };
    let is_usual = match axis {
        Axis::Size => point.size == Some(64),
        Axis::Transport => point.transport == Some(Transport::Tcp),

        Axis::Arrivals | Axis::Network | Axis::Placement | Axis::Generators => true,
        _ => point.is_ordinary(axis),
    };
    match axis {
        // These are said by `clients`, or by the view of their workload.
        Axis::Connections | Axis::Active | Axis::Rate | Axis::Knee => None,
        Axis::SlowCost | Axis::SlowWork | Axis::SlowClients => None,
        _ if is_usual && !varies => None,
        _ => value(point, axis),
    }
}

/// Such as `20 µs of work per request`.
pub fn value(point: &Point, axis: Axis) -> Option<String> {
    let quantity = point.get(axis)?;
    let number = quantity.number().unwrap_or_default();
    Some(match axis {
        Axis::Connections => number_of(number, "connection"),
        Axis::Active => in_full(number) + " active",
        Axis::Rate => number_of(number, "request") + " a second",
        Axis::Size => format!("{quantity} messages"),
        Axis::Depth => number_of(number, "message") + " in flight on each",
        Axis::Work if number == 0.0 => "no work per request".into(),
        Axis::Work => format!("{quantity} of work per request"),
        Axis::Churn if point.churn == Some(true) => "a new connection for each request".into(),
        Axis::Transport if point.transport == Some(Transport::Unix) => "Unix sockets".into(),
        Axis::Network if point.network == Some(Network::Wire) => "a private link".into(),
        Axis::Tasks => number_of(number, "task"),
        // A ring has no clients.
        Axis::Placement if point.tasks.is_some() => point.phrase(axis)?,
        Axis::Placement => match point.placement? {
            Placement::Split => "the clients on another core".into(),
            Placement::Shared => "the clients on the server's core".into(),
        },
        _ => point.phrase(axis)?,
    })
}

/// ` (split over 2 server processes)`, or nothing.
pub fn caveats(grid: &Grid, cells: &[usize]) -> String {
    let rows = || cells.iter().flat_map(|&cell| &grid.cells[cell]).filter(|it| it.is_measured());
    let (sharded, whole): (Vec<_>, Vec<_>) = rows().partition(|row| row.has(Flag::Sharded));
    let sharding = (!sharded.is_empty()).then(|| {
        let processes = sharded.iter().map(|row| row.shape().server_processes).all_equal_value();
        let count = processes.map_or("several".into(), |count| count.to_string());
        let whom = match (whole.is_empty(), cells) {
            (true, _) => String::new(),
            (false, [_]) => names(sharded) + " ",
            (false, _) => "in part ".into(),
        };
        format!("{whom}split over {count} server processes")
    });
    let others = [
        (Flag::Oversubscribed, "on too few cores to show scaling"),
        (Flag::Disturbed, "on a noisy machine"),
    ];
    let others = others.into_iter().filter(|it| rows().any(|row| row.has(it.0)));
    let caveats = sharding.into_iter().chain(others.map(|it| it.1.into())).join("; ");
    if caveats.is_empty() { caveats } else { format!(" ({caveats})") }
}
