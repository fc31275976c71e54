//! Turns the limits on threads and address space into errors.
//!
//! Left alone, they end the process: Rust aborts when an allocation fails or a new thread cannot
//! map its signal stack, and tokio panics when it cannot start a worker.

use std::io;
use std::path::Path;
use std::sync::{LazyLock, RwLock};
use std::thread::{self, Builder};

use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::gettid;

/// The stack of a thread that runs a loop, which is Rust's default.
const STACK_BYTES: usize = 2 << 20;
/// Address space left free for signal stacks and small allocations.
const SPARE_BYTES: u64 = 16 << 20;

static ADDRESS_SPACE_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let (limit, _) = getrlimit(Resource::RLIMIT_AS).ok().filter(|it| it.0 != RLIM_INFINITY)?;
    // Or glibc would reserve 64 MiB for a new thread's heap, after the check for room.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    Some(limit)
});

/// The most threads one process can hold under a given `vm.max_map_count`.
///
/// A Rust thread maps a stack, a signal stack and a guard for each. Failing to map the signal
/// stack aborts the process, so the limit has to be known beforehand.
pub fn most_threads(max_map_count: u64) -> u64 {
    const KEPT_FOR_HEAP_AND_CODE: u64 = 2048;
    max_map_count.saturating_sub(KEPT_FOR_HEAP_AND_CODE) / 4
}

/// Fails with `ENOMEM` if `bytes` more would come close to `RLIMIT_AS`. With no limit, it is free.
pub fn check_address_space(bytes: usize) -> io::Result<()> {
    let Some(limit) = *ADDRESS_SPACE_LIMIT else { return Ok(()) };
    let pages = procfs::process::Process::myself().and_then(|process| process.statm());
    match pages.map(|pages| pages.size * procfs::page_size()) {
        Ok(used) if used + bytes as u64 + SPARE_BYTES <= limit => Ok(()),
        _ => Err(Errno::ENOMEM.into()),
    }
}

/// Starts a thread through `spawn`, if there is room for one. An error names the limits.
pub fn start_thread<T>(name: &str, spawn: impl FnOnce(Builder) -> io::Result<T>) -> io::Result<T> {
    let builder = Builder::new().name(name.into()).stack_size(STACK_BYTES);
    check_address_space(STACK_BYTES).and_then(|()| spawn(builder)).map_err(|error| {
        let limits = match error.kind() {
            io::ErrorKind::OutOfMemory => "RLIMIT_AS (ulimit -v)",
            _ => "RLIMIT_NPROC (ulimit -u) or the cgroup's pids.max",
        };
        io::Error::new(error.kind(), format!("cannot start a thread: {error}; raise {limits}"))
    })
}

/// Finds out whether `count` more threads can run at once, by starting them and ending them.
pub fn check_threads(count: usize) -> io::Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let wait = || {
            drop(gate.read());
            gettid()
        };
        let start = |_| start_thread("trial", |thread| thread.spawn_scoped(scope, wait));
        let threads = (0..count).map(start).collect::<io::Result<Vec<_>>>()?;
        drop(closed);
        for id in threads.into_iter().flat_map(|thread| thread.join()) {
            // A thread counts against the limits until shortly after it is joined.
            while Path::new(&format!("/proc/self/task/{id}")).exists() {
                thread::yield_now();
            }
        }
        Ok(())
    })
}
