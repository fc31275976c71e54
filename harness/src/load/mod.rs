//! The load generator: opens connections, then drives them a slice at a time.
//!
//! From the top: `generator` runs `opening`, `closed_loop` and `open_loop`, which decide when
//! requests are due and count the replies. `connections` matches replies to requests, with a
//! `framing` to check their bytes and a `transport` to carry them.

mod clock;
mod closed_loop;
mod connections;
mod counts;
mod delay_growth;
mod due_times;
pub mod framing;
mod generator;
mod job;
mod open_loop;
mod opening;
mod schedule;
mod session;
mod sockets;
mod transport;
mod wire;

pub use counts::SliceCounts;
pub use generator::Generator;
pub use job::{Job, Pace, Phases, Spin};
pub use schedule::whole_gaps;
pub use sockets::CONNECTIONS_PER_SOURCE;
pub use wire::suits as wire_suits;
