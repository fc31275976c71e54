//! Ends the generator's waiting at a deadline that nearly always moves on before it comes.
//!
//! A timeout on `epoll_wait` would start and cancel a kernel timer at every sleep, which is 4% of
//! an echo on one connection. This timer is set again only after it has rung, which may be early.

use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

pub struct Alarm {
    pub timer: TimerFd,
    /// When it will ring. Absent once it has.
    pub rings_ns: Option<u64>,
}

impl Alarm {
    pub fn new() -> nix::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        Ok(Self { timer, rings_ns: None })
    }

    #[inline]
    pub fn ring_by(&mut self, deadline_ns: u64, now_ns: u64) -> nix::Result<()> {
        if self.rings_ns.is_some_and(|rings_ns| rings_ns <= deadline_ns) {
            return Ok(());
        }
        self.rings_ns = Some(deadline_ns);
        // Zero would disarm it.
        let left = Duration::from_nanos(deadline_ns.saturating_sub(now_ns).max(1));
        self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())
    }
}
