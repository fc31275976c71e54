//! The hosts of a run, and which of their cores each side gets.

use std::net::IpAddr;

use crate::record::Host;
use crate::workload::{Cell, Route, Workload};

pub struct Hosts {
    /// The server's host, and then any separate load hosts.
    pub all: Vec<Host>,
    /// Where servers listen, if not on loopback.
    pub server_ip: Option<IpAddr>,
    /// Whether a private network can be made for the wire; if not, why, and what would allow it.
    pub wire: Result<(), String>,
}

/// Who runs where in one cell.
#[derive(Clone, Debug, PartialEq)]
pub struct Cores {
    pub server: Vec<usize>,
    /// For each host, in the order of [`Hosts::all`].
    pub generators: Vec<Vec<usize>>,
    /// On the server's host, for reading counters: not one of the server's, if there is another.
    pub housekeeping: usize,
}

impl Hosts {
    /// This host alone, without trying for a private network.
    pub fn here() -> anyhow::Result<Self> {
        Ok(Self { all: vec![crate::host::describe()?], server_ip: None, wire: Err(String::new()) })
    }

    pub fn server(&self) -> &Host {
        &self.all[0]
    }

    pub fn is_one_host(&self) -> bool {
        self.all.len() == 1
    }

    /// Indices into `all`.
    pub fn load_hosts(&self) -> std::ops::Range<usize> {
        if self.is_one_host() { 0..1 } else { 1..self.all.len() }
    }

    /// The cores that a host may keep busy at once, which a CPU quota can make fewer than it has.
    pub fn usable_cores(&self, host: usize) -> &[usize] {
        let Host { cores, cpu_quota, .. } = &self.all[host];
        &cores[..cpu_quota.map_or(usize::MAX, |quota| quota as usize).clamp(1, cores.len())]
    }

    /// Those of the server's host that are left for generators beside this many workers.
    pub fn spare_cores(&self, workers: u64) -> u64 {
        let cores = self.usable_cores(0).len() as u64;
        cores - workers.min(cores - 1).max(1)
    }

    /// Powers of two, up to the cores that a server can have while generators have as many.
    /// Always up to 2, which shows a topology's overhead even where it cannot show scaling.
    pub fn automatic_workers(&self) -> Vec<u64> {
        let cores = self.usable_cores(0).len() as u64;
        let most = (if self.is_one_host() { cores / 2 } else { cores }).max(2);
        (0..).map(|power| 1 << power).take_while(|&workers| workers < most).chain([most]).collect()
    }

    /// The least number of generator processes on each load host.
    pub fn generators(&self, cell: &Cell) -> u64 {
        let Some(traffic) = cell.traffic() else { return 0 };
        let (workers, spare) = (traffic.workers, self.spare_cores(traffic.workers).max(1));
        traffic.generators.unwrap_or(match cell.route {
            _ if !self.is_one_host() => workers,
            Route::SharedCores => workers.min(self.usable_cores(0).len() as u64),
            Route::Wire => workers.div_ceil(2).min(spare),
            Route::OwnCores if cell.workload.schedule().is_some() => workers.min(spare),
            // A socket client costs as much as a server, so it takes two to outrun one.
            Route::OwnCores => (2 * workers).min(spare),
        })
    }

    /// A host lists its best-matched cores first. Servers take those, and generators the next.
    pub fn cores(&self, cell: &Cell) -> Cores {
        let (usable, shares) = (self.usable_cores(0), cell.route == Route::SharedCores);
        let wanted = match cell.workload {
            Workload::Ring(_) => 1 + usize::from(!shares),
            _ => cell.traffic().map_or(1, |traffic| traffic.workers as usize),
        };
        let generators = self.generators(cell) as usize;
        let reserved = usize::from(self.is_one_host() && !shares && generators > 0);
        let server = usable[..wanted.min(usable.len() - reserved).max(1)].to_vec();
        let of_host = |host| match host {
            0 if !self.is_one_host() => Vec::new(),
            0 if shares => server.clone(),
            0 => usable[server.len()..].iter().take(generators).copied().collect(),
            _ => self.usable_cores(host).iter().rev().take(generators).copied().collect(),
        };
        let housekeeping = *self.server().cores.last().expect("a host has a core");
        Cores { generators: (0..self.all.len()).map(of_host).collect(), housekeeping, server }
    }
}

#[cfg(test)]
impl Hosts {
    /// One host with these cores, and no limit that matters.
    pub fn made_up(cores: &[usize], wire: Result<(), &str>) -> Self {
        let ample = || crate::record::Limit { free: 1 << 40, ..Default::default() };
        let mut host = Host { cores: cores.into(), ..Host::default() };
        let limits = &mut host.limits;
        (limits.descriptors, limits.max_map_count, limits.ephemeral_ports) =
            (1 << 20, 1 << 20, 28_000);
        (limits.tasks, limits.files) = (ample(), ample());
        (limits.memory_bytes, limits.tcp_memory_bytes) = (ample(), ample());
        Self { all: vec![host], server_ip: None, wire: wire.map_err(String::from) }
    }
}
