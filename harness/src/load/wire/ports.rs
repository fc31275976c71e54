//! Gives each connection an address and a port from which its index can be read, with no table.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Result, ensure};

use crate::host::network::CLIENT_ADDRESS_BITS;

/// Clients use the upper half of the ports.
const PORT_BITS: u32 = 15;
const FIRST_PORT: u32 = 1 << PORT_BITS;
const LEAST_GENERATION_BITS: u32 = 3;

/// Host and port together make one number. Its low bits are the connection's index, and the rest
/// count how often it has been opened, so that a late packet is not taken for its successor's.
pub struct Ports {
    first_address: u32,
    index_bits: u32,
    number_bits: u32,
}

impl Ports {
    pub fn new(first_address: Ipv4Addr, connections: usize) -> Result<Self> {
        let most = 1usize << (CLIENT_ADDRESS_BITS + PORT_BITS - LEAST_GENERATION_BITS);
        ensure!(connections <= most, "a generator on the wire holds at most {most} connections");
        let index_bits = connections.next_power_of_two().ilog2();
        let number_bits = PORT_BITS.max(index_bits + LEAST_GENERATION_BITS);
        Ok(Self { first_address: first_address.to_bits(), index_bits, number_bits })
    }

    #[inline]
    pub fn address(&self, index: usize, generation: u16) -> SocketAddrV4 {
        let number = u32::from(generation) << self.index_bits | index as u32;
        let number = number % (1 << self.number_bits);
        let host = Ipv4Addr::from_bits(self.first_address + (number >> PORT_BITS));
        SocketAddrV4::new(host, (FIRST_PORT + number % FIRST_PORT) as u16)
    }

    /// The only connection that can have this address.
    #[inline]
    pub fn index(&self, address: SocketAddrV4) -> usize {
        let host = address.ip().to_bits().wrapping_sub(self.first_address);
        let number = (host << PORT_BITS) | (u32::from(address.port()) % FIRST_PORT);
        (number % (1 << self.index_bits)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_names_its_connection_and_changes_when_that_reopens() {
        let first = Ipv4Addr::new(10, 0, 16, 0);
        for connections in [1, 100, 32_768, 1_000_000, 1 << 24] {
            let ports = Ports::new(first, connections).unwrap();
            for (index, generation) in [(0, 0), (connections / 2, 7), (connections - 1, u16::MAX)] {
                let address = ports.address(index, generation);
                assert_eq!(ports.index(address), index);
                assert_ne!(ports.address(index, generation.wrapping_add(1)), address);
                assert!(address.ip().to_bits() - first.to_bits() < 1 << CLIENT_ADDRESS_BITS);
            }
        }
        assert!(Ports::new(first, (1 << 24) + 1).is_err());
    }
}
