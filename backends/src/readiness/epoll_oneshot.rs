//! `EPOLLONESHOT`: a socket is reported once, and then disabled until it is re-armed.
//!
//! - **Calls per echo:** `recv`, `send`, `epoll_ctl` and a share of one `epoll_wait`: 4 with one
//!   connection.
//! - **Cost:** the re-arm is never shared. It buys nothing in one thread; with several threads on
//!   one set (`shared_set.rs`) it is what gives a connection a single owner.
//! - **Pitfall:** an event disables the whole descriptor, so any path that forgets to re-arm
//!   leaves the connection hanging.

use nix::sys::epoll::EpollFlags;

use super::epoll::{Epoll, Mode};
use super::selector::{Event, Interest, Trigger, Unread};
use crate::echo::{Drained, Next};
use crate::info::Info;

/// One-shot epoll.
pub type EpollOneshot = Epoll<Oneshot>;

/// Reported once, and then not until it is re-armed.
pub struct Oneshot;

impl Mode for Oneshot {
    const INFO: Info = Info {
        calls_per_echo: Some(4),
        ..Info::new("epoll-oneshot", "epoll with EPOLLONESHOT, re-armed after each event")
    };

    /// Without `EPOLLET`, so an armed socket is level-triggered.
    const FLAGS: EpollFlags = EpollFlags::EPOLLONESHOT;
}

impl Trigger for Oneshot {
    /// Stopping early is safe, since the re-arm finds whatever is left.
    fn drained(_: Event) -> Drained {
        Drained::AtShortRead
    }

    /// After every event, even for the same interest as before.
    fn rearm(_armed: Interest, next: Next) -> Option<Interest> {
        Some(Interest::awaited(next))
    }

    /// Re-arming makes the kernel look at the socket, and report it if it is ready.
    fn unread_input() -> Unread {
        Unread::ReportedAgain
    }
}
