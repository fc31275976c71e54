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

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use slab::Slab;
use socket2::Socket;

use crate::backend::Backend;
use crate::buffer;
use crate::constants::{ACCEPT_PAUSE, BATCH};
use crate::counters::{Count, Counters, Tally};
use crate::echo::Requests;
use crate::info::Info;
use crate::limits::{check_address_space, check_threads, most_threads};
use crate::listener::Accepted;
use crate::options::{RequestWork, SlowRequests};
use crate::service::Service;
use crate::slow::has_request;

const STACK_BYTES: usize = 64 * 1024;

/// A connection's whole life. Its state is where this thread stands in the code.
fn echo(socket: &Socket, costs: Costs, tally: &Tally) -> io::Result<()> {
    let (mut buffer, mut requests) = (Vec::new(), Requests::default());
    loop {
        if let Some(slow) = costs.slow.filter(|_| has_request(socket)) {
            slow.spend();
        }

        // Sleeps until the client sends something.
        buffer::prepare(&mut buffer)?;
        tally.add(Count::Recv, 1);
        let received = restarting(|| socket.recv(buffer.spare_capacity_mut()))?;
        if received == 0 {
            return Ok(());
        }
        // SAFETY: recv initialised this many bytes at the start of the empty buffer.
        unsafe { buffer.set_len(received) };
        requests.received(received, costs.work, tally);

        // Sleeps while the socket is full, so a client that does not read is not read from.
        let mut sent = 0;
        while sent < received {
            tally.add(Count::Send, 1);
            sent += restarting(|| socket.send_with_flags(&buffer[sent..], libc::MSG_NOSIGNAL))?;
        }
    }
}

/// Repeats a call that a signal has interrupted.
fn restarting<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// What the requests of one listener cost beyond their echo.
#[derive(Clone, Copy)]
struct Costs {
    work: Option<RequestWork>,
    slow: Option<SlowRequests>,
}

pub struct Threads;

impl Backend for Threads {
    fn info(&self) -> Info {
        Info {
            counts_syscalls: true,
            calls_per_echo: Some(2),
            request_work: true,
            thread_per_connection: true,
            slow_requests: true,
            ..Info::new("threads", "a thread per connection, on blocking sockets")
        }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        check_threads(1)?;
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

/// The sockets that have a thread, kept so that stopping the server can wake them.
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
    let costs = Costs { work: service.options.work, slow: None };
    let mut listeners = vec![(&service.listener, costs, &service.counters)];
    if let Some(slow) = &service.slow {
        listeners.push((
            &slow.listener,
            Costs { work: None, slow: Some(slow.requests) },
            &uncounted,
        ));
    }
    let mut watched = vec![PollFd::new(service.stop.as_fd(), PollFlags::POLLIN)];
    watched.extend(listeners.iter().map(|it| PollFd::new(it.0.as_fd(), PollFlags::POLLIN)));
    loop {
        tally.add(Count::Wait, 1);
        restarting(|| Ok(poll(&mut watched, PollTimeout::NONE)?))?;
        if watched[0].any() == Some(true) {
            return Ok(());
        }
        for (&(listener, costs, counters), ready) in listeners.iter().zip(&watched[1..]) {
            if ready.any() != Some(true) {
                continue;
            }
            let room = BATCH.min(most.saturating_sub(open.sockets().len()));
            let accepted = listener.accept_up_to(room, 0, &tally, |socket| {
                spawn(scope, open, socket, costs, counters.tally())
            })?;
            if room == 0 || accepted == Accepted::Exhausted {
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }
}

/// Gives the socket a thread, or closes it if there is none to be had.
fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    open: &'scope Open,
    socket: Socket,
    costs: Costs,
    tally: Tally,
) -> io::Result<()> {
    check_address_space(STACK_BYTES)?;
    let socket = Arc::new(socket);
    let key = open.sockets().insert(socket.clone());
    let spawned = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
        // An error, such as a reset, ends this connection and concerns no other.
        let _ = echo(&socket, costs, &tally);
        open.sockets().remove(key);
        tally.add(Count::Close, 1);
    });
    spawned.map(drop).inspect_err(|_| drop(open.sockets().remove(key)))
}
