//! Turns Ctrl-C into the closing of a pipe, which a generator can watch.
//!
//! The `ctrlc` crate would start a thread, and in a process with two threads every `send` and
//! `recv` costs more: the kernel must then count references to each descriptor.

use std::io::{self, PipeReader};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static WRITER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn close_writer(_: libc::c_int) {
    let writer = WRITER.swap(-1, Ordering::Relaxed);
    if writer >= 0 {
        // SAFETY: the swap made this the descriptor's only owner.
        unsafe { libc::close(writer) };
    }
}

/// The other end closes at the first SIGINT or SIGTERM. The same signal again ends the process.
pub fn closed_by_ctrl_c() -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
    let flags = SaFlags::SA_RESTART | SaFlags::SA_RESETHAND;
    let action = SigAction::new(SigHandler::Handler(close_writer), flags, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler uses only an atomic and `close`, which are safe in a handler.
        let before = unsafe { sigaction(signal, &action) }?;
        // In a script's background, Ctrl-C is meant to stay ignored.
        if matches!(before.handler(), SigHandler::SigIgn) {
            // SAFETY: this installs no handler.
            unsafe { sigaction(signal, &before) }?;
        }
    }
    Ok(reader)
}
