//! What contenders are compared under: the axes that users set, and the workloads they make.

mod axes;
mod cell;
mod choices;
mod crossing;
mod flags;
mod quantity;
mod table;

pub use axes::{Axis, Point};
pub use cell::{Cell, Ring, Schedule, Traffic, Workload};
pub use choices::{Arrivals, Network, Placement, Route, Transport};
pub use crossing::{Family, MOST_CELLS};
pub use flags::{ClientAxes, ListedAxes};

pub use quantity::{Quantity, Senders};
