//! The roles that hold a server: a backend on this process's other threads, or an external one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muxbench_backends::{Address, CONGESTION_CONTROL, Count, Counts, Options, Server};

use super::external::Supervised;
use super::protocol::{ExternalCommand, Listening, Pinning, Snapshot};
use super::tree;
use crate::record::Calls;
use crate::{catalogue, process};

const QUIET_STEP: Duration = Duration::from_micros(200);

pub enum Held {
    Backend(Server),
    External { server: Box<Supervised>, cores: Vec<usize> },
}

/// Starts the server on its cores, and then moves this thread, which only answers the harness, off them.
fn pinned<T>(pinning: &Pinning, start: impl FnOnce() -> Result<T>) -> Result<T> {
    pinning.apply()?;
    let started = start()?;
    process::set_policy(libc::SCHED_OTHER)?;
    process::pin(&[pinning.housekeeping_core]).map(|()| started)
}

impl Held {
    pub fn backend(
        name: &str,
        options: Options,
        listen: &Address,
        connections: u64,
        pinning: &Pinning,
    ) -> Result<(Self, Listening)> {
        process::reserve_descriptors(connections)?;
        let backend = catalogue::find(name).context("no such backend")?;
        let server = pinned(pinning, || Ok(Server::start(backend, listen, options)?))?;
        let slow_address = server.slow_address().cloned();
        let listening = Listening { slow_address, ..Listening::at(server.address().clone()) };
        Ok((Self::Backend(server), listening))
    }

    pub fn external(
        command: &ExternalCommand,
        listen: &Address,
        timeout: Duration,
        pinning: &Pinning,
    ) -> Result<(Self, Listening)> {
        let (server, address) =
            pinned(pinning, || Supervised::start(command, listen, &pinning.cores, timeout))?;
        let listening =
            Listening { is_elsewhere: !server.owns_listener(), ..Listening::at(address) };
        Ok((Self::External { server: Box::new(server), cores: pinning.cores.clone() }, listening))
    }

    /// Exact only while it sleeps: the clock of a thread that runs on another core lags by a tick.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        match self {
            Self::Backend(server) => {
                server.check().context("the server stopped")?;
                let usage = process::other_threads_usage()?;
                Ok(Snapshot { usage, calls: calls(server.counts()), strays: 0 })
            }
            Self::External { server, cores } => {
                let strays = server.repin(cores)?.into();
                Ok(Snapshot { usage: server.usage()?, calls: Calls::default(), strays })
            }
        }
    }

    pub fn user_memory(&mut self) -> Result<i64> {
        match self {
            Self::Backend(_) => tree::private_bytes(&procfs::process::Process::myself()?),
            Self::External { server, .. } => server.private_bytes(),
        }
    }

    /// Its congestion control, if it cannot be given the one that all the others have.
    pub fn align_congestion_control(&mut self) -> Result<Option<String>> {
        let Self::External { server, .. } = self else { return Ok(None) };
        Ok(server.align_congestion_control()?.filter(|name| name != CONGESTION_CONTROL))
    }

    pub fn pause(&mut self) -> Result<()> {
        if let Self::External { server, .. } = self { server.pause() } else { Ok(()) }
    }

    /// Lets it run, and says whether it went back to sleep within `timeout`.
    pub fn resume(&mut self, timeout: Duration) -> Result<bool> {
        let Self::External { server, .. } = self else { return Ok(true) };
        server.resume()?;
        let started = Instant::now();
        while started.elapsed() < timeout {
            let before_ns = server.cpu_ns();
            std::thread::sleep(QUIET_STEP);
            if !server.is_runnable() && server.cpu_ns() - before_ns < process::nanos(QUIET_STEP) / 4
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn calls(counts: Counts) -> Calls {
    let of = |count| counts[count] as i64;
    Calls {
        wait: of(Count::Wait),
        recv: of(Count::Recv),
        send: of(Count::Send),
        control: of(Count::Control),
        accept: of(Count::Accept),
        close: of(Count::Close),
        events: of(Count::Events),
        bytes: of(Count::Bytes),
        empty_accepts: of(Count::EmptyAccepts),
    }
}
