//! The settings that vary apart from the backend, and which combinations make sense.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::info::Info;

/// Declares an enum with a default, which is written in kebab case.
macro_rules! choice {
    ($declaration:item) => {
        #[derive(
            Clone,
            Copy,
            Debug,
            Default,
            PartialEq,
            Eq,
            Display,
            EnumString,
            VariantNames,
            Serialize,
            Deserialize,
        )]
        #[strum(serialize_all = "kebab-case")]
        #[serde(rename_all = "kebab-case")]
        $declaration
    };
}

choice! {
    /// How a server spreads its work over threads.
    pub enum Topology {
        /// One loop, however many cores there are.
        #[default]
        Single,
        /// A loop and a `SO_REUSEPORT` listener per worker; the kernel deals out connections.
        Reuseport,
        /// A loop per worker on one listener; a new connection wakes them all.
        SharedListener,
        /// As `SharedListener`, with `EPOLLEXCLUSIVE`, so that it need not wake them all.
        Exclusive,
        /// All workers wait on one epoll set, and any of them may serve any connection.
        SharedSet,
    }
}

choice! {
    /// Where a loop does the work of a slow request.
    pub enum SlowPolicy {
        /// At once, on the thread that read it.
        #[default]
        Inline,
        /// Half a millisecond at a time, between turns.
        Chunks,
        /// On one of four pool threads, which wakes the loop through an eventfd.
        Pool,
    }
}

choice! {
    /// What a slow request spends its time on.
    pub enum Work {
        /// Computing.
        #[default]
        Cpu,
        /// Sleeping in the kernel, as a disk read or a DNS look-up does.
        Blocking,
    }
}

/// The price of each request on a server's second listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlowRequests {
    /// CPU time or blocking time per request.
    pub cost: Duration,
    /// Which of the two it is.
    pub work: Work,
    /// Where it is spent.
    pub policy: SlowPolicy,
}

/// The CPU work that each request on a server's main listener takes, before its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestWork {
    /// CPU time per request.
    pub cost: Duration,
    /// The size of a request. A stream has no boundaries, so this is how requests are counted.
    pub request_bytes: NonZeroU32,
}

/// How to run a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// How work is spread over the workers.
    pub topology: Topology,
    /// Threads, for any topology but [`Topology::Single`].
    pub workers: usize,
    /// Opens a second listener whose requests are slow.
    pub slow: Option<SlowRequests>,
    /// Gives every request some work.
    pub work: Option<RequestWork>,
}

impl Default for Options {
    fn default() -> Self {
        Self { topology: Topology::Single, workers: 1, slow: None, work: None }
    }
}

impl Options {
    /// Says why these options make no sense for a backend, if they do not.
    pub fn check(&self, info: &Info, unix_socket: bool) -> Result<(), String> {
        let refusal = match (self.topology, self.slow.map(|slow| (slow.policy, slow.work))) {
            _ if self.workers == 0 => "needs at least one worker",
            _ if self.work.is_some() && !info.request_work => "cannot add work to its requests",
            (topology, _) if info.thread_per_connection && topology != Topology::Single => {
                "has no loops to arrange: its threads already use every core it is given"
            }
            (Topology::Reuseport, _) if unix_socket => "cannot use SO_REUSEPORT on a Unix socket",
            (Topology::Exclusive, _) if !info.exclusive_listener => {
                "cannot set EPOLLEXCLUSIVE, which needs direct use of epoll without EPOLLONESHOT"
            }
            (Topology::SharedSet, _) if !info.shared_set => {
                "cannot share one set: nothing would keep two threads off one connection"
            }
            (_, Some(_)) if !info.slow_requests => "does not serve slow requests",
            (_, Some((SlowPolicy::Chunks | SlowPolicy::Pool, _))) if info.thread_per_connection => {
                "has no loop to protect: a slow request holds up only its own thread"
            }
            (_, Some((SlowPolicy::Chunks, Work::Blocking))) => {
                "cannot cut a blocking call into chunks"
            }
            _ => return Ok(()),
        };
        Err(format!("{} {refusal}", info.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_refused_for_a_backend_that_would_skip_it() {
        let work = RequestWork { cost: Duration::from_micros(20), request_bytes: NonZeroU32::MIN };
        let (options, plain) =
            (Options { work: Some(work), ..Options::default() }, Info::new("plain", ""));
        assert_eq!(
            options.check(&plain, false).unwrap_err(),
            "plain cannot add work to its requests"
        );
        assert_eq!(options.check(&Info { request_work: true, ..plain }, false), Ok(()));
    }
}
