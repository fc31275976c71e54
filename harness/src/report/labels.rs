//! Names for cells, and how a part's cells line up along an axis.

use itertools::Itertools;
use muxbench_backends::Work;
use strum::VariantArray;

use crate::record::{Axis, Cell, Part, Placement, Transport};
use crate::units;

/// A cell's place on an axis that has numbers.
pub fn position(axis: Axis, cell: &Cell) -> Option<f64> {
    let (traffic, ring) = (cell.traffic(), cell.ring());
    Some(match axis {
        Axis::Connections => traffic?.connections as f64,
        Axis::Active => traffic?.active as f64,
        Axis::Size => traffic?.size_bytes as f64,
        Axis::Depth => traffic?.depth as f64,
        Axis::Rate => cell.rate_per_s()?,
        Axis::SlowCost => cell.slow()?.cost.as_nanos() as f64 / 1e3,
        Axis::SlowClients => cell.slow()?.clients as f64,
        Axis::Workers => traffic?.workers as f64,
        Axis::Tasks => ring?.tasks as f64,
        Axis::WorkingSet => ring?.working_set_bytes as f64,
        Axis::Arrivals | Axis::SlowWork | Axis::Transport | Axis::Placement => return None,
    })
}

pub fn tick(axis: Axis, position: f64) -> String {
    match axis {
        Axis::Size | Axis::WorkingSet => units::exact_bytes(position),
        Axis::SlowCost => units::micros(position),
        _ => units::exact_count(position),
    }
}

pub fn axis_title(axis: Axis) -> &'static str {
    match axis {
        Axis::Connections => "Open connections",
        Axis::Active => "Active connections",
        Axis::Size => "Message size",
        Axis::Depth => "Messages in flight per connection",
        Axis::Rate => "Offered requests per second",
        Axis::SlowCost => "Cost of the slow request",
        Axis::SlowClients => "Slow requests at once",
        Axis::Workers => "Workers",
        Axis::Tasks => "Tasks in the ring",
        Axis::WorkingSet => "Working set per task",
        Axis::Arrivals | Axis::SlowWork | Axis::Transport | Axis::Placement => "",
    }
}

/// `10k connections`; nothing if the cell has no such axis.
pub fn phrase(axis: Axis, cell: &Cell) -> Option<String> {
    let value = || Some(tick(axis, position(axis, cell)?));
    let counted = |noun| Some(units::counted(position(axis, cell)?, noun));
    Some(match axis {
        Axis::Connections => counted("connection")?,
        Axis::Active => match cell.traffic()?.active_percent {
            Some(100.0) => "all active".into(),
            Some(percent) => format!("{percent}% active"),
            None => value()? + " active",
        },
        Axis::Size => value()?,
        Axis::Depth => format!("depth {}", value()?),
        Axis::Rate => value()? + "/s",
        Axis::Arrivals => cell.rate_per_s().and(cell.traffic())?.arrivals.to_string() + " arrivals",
        Axis::SlowCost => value()? + " slow request",
        Axis::SlowWork if cell.slow()?.work == Work::Cpu => "CPU work".into(),
        Axis::SlowWork => "blocking".into(),
        Axis::SlowClients => counted("slow client")?,
        Axis::Workers => counted("worker")?,
        Axis::Tasks => counted("task")?,
        Axis::WorkingSet => value()? + " working set",
        Axis::Transport => match cell.traffic()?.transport {
            Transport::Tcp => "TCP".into(),
            Transport::Tcp6 => "TCP over IPv6".into(),
            Transport::Unix => "Unix socket".into(),
        },
        Axis::Placement => match (cell.ring(), cell.placement) {
            (Some(_), Placement::Split) => "two cores".into(),
            (Some(_), Placement::Shared) => "one core".into(),
            (None, placement) => format!("{placement} placement"),
        },
    })
}

fn phrases(axes: impl IntoIterator<Item = Axis>, cell: &Cell) -> String {
    axes.into_iter().filter_map(|axis| phrase(axis, cell)).join(", ")
}

/// How a part's cells are arranged.
pub struct Layout<'a> {
    cells: &'a [Cell],
    varied: Vec<Axis>,
    /// The horizontal axis, if one with numbers varies.
    pub across: Option<Axis>,
}

impl<'a> Layout<'a> {
    pub fn of(part: &'a Part) -> Self {
        let cells = &part.cells[..];
        let values = |axis: Axis| cells.iter().map(|cell| phrase(axis, cell)).unique().count();
        let varied = Axis::VARIANTS.iter().copied().filter(|&axis| values(axis) > 1).collect_vec();
        let numeric = |axis: &Axis| cells.iter().all(|cell| position(*axis, cell).is_some());
        let widest = varied.iter().rev().copied().filter(numeric).max_by_key(|&axis| values(axis));
        let across = part.against.filter(|axis| varied.contains(axis)).or(widest).filter(numeric);
        Self { cells, varied, across }
    }

    /// What tells this cell from the part's others.
    pub fn label(&self, cell: usize) -> String {
        match self.varied.as_slice() {
            [] => phrases([Axis::Connections, Axis::Tasks, Axis::Rate], &self.cells[cell]),
            varied => phrases(varied.iter().copied(), &self.cells[cell]),
        }
    }

    /// What all the cells have in common, without the most ordinary values.
    pub fn common(&self) -> String {
        let cell = &self.cells[0];
        let ordinary = |axis| {
            matches!(axis, Axis::Depth | Axis::Workers | Axis::SlowClients)
                && position(axis, cell) == Some(1.0)
        };
        let fixed = Axis::VARIANTS.iter().copied().filter(|axis| !self.varied.contains(axis));
        let churn = cell.traffic().is_some_and(|traffic| traffic.churn);
        let common = phrases(fixed.filter(|&axis| !ordinary(axis)), cell);
        if churn { common + ", a new connection per echo, ended by a reset" } else { common }
    }

    /// Cells that differ only along the horizontal axis, in its order, with what they share.
    pub fn sweeps(&self) -> Vec<(String, Vec<usize>)> {
        let others = || self.varied.iter().copied().filter(|&axis| Some(axis) != self.across);
        let name = |&cell: &usize| phrases(others(), &self.cells[cell]);
        let mut sweeps = (0..self.cells.len()).into_group_map_by(name).into_iter().collect_vec();
        sweeps.sort_by_key(|(_, cells)| cells[0]);
        for (_, cells) in &mut sweeps {
            cells.sort_by(|&a, &b| self.place(a).total_cmp(&self.place(b)));
        }
        sweeps
    }

    pub fn place(&self, cell: usize) -> f64 {
        self.across.and_then(|axis| position(axis, &self.cells[cell])).unwrap_or(0.0)
    }

    /// The cell's phrase on the horizontal axis.
    pub fn place_phrase(&self, cell: usize) -> String {
        phrases(self.across, &self.cells[cell])
    }
}
