//! The run folder's types: all that measuring hands to reporting.
//!
//! A change here is a change of format. Stored folders must go on opening: see docs/format.md.

mod cell;
mod folder;
mod histogram;
mod host;
mod manifest;
mod privacy;
mod trial;

pub use cell::{Arrivals, Cell, Placement, Ring, Slow, Traffic, Transport, Workload};
pub use folder::{Record, Recorder};
pub use histogram::{Histogram, Packed};
pub use host::{Accounting, ConnectionTracking, Host, Limit, Limits, Tick};
pub use manifest::{
    Axis, Build, Contender, Effort, External, FORMAT, Figure, Framing, HandOff, Kind, Manifest,
    Part,
};
pub use privacy::scrub;
pub use trial::{
    Calls, Latencies, Launch, Measured, Memory, Outcome, Shape, Slice, Totals, Trial, Usage,
};

/// Declares an enum that is written in kebab case everywhere: flags, files, tables.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($body:tt)* }) => {
        $(#[$meta])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize,
            serde::Deserialize, strum::Display, strum::EnumString, strum::VariantNames,
            strum::VariantArray,
        )]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($body)* }
    };
}
pub(crate) use words;
