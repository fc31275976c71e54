//! The conditions of a measurement, in words for someone who has only the figure.

use itertools::Itertools;
use strum::VariantArray;

use crate::analysis::Grid;
use crate::record::Manifest;
use crate::units;
use crate::workload::{Axis, Network, Placement, Point, Transport};

/// The machine and the build, for a figure's footer.
pub fn machine(manifest: &Manifest) -> String {
    let Some(host) = manifest.hosts.first() else { return manifest.build.to_string() };
    let cores = units::counted(host.cores.len() as f64, "core");
    let kind = if host.virtualised { " of a virtual machine" } else { "" };
    let load = if manifest.hosts.len() > 1 { "; clients on other machines" } else { "" };
    format!("{}, {cores}{kind}, Linux {}{load}. {}.", host.cpu_model, host.kernel, manifest.build)
}

/// `a`, `a and b`, `a, b and c`.
pub fn listed<T: AsRef<str>>(items: &[T]) -> String {
    match items {
        [] => String::new(),
        [only] => only.as_ref().into(),
        [most @ .., last] => {
            format!("{} and {}", most.iter().map(T::as_ref).join(", "), last.as_ref())
        }
    }
}

pub fn capitalised(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// A noun phrase, which can follow "with".
fn phrase(point: &Point, axis: Axis) -> Option<String> {
    let value = point.get(axis)?;
    Some(match axis {
        Axis::Knee => return None,
        Axis::Size => format!("{value} messages"),
        Axis::Depth => format!("{} in flight on each connection", value.counted("message")),
        Axis::Rate => format!("{value} requests per second"),
        Axis::Work if value.number() == Some(0.0) => "no work per request".into(),
        Axis::Work => format!("{value} of work per request"),
        Axis::SlowCost => format!("a slow request of {value}"),
        Axis::SlowWork if point.slow_work == Some(muxbench_backends::Work::Blocking) => {
            "slow requests that block".into()
        }
        Axis::SlowWork => "slow requests that compute".into(),
        Axis::WorkingSet if value.number() == Some(0.0) => "no data read per turn".into(),
        Axis::WorkingSet => format!("{value} read per turn"),
        Axis::Generators => value.counted("load generator"),
        Axis::Transport if point.transport == Some(Transport::Unix) => "Unix sockets".into(),
        Axis::Network if point.network == Some(Network::Wire) => "a virtual network link".into(),
        // Ordinary sockets go without saying, and may lead to another machine.
        Axis::Network => return None,
        Axis::Placement if point.tasks.is_none() => match point.placement? {
            Placement::Split => "clients on other cores".into(),
            Placement::Shared => "clients on the server's cores".into(),
        },
        _ => point.phrase(axis)?,
    })
}

/// Describes some cells of a grid: those that one figure shows.
pub struct Conditions<'a> {
    points: &'a [Point],
    first: usize,
    varied: Vec<Axis>,
}

impl<'a> Conditions<'a> {
    pub fn of(grid: &Grid<'a>, cells: &[usize]) -> Self {
        let points = &grid.part.cells[..];
        let varies = |&axis: &Axis| !cells.iter().map(|&it| points[it].phrase(axis)).all_equal();
        let varied = Axis::VARIANTS.iter().copied().filter(varies).collect();
        Self { points, first: cells.first().copied().unwrap_or(0), varied }
    }

    /// What the cells have in common, without the most ordinary values.
    pub fn common(&self) -> String {
        let point = &self.points[self.first];
        let fixed = Axis::VARIANTS.iter().filter(|axis| !self.varied.contains(axis));
        let told = fixed.filter(|&&axis| !point.is_ordinary(axis));
        capitalised(&told.filter_map(|&axis| phrase(point, axis)).join(", "))
    }

    /// What tells a cell from the others; empty if it is alone.
    pub fn of_cell(&self, cell: usize) -> String {
        self.of_curve(cell, None)
    }

    /// The same, without the axis that the cell's curve runs along.
    pub fn of_curve(&self, cell: usize, along: Option<Axis>) -> String {
        let axes = self.varied.iter().filter(|&&axis| Some(axis) != along);
        listed(&axes.filter_map(|&axis| phrase(&self.points[cell], axis)).collect_vec())
    }
}
