//! Edge-triggered epoll: a socket is reported once for each arrival.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `epoll_wait`: 3 with one connection.
//!   The textbook form, at the end of this file, reads until `EAGAIN`, which is a second `recv`: 4.
//! - **Cost:** as level-triggered, without the kernel's second look.
//! - **Pitfall:** whatever is left unread is never reported again.

use nix::sys::epoll::EpollFlags;

use super::epoll::{Epoll, Mode};
use super::selector::{Event, Interest, Trigger, Unread};
use crate::echo::{Drained, Next};
use crate::info::Info;

/// Edge-triggered epoll, reading until a short read.
pub type EpollEdge = Epoll<Edge>;

/// Reported once for each arrival.
pub struct Edge;

impl Mode for Edge {
    const INFO: Info = Info {
        calls_per_echo: Some(3),
        stalls_at_passed_descriptor: true,
        ..Info::new("epoll-edge", "edge-triggered epoll; a short read counts as drained")
    };

    /// `EPOLLRDHUP` tells of the stream's end and `EPOLLPRI` of urgent data, which `drained` needs.
    const FLAGS: EpollFlags =
        EpollFlags::EPOLLET.union(EpollFlags::EPOLLRDHUP).union(EpollFlags::EPOLLPRI);
}

impl Trigger for Edge {
    /// Stopping early would hang the connection. A read that does not fill the buffer shows that
    /// nothing is left, unless it stopped before the stream's end or before urgent data.
    ///
    /// The shortcut has a limit. On a Unix socket, a read also stops after a passed descriptor,
    /// and no flag tells of that: the bytes behind it wait until the peer next sends or closes.
    fn drained(event: Event) -> Drained {
        if event.may_stop_short { Drained::AtWouldBlock } else { Drained::AtShortRead }
    }

    /// At most once, when output first finds no room. An edge that nobody waits for is reported
    /// only once, so watching for both directions from then on does no harm.
    fn rearm(armed: Interest, next: Next) -> Option<Interest> {
        (next == Next::Write && armed != Interest::Both).then_some(Interest::Both)
    }

    /// Its edge has passed, so the loop keeps a list.
    fn unread_input() -> Unread {
        Unread::LoopMustReturn
    }
}

/// Edge-triggered epoll, reading until `EAGAIN`.
pub type EpollEdgeDrain = Epoll<EdgeDrain>;

/// As [`Edge`], in the textbook form, which takes no shortcut.
pub struct EdgeDrain;

impl Mode for EdgeDrain {
    const INFO: Info = Info {
        calls_per_echo: Some(4),
        ..Info::new("epoll-edge-drain", "edge-triggered epoll, reading until EAGAIN")
    };

    const FLAGS: EpollFlags = EpollFlags::EPOLLET;
}

impl Trigger for EdgeDrain {
    /// Right for every kind of descriptor, at the price of a `recv` that fails.
    fn drained(_: Event) -> Drained {
        Drained::AtWouldBlock
    }

    fn rearm(armed: Interest, next: Next) -> Option<Interest> {
        Edge::rearm(armed, next)
    }

    fn unread_input() -> Unread {
        Edge::unread_input()
    }
}
