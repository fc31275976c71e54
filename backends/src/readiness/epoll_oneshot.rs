//! `EPOLLONESHOT`: a socket is reported once, and then disabled until it is re-armed.
//!
//! - **Calls per echo:** `recv`, `send`, `epoll_ctl` and a share of one `epoll_wait`: 4 with one
//!   connection.
//! - **Cost:** the re-arm is never shared. It buys nothing in one thread; with several threads on
//!   one set (`shared_set.rs`) it is what gives a connection a single owner.
//! - **Pitfall:** an event disables the whole descriptor, so any path that forgets to re-arm
//!   leaves the connection hanging.

use nix::sys::epoll::EpollFlags;

use super::Trigger;
use super::epoll::{Epoll, Mode};

/// One-shot epoll.
pub type EpollOneshot = Epoll<Oneshot>;

pub struct Oneshot;

impl Mode for Oneshot {
    const NAME: &str = "epoll-oneshot";
    const SUMMARY: &str = "epoll with EPOLLONESHOT, re-armed after each event";
    const TRIGGER: Trigger = Trigger::Oneshot;
    const FLAGS: EpollFlags = EpollFlags::EPOLLONESHOT;
}
