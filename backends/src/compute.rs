//! Keeps the CPU busy for a given time, as a request's real work would.
//!
//! A loop of a fixed length would need calibrating, and each process would calibrate differently
//! on a machine whose speed drifts. The thread's CPU clock is exact, but reading it is a syscall
//! that enters the scheduler. So this reads the monotonic clock, which Linux serves in user space,
//! over and over, and adds up the steps between readings. A long step means that an interrupt or
//! another thread had the core, and is left out.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The time between two readings when nothing intervenes: tens of nanoseconds on most machines.
static USUAL_STEP: LazyLock<Duration> = LazyLock::new(|| {
    let moved = steps().filter(|step| !step.is_zero());
    moved.take(32).min().expect("the steps never end")
});

/// Returns once this thread has run for `amount`, however long it is kept waiting meanwhile.
pub fn compute(amount: Duration) {
    run_for(amount, *USUAL_STEP, steps());
}

fn steps() -> impl Iterator<Item = Duration> {
    let mut last = Instant::now();
    std::iter::repeat_with(move || {
        let before = std::mem::replace(&mut last, Instant::now());
        last - before
    })
}

fn run_for(amount: Duration, usual_step: Duration, mut steps: impl Iterator<Item = Duration>) {
    // Longer than a cache miss, and shorter than an interrupt.
    let longest_step = Duration::from_nanos(500).max(4 * usual_step);
    let mut done = Duration::ZERO;
    while done < amount
        && let Some(step) = steps.next()
    {
        done += if step > longest_step { usual_step } else { step };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many readings 20 µs take, on a clock whose steps repeat this pattern.
    fn readings(usual_ns: u64, pattern_ns: &[u64]) -> usize {
        let mut count = 0;
        let steps = pattern_ns.iter().cycle().map(|&ns| Duration::from_nanos(ns));
        let usual = Duration::from_nanos(usual_ns);
        run_for(Duration::from_micros(20), usual, steps.inspect(|_| count += 1));
        count
    }

    #[test]
    fn time_off_the_core_does_not_shorten_the_work() {
        assert_eq!(readings(25, &[25]), 800);
        assert_eq!(readings(25, &[25, 25, 2_000, 25, 4_000_000]), 800);
    }

    #[test]
    fn the_time_is_the_same_when_the_machine_slows_down() {
        assert_eq!(readings(25, &[50]), 400);
    }

    #[test]
    fn a_clock_that_is_slow_to_read_is_not_taken_for_interrupts() {
        assert_eq!(readings(1000, &[2000]), 10);
    }
}
