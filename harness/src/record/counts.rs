//! Raw counts. They add up, and nothing in them is a ratio.

use derive_more::{Add, AddAssign, Sub, Sum};
use serde::{Deserialize, Serialize};

/// One contender's turn. In a ring, an echo is one hand-off and the server is the whole ring.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sum, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    /// In the steady window. In open loop: those due in it, and answered.
    pub echoes: i64,
    pub window_ns: i64,
    /// How many more replies were waiting to be read when the window closed than when it opened.
    pub backlog_growth: i64,
    /// The part of the window that a generator took of a core that it shares with the server.
    pub generator_ns: i64,
    /// Time beyond the window that its echoes took: a growing queue's, or deferred work's.
    pub overrun_ns: i64,
    /// With ramp and drain, like the CPU time.
    pub all_echoes: i64,
    /// The server's cost: see `Shape::accounts_by_core`.
    pub server_cpu_ns: i64,
}

/// Sums over a launch's slices.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sum, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub elapsed_ns: i64,
    /// Open-loop requests scheduled in the windows.
    pub offered: i64,
    pub unanswered: i64,
    /// Of the echoes in the windows.
    pub latency_ns: i64,
    /// By the server processes' own clocks.
    pub server: Usage,
    /// The part of the server's cost that came after its slices, as from a timer.
    pub deferred_ns: i64,
    /// Without the time spent spinning on nothing.
    pub client_cpu_ns: i64,
    pub calls: Calls,
    pub tcp_segments: i64,
    /// By the wire's generator.
    pub retransmissions: i64,
    /// Interrupts and kernel threads: busy time that was on no process's clock.
    pub outside_ns: i64,
    /// What other programs and the hypervisor took of the measured cores.
    pub foreign_ns: i64,
    /// The same from the kernel's samples of user time, which also sees into other containers.
    pub foreign_user_ns: i64,
    /// Spent in slices that were disturbed, and so taken again.
    pub retaken_ns: i64,
    /// A ring's calls made by one task to itself, with no switch.
    pub solo_hand_offs: i64,
    pub solo_ns: i64,
}

#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sub, Sum, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu_ns: i64,
    /// Sampled by the kernel's tick, so good only over seconds.
    pub user_ns: i64,
    pub voluntary_switches: i64,
    pub involuntary_switches: i64,
}

impl Usage {
    pub fn switches(&self) -> i64 {
        self.voluntary_switches + self.involuntary_switches
    }
}

/// A backend's own counts.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sub, Sum, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    pub wait: i64,
    pub recv: i64,
    pub send: i64,
    pub control: i64,
    pub accept: i64,
    pub close: i64,
    pub events: i64,
    pub bytes: i64,
    pub empty_accepts: i64,
}

impl Calls {
    pub fn syscalls(&self) -> i64 {
        self.wait + self.recv + self.send + self.control + self.accept + self.close
    }
}
