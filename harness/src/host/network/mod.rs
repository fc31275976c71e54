//! A network of the run's own, in which servers listen and generators send raw packets.
//!
//! Each generator has a link: a veth pair. The kernel's TCP owns one end, and the generator's
//! packet socket the other. Nothing here needs privileges, or changes anything outside.

mod denied;
mod namespace;
mod netlink;
pub mod shelf;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

pub use denied::Denied;
use denied::Step;
use namespace::Namespace;
use netlink::{End, Netlink};
use shelf::Shelf;

/// Where servers listen, in the range that is reserved for benchmarks.
pub const SERVER_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
/// As large as loopback's, so that long messages travel in the same pieces.
pub const MTU: usize = 65535;
/// Each link has 2 to this power client addresses, out of 10.0.0.0/8.
pub const CLIENT_ADDRESS_BITS: u32 = 12;
const MOST_LINKS: usize = 1 << (24 - CLIENT_ADDRESS_BITS);

const LOOPBACK_INDEX: u32 = 1;
/// Above those of the tunnel devices that some kernels put in every namespace.
const FIRST_LINK_INDEX: u32 = 100;

/// Under `/proc/sys/net`. A new namespace inherits some of these from the host.
const SYSCTLS: &[(&str, &str)] = &[
    // Always built in, and it does not pace, which would add timers to the server's cost.
    ("ipv4/tcp_congestion_control", muxbench_backends::CONGESTION_CONTROL),
    // A server waits between its slices, and must not start each one with a small window.
    ("ipv4/tcp_slow_start_after_idle", "0"),
    // One launch must teach the next nothing.
    ("ipv4/tcp_no_metrics_save", "1"),
    ("core/somaxconn", "65535"),
    ("ipv4/tcp_max_syn_backlog", "65535"),
    // A full queue then only delays a connection. One made from a cookie has no window scaling.
    ("ipv4/tcp_syncookies", "0"),
    // Every window probe and stray segment gets its answer.
    ("ipv4/tcp_invalid_ratelimit", "0"),
    // If a generator is killed, its server's sockets soon stop calling for it.
    ("ipv4/tcp_orphan_retries", "1"),
    ("ipv4/ip_local_port_range", "1024 65535"),
];

/// A generator's end of its link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub interface_index: u32,
    /// The first of the addresses that are routed to this end.
    pub clients: Ipv4Addr,
    /// How many cores share the work of receiving from it.
    pub server_cores: u32,
}

/// Lasts until this value, and every process that was started inside, is gone.
pub struct PrivateNetwork {
    namespace: Arc<Namespace>,
    netlink: Netlink,
    links: HashMap<(usize, Vec<usize>), Link>,
    _shelf: Shelf,
}

impl PrivateNetwork {
    /// Succeeds only if all that the wire needs has been seen to work.
    pub fn create() -> Result<Self, Denied> {
        let namespace = Namespace::create()?;
        let netlink = namespace.run(configure)?.map_err(Step::Configure.failed())?;
        let packet_socket = namespace.run(|| Socket::new(Domain::PACKET, Type::RAW, None))?;
        packet_socket.map_err(Step::PacketSocket.failed())?;
        let shelf = namespace.run(Shelf::listen)?.and_then(Shelf::start);
        let _shelf = shelf.map_err(Step::Configure.failed())?;
        let mut network = Self { namespace, netlink, links: HashMap::new(), _shelf };
        network.add_link(0, &[])?;
        Ok(network)
    }

    /// Makes `command` start inside, as the same user, and able to open packet sockets.
    pub fn enter(&self, command: &mut Command) {
        self.namespace.enter(command);
    }

    /// A link whose packets the kernel receives on `server_cores`, as if a network card interrupted
    /// those. Generators that exist at the same time need different slots. Links are kept, so
    /// asking again costs nothing.
    pub fn link(&mut self, slot: usize, server_cores: &[usize]) -> Result<Link> {
        if let Some(link) = self.links.get(&(slot, server_cores.to_vec())) {
            return Ok(*link);
        }
        ensure!(self.links.len() < MOST_LINKS, "the wire has room for {MOST_LINKS} generators");
        Ok(self.add_link(slot, server_cores)?)
    }

    fn add_link(&mut self, slot: usize, server_cores: &[usize]) -> Result<Link, Denied> {
        // Only real root may steer an existing device, but a new one takes this default.
        let steer = || set_sysctl("core/rps_default_mask", &cpu_mask(server_cores));
        self.namespace.run(steer)?.map_err(Step::Steer.failed())?;

        let number = self.links.len() as u32;
        let (server, client) = (FIRST_LINK_INDEX + 2 * number, FIRST_LINK_INDEX + 2 * number + 1);
        let clients = Ipv4Addr::from_bits(10 << 24 | number << CLIENT_ADDRESS_BITS);
        let ends = [(server, SERVER_MAC), (client, CLIENT_MAC)];
        let wire_up = || {
            self.netlink.add_veth(ends.map(|(index, mac)| End { index, mac, mtu: MTU as u32 }))?;
            // The end that comes up first drops what the kernel sends until a worker has noticed
            // its carrier. The generator's packets bypass that queue.
            self.netlink.set_up(client)?;
            self.netlink.set_up(server)?;
            self.netlink.add_route(server, clients, 32 - CLIENT_ADDRESS_BITS as u8)
        };
        wire_up().map_err(Step::Veth.failed())?;
        let server_count = server_cores.len().max(1) as u32;
        let link = Link { interface_index: client, clients, server_cores: server_count };
        self.links.insert((slot, server_cores.to_vec()), link);
        Ok(link)
    }
}

/// Runs inside the namespace.
fn configure() -> io::Result<Netlink> {
    let netlink = Netlink::open()?;
    netlink.set_up(LOOPBACK_INDEX)?;
    netlink.add_address(LOOPBACK_INDEX, SERVER_ADDRESS)?;
    SYSCTLS.iter().try_for_each(|(name, value)| set_sysctl(name, value))?;
    // Links would otherwise look for routers on a timer. Loopback keeps its IPv6.
    match set_sysctl("ipv6/conf/default/disable_ipv6", "1") {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(netlink),
    }
}

fn set_sysctl(name: &str, value: &str) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value)
}

/// In the kernel's notation: 32-bit words in hexadecimal, the highest first.
fn cpu_mask(cores: &[usize]) -> String {
    let mut words = vec![0u32; cores.iter().max().map_or(1, |last| last / 32 + 1)];
    cores.iter().for_each(|core| words[core / 32] |= 1 << (core % 32));
    words.iter().rev().map(|word| format!("{word:x}")).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_has_a_word_for_each_32_cores() {
        assert_eq!(cpu_mask(&[]), "0");
        assert_eq!(cpu_mask(&[1, 4]), "12");
        assert_eq!(cpu_mask(&[0, 31, 65]), "2,0,80000001");
    }
}
