//! A thread per connection, on blocking sockets.
//!
//! - **Calls per echo:** 2, `recv` and `send`. There is no wait call: the thread sleeps in `recv`.
//! - **Cost:** nothing for an idle connection but its two stacks; for a busy one, a context switch
//!   per echo, which gets dearer as more stacks compete for the cache.
//! - **Pitfall:** threads run out long before descriptors do, by pids or by memory mappings.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use slab::Slab;
use socket2::Socket;

use crate::connection::Counted;
use crate::echo::{Drained, Echo, Next};
use crate::slow::has_request;
use crate::{ACCEPT_PAUSE, Accepted, BATCH, BUFFER_BYTES, Backend, Count, Counters, Info};
use crate::{Service, SlowRequests, Tally};

const STACK_BYTES: usize = 64 * 1024;

/// The most threads one process can hold under a given `vm.max_map_count`.
///
/// A Rust thread maps a stack, a signal stack and a guard for each. Failing to map the signal
/// stack aborts the process, so the limit has to be known beforehand.
pub fn most_threads(max_map_count: u64) -> u64 {
    const KEPT_FOR_HEAP_AND_CODE: u64 = 2048;
    max_map_count.saturating_sub(KEPT_FOR_HEAP_AND_CODE) / 4
}

pub struct Threads;

impl Backend for Threads {
    fn info(&self) -> Info {
        Info {
            counts_syscalls: true,
            thread_per_connection: true,
            slow_requests: true,
            ..Info::new("threads", "a thread per connection, on blocking sockets")
        }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let open = Open::default();
        thread::scope(|scope| {
            let outcome = accept_until_stopped(&service, &open, scope);
            for (_, socket) in open.sockets().iter() {
                // Wakes the thread from `recv` or `send`. It fails only if the peer already has.
                let _ = socket.shutdown(Shutdown::Both);
            }
            outcome
        })
    }
}

/// The sockets that have a thread.
#[derive(Default)]
struct Open(Mutex<Slab<Arc<Socket>>>);

impl Open {
    fn sockets(&self) -> MutexGuard<'_, Slab<Arc<Socket>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn accept_until_stopped<'scope>(
    service: &Service,
    open: &'scope Open,
    scope: &'scope Scope<'scope, '_>,
) -> io::Result<()> {
    let most = most_threads(procfs::sys::vm::max_map_count().map_err(io::Error::other)?) as usize;
    let tally = service.counters.tally();
    let uncounted = Counters::default();
    let mut listeners = vec![(&service.listener, None, &service.counters)];
    listeners.extend(service.slow.iter().map(|it| (&it.listener, Some(it.requests), &uncounted)));
    let mut watched = vec![PollFd::new(service.stop.as_fd(), PollFlags::POLLIN)];
    watched.extend(listeners.iter().map(|it| PollFd::new(it.0.as_fd(), PollFlags::POLLIN)));
    loop {
        tally.add(Count::Wait, 1);
        match poll(&mut watched, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            outcome => outcome?,
        };
        if watched[0].any() == Some(true) {
            return Ok(());
        }
        for (&(listener, slow, counters), ready) in listeners.iter().zip(&watched[1..]) {
            if ready.any() != Some(true) {
                continue;
            }
            let room = BATCH.min(most.saturating_sub(open.sockets().len()));
            let accepted = listener.accept_up_to(room, 0, &tally, |socket| {
                spawn(scope, open, socket, slow, counters.tally())
            })?;
            if room == 0 || accepted == Accepted::Exhausted {
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    open: &'scope Open,
    socket: Socket,
    slow: Option<SlowRequests>,
    tally: Tally,
) -> io::Result<()> {
    let socket = Arc::new(socket);
    let key = open.sockets().insert(socket.clone());
    let spawned = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
        echo_until_closed(&socket, slow, &tally);
        open.sockets().remove(key);
        tally.add(Count::Close, 1);
    });
    spawned.map(drop).inspect_err(|_| drop(open.sockets().remove(key)))
}

fn echo_until_closed(socket: &Socket, slow: Option<SlowRequests>, tally: &Tally) {
    // Left uninitialised, so only the pages that a message reaches become resident.
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    let (mut echo, mut stream) = (Echo::default(), Counted { socket, tally });
    loop {
        if let Some(slow) = slow.filter(|_| !echo.owes_output() && has_request(socket)) {
            slow.spend();
        }
        if echo.turn(&mut stream, &mut buffer, Drained::AtShortRead) == Next::Close {
            return;
        }
    }
}
