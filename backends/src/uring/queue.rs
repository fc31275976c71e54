//! The ring itself: operations go in, one syscall runs them all, completions come out.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;

use io_uring::types::{Fd, Timespec};
use io_uring::{EnterFlags, cqueue, opcode, squeue};
use strum::FromRepr;

use super::buffers::GROUP;
use crate::constants::ACCEPT_PAUSE;
use crate::counters::{Count, Tally};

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
    fn tag(self, fd: RawFd) -> u64 {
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
    enter_flags: EnterFlags,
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
        // By default this wait counts as iowait, for which CPU governors raise the clock speed. A
        // wait in epoll gets no such favour. Linux 6.15 added the flag that declines it.
        let mut enter_flags = EnterFlags::GETEVENTS;
        enter_flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
        Ok(Self { ring, overflow: VecDeque::new(), enter_flags })
    }

    /// Accepts connections, with a completion for each.
    pub fn accept(&mut self, listener: RawFd) {
        let accept = opcode::AcceptMulti::new(Fd(listener)).flags(libc::SOCK_CLOEXEC).build();
        // SAFETY: it names no memory.
        unsafe { self.push(Operation::Accept, listener, accept) }
    }

    /// Completes when it is time to try accepting again.
    pub fn pause_accepting(&mut self, listener: RawFd) {
        static PAUSE: Timespec = Timespec::new().nsec(ACCEPT_PAUSE.subsec_nanos());
        let pause = opcode::Timeout::new(&raw const PAUSE).build();
        // SAFETY: it names only static memory.
        unsafe { self.push(Operation::AcceptPause, listener, pause) }
    }

    /// Receives into ring buffers, with a completion for each.
    pub fn receive(&mut self, fd: RawFd) {
        // SAFETY: it names only the buffer ring, which was promised to last when it was registered.
        unsafe { self.push(Operation::Recv, fd, opcode::RecvMulti::new(Fd(fd), GROUP).build()) }
    }

    pub fn cancel_receive(&mut self, fd: RawFd) {
        let cancel = opcode::AsyncCancel::new(Operation::Recv.tag(fd)).build();
        // SAFETY: it names no memory.
        unsafe { self.push(Operation::Ignored, fd, cancel) }
    }

    /// Completes, as `operation`, once `fd` is readable.
    pub fn watch(&mut self, operation: Operation, fd: RawFd) {
        let poll = opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).build();
        // SAFETY: it names no memory.
        unsafe { self.push(operation, fd, poll) }
    }

    /// Completes at once, so that the next wait does not sleep.
    pub fn no_op(&mut self) {
        // SAFETY: it names no memory.
        unsafe { self.push(Operation::Ignored, -1, opcode::Nop::new().build()) }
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
        let (queued, awaited) =
            (self.ring.submission().len() as u32, self.overflow.is_empty().into());
        let flags = self.enter_flags.bits();
        // SAFETY: the flags call for no argument, and each entry was vouched for when it was pushed.
        match unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, awaited, flags, None) }
        {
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
