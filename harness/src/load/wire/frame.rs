//! TCP segments as the Ethernet frames that a packet socket takes and gives.

use std::net::SocketAddrV4;

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    EtherType, Ethernet2Header, IpNumber, Ipv4Header, Ipv4HeaderSlice, TcpHeader, TcpOptionElement,
    TcpSlice,
};

use super::tcp::{Header, SynOptions};
use crate::host::network::{CLIENT_MAC, SERVER_ADDRESS, SERVER_MAC};

const TCP_START: usize = Ethernet2Header::LEN + Ipv4Header::MIN_LEN;
/// Where the checksum lies in a TCP header.
const CHECKSUM_OFFSET: u16 = 16;
const VIRTIO_NET_HDR_F_NEEDS_CSUM: u8 = 1;

/// Names a connection, given that the servers have one address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub client: SocketAddrV4,
    pub server_port: u16,
}

/// Appends all that goes before `payload_bytes` of payload.
///
/// It begins with a `virtio_net_hdr`, which leaves the TCP checksum to the device. A veth device
/// never computes it, and the receiver trusts it, so neither side pays: as with a network card.
#[inline]
pub fn write_headers(out: &mut Vec<u8>, flow: Flow, header: &Header, payload_bytes: usize) {
    let (source, destination) = (flow.client.ip().octets(), SERVER_ADDRESS.octets());
    let mut tcp = TcpHeader::new(flow.client.port(), flow.server_port, header.seq, header.window);
    (tcp.ack, tcp.acknowledgment_number) = (header.ack.is_some(), header.ack.unwrap_or(0));
    (tcp.syn, tcp.fin, tcp.rst) = (header.syn.is_some(), header.fin, header.rst);
    tcp.psh = payload_bytes > 0;
    if let Some(SynOptions { mss: Some(mss), window_shift: Some(shift) }) = header.syn {
        use TcpOptionElement::{MaximumSegmentSize, Noop, WindowScale};
        let options = [MaximumSegmentSize(mss), Noop, WindowScale(shift)];
        tcp.set_options(&options).expect("these take 8 of 40 bytes");
    }
    let tcp_bytes = (tcp.header_len() + payload_bytes) as u16;
    // The device is to add the segment to this sum of the pseudo-header.
    let pseudo_header = Sum16BitWords::new().add_4bytes(source).add_4bytes(destination);
    let pseudo_header = pseudo_header.add_2bytes([0, IpNumber::TCP.0]);
    tcp.checksum = (!pseudo_header.add_2bytes(tcp_bytes.to_be_bytes()).ones_complement()).to_be();

    let ip = Ipv4Header::new(tcp_bytes, 64, IpNumber::TCP, source, destination);
    let mut ip = ip.expect("a segment is no longer than the MSS");
    ip.header_checksum = ip.calc_header_checksum();
    let ethernet = Ethernet2Header {
        source: CLIENT_MAC,
        destination: SERVER_MAC,
        ether_type: EtherType::IPV4,
    };

    let header_bytes = (TCP_START + tcp.header_len()) as u16;
    out.extend([VIRTIO_NET_HDR_F_NEEDS_CSUM, 0]);
    out.extend(
        [header_bytes, 0, TCP_START as u16, CHECKSUM_OFFSET].map(u16::to_ne_bytes).as_flattened(),
    );
    out.extend_from_slice(&ethernet.to_bytes());
    out.extend_from_slice(&ip.to_bytes());
    out.extend_from_slice(&tcp.to_bytes());
}

/// Reads an IP packet from the servers. A veth device adds no padding, so the payload ends where
/// the packet does. If the ring cut it short, the rest is as good as lost.
#[inline]
pub fn parse(packet: &[u8]) -> Option<(Flow, Header, &[u8])> {
    let ip = Ipv4HeaderSlice::from_slice(packet).ok()?;
    if ip.protocol() != IpNumber::TCP || ip.source_addr() != SERVER_ADDRESS {
        return None;
    }
    let tcp = TcpSlice::from_slice(&packet[ip.slice().len()..]).ok()?;
    let client = SocketAddrV4::new(ip.destination_addr(), tcp.destination_port());
    let header = Header {
        seq: tcp.sequence_number(),
        ack: tcp.ack().then(|| tcp.acknowledgment_number()),
        window: tcp.window_size(),
        syn: tcp.syn().then(|| syn_options(&tcp)),
        fin: tcp.fin() && packet.len() == usize::from(ip.total_len()),
        rst: tcp.rst(),
    };
    Some((Flow { client, server_port: tcp.source_port() }, header, tcp.payload()))
}

fn syn_options(tcp: &TcpSlice) -> SynOptions {
    let mut options = SynOptions::default();
    for option in tcp.options_iterator().map_while(Result::ok) {
        match option {
            TcpOptionElement::MaximumSegmentSize(mss) => options.mss = Some(mss),
            TcpOptionElement::WindowScale(shift) => options.window_shift = Some(shift),
            _ => {}
        }
    }
    options
}
