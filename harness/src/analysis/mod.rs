//! What raw counts mean: rows, metrics, flags and verdicts. Pure functions of a record, which
//! `run`, `load` and `compare` share.

mod activity;
pub mod comparison;
mod flags;
pub mod gate;
mod grid;
mod latency;
mod layout;
#[cfg(test)]
pub mod made_up;
mod metric;
pub mod prices;
mod row;
pub mod series;
pub mod stats;
#[cfg(test)]
mod tests;
mod unit;
mod verdict;

pub use activity::Activity;
pub use flags::{Flag, answered_share};
pub use grid::Grid;
pub use latency::QUANTILES;
pub use layout::Layout;
pub use metric::Metric;
pub use row::Row;
pub use series::{Series, State};
pub use unit::Unit;
pub use verdict::{Aspect, MARGIN, NoVerdict, Verdict};
