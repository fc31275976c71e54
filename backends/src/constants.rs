//! The settings that all backends share, so that only the mechanism differs between them.

use std::time::Duration;

/// The most bytes taken by one read. With less, a large message measures the buffer more than the
/// mechanism; more gains nothing.
pub const BUFFER_BYTES: usize = 512 * 1024;
/// The most events fetched, or connections accepted, in one turn of a loop.
pub const BATCH: usize = 512;
/// The reads one connection gets before its neighbours have their turn.
pub const READS_PER_TURN: usize = 4;
/// The accept queue's length; the kernel caps it at `net.core.somaxconn`.
pub const BACKLOG: i32 = 4096;
/// How long accepting rests when the process has no descriptor or thread to spare.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The congestion control of every TCP socket. Hosts' defaults differ, and change what a large
/// message costs. Linux always has this one, and lets any user choose it.
pub const CONGESTION_CONTROL: &str = "reno";
