//! Level-triggered epoll: a socket is reported for as long as it is ready.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `epoll_wait`: 3 with one connection.
//! - **Cost:** grows with the ready sockets, not the watched ones. The kernel looks at each
//!   reported socket once more at the next wait, to see if it is still ready.
//! - **Pitfall:** a socket nearly always has room, so a standing `EPOLLOUT` spins. The loop asks
//!   for it only while output is owed.

use nix::sys::epoll::EpollFlags;

use super::Trigger;
use super::epoll::{Epoll, Mode};

/// Level-triggered epoll.
pub type EpollLevel = Epoll<Level>;

pub struct Level;

impl Mode for Level {
    const NAME: &str = "epoll-level";
    const SUMMARY: &str = "level-triggered epoll";
    const TRIGGER: Trigger = Trigger::Level;
    const FLAGS: EpollFlags = EpollFlags::empty();
}
