//! The hosts of a run, and which of their cores each side gets.

use std::net::IpAddr;

use crate::record::{Host, Placement, Traffic};

pub struct Site {
    /// The server's host, and then any separate load hosts.
    pub hosts: Vec<Host>,
    /// Where servers listen, if not on loopback.
    pub server_ip: Option<IpAddr>,
}

impl Site {
    pub fn server(&self) -> &Host {
        &self.hosts[0]
    }

    pub fn is_one_host(&self) -> bool {
        self.hosts.len() == 1
    }

    /// Indices into `hosts`.
    pub fn load_hosts(&self) -> std::ops::Range<usize> {
        if self.is_one_host() { 0..1 } else { 1..self.hosts.len() }
    }

    /// The nearest placement that these hosts allow. A ring runs on the server's host alone.
    pub fn placement(&self, wanted: Placement, ring: bool) -> Placement {
        match self.server().cores.len() {
            _ if !self.is_one_host() && !ring => Placement::Split,
            1 => Placement::Shared,
            _ => wanted,
        }
    }

    /// Powers of two, up to the cores that a server can have while generators have as many.
    /// Always up to 2, which shows a topology's overhead even where it cannot show scaling.
    pub fn automatic_workers(&self) -> Vec<u64> {
        let cores = self.server().cores.len() as u64;
        let most = (if self.is_one_host() { cores / 2 } else { cores }).max(2);
        (0..).map(|power| 1 << power).take_while(|&workers| workers < most).chain([most]).collect()
    }

    /// Servers take the first cores.
    pub fn server_cores(&self, placement: Placement, workers: u64) -> Vec<usize> {
        let cores = &self.server().cores;
        let reserved = usize::from(self.is_one_host() && placement == Placement::Split);
        cores[..(workers as usize).min(cores.len() - reserved).max(1)].to_vec()
    }

    /// Generators take the last cores, unless they are to share the server's.
    pub fn generator_cores(
        &self,
        host: usize,
        placement: Placement,
        traffic: &Traffic,
    ) -> Vec<usize> {
        let server = self.server_cores(placement, traffic.workers);
        if placement == Placement::Shared {
            return server;
        }
        let free = &self.hosts[host].cores[if host == 0 { server.len() } else { 0 }..];
        free.iter().rev().take(traffic.generators as usize).copied().collect()
    }
}
