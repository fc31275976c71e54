//! A part's rows, by cell and contender.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::flags::Flag;
use super::layout::Layout;
use super::metric::Metric;
use super::row::Row;
use super::series::State;
use crate::record::{Part, Record};
use crate::workload::Cell;

pub struct Grid<'a> {
    pub part: &'a Part,
    pub layout: Layout<'a>,
    /// By cell and contender. A cell that was never reached has none.
    pub cells: Vec<Vec<Row<'a>>>,
}

impl<'a> Grid<'a> {
    pub fn all(record: &'a Record) -> Result<Vec<Self>> {
        let parts = record.manifest.parts.par_iter().enumerate();
        parts.map(|(index, part)| Self::of(record, index).with_context(|| part.title())).collect()
    }

    fn of(record: &'a Record, index: usize) -> Result<Self> {
        let part = &record.manifest.parts[index];
        let cells: Option<Vec<_>> = part.cells.iter().map(|&point| Cell::at(point)).collect();
        let cells = cells.context("a cell lacks an axis")?;
        let rows = |(position, &cell): (usize, &Cell)| {
            let launches = record.of_cell(index, position);
            if launches.is_empty() {
                return Ok(Vec::new());
            }
            // The reference workload takes the route of the cell that carries it.
            let alike = record.of_part(index).filter(|launch| {
                let other = &cells[launch.cell];
                (other.route, other.point.transport) == (cell.route, cell.point.transport)
            });
            let usual = alike.filter_map(|launch| launch.reference).reduce(|a, b| a + b);
            Row::all(part, cell, launches, usual)
        };
        let cells = cells.par_iter().enumerate().map(rows).collect::<Result<_>>()?;
        Ok(Self { part, layout: Layout::of(part), cells })
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row<'a>> + Clone {
        self.cells.iter().flatten()
    }

    pub fn baseline_label(&self) -> &'a str {
        &self.part.contenders[self.part.baseline].label
    }

    /// Whether the cell has had the launches that were planned for it.
    pub fn is_whole(&self, cell: usize) -> bool {
        let planned = self.part.launches.get(cell).map_or(0, |&count| count as usize);
        let is_done = |row: &Row| match row.state {
            State::Measured => row.series.each().count() >= planned || row.totals.unanswered > 0,
            state => state != State::Unreached,
        };
        !self.cells[cell].is_empty() && self.cells[cell].iter().all(is_done)
    }

    /// As [`Layout::sweeps`], without the cells that were never reached.
    pub fn sweeps(&self) -> Vec<(String, Vec<usize>)> {
        let mut sweeps = self.layout.sweeps();
        sweeps.iter_mut().for_each(|(_, cells)| cells.retain(|&cell| !self.cells[cell].is_empty()));
        sweeps.retain(|(_, cells)| !cells.is_empty());
        sweeps
    }

    /// The cell that says most of memory: unsharded if it can be, with the most servers weighed, and
    /// then with the most connections, which give the finest reading.
    pub fn weighed_cell(&self) -> Option<usize> {
        let weighed = |cell: usize| {
            self.cells[cell].iter().filter_map(|row| Metric::KernelMemory.of(row)).count()
        };
        (0..self.cells.len()).filter(|&cell| weighed(cell) > 0).max_by_key(|&cell| {
            let is_whole = !self.cells[cell].iter().any(|row| row.has(Flag::Sharded));
            (is_whole, weighed(cell), self.part.cells[cell].connections)
        })
    }

    /// The cells worth singling out: all of a few, or else the ends of each sweep, short of
    /// where the baseline gave out or was sharded.
    pub fn key_cells(&self) -> Vec<usize> {
        let sound = |cell: &&usize| {
            let baseline = &self.cells[**cell][self.part.baseline];
            baseline.is_measured() && !baseline.has(Flag::Saturated) && !baseline.has(Flag::Sharded)
        };
        let ends = |(_, cells): (String, Vec<usize>)| {
            let mut ends =
                vec![cells[0], *cells.iter().rfind(sound).unwrap_or(&cells[cells.len() - 1])];
            ends.dedup();
            if self.cells.len() <= 4 { cells } else { ends }
        };
        self.sweeps().into_iter().flat_map(ends).collect()
    }
}
