//! The conditions of a measurement, in words for someone who has only the figure.

use itertools::Itertools;
use muxbench_backends::Work;
use strum::VariantArray;

use crate::analysis::Grid;
use crate::record::Manifest;
use crate::report::conditions;
use crate::report::prose::listed;
use crate::units;
use crate::workload::{Arrivals, Axis, Network, Point, Transport};

/// The machine and the build, for a figure's footer.
pub fn machine(manifest: &Manifest) -> String {
    let Some(host) = manifest.hosts.first() else { return manifest.build.to_string() };
    let cores = units::counted(host.cores.len() as f64, "core");
    let kind = if host.virtualised { " of a virtual machine" } else { "" };
    let load = if manifest.hosts.len() > 1 { "; clients on other machines" } else { "" };
    format!("{}, {cores}{kind}, Linux {}{load}. {}.", host.cpu_model, host.kernel, manifest.build)
}

pub fn capitalised(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// A noun phrase, which can follow "with".
fn phrase(point: &Point, axis: Axis, varies: bool) -> Option<String> {
    match axis {
        Axis::Knee => None,
        Axis::Active if point.active?.percent.is_some() => point.phrase(axis),
        Axis::Arrivals if point.arrivals? == Arrivals::Poisson => Some("random arrivals".into()),
        Axis::SlowCost if point.slow_cost?.is_zero() => point.phrase(axis),
        Axis::SlowCost => Some(format!("a slow request of {}", point.get(axis)?)),
        Axis::SlowWork => Some(match point.slow_work? {
            Work::Blocking => "slow requests that block".into(),
            Work::Cpu => "slow requests that compute".into(),
        }),
        // Not "loopback", as they may lead to another machine.
        Axis::Network if point.network? == Network::Loopback => {
            (varies && point.transport != Some(Transport::Unix)).then(|| "ordinary sockets".into())
        }
        _ => conditions::value(point, axis),
    }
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

    /// What the cells have in common, on the axes that matter, but for the most ordinary values.
    pub fn common(&self, matters: impl Fn(Axis) -> bool) -> String {
        let point = &self.points[self.first];
        let fixed = Axis::VARIANTS.iter().filter(|axis| !self.varied.contains(axis));
        let told = fixed.filter(|&&axis| matters(axis) && !point.is_ordinary(axis));
        capitalised(&told.filter_map(|&axis| phrase(point, axis, false)).join(", "))
    }

    /// What tells a cell from the others; empty if it is alone.
    pub fn of_cell(&self, cell: usize) -> String {
        self.of_curve(cell, None)
    }

    /// The same, without the axis that the cell's curve runs along.
    pub fn of_curve(&self, cell: usize, along: Option<Axis>) -> String {
        let axes = self.varied.iter().filter(|&&axis| Some(axis) != along);
        listed(axes.filter_map(|&axis| phrase(&self.points[cell], axis, true)))
    }
}
