//! What a backend says of itself.

use serde::{Deserialize, Serialize};

/// How a loop learns that a socket is ready. Reports price a call by comparing loops that agree in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Notification {
    /// Each wait visits every watched socket.
    Scan,
    /// The kernel keeps a list, and a socket is on it for as long as it is ready and armed.
    Level,
    /// The kernel keeps a list, and a socket is put on it once for each arrival.
    Edge,
}

/// A backend's description of itself.
#[derive(Clone, Copy, Debug)]
pub struct Info {
    /// The name that users type: lower case, with hyphens.
    pub name: &'static str,
    /// One line for lists.
    pub summary: &'static str,
    /// Whether it counts every syscall it makes. A library may make calls that cannot be seen.
    pub counts_syscalls: bool,
    /// The memory that each of its loops takes from the start, whatever the load.
    pub resident_buffer_bytes: u64,
    /// The syscalls that it counts for one small echo on a single connection.
    pub calls_per_echo: Option<u8>,
    /// Whether each connection takes a thread.
    pub thread_per_connection: bool,
    /// Whether it supports `Topology::Exclusive`.
    pub exclusive_listener: bool,
    /// Whether it supports `Topology::SharedSet`.
    pub shared_set: bool,
    /// Whether it serves `Service::slow`.
    pub slow_requests: bool,
    /// Whether it does the work of `Options::work`, by calling `Requests::received`.
    pub request_work: bool,
    /// Whether bytes behind urgent data wait until the peer next sends or closes.
    pub stalls_at_urgent_data: bool,
    /// The same, for bytes behind a descriptor passed over a Unix socket.
    pub stalls_at_passed_descriptor: bool,
    /// Whether the mechanism, as libc offers it, stops at `FD_SETSIZE`. Figures mark the place.
    pub classically_limited: bool,
    /// For a loop straight on `select`, `poll` or epoll.
    pub notification: Option<Notification>,
}

impl Info {
    /// A backend that claims none of the optional abilities.
    pub const fn new(name: &'static str, summary: &'static str) -> Self {
        Self {
            name,
            summary,
            counts_syscalls: false,
            resident_buffer_bytes: 0,
            calls_per_echo: None,
            thread_per_connection: false,
            exclusive_listener: false,
            shared_set: false,
            slow_requests: false,
            request_work: false,
            stalls_at_urgent_data: false,
            stalls_at_passed_descriptor: false,
            classically_limited: false,
            notification: None,
        }
    }
}
