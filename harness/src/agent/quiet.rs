//! A server may work on after its last reply: `poll` scans its whole set once more before it
//! sleeps. That belongs on its own bill, and not in the next contender's slice.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::nanos;

const STEP: Duration = Duration::from_micros(100);

/// Waits until `cpu_ns` all but stops growing, and not merely for want of a free core. Says
/// whether that happened within `patience`.
pub fn falls_quiet(
    patience: Duration,
    cpu_ns: impl Fn() -> Result<i64>,
    wants_a_core: impl Fn() -> bool,
) -> Result<bool> {
    let (started, mut before) = (Instant::now(), cpu_ns()?);
    while started.elapsed() < patience {
        std::thread::sleep(STEP);
        let after = cpu_ns()?;
        if after - before < nanos(STEP) / 4 && !wants_a_core() {
            return Ok(true);
        }
        before = after;
    }
    Ok(false)
}
