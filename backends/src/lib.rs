//! Echo servers (RFC 862) that differ only in how they wait for sockets.
//!
//! ```
//! use std::io::{Read, Write};
//! use muxbench_backends::{BASELINE, Options, Server};
//!
//! let server = Server::start(BASELINE, &"127.0.0.1:0".parse()?, Options::default())?;
//! let mut client = std::net::TcpStream::connect(server.address().to_string())?;
//! client.write_all(b"hello")?;
//! let mut reply = [0; 5];
//! client.read_exact(&mut reply)?;
//! assert_eq!(&reply, b"hello");
//! server.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To add a backend, implement [`Backend`], or only [`readiness::Selector`] if the mechanism
//! reports readiness.

mod address;
mod connection;
mod counters;
mod echo;
mod libuv;
mod listener;
mod options;
pub mod readiness;
mod server;
mod slow;
mod threads;
mod tokio;
mod uring;

use std::io;
use std::time::Duration;

pub use address::Address;
pub use counters::{Count, Counters, Counts, Tally};
pub use listener::{Accepted, Listener};
pub use options::{Options, SlowPolicy, SlowRequests, Topology, Work};
pub use server::{Server, Service};
pub use slow::{SlowLane, SlowListener};
pub use threads::most_threads;
pub use uring::IoUring;

use readiness::{EpollEdge, EpollLevel, EpollOneshot, Mio, Poll, Polling, Readiness, Select};

/// Every built-in backend. A backend's position picks its colour and marker, so add at the end.
pub const REGISTRY: &[&dyn Backend] = &[
    &threads::Threads,
    &Readiness::<Select>::BACKEND,
    &Readiness::<Poll>::BACKEND,
    BASELINE,
    &Readiness::<EpollEdge<false>>::BACKEND,
    &Readiness::<EpollOneshot>::BACKEND,
    &Readiness::<EpollEdge<true>>::BACKEND,
    &Readiness::<Polling>::BACKEND,
    &IoUring::DEFAULT,
    &Readiness::<Mio>::BACKEND,
    &tokio::Tokio,
    &libuv::Libuv,
];

/// The backend that the others are compared with by default.
pub const BASELINE: &dyn Backend = &Readiness::<EpollLevel>::BACKEND;

// Shared by all backends, so that only the mechanism differs.

/// The most bytes taken by one read.
pub const BUFFER_BYTES: usize = 64 * 1024;
/// The most events fetched, or connections accepted, in one turn of a loop.
pub const BATCH: usize = 512;
/// The reads one connection gets before its neighbours have their turn.
pub const READS_PER_TURN: usize = 4;
/// The accept queue's length; the kernel caps it at `net.core.somaxconn`.
pub const BACKLOG: i32 = 4096;
/// How long accepting rests when the process has no descriptor or thread to spare.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// One way of serving the echo protocol.
pub trait Backend: Sync {
    /// What this backend is and can do.
    fn info(&self) -> Info;

    /// Whether it runs on this host: the version of a library it loads, or why it cannot run.
    fn probe(&self) -> Result<Option<String>, String> {
        Ok(None)
    }

    /// Echoes on the service's listener until its stop descriptor is readable.
    fn serve(&self, service: Service) -> io::Result<()>;

    /// The bare mechanism, if it reports readiness, for benchmarks of single calls.
    fn selector(&self) -> Option<io::Result<Box<dyn readiness::Selector>>> {
        None
    }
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
    /// Whether each connection takes a thread.
    pub thread_per_connection: bool,
    /// Whether it supports [`Topology::Exclusive`].
    pub exclusive_listener: bool,
    /// Whether it supports [`Topology::SharedSet`].
    pub shared_set: bool,
    /// Whether it serves [`Service::slow`].
    pub slow_requests: bool,
    /// Whether the mechanism, as libc offers it, stops at `FD_SETSIZE`. Figures mark the place.
    pub classically_limited: bool,
}

impl Info {
    /// A backend that claims none of the optional abilities.
    pub const fn new(name: &'static str, summary: &'static str) -> Self {
        Self {
            name,
            summary,
            counts_syscalls: false,
            thread_per_connection: false,
            exclusive_listener: false,
            shared_set: false,
            slow_requests: false,
            classically_limited: false,
        }
    }
}
