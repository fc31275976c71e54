//! A record, unpacked into one row for each contender and cell.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::labels::Layout;
use crate::analysis::flags::{self, Flag};
use crate::analysis::is_precise;
use crate::record::{
    Cell, Contender, HandOff, Kind, Measured, Outcome, Part, Record, Slice, Totals, Trial,
};

/// The quantiles that are read from each histogram, which is then let go.
pub const QUANTILES: [f64; 12] =
    [0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 0.995, 0.9975, 0.999, 0.9995, 0.99975, 0.9999];

pub struct Row<'a> {
    pub part: &'a Part,
    pub cell: &'a Cell,
    pub contender: &'a Contender,
    pub outcome: &'a Outcome,
    pub is_baseline: bool,
    pub baseline: Option<&'a Measured>,
    pub flags: Vec<Flag>,
    pub sum: Slice,
    pub totals: Totals,
    pub latency: Latency,
}

#[derive(Default)]
pub struct Latency {
    pub quantiles_us: [Option<f64>; QUANTILES.len()],
    pub max_us: Option<f64>,
    pub lag_p50_us: Option<f64>,
    pub lag_p99_us: Option<f64>,
    pub slow_mean_us: Option<f64>,
    pub slow_max_us: Option<f64>,
}

impl<'a> Row<'a> {
    fn new(part: &'a Part, trial: &'a Trial, index: usize) -> Result<Self> {
        let mut row = Self {
            part,
            cell: &part.cells[trial.cell],
            contender: &part.contenders[index],
            outcome: &trial.outcomes[index],
            is_baseline: index == part.baseline,
            baseline: trial.outcomes[part.baseline].measured(),
            flags: Vec::new(),
            sum: Slice::default(),
            totals: Totals::default(),
            latency: Latency::default(),
        };
        let Some(measured) = row.measured() else { return Ok(row) };
        (row.sum, row.totals) = (measured.slices().copied().sum(), measured.totals());
        let packed = &measured.latencies;
        let (echo, lag, slow) =
            (packed.echo.unpack()?, packed.send_lag.unpack()?, packed.slow.unpack()?);
        row.latency = Latency {
            quantiles_us: QUANTILES.map(|quantile| echo.quantile_us(quantile)),
            max_us: echo.max_us(),
            lag_p50_us: lag.quantile_us(0.5),
            lag_p99_us: lag.quantile_us(0.99),
            slow_mean_us: slow.mean_us(),
            slow_max_us: slow.max_us(),
        };
        if let Some(traffic) = row.cell.traffic() {
            row.flags = flags::of_echoes(row.cell, traffic, measured, &echo, &lag);
        } else if row.switches_tasks() && row.totals.server.switches() * 10 < row.sum.all_echoes * 9
        {
            row.flags.push(Flag::SwitchesMissing);
        }
        let wanted = part.effort.precision.filter(|_| !row.is_baseline);
        if wanted.is_some_and(|wanted| !is_precise(measured, row.baseline, wanted)) {
            row.flags.push(Flag::Imprecise);
        }
        Ok(row)
    }

    pub fn measured(&self) -> Option<&'a Measured> {
        self.outcome.measured()
    }

    pub fn label(&self) -> &'a str {
        &self.contender.label
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    pub fn switches_tasks(&self) -> bool {
        self.contender.kind != Kind::HandOff(HandOff::EventLoop)
    }

    /// `measured`, `skipped` or `failed`, and the reason.
    pub fn verdict(&self) -> (&'static str, &'a str) {
        match self.outcome {
            Outcome::Measured(_) => ("measured", ""),
            Outcome::Skipped(reason) => ("skipped", reason),
            Outcome::Failed(reason) => ("failed", reason),
        }
    }
}

/// A part's rows.
pub struct Grid<'a> {
    pub part: &'a Part,
    pub layout: Layout<'a>,
    /// By cell and contender. A cell that was never reached has none.
    pub cells: Vec<Vec<Row<'a>>>,
}

impl<'a> Grid<'a> {
    pub fn all(record: &'a Record) -> Result<Vec<Self>> {
        let grid = |(index, part): (usize, &'a Part)| {
            let rows = |cell| {
                let contenders =
                    |trial| (0..part.contenders.len()).map(move |it| Row::new(part, trial, it));
                record.trials.get(&(index, cell)).into_iter().flat_map(contenders).collect()
            };
            let cells = (0..part.cells.len()).map(rows).collect::<Result<_>>();
            Ok(Self { part, layout: Layout::of(part), cells: cells.with_context(|| part.title())? })
        };
        record.manifest.parts.par_iter().enumerate().map(grid).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row<'a>> {
        self.cells.iter().flatten()
    }

    pub fn baseline_label(&self) -> &'a str {
        &self.part.contenders[self.part.baseline].label
    }

    /// As [`Layout::sweeps`], without the cells that were never reached.
    pub fn sweeps(&self) -> Vec<(String, Vec<usize>)> {
        let mut sweeps = self.layout.sweeps();
        sweeps.iter_mut().for_each(|(_, cells)| cells.retain(|&cell| !self.cells[cell].is_empty()));
        sweeps.retain(|(_, cells)| !cells.is_empty());
        sweeps
    }

    /// The cells worth singling out: all of a few, or else the ends of each sweep, short of
    /// where the baseline gave out or was sharded.
    pub fn key_cells(&self) -> Vec<usize> {
        let sound = |cell: &&usize| {
            let baseline = &self.cells[**cell][self.part.baseline];
            baseline.measured().is_some()
                && !baseline.has(Flag::Saturated)
                && !baseline.has(Flag::Sharded)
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
