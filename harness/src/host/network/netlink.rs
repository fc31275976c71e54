//! The few `ip link`, `ip address` and `ip route` commands that the private network needs.

use std::io::{self, Read};
use std::net::Ipv4Addr;

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Socket, Type};

/// One end of a veth pair.
pub struct End {
    pub index: u32,
    pub mac: [u8; 6],
    pub mtu: u32,
}

/// Acts on the network namespace that it was opened in.
pub struct Netlink(Socket);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Socket::new(libc::AF_NETLINK.into(), Type::RAW, Some(libc::NETLINK_ROUTE.into())).map(Self)
    }

    /// Neither end uses ARP: each addresses its frames to itself, and the other gets them anyway.
    pub fn add_veth(&self, ends: [End; 2]) -> io::Result<()> {
        let [mut link, peer] = ends.map(|End { index, mac, mtu }| {
            let mut link = with_flag(index, LinkFlags::Noarp);
            link.attributes = vec![
                LinkAttribute::IfName(format!("wire{index}")),
                LinkAttribute::Address(mac.into()),
                LinkAttribute::Mtu(mtu),
                LinkAttribute::NumTxQueues(1),
                LinkAttribute::NumRxQueues(1),
            ];
            link
        });
        let peer = LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer)));
        link.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), peer]));
        self.request(RouteNetlinkMessage::NewLink(link))
    }

    pub fn set_up(&self, index: u32) -> io::Result<()> {
        self.request(RouteNetlinkMessage::SetLink(with_flag(index, LinkFlags::Up)))
    }

    pub fn add_address(&self, index: u32, address: Ipv4Addr) -> io::Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = AddressFamily::Inet;
        (message.header.index, message.header.prefix_len) = (index, 32);
        message.attributes.push(AddressAttribute::Local(address.into()));
        self.request(RouteNetlinkMessage::NewAddress(message))
    }

    /// Routes a network through its first address, so that all its hosts share one entry in the
    /// table of neighbours, whose limit is the host's.
    pub fn add_route(&self, index: u32, network: Ipv4Addr, prefix_bits: u8) -> io::Result<()> {
        let mut message = RouteMessage::default();
        message.header = RouteHeader {
            address_family: AddressFamily::Inet,
            destination_prefix_length: prefix_bits,
            table: RouteHeader::RT_TABLE_MAIN,
            protocol: RouteProtocol::Static,
            kind: RouteType::Unicast,
            flags: RouteFlags::Onlink,
            ..RouteHeader::default()
        };
        message.attributes = vec![
            RouteAttribute::Destination(RouteAddress::Inet(network)),
            RouteAttribute::Gateway(RouteAddress::Inet(network)),
            RouteAttribute::Oif(index),
        ];
        self.request(RouteNetlinkMessage::NewRoute(message))
    }

    fn request(&self, request: RouteNetlinkMessage) -> io::Result<()> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.0.send(&bytes)?;

        let mut bytes = vec![0; 4096];
        let length = (&self.0).read(&mut bytes)?;
        let reply = NetlinkMessage::<RouteNetlinkMessage>::deserialize(&bytes[..length]);
        match reply.map_err(io::Error::other)?.payload {
            NetlinkPayload::Error(outcome) if outcome.code.is_none() => Ok(()),
            NetlinkPayload::Error(outcome) => Err(outcome.to_io()),
            other => Err(io::Error::other(format!("netlink answered {other:?}"))),
        }
    }
}

fn with_flag(index: u32, flag: LinkFlags) -> LinkMessage {
    let mut link = LinkMessage::default();
    (link.header.index, link.header.flags, link.header.change_mask) = (index, flag, flag);
    link
}
