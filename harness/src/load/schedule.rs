//! When open-loop requests are due. Times are drawn one by one, so a backlog takes no memory.

use std::time::Duration;

use crate::workload::Arrivals;

/// The shortest window, no shorter than `window`, that is a whole number of gaps between requests.
/// It holds the same number of evenly spaced requests wherever it starts, so its rate is exact.
pub fn whole_gaps(window: Duration, rate_per_s: f64) -> Duration {
    // A product such as 0.07 × 100 comes out a hair above the whole number.
    let gaps = (window.as_secs_f64() * rate_per_s * (1.0 - 1e-12)).ceil();
    Duration::try_from_secs_f64(gaps / rate_per_s).unwrap_or(window)
}

pub struct Schedule {
    arrivals: Arrivals,
    gap_ns: f64,
    next_ns: f64,
    rng: fastrand::Rng,
}

impl Schedule {
    pub fn new(rate_per_s: f64, arrivals: Arrivals, start_ns: u64, rng: fastrand::Rng) -> Self {
        let mut schedule = Self { arrivals, gap_ns: 1e9 / rate_per_s, next_ns: 0.0, rng };
        // A random phase keeps several generators from sending in step.
        let first = match arrivals {
            Arrivals::Even => schedule.gap_ns * schedule.rng.f64(),
            Arrivals::Poisson => schedule.gap(),
        };
        schedule.next_ns = start_ns as f64 + first;
        schedule
    }

    fn gap(&mut self) -> f64 {
        match self.arrivals {
            Arrivals::Even => self.gap_ns,
            Arrivals::Poisson => -self.gap_ns * (1.0 - self.rng.f64()).ln(),
        }
    }

    pub fn next_ns(&self) -> u64 {
        self.next_ns as u64
    }

    /// The next due time, if it is before `limit_ns`.
    pub fn take_before(&mut self, limit_ns: u64) -> Option<u64> {
        let due_ns = self.next_ns();
        (due_ns < limit_ns).then(|| {
            self.next_ns += self.gap();
            due_ns
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_window_of_whole_gaps_gives_the_true_rate_from_any_start() {
        for (rate_per_s, window_ms, requests) in [(0.5, 300, 1), (3.0, 1100, 4), (100.0, 70, 7)] {
            let window = whole_gaps(Duration::from_millis(window_ms), rate_per_s);
            assert!((requests as f64 / window.as_secs_f64() / rate_per_s - 1.0).abs() < 1e-6);
            for seed in 0..100 {
                let rng = fastrand::Rng::with_seed(seed);
                let mut schedule = Schedule::new(rate_per_s, Arrivals::Even, 0, rng);
                let due = std::iter::from_fn(|| schedule.take_before(window.as_nanos() as u64));
                assert_eq!(due.count(), requests);
            }
        }
    }

    #[test]
    fn both_kinds_keep_the_rate_and_only_poisson_gaps_vary() {
        for (arrivals, spread) in [(Arrivals::Even, 0.0), (Arrivals::Poisson, 1.0)] {
            let mut schedule = Schedule::new(50e3, arrivals, 0, fastrand::Rng::with_seed(3));
            let times = std::iter::from_fn(|| schedule.take_before(1_000_000_000));
            let gaps = times.tuple_windows().map(|(a, b)| (b - a) as f64 / 20e3).collect_vec();
            let variance = gaps.iter().map(|gap| (gap - 1.0).powi(2)).sum::<f64>() / 50e3;
            assert!((gaps.len() as f64 / 50e3 - 1.0).abs() < 0.02, "{arrivals}: {}", gaps.len());
            assert!((variance - spread).abs() < 0.05, "{arrivals}: {variance}");
        }
    }
}
