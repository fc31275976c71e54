//! Names for cells, and how a part's cells line up along an axis.

use itertools::Itertools;
use strum::VariantArray;

use crate::record::Part;
use crate::workload::{Axis, Point};

fn phrases(axes: impl IntoIterator<Item = Axis>, cell: &Point) -> String {
    axes.into_iter().filter_map(|axis| cell.phrase(axis)).join(", ")
}

/// How a part's cells are arranged.
pub struct Layout<'a> {
    cells: &'a [Point],
    varied: Vec<Axis>,
    /// The horizontal axis, if one with numbers varies.
    pub across: Option<Axis>,
}

impl<'a> Layout<'a> {
    pub fn of(part: &'a Part) -> Self {
        let cells = &part.cells[..];
        let values = |axis: Axis| cells.iter().map(|cell| cell.phrase(axis)).unique().count();
        let varied = Axis::VARIANTS.iter().copied().filter(|&axis| values(axis) > 1).collect_vec();
        let numeric = |axis: &Axis| cells.iter().all(|cell| cell.position(*axis).is_some());
        let widest = varied.iter().rev().copied().filter(numeric).max_by_key(|&axis| values(axis));
        let across = part.against.filter(|axis| varied.contains(axis)).or(widest).filter(numeric);
        Self { cells, varied, across }
    }

    pub fn varies(&self, axis: Axis) -> bool {
        self.varied.contains(&axis)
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
        let fixed = Axis::VARIANTS.iter().copied().filter(|axis| !self.varied.contains(axis));
        phrases(fixed.filter(|&axis| !cell.is_ordinary(axis)), cell)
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
        self.across.and_then(|axis| self.cells[cell].position(axis)).unwrap_or(0.0)
    }

    /// A number on the horizontal axis, with its unit.
    pub fn tick(&self, place: f64) -> String {
        let any = self.across.and_then(|axis| self.cells[0].get(axis));
        any.map(|quantity| quantity.with_number(place).to_string()).unwrap_or_default()
    }
}
