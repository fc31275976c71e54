//! What a readiness mechanism gives the loop: a set of descriptors, and the rule for using it.

use std::io;
use std::ops::BitOr;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use crate::counters::Counters;
use crate::echo::{Drained, Next};
use crate::info::Info;

/// A way to learn which of many descriptors are ready. Events may be spurious.
pub trait Selector {
    /// When it reports a descriptor: `Level`, `Edge`, `EdgeDrain` or `Oneshot`.
    type Trigger: Trigger
    where
        Self: Sized;

    /// Describes the backend that this selector makes.
    fn info() -> Info
    where
        Self: Sized;

    /// An empty set, which counts its own syscalls in `counters`.
    fn new(counters: &Counters) -> io::Result<Self>
    where
        Self: Sized;

    /// Starts watching.
    ///
    /// # Safety
    /// The set keeps the descriptor's number beyond the borrow. So `fd` must stay open until it
    /// is passed to [`remove`](Self::remove) or [`closing`](Self::closing), or the set is dropped.
    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()>;

    /// Changes the interest, or renews it after a one-shot event.
    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()>;

    /// Stops watching.
    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()>;

    /// Appends what is ready. An interrupted wait appends nothing and is no error.
    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()>;

    /// Forgets a descriptor that is about to be closed and has no duplicate.
    fn closing(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.remove(fd)
    }
}

/// What a loop must do, given when its selector reports a descriptor. The three `epoll_*.rs`
/// files each answer these questions.
pub trait Trigger {
    /// When may the reading that follows this event stop?
    fn drained(event: Event) -> Drained;

    /// After a turn, must the selector be told anything? `armed` is what it was told last.
    fn rearm(armed: Interest, next: Next) -> Option<Interest>;

    /// Who remembers input that a turn left unread?
    fn unread_input() -> Unread;
}

/// What becomes of input that a turn left unread, so that other connections get their turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    /// The next wait reports it.
    ReportedAgain,
    /// No wait will report it: the loop has to come back by itself.
    LoopMustReturn,
}

/// What to watch a descriptor for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Input, or its end.
    Read,
    /// Room for output.
    Write,
    /// Either.
    Both,
    /// As `Read`, on a listener that other loops watch too, of which not all need wake. Asked
    /// only of `add`, and only with [`Info::exclusive_listener`].
    ReadExclusive,
}

impl Interest {
    /// The one thing that a connection waits for after its turn.
    pub fn awaited(next: Next) -> Self {
        if next == Next::Write { Self::Write } else { Self::Read }
    }

    /// This interest in a mechanism's own flags.
    pub fn flags<F: BitOr<Output = F>>(self, read: F, write: F) -> F {
        match self {
            Self::Read | Self::ReadExclusive => read,
            Self::Write => write,
            Self::Both => read | write,
        }
    }
}

/// A ready descriptor. One with an error is both readable and writable: the next call reports it.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// Which one.
    pub fd: RawFd,
    /// `recv` would not block.
    pub readable: bool,
    /// `send` would not block.
    pub writable: bool,
    /// The input holds its end, or urgent data, and a read stops short of either. Only a selector
    /// whose trigger is `Edge` has to tell.
    pub may_stop_short: bool,
}
