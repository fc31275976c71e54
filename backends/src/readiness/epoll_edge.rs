//! Edge-triggered epoll: a socket is reported once for each arrival.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `epoll_wait`: 3 with one connection.
//!   The textbook form reads until `EAGAIN`, which is a second `recv`: 4.
//! - **Cost:** as level-triggered, without the kernel's second look.
//! - **Pitfall:** whatever is left unread is never reported again. That includes a FIN that came
//!   with the data, hence `EPOLLRDHUP`, and input left for fairness, hence the loop's own queue.

use nix::sys::epoll::EpollFlags;

use super::Trigger;
use super::epoll::{Epoll, Mode};

/// Edge-triggered epoll. With `DRAIN` it reads until `EAGAIN`; without, until a short read.
pub type EpollEdge<const DRAIN: bool> = Epoll<Edge<DRAIN>>;

pub struct Edge<const DRAIN: bool>;

const FLAGS: EpollFlags = EpollFlags::EPOLLET.union(EpollFlags::EPOLLRDHUP);

impl Mode for Edge<false> {
    const NAME: &str = "epoll-edge";
    const SUMMARY: &str = "edge-triggered epoll; a short read counts as drained";
    const TRIGGER: Trigger = Trigger::Edge;
    const FLAGS: EpollFlags = FLAGS;
}

impl Mode for Edge<true> {
    const NAME: &str = "epoll-edge-drain";
    const SUMMARY: &str = "edge-triggered epoll, reading until EAGAIN";
    const TRIGGER: Trigger = Trigger::EdgeUntilWouldBlock;
    const FLAGS: EpollFlags = FLAGS;
}
