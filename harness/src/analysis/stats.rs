//! Means with 95% intervals. A sample is always one launch.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// Absent with fewer than two launches.
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    pub fn point(value: f64) -> Self {
        Self { value, interval: None }
    }

    pub fn map(self, monotonic: impl Fn(f64) -> f64) -> Self {
        let ends = self.interval.map(|(low, high)| (monotonic(low), monotonic(high)));
        Self { value: monotonic(self.value), interval: ends.map(|(a, b)| (a.min(b), a.max(b))) }
    }

    pub fn is_above(self, level: f64) -> bool {
        self.interval.is_some_and(|(low, _)| low > level)
    }

    pub fn is_below(self, level: f64) -> bool {
        self.interval.is_some_and(|(_, high)| high < level)
    }

    /// As a fraction of the value.
    pub fn half_width(self) -> Option<f64> {
        self.interval.map(|(low, high)| (high - low) / 2.0 / self.value)
    }

    fn around(value: f64, variance: f64, freedom: f64) -> Self {
        let reach =
            StudentsT::new(0.0, 1.0, freedom).ok().map(|t| t.inverse_cdf(0.975) * variance.sqrt());
        let reach = reach.filter(|reach| reach.is_finite());
        Self { value, interval: reach.map(|reach| (value - reach, value + reach)) }
    }
}

fn variance_of_mean(samples: &[f64]) -> f64 {
    samples.variance() / samples.len() as f64
}

fn logs(samples: &[f64]) -> Option<Vec<f64>> {
    let usable = !samples.is_empty() && samples.iter().all(|&it| it > 0.0 && it.is_finite());
    usable.then(|| samples.iter().map(|sample| sample.ln()).collect())
}

pub fn mean(samples: &[f64]) -> Option<Estimate> {
    let mean = Some(samples.mean()).filter(|mean| mean.is_finite())?;
    Some(Estimate::around(mean, variance_of_mean(samples), samples.len() as f64 - 1.0))
}

/// Without the highest and the lowest fifth, and with Tukey and McLaughlin's interval. For readings
/// that the rest of the machine throws far off now and then.
pub fn trimmed_mean(samples: &[f64]) -> Option<Estimate> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let cut = sorted.len() / 5;
    let kept = &sorted[cut..sorted.len() - cut];
    let (least, most) = (*kept.first()?, *kept.last()?);
    let clamped: Vec<_> = sorted.iter().map(|sample| sample.max(least).min(most)).collect();
    let (all, left) = (sorted.len() as f64, kept.len() as f64);
    let variance = clamped.variance() * (all - 1.0) / (left * (left - 1.0));
    Some(Estimate::around(kept.mean(), variance, left - 1.0))
}

/// For speeds and ratios, whose noise multiplies.
pub fn geometric_mean(samples: &[f64]) -> Option<Estimate> {
    Some(mean(&logs(samples)?)?.map(f64::exp))
}

/// For a figure that is no mean, such as a percentile of all launches' samples: its interval, from
/// how it moves as each launch is left out in turn.
pub fn jackknife(whole: f64, left_out: &[f64]) -> Estimate {
    let Some(logs) = logs(left_out) else { return Estimate::point(whole) };
    let freedom = logs.len() as f64 - 1.0;
    let variance = variance_of_mean(&logs) * freedom * freedom;
    Estimate { value: whole, ..Estimate::around(whole.ln(), variance, freedom).map(f64::exp) }
}

/// One estimate over another that is independent of it. Joining the two intervals in quadrature
/// errs on the wide side, whatever their numbers of launches.
pub fn quotient(over: Estimate, under: Estimate) -> Option<Estimate> {
    let value = Some(over.value / under.value).filter(|it| it.is_normal() && *it > 0.0)?;
    let reach = |it: Estimate| it.interval.map(|(low, high)| (high / low).sqrt().ln());
    let factor = reach(over).zip(reach(under)).map(|(a, b)| a.hypot(b).exp());
    let interval = factor.filter(|it| it.is_finite()).map(|it| (value / it, value * it));
    Some(Estimate { value, interval })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::pacing::looks;

    /// Ratios whose true value is 1, with 2% of noise.
    fn noisy(rng: &mut fastrand::Rng, count: usize) -> Vec<f64> {
        let mut normal = || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
        (0..count).map(|_| (0.02 * normal()).exp()).collect()
    }

    fn coverage(estimate: impl Fn(&mut fastrand::Rng) -> Option<Estimate>) -> f64 {
        let mut rng = fastrand::Rng::with_seed(7);
        let estimates = (0..2000).map(|_| estimate(&mut rng).unwrap());
        estimates.filter(|it| !it.is_above(1.0) && !it.is_below(1.0)).count() as f64 / 2000.0
    }

    #[test]
    fn intervals_hold_the_truth_19_times_in_20() {
        for launches in [3, 12] {
            let share = coverage(|rng| geometric_mean(&noisy(rng, launches)));
            assert!((0.935..0.965).contains(&share), "{launches} launches: {share}");
        }
        let share = coverage(|rng| {
            quotient(geometric_mean(&noisy(rng, 4))?, geometric_mean(&noisy(rng, 12))?)
        });
        assert!((0.945..0.99).contains(&share), "quotient: {share}");
    }

    #[test]
    fn stopping_at_a_precision_keeps_the_coverage() {
        for wanted in [0.015, 0.01, 0.006] {
            let share = coverage(|rng| {
                let samples = noisy(rng, 200);
                let mut estimates =
                    looks(3).map(|count| geometric_mean(&samples[..count as usize]));
                estimates.find(|it| it.unwrap().half_width().unwrap() <= wanted)?
            });
            assert!(share > 0.925, "{wanted}: {share}");
        }
    }

    #[test]
    fn a_pooled_percentiles_interval_holds_the_truth() {
        let p90 = |launches: &mut dyn Iterator<Item = &Vec<f64>>| {
            let mut samples: Vec<_> = launches.flatten().copied().collect();
            let rank = samples.len() * 9 / 10;
            *samples.select_nth_unstable_by(rank, f64::total_cmp).1
        };
        let share = coverage(|rng| {
            // Each launch has a speed of its own. The ratio of two such servers is truly 1.
            let [own, other] = [(); 2].map(|()| {
                let speeds = noisy(rng, 6);
                let launch = |speed: f64| (0..40).map(|_| speed.powi(10) * rng.f64()).collect();
                speeds.into_iter().map(launch).collect::<Vec<Vec<_>>>()
            });
            let ratio = |out: usize| {
                let [own, other] = [&own, &other].map(|all| {
                    p90(&mut all.iter().zip(0..).filter(|it| it.1 != out).map(|it| it.0))
                });
                own / other
            };
            Some(jackknife(ratio(6), &(0..6).map(ratio).collect::<Vec<_>>()))
        });
        assert!((0.9..0.98).contains(&share), "{share}");
    }

    #[test]
    fn a_trimmed_mean_ignores_one_wild_launch_and_keeps_its_coverage() {
        let estimate = trimmed_mean(&[4.0, 4.1, 11.0, 3.9, 4.05]).unwrap();
        assert!(estimate.is_above(3.7) && estimate.is_below(4.4), "{estimate:?}");
        let share = coverage(|rng| trimmed_mean(&noisy(rng, 6)));
        assert!((0.92..0.98).contains(&share), "{share}");
    }

    #[test]
    fn one_launch_gives_no_interval() {
        assert_eq!(geometric_mean(&[1.0]), Some(Estimate::point(1.0)));
        assert_eq!(
            quotient(Estimate::point(1.0), mean(&[1.0, 1.0]).unwrap()),
            Some(Estimate::point(1.0))
        );
        assert_eq!(geometric_mean(&[]), None);
    }
}
