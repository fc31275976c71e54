//! The ring itself: operations go in, one syscall runs them all, completions come out.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;

use io_uring::{cqueue, squeue};
use strum::FromRepr;

use crate::{Count, Tally};

/// What a completion is about. It travels with the descriptor in `user_data`.
#[derive(Clone, Copy, Debug, FromRepr)]
#[repr(u32)]
pub enum Operation {
    Accept,
    AcceptPause,
    Recv,
    Send,
    /// A cancel or a no-op, whose own result says nothing.
    Ignored,
    Slow,
    Stop,
}

impl Operation {
    pub fn tag(self, fd: RawFd) -> u64 {
        (self as u64) << 32 | u64::from(fd as u32)
    }

    pub fn of(completion: &cqueue::Entry) -> (Self, RawFd) {
        let tag = completion.user_data();
        (Self::from_repr((tag >> 32) as u32).expect("every entry is tagged"), tag as RawFd)
    }
}

pub struct Queue {
    pub ring: io_uring::IoUring,
    /// Operations for which the submission ring had no room.
    overflow: VecDeque<squeue::Entry>,
}

impl Queue {
    pub fn new(completions: u32) -> io::Result<Self> {
        let ring = io_uring::IoUring::builder()
            // Together these make the kernel do a socket's work when we ask for completions,
            // in a batch, instead of interrupting this thread at each arrival.
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(completions)
            .build(completions / 4)?;
        Ok(Self { ring, overflow: VecDeque::new() })
    }

    /// # Safety
    /// Memory that `entry` names must stay valid until it completes or the queue is dropped.
    pub unsafe fn push(&mut self, operation: Operation, fd: RawFd, entry: squeue::Entry) {
        let entry = entry.user_data(operation.tag(fd));
        // SAFETY: the caller's promise.
        if !self.overflow.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.overflow.push_back(entry);
        }
    }

    /// Submits what is queued, waits for a completion, and appends all that there are.
    pub fn enter(&mut self, completions: &mut Vec<cqueue::Entry>, tally: &Tally) -> io::Result<()> {
        tally.add(Count::Wait, 1);
        match self.ring.submit_and_wait(usize::from(self.overflow.is_empty())) {
            // EBUSY: completions have overflowed. The kernel keeps them until there is room.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::EBUSY)) => {}
            outcome => drop(outcome?),
        }
        completions.extend(self.ring.completion());
        tally.add(Count::Events, completions.len() as u64);
        let mut submission = self.ring.submission();
        // SAFETY: promised when the entry was pushed.
        while self.overflow.front().is_some_and(|entry| unsafe { submission.push(entry) }.is_ok()) {
            self.overflow.pop_front();
        }
        Ok(())
    }
}
