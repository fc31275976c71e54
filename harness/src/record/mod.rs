//! The run folder's types: all that measuring hands to reporting.
//!
//! A change here is a change of format. Stored folders must go on opening, so a new field needs a
//! default: see docs/format.md.

mod counts;
mod folder;
mod format1;
mod host;
mod launch;
mod manifest;
mod profile;

pub use counts::{Calls, Slice, Totals, Usage};
pub use folder::{Record, Recorder};
pub use host::{Accounting, ConnectionTracking, Host, Limit, Limits, Tick};
pub use launch::{Entry, Latencies, Launch, Measured, Memory, Outcome, Probe, Shape};
pub use manifest::{
    Backend, Build, Contender, Effort, External, FORMAT, Figure, HandOff, Kind, Manifest, Part,
    Protocol,
};
pub use profile::{Folded, KERNEL_SUFFIX, Profile, Stacks};
