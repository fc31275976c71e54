//! A part that is ready to be measured.

use std::time::Duration;

use muxbench_backends::BASELINE;

use super::contender::Contender;
use super::hosts::Hosts;
use super::{capacity, pacing};
use crate::record;
use crate::workload::{Cell, Point, Senders, Workload};

/// The reference workload keeps at most this many connections, so that it is cheap to launch.
const MOST_REFERENCE_CONNECTIONS: u64 = 100;
/// A profile is taken nearest this many connections, where scans and switches both show.
const PROFILED_CONNECTIONS: f64 = 1000.0;

pub struct Part {
    /// What the run folder says of it. Its contenders and cells are those below, in their order.
    pub stored: record::Part,
    pub contenders: Vec<Contender>,
    pub cells: Vec<Cell>,
}

impl Part {
    /// Nothing if it has an external server.
    pub fn restored(stored: &record::Part) -> Option<Self> {
        Some(Self {
            contenders: stored.contenders.iter().map(Contender::restored).collect::<Option<_>>()?,
            cells: stored.cells.iter().copied().map(Cell::at).collect::<Option<_>>()?,
            stored: stored.clone(),
        })
    }

    /// Cells are measured at different moments, so a curve would bend with the machine's speed.
    /// Each closed-loop launch therefore carries one small workload that is the same in all the
    /// part's cells, and absolute figures are scaled by how that fared.
    pub fn reference(&self, cell: &Cell) -> Option<(Contender, Cell)> {
        let mut active: Vec<_> =
            self.cells.iter().filter_map(|it| Some(it.traffic()?.active)).collect();
        active.sort_unstable();
        let is_needed = self.cells.len() > 1 && matches!(cell.workload, Workload::Closed(_));
        let count =
            (*active.get(active.len() / 2).filter(|_| is_needed)?).min(MOST_REFERENCE_CONNECTIONS);
        let point = Point {
            connections: Some(count),
            active: Some(Senders { count, percent: None }),
            size: Some(64),
            depth: Some(1),
            churn: Some(false),
            workers: Some(1),
            transport: cell.point.transport,
            network: cell.point.network,
            placement: cell.point.placement,
            ..Point::default()
        };
        Some((Contender::plain(BASELINE), Cell::at(point)?))
    }

    /// The one closed-loop cell whose first launch is profiled, if a profile was asked for.
    pub fn profiled_cell(&self) -> Option<usize> {
        let distance = |(index, cell): (usize, &Cell)| {
            let Workload::Closed(traffic) = cell.workload else { return None };
            Some((index, (traffic.connections as f64 / PROFILED_CONNECTIONS).ln().abs()))
        };
        let nearest =
            self.cells.iter().enumerate().filter_map(distance).min_by(|a, b| a.1.total_cmp(&b.1));
        nearest.map(|it| it.0).filter(|_| self.stored.effort.profile)
    }

    /// A guess at the wall time of one launch of a cell.
    pub fn expected_launch(&self, cell: usize, hosts: &Hosts) -> Duration {
        let (launches, cell) = (self.stored.launches[cell], &self.cells[cell]);
        let fits: Vec<_> =
            self.contenders.iter().map(|it| capacity::fit(&it.kind, cell, hosts).ok()).collect();
        let members = capacity::groups(&fits, self.stored.baseline, hosts).into_iter().flatten();
        let each = members
            .map(|it| pacing::expected(cell, &self.stored, launches, &self.contenders[it].kind));
        let reference = self
            .reference(cell)
            .map(|(it, cell)| pacing::expected(&cell, &self.stored, launches, &it.kind));
        each.chain(reference).fold(Duration::ZERO, Duration::saturating_add)
    }

    /// The same for all its planned launches.
    pub fn expected(&self, cell: usize, hosts: &Hosts) -> Duration {
        let profiles = if self.profiled_cell() == Some(cell) { self.contenders.len() } else { 0 };
        let profiling = pacing::PROFILE_WINDOW * pacing::PROFILE_SLICES * profiles as u32;
        let launches = self.stored.launches[cell] as u32;
        self.expected_launch(cell, hosts).saturating_mul(launches).saturating_add(profiling)
    }
}
