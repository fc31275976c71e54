//! What a generator measured.

use derive_more::{Add, AddAssign, Sum};
use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;
use crate::record::{Latencies, Usage};

/// The counts of one slice. An echo is a request with its verified reply; slow clients' are left out.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sum, Serialize, Deserialize)]
pub struct SliceCounts {
    /// Closed loop: those answered in the window. Open loop: those due in it; but if the slice
    /// ended with requests unanswered, those answered in it.
    pub echoes: i64,
    pub window_ns: i64,
    /// Open loop: how much the server's delay grew across the window. It answered `echoes` in
    /// `window_ns + overrun_ns`.
    pub overrun_ns: i64,
    /// Closed loop: how many more replies were waiting to be read when the window closed than
    /// when it opened.
    pub backlog_growth: i64,
    /// With ramp, tail and drain, like all that follows unless it names the window.
    pub all_echoes: i64,
    pub elapsed_ns: i64,
    /// Open-loop requests due in the window.
    pub offered: i64,
    pub unanswered: i64,
    /// Requests of the window that missed the latency target, unanswered ones included.
    pub late: i64,
    /// The sum over the window's answered requests.
    pub latency_ns: i64,
    pub request_bytes: i64,
    /// Connections that the server ended, as HTTP allows.
    pub server_closes: i64,
    /// Requests that were in flight on those, and were sent again.
    pub resent: i64,
    /// TCP segments that either side sent again. Only the wire counts them.
    pub retransmissions: i64,
    /// Of the generator's thread, spinning included.
    pub usage: Usage,
    /// Its CPU time between the window's edges, spinning included.
    pub window_cpu_ns: i64,
    /// Spent polling and finding nothing.
    pub spun_ns: i64,
    /// The longest that it went without reading its clock, beyond any sleep that it chose: it was
    /// stopped, preempted or in one long system call. Up to 20 ms of a gap may pass for sleep.
    pub frozen_ns: i64,
}

/// [`Latencies`] while they are being recorded.
#[derive(Default)]
pub struct Samples {
    pub echo: Histogram,
    pub send_lag: Histogram,
    pub slow: Histogram,
    pub timeline_ns: Vec<u64>,
}

impl Samples {
    pub fn add(&mut self, other: &Self) {
        self.echo.add(&other.echo);
        self.send_lag.add(&other.send_lag);
        self.slow.add(&other.slow);
        if !other.timeline_ns.is_empty() {
            self.timeline_ns.clone_from(&other.timeline_ns);
        }
    }

    /// Keeps the memory, so that the next window need not allocate it.
    pub fn clear(&mut self) {
        [&mut self.echo, &mut self.send_lag, &mut self.slow].into_iter().for_each(Histogram::clear);
        self.timeline_ns.clear();
    }

    pub fn pack(self) -> Latencies {
        let [echo, send_lag, slow] = [self.echo, self.send_lag, self.slow].map(|it| it.pack());
        Latencies { echo, send_lag, slow, timeline_ns: self.timeline_ns }
    }
}
