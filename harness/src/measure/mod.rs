//! Measures a plan. A run makes *passes* over each part's cells; a pass gives a cell one *launch*
//! of fresh processes; a launch has *rounds*, in which each contender gets one *slice* of load.

pub mod accounting;
mod admission;
mod agents;
mod child;
mod contender;
mod external;
mod habits;
mod host_flags;
mod interrupt;
mod knee;
mod launch;
mod passes;
mod profile;
mod slice;
pub mod solo;

pub use admission::admit;
pub use agents::Agents;
pub use host_flags::HostFlags;
pub use interrupt::{Abort, catch_interrupts};
pub use launch::Activity;
pub use passes::{launches_done, run};
