//! An axis: ticks that enclose the data, with exact labels.

use itertools::Itertools;

use crate::analysis::Unit;
use crate::analysis::stats::Estimate;

const MOST_TICKS: usize = 8;
/// Values that span a greater factor than this get a log scale.
const LOG_SPAN: f64 = 8.0;
/// The share of a log axis that lies between a zero and the first positive tick.
const ZERO_GAP: f64 = 0.15;

pub struct Scale {
    title: String,
    pub is_log: bool,
    /// Rising. The first and the last are the ends of the axis.
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// For lines: logarithmic if the values span much, and otherwise as for bars.
    pub fn for_lines(title: &str, unit: Unit, estimates: &[Estimate]) -> Self {
        let (least, most) = extent(unit, estimates);
        // Counts per echo come close to zero, where a log scale would magnify nothing at all.
        match least > 0.0 && most / least > LOG_SPAN && unit != Unit::Plain {
            true => Self::new(title, unit, true, log_ticks(unit, least, most)),
            false => Self::for_bars(title, unit, estimates),
        }
    }

    /// For bars: linear and through 0, except that ratios go through 1 and may be logarithmic.
    pub fn for_bars(title: &str, unit: Unit, estimates: &[Estimate]) -> Self {
        let (least, most) = extent(unit, estimates);
        let (is_log, ticks) = match unit {
            Unit::Ratio if least > 0.0 && most / least > LOG_SPAN => {
                (true, log_ticks(unit, least, most))
            }
            // Any closer, and differences too small to count would fill the plot.
            Unit::Ratio => (false, linear_ticks(unit, least.min(0.98), most.max(1.02))),
            _ => (false, linear_ticks(unit, least.min(0.0), most.max(0.0))),
        };
        Self::new(title, unit, is_log, ticks)
    }

    /// For settings, with a tick at each. A zero on a log axis stands apart, before a break.
    pub fn through(title: &str, mut ticks: Vec<(f64, String)>) -> Self {
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        ticks.dedup_by_key(|tick| tick.0);
        let positive = ticks.iter().map(|tick| tick.0).filter(|&it| it > 0.0);
        let span = positive.minmax().into_option().map_or(1.0, |(least, most)| most / least);
        Self { title: title.into(), is_log: span > LOG_SPAN, ticks }
    }

    fn new(title: &str, unit: Unit, is_log: bool, ticks: Vec<f64>) -> Self {
        let ticks = ticks.into_iter().map(tidy).map(|at| (at, exact(unit, at))).collect();
        Self { title: title.into(), is_log, ticks }
    }

    pub fn title(&self) -> String {
        format!("{}{}", self.title, if self.is_log { " (log scale)" } else { "" })
    }

    /// Where the axis is broken, as a fraction of its length.
    pub fn break_at(&self) -> Option<f64> {
        (self.is_log && self.ticks[0].0 == 0.0).then_some(ZERO_GAP / 2.0)
    }

    pub fn holds(&self, value: f64) -> bool {
        (self.ticks[0].0..=self.ticks[self.ticks.len() - 1].0).contains(&value)
    }

    /// From 0 at the low end to 1 at the high. What lies beyond an end is put at that end.
    pub fn fraction(&self, value: f64) -> f64 {
        let (start, low) = match self.break_at() {
            Some(_) => (ZERO_GAP, self.ticks[1].0),
            None => (0.0, self.ticks[0].0),
        };
        if value < low {
            return 0.0;
        }
        let high = self.ticks[self.ticks.len() - 1].0;
        let spread = |value: f64| if self.is_log { value.ln() } else { value };
        let along = (spread(value) - spread(low)) / (spread(high) - spread(low));
        start + (1.0 - start) * along.min(1.0)
    }
}

/// What an axis must hold. A very wide interval runs off it, so as not to flatten the rest.
fn extent(unit: Unit, estimates: &[Estimate]) -> (f64, f64) {
    let ends = |&Estimate { value, interval }: &Estimate| {
        let (low, high) = interval.unwrap_or((value, value));
        [value, low.max(value - value.abs() / 3.0), high.min(value + value.abs() / 2.0)]
    };
    let values = estimates.iter().flat_map(ends).chain((unit == Unit::Ratio).then_some(1.0));
    values.minmax().into_option().unwrap_or_default()
}

fn linear_ticks(unit: Unit, least: f64, most: f64) -> Vec<f64> {
    let span = if most > least { most - least } else { 1.0 };
    let rough = span / 6.0;
    let step = if unit == Unit::Bytes {
        rough.log2().ceil().exp2()
    } else {
        let decade = 10f64.powf(rough.log10().floor());
        decade * [1.0, 2.0, 5.0].into_iter().find(|it| it * decade >= rough).unwrap_or(10.0)
    };
    let (first, last) = ((least / step).floor() as i64, (most / step).ceil() as i64);
    (first..=last.max(first + 1)).map(|count| count as f64 * step).collect()
}

/// The finest series of round numbers that encloses the values without crowding.
fn log_ticks(unit: Unit, least: f64, most: f64) -> Vec<f64> {
    let series = |base: f64, multiples: &[f64]| {
        let powers = least.log(base).floor() as i32 - 1..=most.log(base).ceil() as i32 + 1;
        let all = powers.cartesian_product(multiples).map(|(it, times)| times * base.powi(it));
        let all = all.map(tidy).collect_vec();
        let first = all.partition_point(|&tick| tick <= least) - 1;
        all[first..=all.partition_point(|&tick| tick < most)].to_vec()
    };
    let base: f64 = if unit == Unit::Bytes { 2.0 } else { 10.0 };
    let fine: &[&[f64]] = if unit == Unit::Bytes { &[] } else { &[&[1.0, 2.0, 5.0], &[1.0, 3.0]] };
    let fine = fine.iter().map(|multiples| series(base, multiples));
    let coarse = (1..).map(|power| series(base.powi(power), &[1.0]));
    fine.chain(coarse).find(|ticks| ticks.len() <= MOST_TICKS).expect("they get ever fewer")
}

/// Without the error of binary fractions: 0.3, not 0.30000000000000004.
fn tidy(value: f64) -> f64 {
    format!("{value:.13e}").parse().unwrap_or(value)
}

/// With every digit, in the largest unit that needs few after the point.
pub fn exact(unit: Unit, value: f64) -> String {
    let units: &[(f64, &str)] = match unit {
        Unit::Ratio => &[(1.0, "×")],
        _ if value == 0.0 => return "0".into(),
        Unit::Plain => &[(1.0, "")],
        Unit::Count => &[(1.0, ""), (1e3, "k"), (1e6, "M")],
        Unit::Micros => &[(1e-3, " ns"), (1.0, " µs"), (1e3, " ms"), (1e6, " s")],
        Unit::Bytes => {
            &[(1.0, " B"), (1024.0, " KiB"), (1048576.0, " MiB"), (1073741824.0, " GiB")]
        }
    };
    let suits = |(size, _): &&(f64, &str)| {
        value.abs() >= *size && tidy(value / size * 100.0).fract() == 0.0
    };
    let (size, suffix) = units.iter().rfind(suits).unwrap_or(&units[0]);
    format!("{}{suffix}", tidy(value / size))
}
