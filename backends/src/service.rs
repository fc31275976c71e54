//! What a backend is given to serve, and how its threads stop together.

use std::sync::Arc;
use std::{io, thread};

use nix::sys::eventfd::EventFd;

use crate::counters::Counters;
use crate::listener::Listener;
use crate::options::Options;
use crate::slow::SlowListener;

/// What `Backend::serve` is given.
pub struct Service {
    /// Where the clients arrive.
    pub listener: Listener,
    /// Becomes readable, and stays so, when the server should stop. Watch it; never read it.
    pub stop: Arc<EventFd>,
    /// Where to count calls and bytes.
    pub counters: Counters,
    /// The second listener, if this worker serves slow requests.
    pub slow: Option<SlowListener>,
    /// They ask nothing of a backend beyond what its `Info` claims.
    pub options: Options,
}

/// Ends all workers when one ends, even by a panic, so that none serves on short-handed.
pub struct StopOnDrop<'a>(pub &'a EventFd);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.write(1);
    }
}

pub fn joined(outcome: thread::Result<io::Result<()>>) -> io::Result<()> {
    outcome.unwrap_or_else(|_| Err(io::Error::other("a worker panicked")))
}
