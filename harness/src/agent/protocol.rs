//! What the harness and its agents say to each other: one JSON line each way, per request.
//!
//! A reply is `Result<T, String>`, with the `T` that the request names. Empty lines are heartbeats.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use derive_more::{Add, Sub, Sum};
use muxbench_backends::{Address, Options};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use serde::{Deserialize, Serialize};

pub use crate::host::HostCounters;
use crate::load::{Job, Pace, Phases, SliceCounts};
use crate::record::{Calls, External, HandOff, Kind, Ring, Slice, Totals, Usage};

/// How often the harness tells a remote agent that it is still there.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// How long a remote agent goes without a heartbeat before it cleans up and leaves.
pub const LEASE: Duration = Duration::from_secs(10);
/// Starts an agent's first line, which goes on to name its build.
pub const GREETING: &str = "agent of ";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// `Host`.
    Describe,
    /// `Option<String>`: a version; or, as the error, why the contender cannot run here.
    Probe(Kind),
    /// `HostCounters`.
    Counters { cores: Vec<usize> },
    /// `i64`: bytes of kernel memory, once earlier frees have finished if `settled`.
    KernelMemory { settled: bool },

    /// `Listening`.
    Serve {
        backend: String,
        options: Options,
        listen: Address,
        connections: u64,
        cores: Vec<usize>,
    },
    /// `Listening`.
    Supervise { external: External, listen: Address, cores: Vec<usize> },
    /// `Snapshot`, once the server has gone back to sleep if `quiet`.
    Snapshot { quiet: bool },
    /// `i64`: bytes of the server's private memory.
    UserMemory,

    /// `()`.
    Generate { job: Box<Job>, cores: Vec<usize> },
    /// `u64`: how many of its connections are now open and verified.
    Open { most: u64 },
    /// `()`.
    BuildRing { hand_off: HandOff, ring: Ring, cores: Vec<usize> },
    /// `Seen`.
    Slice(Phases, Pace),
    /// `()`.
    Settle,
    /// `Latencies`.
    TakeLatencies,

    /// A new greeting, from a fresh process on the same connection.
    Restart,
}

/// What one generator or ring saw in one slice.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub slice: Slice,
    pub totals: Totals,
    /// Spinning included.
    pub usage: Usage,
}

impl From<SliceCounts> for Seen {
    fn from(counts: SliceCounts) -> Self {
        let SliceCounts { echoes, backlog_growth, all_echoes, usage, .. } = counts;
        let SliceCounts { elapsed_ns, offered, unanswered, latency_ns, .. } = counts;
        let window_ns = counts.window_ns + counts.overrun_ns;
        // What the schedule would have offered in the time that the replies took.
        let offered = (offered as f64 * window_ns as f64 / counts.window_ns as f64) as i64;
        let client_cpu_ns = (usage.cpu_ns - counts.spun_ns).max(0);
        let slice = Slice { echoes, window_ns, backlog_growth, all_echoes, server_cpu_ns: 0 };
        let totals = Totals {
            elapsed_ns,
            offered,
            unanswered,
            latency_ns,
            client_cpu_ns,
            ..Totals::default()
        };
        Self { slice, totals, usage }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listening {
    pub address: Address,
    pub slow_address: Option<Address>,
}

#[derive(Clone, Copy, Debug, Default, Add, Sub, Sum, Serialize, Deserialize)]
pub struct Snapshot {
    pub usage: Usage,
    pub calls: Calls,
}

pub enum Heard {
    Line(String),
    Closed,
    Nothing,
    /// The descriptor given as `cancel` became readable.
    Cancelled,
}

/// Reads lines from a pipe without ever waiting longer than it is told.
pub struct Lines<R> {
    reader: BufReader<R>,
    partial: Vec<u8>,
}

impl<R: Read + AsFd> Lines<R> {
    pub fn new(source: R) -> Self {
        Self { reader: BufReader::new(source), partial: Vec::new() }
    }

    pub fn next(
        &mut self,
        patience: Option<Duration>,
        cancel: Option<BorrowedFd>,
    ) -> io::Result<Heard> {
        while !self.partial.ends_with(b"\n") {
            if self.reader.buffer().is_empty() {
                let sources = [Some(self.reader.get_ref().as_fd()), cancel].into_iter().flatten();
                let mut sources: Vec<_> =
                    sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
                match ppoll(&mut sources, patience.map(Into::into), None) {
                    Err(Errno::EINTR) => continue,
                    Ok(0) => return Ok(Heard::Nothing),
                    outcome => outcome?,
                };
                if sources.get(1).is_some_and(|cancel| cancel.any() == Some(true)) {
                    return Ok(Heard::Cancelled);
                }
            }
            let taken = self.reader.fill_buf()?.read_until(b'\n', &mut self.partial)?;
            if taken == 0 {
                return Ok(Heard::Closed);
            }
            self.reader.consume(taken);
        }
        let line = std::mem::take(&mut self.partial);
        Ok(Heard::Line(String::from_utf8_lossy(&line).trim().to_owned()))
    }
}
