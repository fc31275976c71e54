//! `muxbench serve`: one backend, for any client.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use muxbench_backends::{
    Address, Backend, Options, RequestWork, Server, SlowPolicy, SlowRequests, Topology, Work,
};

use super::terminal::{print, usage};
use crate::plan::contender::{Contender, Kind};
use crate::values::{Size, Time, Whole, Word};
use crate::{catalogue, process};

/// The table grows past this by itself, with a pause at each doubling.
const RESERVED_DESCRIPTORS: u64 = 1 << 17;

#[derive(Args)]
pub struct Serve {
    /// NAME[:TOPOLOGY][:POLICY]
    backend: Contender,
    /// HOST:PORT, unix:PATH or unix:@NAME
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: Address,
    /// Loops or threads, for a backend with a topology
    #[arg(long, value_name = "N", default_value = "1")]
    workers: Whole<1, 1024>,
    /// CPU work for each request, before its reply
    #[arg(long, value_name = "TIME")]
    work: Option<Time>,
    /// The size of a request, by which --work counts them
    #[arg(long, value_name = "BYTES", default_value = "64", requires = "work")]
    size: Size<1>,
    /// Open a second listener, whose requests each cost this much
    #[arg(long, value_name = "TIME")]
    slow_cost: Option<Time>,
    /// What they spend it on: cpu or blocking
    #[arg(long, value_name = "WORK", default_value = "cpu", requires = "slow_cost")]
    slow_work: Word<Work>,
}

impl Serve {
    pub fn act(self) -> Result<()> {
        let (backend, options) = usage(self.resolve())?;
        backend
            .probe()
            .map_err(|reason| anyhow!("{} is unavailable: {reason}", backend.info().name))?;
        process::reserve_descriptors(RESERVED_DESCRIPTORS)?;
        let mut server = Server::start(backend, &self.listen, options)?;
        let addresses = [Some(server.address()), server.slow_address()].into_iter().flatten();
        let files: Vec<_> = addresses.filter_map(socket_file).collect();
        if !files.is_empty() {
            // A file left behind would refuse the next server. An ignored signal leaves it be.
            let _ = ctrlc::try_set_handler(move || {
                files.iter().for_each(|file| drop(std::fs::remove_file(file)));
                std::process::exit(super::terminal::INTERRUPTED.into());
            });
        }
        print(format_args!("listening on {}", server.address()))?;
        if let Some(address) = server.slow_address() {
            print(format_args!("slow requests on {address}"))?;
        }
        server.wait().context("the server stopped")
    }

    fn resolve(&self) -> Result<(&'static dyn Backend, Options)> {
        let Kind::Backend(crate::record::Backend { ref name, topology, policy, .. }) =
            self.backend.kind
        else {
            bail!("{} is a hand-off between tasks, not a server", self.backend.label);
        };
        let backend = catalogue::find(name).context("no such backend")?;
        let slow =
            self.slow_cost.map(|Time(cost)| SlowRequests { cost, work: self.slow_work.0, policy });
        ensure!(
            slow.is_some() || policy == SlowPolicy::Inline,
            "the policy {policy} needs --slow-cost"
        );
        let request_bytes = u32::try_from(self.size.0)?.try_into()?;
        let work = self.work.map(|Time(cost)| RequestWork { cost, request_bytes });
        let options = Options { topology, workers: self.workers.0 as usize, slow, work };
        ensure!(
            options.workers == 1 || topology != Topology::Single,
            "--workers needs a topology, such as {name}:reuseport"
        );
        options
            .check(&backend.info(), matches!(self.listen, Address::Unix(_)))
            .map_err(anyhow::Error::msg)?;
        Ok((backend, options))
    }
}

fn socket_file(address: &Address) -> Option<String> {
    match address {
        Address::Unix(path) if !path.starts_with('@') => Some(path.clone()),
        _ => None,
    }
}
