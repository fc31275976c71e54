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
mod backend;
mod buffer;
mod compute;
mod connection;
mod constants;
mod counters;
mod echo;
mod info;
mod libuv;
mod limits;
mod listener;
mod options;
pub mod readiness;
mod server;
mod service;
mod slow;
mod table;
mod threads;
mod tokio;
mod uring;

pub use address::Address;
pub use backend::Backend;
pub use constants::{
    ACCEPT_PAUSE, BACKLOG, BATCH, BUFFER_BYTES, CONGESTION_CONTROL, READS_PER_TURN,
};
pub use counters::{Count, Counters, Counts, Tally};
pub use echo::Requests;
pub use info::{Info, Notification};
pub use limits::{most_threads, start_thread};
pub use listener::{Accepted, Listener};
pub use options::{Options, RequestWork, SlowPolicy, SlowRequests, Topology, Work};
pub use server::Server;
pub use service::Service;
pub use slow::{SlowLane, SlowListener};
pub use uring::IoUring;

use readiness::{
    EpollEdge, EpollEdgeDrain, EpollLevel, EpollOneshot, Mio, Poll, Polling, Readiness, Select,
};

/// Every built-in backend. A backend's position picks its colour and marker, so add at the end.
pub const REGISTRY: &[&dyn Backend] = &[
    &threads::Threads,
    &Readiness::<Select>::BACKEND,
    &Readiness::<Poll>::BACKEND,
    BASELINE,
    &Readiness::<EpollEdge>::BACKEND,
    &Readiness::<EpollOneshot>::WITH_SHARED_SET,
    &Readiness::<EpollEdgeDrain>::BACKEND,
    &Readiness::<Polling>::BACKEND,
    &IoUring::DEFAULT,
    &Readiness::<Mio>::BACKEND,
    &tokio::Tokio,
    &libuv::Libuv,
];

/// The backend that the others are compared with by default.
pub const BASELINE: &dyn Backend = &Readiness::<EpollLevel>::BACKEND;
