//! Backends that ask which sockets are ready, and then read and write them: reactors.
//!
//! They share one loop, in `event_loop.rs`. Each mechanism is a [`Selector`] in a file of its own.

mod backend;
mod epoll;
mod epoll_edge;
mod epoll_level;
mod epoll_oneshot;
mod event_loop;
mod mio;
mod poll;
mod polling;
mod select;
pub(crate) mod selector;
mod shared_set;
mod wait;

pub use self::mio::Mio;
pub use self::polling::Polling;
pub use crate::echo::{Drained, Next};
pub use backend::Readiness;
pub use epoll_edge::{Edge, EdgeDrain, EpollEdge, EpollEdgeDrain};
pub use epoll_level::{EpollLevel, Level};
pub use epoll_oneshot::{EpollOneshot, Oneshot};
pub use poll::Poll;
pub use select::Select;
pub use selector::{Event, Interest, Selector, Trigger, Unread};
