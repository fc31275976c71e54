//! What raw counts mean: rates, paired ratios, intervals and flags. Pure functions of a record.

pub mod flags;
pub mod stats;

use crate::record::{Launch, Measured, Slice};

/// A figure that can be read off a sum of slices.
pub type Reading = fn(Slice) -> f64;

/// The pace of the slower side. A slice's opening burst leaves replies waiting for the generator,
/// and reading those off would make a slower server look as fast as the generator.
pub fn steady_echoes(sum: Slice) -> i64 {
    sum.echoes + sum.backlog_growth.min(0)
}

pub fn echoes_per_s(sum: Slice) -> f64 {
    steady_echoes(sum) as f64 * 1e9 / sum.window_ns as f64
}

pub fn cpu_us_per_echo(sum: Slice) -> f64 {
    sum.server_cpu_ns as f64 / 1e3 / sum.all_echoes as f64
}

pub fn per_launch(measured: &Measured, reading: Reading) -> Vec<f64> {
    measured.launches.iter().map(|launch| reading(launch.slices.iter().copied().sum())).collect()
}

/// The launches that two contenders spent side by side.
pub fn pairs<'a>(
    own: &'a Measured,
    other: &'a Measured,
) -> impl Iterator<Item = (&'a Launch, &'a Launch)> {
    own.launches.iter().filter_map(|launch| {
        let position = other.launches.binary_search_by_key(&launch.number, |it| it.number);
        Some((launch, &other.launches[position.ok()?]))
    })
}

/// One ratio for each launch, over the rounds that both took part in. Sums, not medians, so that
/// a contender's own pauses count against it.
pub fn ratios(own: &Measured, baseline: &Measured, reading: Reading) -> Vec<f64> {
    let ratio = |(own, baseline): (&Launch, &Launch)| {
        let rounds = own.slices.len().min(baseline.slices.len());
        let read = |launch: &Launch| reading(launch.slices[..rounds].iter().copied().sum());
        (rounds > 0).then(|| read(own) / read(baseline))
    };
    pairs(own, baseline).filter_map(ratio).collect()
}

/// Whether both ratios to the baseline, if there are any, are as tight as wanted.
pub fn is_precise(own: &Measured, baseline: Option<&Measured>, wanted: f64) -> bool {
    [echoes_per_s, cpu_us_per_echo].into_iter().all(|reading| {
        let ratio = baseline.and_then(|it| stats::geometric_mean(&ratios(own, it, reading)));
        ratio.is_none_or(|ratio| ratio.half_width().is_some_and(|width| width <= wanted))
    })
}
