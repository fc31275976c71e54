//! The search for the highest rate at which a server meets a latency target.

use anyhow::Result;

use crate::record::Probe;

/// Open-loop batches can be larger than closed-loop ones, so the knee may lie a little above the
/// closed-loop throughput.
const HEADROOM: f64 = 1.2;

/// A bisection between a rate that is met and one that is not.
pub struct Search {
    met_per_s: f64,
    missed_per_s: f64,
}

impl Search {
    pub fn below(closed_loop_per_s: f64) -> Self {
        Self { met_per_s: 0.0, missed_per_s: HEADROOM * closed_loop_per_s.max(1.0) }
    }

    /// A miss is tried once more, since one stall of the host would halve the result.
    pub fn step(&mut self, mut meets: impl FnMut(f64) -> Result<bool>) -> Result<Probe> {
        let rate_per_s = f64::midpoint(self.met_per_s, self.missed_per_s);
        let met = meets(rate_per_s)? || meets(rate_per_s)?;
        *(if met { &mut self.met_per_s } else { &mut self.missed_per_s }) = rate_per_s;
        Ok(Probe { rate_per_s, met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::pacing::KNEE_STEPS;

    #[test]
    fn it_closes_in_on_the_knee_despite_one_stall() {
        for (knee, stalled_try) in [(87e3, 0), (30e3, 3), (110e3, 2)] {
            let (mut search, mut tries) = (Search::below(100e3), 0..);
            for _ in 0..KNEE_STEPS {
                search.step(|rate| Ok(tries.next() != Some(stalled_try) && rate <= knee)).unwrap();
            }
            assert!(
                (knee - 2e3..=knee).contains(&search.met_per_s),
                "{knee}: {}",
                search.met_per_s
            );
        }
    }
}
