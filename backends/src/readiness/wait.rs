//! Two details that every call of `select`, `poll` or `epoll_wait` has to get right.

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::PollTimeout;

/// Rounded up: a timeout cut down to zero would spin.
pub fn whole_milliseconds(timeout: Option<Duration>) -> PollTimeout {
    timeout.map_or(PollTimeout::NONE, |timeout| {
        timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(PollTimeout::MAX)
    })
}

/// A stop and continue interrupts a wait even in a process with no signal handler.
pub fn none_if_interrupted<N: Default>(ready: nix::Result<N>) -> io::Result<N> {
    match ready {
        Err(Errno::EINTR) => Ok(N::default()),
        ready => Ok(ready?),
    }
}
