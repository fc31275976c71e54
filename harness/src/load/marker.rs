//! Counts the replies that are waiting for the generator, without looking at any socket.
//!
//! epoll reports in order of arrival. So whatever comes out between the placing of a marker in
//! its queue and the marker's own event was already waiting.

use std::cell::Cell;

use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct Marker {
    pub event: EventFd,
    pub is_queued: Cell<bool>,
}

impl Marker {
    pub fn new() -> nix::Result<Self> {
        Ok(Self { event: EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?, is_queued: false.into() })
    }

    pub fn place(&self) {
        self.is_queued.set(self.event.write(1).is_ok());
    }
}
