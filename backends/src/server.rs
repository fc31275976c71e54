//! Runs a backend on its own threads, in the chosen topology.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::address::Address;
use crate::backend::Backend;
use crate::counters::{Counters, Counts};
use crate::limits::start_thread;
use crate::listener::Listener;
use crate::options::{Options, Topology};
use crate::service::{Service, StopOnDrop, joined};
use crate::slow::SlowListener;

/// A running backend. Dropping it stops it.
pub struct Server {
    address: Address,
    slow_address: Option<Address>,
    stop: Arc<EventFd>,
    counters: Counters,
    workers: Vec<JoinHandle<io::Result<()>>>,
}

impl Server {
    /// Binds `address` and starts serving. Clients may connect as soon as this returns.
    pub fn start(
        backend: &'static dyn Backend,
        address: &Address,
        options: Options,
    ) -> io::Result<Self> {
        let info = backend.info();
        options.check(&info, matches!(address, Address::Unix(_))).map_err(io::Error::other)?;
        backend.probe().map_err(io::Error::other)?;

        let listeners = listeners(address, options)?;
        let address = listeners[0].address().clone();
        let mut slow = match options.slow {
            Some(requests) => Some(SlowListener {
                listener: Listener::bind(&address.sibling(), false)?,
                requests,
            }),
            None => None,
        };
        let mut server = Self {
            address,
            slow_address: slow.as_ref().map(|slow| slow.listener.address().clone()),
            stop: Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?),
            counters: Counters::default(),
            workers: Vec::new(),
        };
        for listener in listeners {
            let (stop, counters) = (server.stop.clone(), server.counters.clone());
            let service =
                Service { listener, stop: stop.clone(), counters, slow: slow.take(), options };
            let serve = move || {
                let _stops_the_others = StopOnDrop(&stop);
                backend.serve(service)
            };
            server.workers.push(start_thread(info.name, |thread| thread.spawn(serve))?);
        }
        Ok(server)
    }

    /// Where it listens.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Where it listens for slow requests.
    pub fn slow_address(&self) -> Option<&Address> {
        self.slow_address.as_ref()
    }

    /// Its counts so far.
    pub fn counts(&self) -> Counts {
        self.counters.read()
    }

    /// Fails, with the cause, if a worker has ended.
    pub fn check(&mut self) -> io::Result<()> {
        if !self.workers.iter().any(JoinHandle::is_finished) {
            return Ok(());
        }
        self.wait().and(Err(io::Error::other("the backend stopped unasked")))
    }

    /// Blocks until the workers end, which they do only on an error.
    pub fn wait(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        for worker in self.workers.drain(..) {
            outcome = outcome.and(joined(worker.join()));
        }
        outcome
    }

    /// Closes every connection and waits for the workers.
    pub fn stop(mut self) -> io::Result<()> {
        self.stop.write(1)?;
        self.wait()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(StopOnDrop(&self.stop));
        let _ = self.wait();
    }
}

/// One listener for each loop.
fn listeners(address: &Address, options: Options) -> io::Result<Vec<Listener>> {
    // Bound without SO_REUSEPORT first, or a port that another such server holds would be
    // shared with it in silence.
    let first = Listener::bind(address, false)?;
    let workers = 0..options.workers;
    match options.topology {
        Topology::Single | Topology::SharedSet => Ok(vec![first]),
        Topology::SharedListener | Topology::Exclusive => {
            workers.map(|_| first.try_clone()).collect()
        }
        Topology::Reuseport => {
            let address = first.address().clone();
            drop(first);
            workers.map(|_| Listener::bind(&address, true)).collect()
        }
    }
}
