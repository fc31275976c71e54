//! How much a server's delay grew across an open-loop window.
//!
//! A server that is offered twice what it can do falls a second further behind in every second, so
//! it takes two windows to answer one window's requests. One that keeps up has a level delay,
//! however long. So the window plus the growth in delay is the time that its requests took.

use itertools::Itertools;

/// The window is cut into this many steps, and each gives one point: its mean due time and delay.
const STEPS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Step {
    replies: f64,
    due_ns: f64,
    delay_ns: f64,
}

pub struct DelayGrowth {
    window_ns: f64,
    steps_per_ns: f64,
    sums: [Step; STEPS],
}

impl DelayGrowth {
    pub fn new(window_ns: u64) -> Self {
        let window_ns = window_ns as f64;
        Self { window_ns, steps_per_ns: STEPS as f64 / window_ns, sums: Default::default() }
    }

    /// `due_ns` counts from the opening of the window.
    #[inline]
    pub fn record(&mut self, due_ns: u64, delay_ns: u64) {
        let step = &mut self.sums[((due_ns as f64 * self.steps_per_ns) as usize).min(STEPS - 1)];
        step.replies += 1.0;
        step.due_ns += due_ns as f64;
        step.delay_ns += delay_ns as f64;
    }

    /// From the median slope between any two points (the Theil–Sen estimator), which a late reply
    /// or a passing stall does not move. A delay that fell counts as level.
    pub fn across_window_ns(&self) -> u64 {
        let answered = self.sums.iter().filter(|step| step.replies > 0.0);
        let points = answered.map(|it| (it.due_ns / it.replies, it.delay_ns / it.replies));
        let slopes = points.tuple_combinations().map(|(a, b)| (b.1 - a.1) / (b.0 - a.0));
        let slopes = slopes.sorted_by(f64::total_cmp).collect_vec();
        let median = slopes.get(slopes.len().saturating_sub(1) / 2).unwrap_or(&0.0);
        (median.max(0.0) * self.window_ns).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// Over a window of a second.
    fn growth_ns(requests: u64, delay_ns: impl Fn(u64) -> u64) -> u64 {
        let mut growth = DelayGrowth::new(SECOND);
        let due = (0..requests).map(|request| request * SECOND / requests);
        due.for_each(|due_ns| growth.record(due_ns, delay_ns(due_ns)));
        growth.across_window_ns()
    }

    #[test]
    fn a_steady_delay_a_late_reply_and_a_passing_stall_are_no_growth() {
        for requests in [0, 1, 4, 10, 1000] {
            assert_eq!(growth_ns(requests, |_| SECOND / 10), 0);
            let last_ns = SECOND - SECOND / requests.max(1);
            assert_eq!(growth_ns(requests, |due_ns| if due_ns == last_ns { SECOND } else { 9 }), 0);
        }
        let stall = |due_ns| if due_ns > SECOND * 4 / 5 { SECOND - due_ns } else { 9 };
        assert_eq!(growth_ns(1000, stall), 0);
    }

    #[test]
    fn a_server_with_a_third_of_the_rate_takes_two_more_windows() {
        for requests in [2, 10, 1000] {
            assert_eq!(growth_ns(requests, |due_ns| 5000 + 2 * due_ns), 2 * SECOND);
        }
    }
}
