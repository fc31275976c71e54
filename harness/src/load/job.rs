//! What a generator is asked to do.

use std::time::Duration;

use muxbench_backends::Address;
use serde::{Deserialize, Serialize};

use super::framing::Framing;
use crate::host::network::Link;
use crate::workload::{Arrivals, Schedule};

/// One generator's connections and messages. They stay the same from slice to slice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub connections: u64,
    /// How many of them send. The rest stay idle after their first echo.
    pub active: u64,
    pub size_bytes: u64,
    /// The most requests in flight on one connection.
    pub depth: u64,
    /// Whether an active client makes a new connection for each request.
    pub churn: bool,
    /// Extra connections, each of which sends one request to `slow_target` in an open-loop slice.
    pub slow_clients: u64,
    /// Connections are dealt out to these in turn.
    pub targets: Vec<Address>,
    pub slow_target: Option<Address>,
    /// Connections are numbered from here, so that those of several generators differ.
    pub first_connection: u64,
    pub framing: Framing,
    /// How long the server may be silent, or take over its last replies.
    pub timeout: Duration,
    pub seed: u64,
    pub spin: Spin,
    /// A reset leaves no TIME_WAIT behind to slow or break what runs next.
    pub reset_on_close: bool,
    /// The link to send raw packets on, in place of sockets. The wire always closes with a reset.
    pub wire: Option<Link>,
}

impl Job {
    /// The slow clients come after the others.
    pub fn all_connections(&self) -> usize {
        (self.connections + self.slow_clients) as usize
    }

    /// The number of the connection at `index`, unique among the generators of one server.
    pub fn number(&self, index: usize) -> u64 {
        self.first_connection + index as u64
    }

    /// Of the first `count` connections, those that go to the same target as the one at `first`.
    pub fn same_target(&self, first: usize, count: usize) -> impl Iterator<Item = u32> + use<> {
        (first as u32..count as u32).step_by(self.targets.len())
    }

    /// Where the connection at `index` goes.
    pub fn target(&self, index: usize) -> &Address {
        match &self.slow_target {
            Some(slow) if index as u64 >= self.connections => slow,
            _ => &self.targets[(self.number(index) % self.targets.len() as u64) as usize],
        }
    }
}

/// When an open-loop generator polls instead of sleeping.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Spin {
    /// It shares its core.
    Never,
    /// Just before a scheduled send, which a sleep would overshoot.
    BeforeSend,
    /// The core is its own, so its own waking need be no part of the latency.
    Always,
}

/// What makes a request due.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pace {
    /// The reply to the one before it.
    Closed,
    /// A schedule, whatever the server does. The rate is this generator's own.
    Open { rate_per_s: f64, arrivals: Arrivals },
}

impl From<Option<Schedule>> for Pace {
    fn from(schedule: Option<Schedule>) -> Self {
        schedule.map_or(Self::Closed, |Schedule { rate_per_s, arrivals }| Self::Open {
            rate_per_s,
            arrivals,
        })
    }
}

/// The phases of a slice. Load runs through all three, and then drains; only the window counts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Phases {
    pub ramp: Duration,
    pub window: Duration,
    pub tail: Duration,
    /// Closed loop: ramp and window also last whole sweeps (a sweep is one reply for each request
    /// in flight), the window at least this many. With 0 the clock alone rules, which keeps
    /// several generators in step.
    pub sweeps: u64,
    /// A phase that is this far past its length ends at the next reply, even in mid-sweep.
    pub most_overtime: Option<Duration>,
    /// Requests of the window that take longer are counted as late.
    pub latency_target: Option<Duration>,
}

impl Phases {
    pub(super) fn late_after_ns(&self) -> u64 {
        self.latency_target.map_or(u64::MAX, super::clock::nanos)
    }
}
