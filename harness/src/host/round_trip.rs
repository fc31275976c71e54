//! Times a cache line's round trip between two cores. In a virtual machine it changes from one
//! second to the next, as the hypervisor moves the CPUs, and throughput changes with it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::process::pin;

const SAMPLING: Duration = Duration::from_millis(1);
/// Long enough to wait out another program's turn on a core.
const TIMEOUT: Duration = Duration::from_millis(20);
/// Enough to make reading the clock cheap beside them.
const TRIPS_PER_BATCH: usize = 32;
const LEAST_BATCHES: usize = 9;

/// Alone in its cache line, and in the next, which processors fetch along with it.
#[repr(align(128))]
#[derive(Default)]
struct Line(AtomicU64);

impl Line {
    /// Spins until the count reaches `wanted`, and moves it on; fails if the other thread has left
    /// or is late. Only the count is shared, so no ordering is needed. A `spin_loop` hint would add
    /// its own delay.
    fn pass_on(self: &Arc<Self>, wanted: u64, deadline: Instant) -> Option<()> {
        let mut spins = 0u64;
        while self.0.load(Relaxed) != wanted {
            spins += 1;
            if spins.is_multiple_of(4096)
                && (Arc::strong_count(self) < 2 || Instant::now() > deadline)
            {
                return None;
            }
        }
        self.0.store(wanted + 1, Relaxed);
        Some(())
    }
}

/// The median, from about a millisecond of trips. There is none if the cores are the same, cannot
/// be used, or are not both free within 20 ms.
pub fn round_trip_ns(core_a: usize, core_b: usize) -> Option<f64> {
    if core_a == core_b {
        return None;
    }
    // The threads are not joined, as a core that is taken would hold the caller up. They end by the
    // deadline, or as soon as they run after it.
    let (deadline, (sender, result)) = (Instant::now() + TIMEOUT, mpsc::channel());
    thread::Builder::new().spawn(move || sender.send(measure(core_a, core_b, deadline))).ok()?;
    result.recv_timeout(TIMEOUT).ok()?
}

fn measure(core_a: usize, core_b: usize, deadline: Instant) -> Option<f64> {
    let line = Arc::new(Line::default());
    let shared = line.clone();
    let answer = move || (1..).step_by(2).try_for_each(|odd| shared.pass_on(odd, deadline));
    // The answering thread inherits its core, and sleeps until this one has left it.
    let (go, start) = mpsc::channel();
    pin(&[core_b]).ok()?;
    thread::Builder::new().spawn(move || start.recv().ok().and_then(|()| answer())).ok()?;
    pin(&[core_a]).ok()?;
    go.send(()).ok()?;

    let mut evens = (0..).step_by(2);
    let mut batch = || {
        let started = Instant::now();
        evens.by_ref().take(TRIPS_PER_BATCH).try_for_each(|it| line.pass_on(it, deadline))?;
        Some(started.elapsed())
    };
    // The first batch waits for the other core to wake.
    batch()?;
    let (started, mut batches) = (Instant::now(), Vec::new());
    while started.elapsed() < SAMPLING || batches.len() < LEAST_BATCHES {
        batches.push(batch()?);
    }
    batches.sort();
    Some(batches[batches.len() / 2].as_nanos() as f64 / TRIPS_PER_BATCH as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_usable_cores_have_a_round_trip() {
        let cpus = crate::host::allowed_cpus().unwrap();
        assert_eq!(round_trip_ns(cpus[0], cpus[0]), None);
        assert_eq!(round_trip_ns(cpus[0], 1 << 20), None);
        if let [a, b, ..] = cpus[..] {
            // However busy the cores are, they run both threads at once some time.
            let trip =
                thread::spawn(move || measure(a, b, Instant::now() + Duration::from_secs(600)));
            assert!(trip.join().unwrap().unwrap() > 0.0);
        }
    }
}
