//! What ends a run early: Ctrl-C, or a lost host.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

/// What ends the whole run. Any other error fails only a row.
#[derive(Debug, thiserror::Error)]
pub enum Abort {
    #[error("interrupted")]
    Interrupted,
    #[error("host {host}: {cause}")]
    HostLost { host: String, cause: String },
}

static INTERRUPT: OnceLock<EventFd> = OnceLock::new();

/// From now on, Ctrl-C makes each wait for an agent fail with [`Abort::Interrupted`].
pub fn catch_interrupts() -> Result<()> {
    let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
    let event = INTERRUPT.get_or_init(|| event);
    match ctrlc::try_set_handler(move || _ = event.write(1)) {
        // Under nohup, or in a script's background, the signals are meant to be ignored.
        Ok(()) | Err(ctrlc::Error::MultipleHandlers) => Ok(()),
        Err(ctrlc::Error::System(error)) => {
            Err(crate::process::explain_start(error).context("cannot catch Ctrl-C"))
        }
        Err(error) => Err(error.into()),
    }
}

/// Readable once the run has been interrupted.
pub fn descriptor() -> Option<BorrowedFd<'static>> {
    INTERRUPT.get().map(AsFd::as_fd)
}

/// Sleeps, unless the run is interrupted.
pub fn sleep(time: Duration) -> Result<()> {
    let mut watched = Vec::from_iter(descriptor().map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
    let deadline = Instant::now() + time;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match ppoll(&mut watched, Some(left.into()), None) {
            Ok(0) => return Ok(()),
            Ok(_) => return Err(Abort::Interrupted.into()),
            // The signal itself comes first; its handler's thread then makes the event.
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Parts an error that ends the run from one that only fails or skips a row.
pub fn unless_aborted<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.is::<Abort>() => Err(error),
        result => Ok(result),
    }
}
