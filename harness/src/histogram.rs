//! Latency histograms, in nanoseconds to three digits.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// A percentile is given only if this many samples lie beyond it.
const SUPPORT: f64 = 10.0;

/// It grows to fit, so no sample is clamped or lost.
#[derive(Clone)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(3).expect("three digits are allowed"))
    }
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, nanos: u64) {
        self.0.record(nanos).expect("the histogram grows");
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram grows");
    }

    pub fn clear(&mut self) {
        self.0.reset();
    }

    pub fn samples(&self) -> u64 {
        self.0.len()
    }

    pub fn quantile_us(&self, quantile: f64) -> Option<f64> {
        let beyond = self.samples() as f64 * (1.0 - quantile);
        (beyond + 1e-6 >= SUPPORT).then(|| self.0.value_at_quantile(quantile) as f64 / 1e3)
    }

    /// What is left when some of its samples are taken out.
    pub fn without(&self, part: &Self) -> Option<Self> {
        let mut rest = self.clone();
        rest.0.subtract(&part.0).ok().map(|()| rest)
    }

    pub fn mean_us(&self) -> Option<f64> {
        (self.samples() > 0).then(|| self.0.mean() / 1e3)
    }

    pub fn max_us(&self) -> Option<f64> {
        (self.samples() > 0).then(|| self.0.max() as f64 / 1e3)
    }

    pub fn pack(&self) -> Packed {
        let mut bytes = Vec::new();
        if self.samples() > 0 {
            V2DeflateSerializer::new().serialize(&self.0, &mut bytes).expect("memory takes it");
        }
        Packed(BASE64_STANDARD.encode(bytes))
    }
}

/// HdrHistogram's compressed V2 form, in base64; empty for no samples.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packed(String);

impl Packed {
    pub fn unpack(&self) -> Result<Histogram> {
        if self.0.is_empty() {
            return Ok(Histogram::default());
        }
        let bytes = BASE64_STANDARD.decode(&self.0).context("a histogram is damaged")?;
        let histogram = Deserializer::new().deserialize(&mut bytes.as_slice());
        let mut histogram = histogram.context("a histogram is damaged")?;
        histogram.auto(true);
        Ok(Histogram(histogram))
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if self.0.is_empty() {
            self.clone_from(other);
        } else if !other.0.is_empty() {
            let mut sum = self.unpack()?;
            sum.add(&other.unpack()?);
            *self = sum.pack();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(samples: impl IntoIterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::default();
        samples.into_iter().for_each(|sample| histogram.record(sample));
        histogram
    }

    #[test]
    fn a_day_long_latency_survives_packing_and_merging() {
        const DAY_NS: u64 = 86_400_000_000_000;
        let mut packed = of([1000; 5]).pack();
        packed.merge(&of([DAY_NS]).pack()).unwrap();
        let merged = packed.unpack().unwrap();
        assert_eq!(merged.samples(), 6);
        assert!((merged.max_us().unwrap() * 1e3 / DAY_NS as f64 - 1.0).abs() < 1e-3);
    }

    #[test]
    fn a_percentile_needs_ten_samples_beyond_it() {
        assert_eq!(of(1..1000).quantile_us(0.99), None);
        assert_eq!(of(1..=1000).quantile_us(0.99), Some(0.99));
        assert_eq!(of(1..=1000).quantile_us(0.999), None);
    }
}
