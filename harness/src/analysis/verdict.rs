//! Whether a contender is better than the baseline, worse, or the same. Findings, tables and gates
//! all ask here.

use super::flags::Flag;
use super::metric::Metric;
use super::row::Row;
use super::stats::Estimate;
use crate::words::words;
use crate::workload::Workload;

/// Differences up to this share count as none.
pub const MARGIN: f64 = 0.02;

words! {
    pub enum Verdict { Better, Same, Worse, Unresolved }
}

words! {
    /// What a verdict is about. Each gets its own, so that none hides another.
    pub enum Aspect { Throughput, Cpu, P99 }
}

words! {
    /// Why a row has no verdict.
    pub enum NoVerdict {
        /// It is the baseline, or it or the baseline lacks the figure.
        NoRatio,
        OtherProtocol,
        /// Others took over a tenth of the cores in its slices or the baseline's.
        Disturbed,
        ClientBound,
        /// Neither server was kept busy, so throughput shows the round trip and not capacity.
        Unsaturated,
        /// A second run was asked, and did not give the same verdict.
        NotRepeated,
    }
}

impl Verdict {
    /// `cost` is a ratio to the baseline in which less is better.
    pub fn of(cost: Estimate, margin: f64) -> Self {
        let (least, most) = (1.0 / (1.0 + margin), 1.0 + margin);
        match cost.interval {
            Some((low, _)) if low > most => Self::Worse,
            Some((_, high)) if high < least => Self::Better,
            Some((low, high)) if low >= least && high <= most => Self::Same,
            _ => Self::Unresolved,
        }
    }
}

impl Aspect {
    /// The ratio that it is judged by.
    pub fn metric(self, workload: &Workload) -> Metric {
        match (self, workload) {
            (Self::Throughput, Workload::Knee(..)) => Metric::KneeRatio,
            (Self::Throughput, _) => Metric::ThroughputRatio,
            (Self::Cpu, _) => Metric::CpuRatio,
            (Self::P99, _) => Metric::P99Ratio,
        }
    }

    /// The row's ratio, turned so that less is better.
    pub fn cost(self, row: &Row) -> Option<Estimate> {
        let ratio = self.metric(&row.cell.workload).of(row).filter(|_| !row.is_baseline)?;
        Some(if self == Self::Throughput { ratio.map(f64::recip) } else { ratio })
    }
}

impl Row<'_> {
    /// Against the baseline among `rows`, which are those of its cell.
    pub fn verdict(&self, aspect: Aspect, rows: &[Row]) -> Result<Verdict, NoVerdict> {
        let verdict = self.verdict_at(aspect, rows, MARGIN)?;
        let asks_capacity =
            aspect == Aspect::Throughput && matches!(self.cell.workload, Workload::Closed(_));
        let is_known = |row: &Row| row.is_at_capacity() || row.has(Flag::CpuUnknown);
        if asks_capacity && !is_known(self) && !is_known(&rows[self.part.baseline]) {
            return Err(NoVerdict::Unsaturated);
        }
        let stands = self.confirmed.as_ref().is_none_or(|aspects| aspects.contains(&aspect));
        if stands || verdict == Verdict::Unresolved {
            Ok(verdict)
        } else {
            Err(NoVerdict::NotRepeated)
        }
    }

    /// As [`verdict`](Self::verdict), with any margin, and whether or not the load was the most
    /// that the servers could take.
    pub fn verdict_at(
        &self,
        aspect: Aspect,
        rows: &[Row],
        margin: f64,
    ) -> Result<Verdict, NoVerdict> {
        let baseline = &rows[self.part.baseline];
        let verdict = Verdict::of(aspect.cost(self).ok_or(NoVerdict::NoRatio)?, margin);
        if self.has_other_protocol() {
            return Err(NoVerdict::OtherProtocol);
        }
        if self.has(Flag::Disturbed) || baseline.has(Flag::Disturbed) {
            return Err(NoVerdict::Disturbed);
        }
        let is_held_back = |row: &Row| {
            row.has(Flag::ClientBound)
                && match (self.cell.workload.schedule(), aspect) {
                    // A server that outruns its load works in smaller batches, and looks dearer.
                    (None, _) | (_, Aspect::P99) => true,
                    (Some(_), _) => row.has(Flag::Saturated),
                }
        };
        // A server that wins though the generator held it back has surely won.
        match (is_held_back(self), is_held_back(baseline), verdict) {
            (false, false, _) | (true, false, Verdict::Better) | (false, true, Verdict::Worse) => {
                Ok(verdict)
            }
            _ => Err(NoVerdict::ClientBound),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_interval_beyond_the_margin_is_a_difference() {
        for (low, high, expected) in [
            (1.021, 1.5, Verdict::Worse),
            (1.019, 1.5, Verdict::Unresolved),
            (1.005, 1.015, Verdict::Same),
            (0.97, 1.0, Verdict::Unresolved),
            (0.5, 0.98, Verdict::Better),
        ] {
            let cost = Estimate { value: f64::midpoint(low, high), interval: Some((low, high)) };
            assert_eq!(Verdict::of(cost, MARGIN), expected, "{low} to {high}");
        }
        assert_eq!(Verdict::of(Estimate::point(9.0), MARGIN), Verdict::Unresolved);
    }
}
