//! Level-triggered epoll: a socket is reported for as long as it is ready.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `epoll_wait`: 3 with one connection.
//! - **Cost:** grows with the ready sockets, not the watched ones. The kernel looks at each
//!   reported socket once more at the next wait, to see if it is still ready.
//! - **Pitfall:** a socket nearly always has room, so a standing `EPOLLOUT` spins.

use nix::sys::epoll::EpollFlags;

use super::epoll::{Epoll, Mode};
use super::selector::{Event, Interest, Trigger, Unread};
use crate::echo::{Drained, Next};
use crate::info::Info;

/// Level-triggered epoll.
pub type EpollLevel = Epoll<Level>;

/// Reported at every wait, for as long as it is ready. `select` and `poll` work this way too.
pub struct Level;

impl Mode for Level {
    const INFO: Info =
        Info { calls_per_echo: Some(3), ..Info::new("epoll-level", "level-triggered epoll") };

    /// This is epoll's default.
    const FLAGS: EpollFlags = EpollFlags::empty();
}

impl Trigger for Level {
    /// Stopping early is safe, since whatever is left will be reported.
    fn drained(_: Event) -> Drained {
        Drained::AtShortRead
    }

    /// Only when the connection turns from reading to writing, or back. It must not watch for
    /// both: whichever it has no use for would wake the loop at every wait.
    fn rearm(armed: Interest, next: Next) -> Option<Interest> {
        let awaited = Interest::awaited(next);
        (awaited != armed).then_some(awaited)
    }

    /// The socket is still ready, so the kernel reports it.
    fn unread_input() -> Unread {
        Unread::ReportedAgain
    }
}
