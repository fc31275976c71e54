//! The generator's time, in nanoseconds since it started.

use std::time::{Duration, Instant};

use nix::time::ClockId;

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The CPU time of this thread. Unlike the time of day, it takes a system call.
pub fn thread_cpu_ns() -> i64 {
    crate::process::cpu_ns(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("every thread has this clock")
}

/// Keeps its last reading, for users that need no fresh one, and notices gaps between readings.
pub struct Clock {
    epoch: Instant,
    now_ns: u64,
    /// The next reading is expected by this time.
    expected_ns: u64,
    longest_gap_ns: u64,
}

impl Clock {
    pub fn start() -> Self {
        Self { epoch: Instant::now(), now_ns: 0, expected_ns: 0, longest_gap_ns: 0 }
    }

    #[inline]
    pub fn read(&mut self) -> u64 {
        self.now_ns = self.epoch.elapsed().as_nanos() as u64;
        self.longest_gap_ns = self.longest_gap_ns.max(self.now_ns.saturating_sub(self.expected_ns));
        self.expected_ns = self.now_ns;
        self.now_ns
    }

    /// The last reading.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// Time up to `wake_ns` is no gap.
    #[inline]
    pub fn expect_sleep_until(&mut self, wake_ns: u64) {
        self.expected_ns = self.expected_ns.max(wake_ns);
    }

    /// The longest time between two readings, beyond any sleep, since the last call.
    pub fn take_longest_gap_ns(&mut self) -> u64 {
        self.read();
        std::mem::take(&mut self.longest_gap_ns)
    }
}
