//! Percentiles of all a row's requests together, with intervals from how its launches differ.

use anyhow::Result;
use itertools::Itertools;

use super::series::Series;
use super::stats::{Estimate, jackknife};
use crate::histogram::{Histogram, Packed};
use crate::record::{Latencies, Measured};

/// The quantiles that are read from each histogram, which is then let go.
pub const QUANTILES: [f64; 12] =
    [0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 0.995, 0.9975, 0.999, 0.9995, 0.99975, 0.9999];

#[derive(Default)]
pub struct Latency {
    pub samples: u64,
    pub quantiles_us: [Option<f64>; QUANTILES.len()],
    pub p50_us: Option<Estimate>,
    pub p99_us: Option<Estimate>,
    /// To the baseline's.
    pub p50_ratio: Option<Estimate>,
    pub p99_ratio: Option<Estimate>,
    pub max_us: Option<f64>,
    pub lag_p50_us: Option<f64>,
    pub lag_p99_us: Option<f64>,
    pub slow_mean_us: Option<f64>,
    pub slow_max_us: Option<f64>,
}

/// Some launches' samples: all together, and with each launch left out in turn.
struct Pool {
    whole: Histogram,
    left_out: Vec<Option<Histogram>>,
}

fn merged<'a>(each: impl Iterator<Item = &'a Packed>) -> Result<Histogram> {
    each.map(Packed::unpack).fold_ok(Histogram::default(), |mut whole, part| {
        whole.add(&part);
        whole
    })
}

impl Pool {
    fn of<'a>(launches: impl Iterator<Item = &'a Measured> + Clone) -> Result<Self> {
        let packed = launches.map(|measured| &measured.latencies.echo);
        let whole = merged(packed.clone())?;
        let left_out =
            packed.map(Packed::unpack).map_ok(|part| whole.without(&part)).try_collect()?;
        Ok(Self { whole, left_out })
    }

    /// The quantile of the whole, and of each rest.
    fn quantiles_us(&self, quantile: f64) -> Option<(f64, Option<Vec<f64>>)> {
        let rests = self.left_out.iter().map(|rest| rest.as_ref()?.quantile_us(quantile));
        Some((self.whole.quantile_us(quantile)?, rests.collect()))
    }

    fn estimate(&self, quantile: f64) -> Option<Estimate> {
        let (whole, rests) = self.quantiles_us(quantile)?;
        Some(jackknife(whole, &rests.unwrap_or_default()))
    }

    /// Both must be of the same launches.
    fn ratio(&self, baseline: &Self, quantile: f64) -> Option<Estimate> {
        let (own, baseline) = (self.quantiles_us(quantile)?, baseline.quantiles_us(quantile)?);
        let rests = own.1.into_iter().flatten().zip(baseline.1.into_iter().flatten());
        Some(jackknife(own.0 / baseline.0, &rests.map(|(own, other)| own / other).collect_vec()))
    }
}

impl Latency {
    pub fn of(own: Series, baseline: Option<Series>) -> Result<Self> {
        let of_kind =
            |kind: fn(&Latencies) -> &Packed| merged(own.each().map(|it| kind(&it.latencies)));
        let (echo, lag, slow) =
            (Pool::of(own.each())?, of_kind(|it| &it.send_lag)?, of_kind(|it| &it.slow)?);
        let mut ratios = [None; 2];
        if let Some(pairs) = baseline.map(|baseline| own.beside(baseline)) {
            let own = Pool::of(pairs.clone().map(|pair| pair.0))?;
            let baseline = Pool::of(pairs.map(|pair| pair.1))?;
            ratios = [0.5, 0.99].map(|quantile| own.ratio(&baseline, quantile));
        }
        Ok(Self {
            samples: echo.whole.samples(),
            quantiles_us: QUANTILES.map(|quantile| echo.whole.quantile_us(quantile)),
            p50_us: echo.estimate(0.5),
            p99_us: echo.estimate(0.99),
            p50_ratio: ratios[0],
            p99_ratio: ratios[1],
            max_us: echo.whole.max_us(),
            lag_p50_us: lag.quantile_us(0.5),
            lag_p99_us: lag.quantile_us(0.99),
            slow_mean_us: slow.mean_us(),
            slow_max_us: slow.max_us(),
        })
    }

    /// One of [`QUANTILES`].
    pub fn quantile_us(&self, quantile: f64) -> Option<f64> {
        self.quantiles_us[QUANTILES.iter().position(|&it| it == quantile)?]
    }
}
