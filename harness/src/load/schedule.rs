//! When open-loop requests are due. Times are drawn one by one, so a backlog takes no memory.

use crate::record::Arrivals;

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
