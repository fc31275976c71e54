//! One contender's launches in one cell, and the figures that each launch gives.

use super::stats::{Estimate, geometric_mean};
use crate::record::{Launch, Measured, Outcome, Slice, Totals};

/// A figure that can be read off a sum of slices.
pub type Reading = fn(Slice) -> f64;

/// The echoes that the server made in the windows.
pub fn steady_echoes(sum: Slice) -> i64 {
    // On cores of their own, the slower side sets the pace: reading off the replies that a slice's
    // opening burst left waiting would make a slower server look as fast as the generator. On a
    // shared core only the server's time is counted, so replies still unread count too.
    sum.echoes + if sum.generator_ns > 0 { sum.backlog_growth } else { sum.backlog_growth.min(0) }
}

pub fn echoes_per_s(sum: Slice) -> f64 {
    steady_echoes(sum) as f64 * 1e9 / (sum.window_ns - sum.generator_ns + sum.overrun_ns) as f64
}

pub fn cpu_us_per_echo(sum: Slice) -> f64 {
    sum.server_cpu_ns as f64 / 1e3 / sum.all_echoes as f64
}

pub fn hand_off_us(sum: Slice) -> f64 {
    1e6 / echoes_per_s(sum)
}

pub fn extra_cpu_us(own: &Measured, other: &Measured) -> f64 {
    cpu_us_per_echo(own.sum()) - cpu_us_per_echo(other.sum())
}

pub fn per_echo(launch: &Measured, count: i64) -> f64 {
    count as f64 / launch.sum().all_echoes as f64
}

/// The highest rate that a launch's search found to meet the target; 0 if none did.
pub fn knee_per_s(measured: &Measured) -> Option<f64> {
    let rates = measured.probes.iter().map(|probe| if probe.met { probe.rate_per_s } else { 0.0 });
    rates.max_by(f64::total_cmp)
}

/// How a contender fared in a cell, over all its launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum State<'a> {
    Measured,
    Skipped(&'a str),
    Failed(&'a str),
    /// The run ended before its turn.
    Unreached,
}

impl<'a> State<'a> {
    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn reason(self) -> &'a str {
        match self {
            Self::Measured => "",
            Self::Skipped(reason) | Self::Failed(reason) => reason,
            Self::Unreached => "the run ended first",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Series<'a> {
    /// All of the cell's. The contender may have had no part in some.
    pub launches: &'a [Launch],
    pub contender: usize,
}

impl<'a> Series<'a> {
    /// A failure in any launch voids the others.
    pub fn state(self) -> State<'a> {
        let states = self.launches.iter().filter_map(|launch| launch.outcome(self.contender));
        let states = states.map(|outcome| match outcome {
            Outcome::Measured(_) => State::Measured,
            Outcome::Skipped(reason) => State::Skipped(reason),
            Outcome::Failed(reason) => State::Failed(reason),
        });
        states.max().unwrap_or(State::Unreached)
    }

    pub fn each(self) -> impl Iterator<Item = &'a Measured> + Clone {
        self.launches.iter().filter_map(move |launch| launch.measured(self.contender))
    }

    pub fn sum(self) -> Slice {
        self.each().map(Measured::sum).sum()
    }

    pub fn totals(self) -> Totals {
        self.each().map(|measured| measured.totals).sum()
    }

    pub fn slice_count(self) -> usize {
        self.each().map(|measured| measured.slices.len()).sum()
    }

    pub fn readings(self, reading: Reading) -> Vec<f64> {
        self.each().map(|measured| reading(measured.sum())).collect()
    }

    /// Each launch's reading, as if the machine had kept the speed of `usual`, the sum of the
    /// reference workload's slices in all of the part's cells.
    pub fn levelled(self, reading: Reading, usual: Option<Slice>) -> Vec<f64> {
        let levelled = |launch: &Launch| {
            let drift =
                launch.reference.zip(usual).map(|(then, usual)| reading(then) / reading(usual));
            Some(reading(launch.measured(self.contender)?.sum()) / drift.unwrap_or(1.0))
        };
        self.launches.iter().filter_map(levelled).collect()
    }

    /// The launches that it spent side by side with another contender of the cell.
    pub fn beside(self, other: Self) -> impl Iterator<Item = (&'a Measured, &'a Measured)> + Clone {
        let both = move |launch: &'a Launch| {
            launch.measured(self.contender).zip(launch.measured(other.contender))
        };
        self.launches.iter().filter_map(both)
    }

    /// One ratio for each launch, over the rounds that both took part in. Sums, not medians, so
    /// that a contender's own pauses count against it.
    pub fn ratios(self, baseline: Self, reading: Reading) -> Vec<f64> {
        let ratio = |(own, baseline): (&Measured, &Measured)| {
            let rounds = own.slices.len().min(baseline.slices.len());
            let read = |it: &Measured| reading(it.slices[..rounds].iter().copied().sum());
            (rounds > 0).then(|| read(own) / read(baseline))
        };
        self.beside(baseline).filter_map(ratio).collect()
    }

    pub fn ratio(self, baseline: Self, reading: Reading) -> Option<Estimate> {
        geometric_mean(&self.ratios(baseline, reading))
    }

    /// The wider of its two ratios' half-widths; nothing if it has no ratio to the baseline.
    pub fn uncertainty(self, baseline: Self) -> Option<f64> {
        let ratios = [echoes_per_s, cpu_us_per_echo].map(|reading| self.ratio(baseline, reading));
        let widths =
            ratios.into_iter().flatten().map(|it| it.half_width().unwrap_or(f64::INFINITY));
        widths.max_by(f64::total_cmp).filter(|_| self.contender != baseline.contender)
    }
}
