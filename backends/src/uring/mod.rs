//! io_uring: ask for the operation, not for readiness, and hear when it is done. A proactor.
//!
//! - **Calls per echo:** a share of `io_uring_enter` and nothing else: at most 2 with one
//!   connection, and far below 1 with many.
//! - **Cost:** the same work in the network stack as a reactor, behind fewer kernel entries.
//! - **Pitfall:** a multishot receive keeps reading while output is owed, so one client that never
//!   reads could take every buffer. `output.rs` bounds what a connection may hold.

mod buffers;
mod output;
mod proactor;
mod queue;

use std::io;

use crate::backend::Backend;
use crate::constants::BATCH;
use crate::info::Info;
use crate::service::Service;

/// The io_uring backend.
pub struct IoUring {
    /// Receive buffers shared by all connections: a power of two.
    pub buffers: u16,
    /// Entries in the completion ring: a power of two, at least 4.
    pub completions: u32,
}

impl IoUring {
    /// A buffer for each event of a batch.
    pub const DEFAULT: Self = Self { buffers: BATCH as u16, completions: 4 * BATCH as u32 };
}

impl Backend for IoUring {
    fn info(&self) -> Info {
        let summary = "io_uring: multishot, a buffer ring, deferred task work";
        Info {
            counts_syscalls: true,
            resident_buffer_bytes: buffers::mapping_bytes(self.buffers) as u64,
            calls_per_echo: Some(2),
            request_work: true,
            slow_requests: true,
            ..Info::new("io-uring", summary)
        }
    }

    fn probe(&self) -> Result<Option<String>, String> {
        // Deferred task work is the newest feature used, so a ring that has it shows the version.
        let queue = queue::Queue::new(4).map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => {
                "io_uring is forbidden here, by kernel.io_uring_disabled or a container's policy"
                    .into()
            }
            Some(libc::ENOSYS | libc::EINVAL) => "io_uring of Linux 6.1 or later is needed".into(),
            _ => format!("io_uring cannot be set up: {error}"),
        })?;
        // Some kernels make a ring and yet refuse it a buffer ring.
        // SAFETY: nothing is ever received on this ring.
        match unsafe { buffers::Buffers::register(&queue.ring, self.buffers) } {
            Ok(_) => Ok(None),
            Err(error) if error.raw_os_error().is_none() => Err(error.to_string()),
            Err(error) => Err(format!("this kernel refuses io_uring a buffer ring: {error}")),
        }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        proactor::serve(self.buffers, self.completions, service)
    }
}
