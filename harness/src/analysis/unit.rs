//! How a metric and its interval are written.

use super::stats::Estimate;
use crate::units;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Plain,
    Count,
    Micros,
    Bytes,
    Ratio,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Plain if value.abs() < 0.1 => units::number((value * 1e3).round() / 1e3),
            Self::Plain => units::number(value),
            Self::Count => units::count(value),
            Self::Micros => units::micros(value),
            Self::Bytes => units::bytes(value),
            Self::Ratio => units::number(value) + "×",
        }
    }

    /// `1.08× (1.05–1.11)`, with a digit more where the interval would hide in the rounding.
    pub fn show_estimate(self, estimate: Estimate) -> String {
        let Some((low, high)) = estimate.interval else { return self.show(estimate.value) };
        if self != Self::Ratio {
            return format!(
                "{} ({} to {})",
                self.show(estimate.value),
                self.show(low),
                self.show(high)
            );
        }
        let is_fine = (0.1..2.0).contains(&estimate.value)
            && (high - low < 0.02 || (low - 1.0).abs().min((high - 1.0).abs()) < 0.005);
        let digits = |value: f64| match value {
            _ if is_fine => format!("{value:.3}"),
            0.5..1.0 => format!("{value:.2}"),
            _ => units::fixed(value),
        };
        format!("{}× ({}–{})", digits(estimate.value), digits(low), digits(high))
    }
}
