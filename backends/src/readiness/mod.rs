//! Backends that ask which sockets are ready, and then read and write them: reactors.
//!
//! They share one loop, in `event_loop.rs`. Each mechanism is a [`Selector`] in a file of its own.

mod epoll;
mod epoll_edge;
mod epoll_level;
mod epoll_oneshot;
mod event_loop;
mod mio;
mod poll;
mod polling;
mod select;
mod shared_set;

use std::io;
use std::marker::PhantomData;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::PollTimeout;

pub use self::mio::Mio;
pub use self::polling::Polling;
pub use epoll_edge::EpollEdge;
pub use epoll_level::EpollLevel;
pub use epoll_oneshot::EpollOneshot;
pub use poll::Poll;
pub use select::Select;

use crate::{Backend, Counters, Info, Service, Topology};

/// A way to learn which of many descriptors are ready.
///
/// A descriptor is added once, and is passed to [`remove`](Self::remove) or
/// [`closing`](Self::closing) before it is closed, unless the selector is dropped first.
/// Events may be spurious.
pub trait Selector {
    /// Describes the backend that this selector makes.
    fn info() -> Info
    where
        Self: Sized;

    /// An empty set, which counts its own syscalls in `counters`.
    fn new(counters: &Counters) -> io::Result<Self>
    where
        Self: Sized;

    /// When it reports a descriptor.
    fn trigger(&self) -> Trigger;

    /// Starts watching.
    fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()>;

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

    /// Watches a listener that other loops watch too, if [`Info::exclusive_listener`].
    fn add_exclusive(&mut self, _listener: BorrowedFd) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Serves with several threads on one set, if [`Info::shared_set`].
    fn serve_shared(_service: Service) -> io::Result<()>
    where
        Self: Sized,
    {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// When a selector reports a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// At every wait, for as long as it is ready.
    Level,
    /// Once for each arrival.
    Edge,
    /// As `Edge`, and the reader must go on until `EAGAIN`.
    EdgeUntilWouldBlock,
    /// Once, and then not until it is re-armed.
    Oneshot,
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
}

impl Interest {
    /// This interest in a mechanism's own flags.
    pub fn flags<F: std::ops::BitOr<Output = F>>(self, read: F, write: F) -> F {
        match self {
            Self::Read => read,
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
    /// The peer will send no more. Only edge-triggered selectors have to tell.
    pub peer_finished: bool,
}

/// The backend made of the common loop and the selector `S`.
pub struct Readiness<S>(PhantomData<fn() -> S>);

impl<S> Readiness<S> {
    /// The value to register.
    pub const BACKEND: Self = Self(PhantomData);
}

impl<S: Selector + 'static> Backend for Readiness<S> {
    fn info(&self) -> Info {
        Info { slow_requests: true, ..S::info() }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        match service.options.topology {
            Topology::SharedSet => S::serve_shared(service),
            _ => event_loop::serve::<S>(service),
        }
    }

    fn selector(&self) -> Option<io::Result<Box<dyn Selector>>> {
        Some(S::new(&Counters::default()).map(|selector| Box::new(selector) as _))
    }
}

/// Rounded up: a timeout cut down to zero would spin.
fn whole_milliseconds(timeout: Option<Duration>) -> PollTimeout {
    timeout.map_or(PollTimeout::NONE, |timeout| {
        timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(PollTimeout::MAX)
    })
}

/// A stop and continue interrupts a wait even in a process with no signal handler.
fn none_if_interrupted<N: Default>(ready: nix::Result<N>) -> io::Result<N> {
    match ready {
        Err(Errno::EINTR) => Ok(N::default()),
        ready => Ok(ready?),
    }
}

/// The entry for `fd` in a table that grows on demand. The kernel keeps descriptors dense.
pub(crate) fn slot<T: Default>(table: &mut Vec<T>, fd: RawFd) -> &mut T {
    let index = fd as usize;
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
