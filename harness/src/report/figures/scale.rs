//! An axis: its range, and ticks that read well.

use itertools::Itertools;

use crate::analysis::Unit;

#[derive(Clone)]
pub struct Scale {
    pub title: String,
    pub low: f64,
    pub high: f64,
    pub log: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// From 0 at the low end to 1 at the high.
    pub fn fraction(&self, value: f64) -> f64 {
        let spread = |value: f64| if self.log { value.max(f64::MIN_POSITIVE).ln() } else { value };
        (spread(value) - spread(self.low)) / (spread(self.high) - spread(self.low))
    }

    /// For measured values. A linear one starts at zero; a log one needs them all positive.
    pub fn fitting(title: &str, unit: Unit, log: bool, values: &[f64]) -> Self {
        let (least, most) = values.iter().copied().minmax().into_option().unwrap_or((1.0, 1.0));
        let log = log && least > 0.0;
        let (low, high) = if log {
            let margin = (most / least).powf(0.06).max(1.01);
            (least / margin, most * margin)
        } else {
            (least.min(0.0) * 1.1, if most > 0.0 { most * 1.06 } else { 1.0 })
        };
        // Bytes are round in powers of 1024.
        let base =
            if unit == Unit::Bytes { 1024f64.powf(high.log(1024.0).floor().max(0.0)) } else { 1.0 };
        let positions = match high / low {
            3.0.. if log && unit == Unit::Bytes => powers(low, high, 2.0, &[1.0]),
            300.0.. if log => powers(low, high, 10.0, &[1.0]),
            40.0.. if log => powers(low, high, 10.0, &[1.0, 3.0]),
            10.0.. if log => powers(low, high, 10.0, &[1.0, 2.0, 5.0]),
            3.0.. if log => powers(low, high, 10.0, &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0]),
            _ => steps(low / base, high / base).into_iter().map(|step| step * base).collect(),
        };
        let ticks = positions.into_iter().map(|it| (it, unit.show(it))).dedup_by(|a, b| a.1 == b.1);
        Self { title: title.into(), low, high, log, ticks: ticks.collect() }
    }

    /// For settings, with a tick at each.
    pub fn through(title: &str, ticks: Vec<(f64, String)>) -> Self {
        let positions = ticks.iter().map(|tick| tick.0).collect_vec();
        Self { ticks, ..Self::fitting(title, Unit::Count, true, &positions) }
    }

    /// Rows, the first at the top.
    pub fn rows(labels: &[String]) -> Self {
        let ticks = labels.iter().zip(0..).map(|(label, row)| (f64::from(row), label.clone()));
        let low = labels.len() as f64 - 0.4;
        Self { title: String::new(), low, high: -0.6, log: false, ticks: ticks.collect() }
    }

    /// Drops ticks whose labels would touch on an axis `room` characters long.
    pub fn thinned(mut self, room: f64) -> Self {
        let mut free_from = f64::INFINITY;
        let fits = |(position, label): &&(f64, String)| {
            let (centre, half) =
                (self.fraction(*position) * room, label.chars().count() as f64 / 2.0 + 0.4);
            let fits = centre + half <= free_from;
            free_from = if fits { centre - half } else { free_from };
            fits
        };
        self.ticks = self.ticks.iter().rev().filter(fits).cloned().collect();
        self
    }
}

fn powers(low: f64, high: f64, base: f64, multiples: &[f64]) -> Vec<f64> {
    let exponents = low.log(base).floor() as i32..=high.log(base).ceil() as i32;
    let all = exponents
        .cartesian_product(multiples)
        .map(|(exponent, multiple)| multiple * base.powi(exponent));
    let inside = all.filter(|value| (low..=high).contains(value)).collect_vec();
    inside.iter().copied().step_by(inside.len().div_ceil(8).max(1)).collect()
}

fn steps(low: f64, high: f64) -> Vec<f64> {
    let rough = (high - low) / 6.0;
    let decade = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0].map(|it| it * decade).into_iter().find(|&step| step >= rough);
    let step = step.unwrap_or(rough);
    ((low / step).ceil() as i64..=(high / step).floor() as i64)
        .take(20)
        .map(|it| it as f64 * step)
        .collect()
}
