//! A connection against a model of an echo server, over a link that misbehaves, in simulated time.

use std::collections::BTreeMap;

use super::*;

const STEP_NS: u64 = 100_000;
/// Both sides' sequence numbers soon wrap.
const CLIENT_SEQ: u32 = u32::MAX - 1000;
const SERVER_SEQ: u32 = u32::MAX - 3000;

type Packet = (Header, Vec<u8>);

fn stream(offset: u64, length: usize) -> Vec<u8> {
    (offset..).take(length).map(|at| (at % 251 + at / 251) as u8).collect()
}

/// One direction. A packet is lost, doubled or overtaken, each with the chance `faults`.
struct Path {
    rng: fastrand::Rng,
    faults: f64,
    packets: Vec<(u64, Packet)>,
}

impl Path {
    fn send(&mut self, packet: Packet, now_ns: u64) {
        let mut happens = || self.rng.f64() < self.faults;
        let copies = if happens() { 0 } else { 1 + usize::from(happens()) };
        for _ in 0..copies {
            let steps = if self.rng.f64() < self.faults { self.rng.u64(2..20) } else { 1 };
            self.packets.push((now_ns + steps * STEP_NS, packet.clone()));
        }
    }

    fn arrivals(&mut self, now_ns: u64) -> Vec<Packet> {
        self.packets.extract_if(.., |(due_ns, _)| *due_ns <= now_ns).map(|it| it.1).collect()
    }
}

/// Keeps what comes out of order, and sends everything again when its own timer runs out.
#[derive(Default)]
struct Server {
    options: SynOptions,
    buffer_bytes: usize,
    /// It reads nothing before this, and does not announce the room that it then makes.
    reads_from_ns: u64,
    received: Vec<u8>,
    early: BTreeMap<usize, Vec<u8>>,
    read: usize,
    sent: usize,
    acked: usize,
    resends_ns: u64,
    resends: u64,
}

impl Server {
    fn header(&self, offset: usize) -> Header {
        let room = self.read + self.buffer_bytes - self.received.len();
        Header {
            seq: SERVER_SEQ.wrapping_add(1 + offset as u32),
            ack: Some(CLIENT_SEQ.wrapping_add(1 + self.received.len() as u32)),
            window: (room >> self.options.window_shift.unwrap_or(0)).try_into().unwrap(),
            ..Header::default()
        }
    }

    fn receive(&mut self, (header, payload): Packet, now_ns: u64) -> Option<Header> {
        if header.syn.is_some() {
            let (syn, window) = (Some(self.options), self.buffer_bytes.min(65535) as u16);
            let ack = Some(CLIENT_SEQ.wrapping_add(1));
            return Some(Header { seq: SERVER_SEQ, ack, syn, window, ..Header::default() });
        }
        let acked = header.ack.unwrap().wrapping_sub(SERVER_SEQ.wrapping_add(1)) as usize;
        assert!(acked <= self.read, "it acknowledged what was never sent");
        if acked > self.acked {
            (self.acked, self.resends_ns) = (acked, now_ns + 200_000_000);
            self.sent = self.sent.max(acked);
        }
        let offset = header.seq.wrapping_sub(CLIENT_SEQ.wrapping_add(1)) as i32 as isize;
        if payload.is_empty() {
            return (offset < self.received.len() as isize).then(|| self.header(self.sent));
        }
        assert!(payload.len() <= self.options.mss.unwrap_or(DEFAULT_MSS).into());
        assert!(
            offset as usize + payload.len() <= self.read + self.buffer_bytes,
            "past the window"
        );
        self.early.insert(offset as usize, payload);
        while let Some(first) =
            self.early.first_entry().filter(|it| *it.key() <= self.received.len())
        {
            let (offset, payload) = first.remove_entry();
            self.received.extend(payload.iter().skip(self.received.len() - offset));
        }
        if now_ns >= self.reads_from_ns {
            self.read = self.received.len();
        }
        Some(self.header(self.sent))
    }

    fn transmit(&mut self, now_ns: u64) -> Option<Packet> {
        if now_ns >= self.reads_from_ns && self.read < self.received.len() {
            self.read = self.received.len();
            // The ACK that would carry the new window is as good as lost.
            (self.sent, self.resends_ns) = (self.read, now_ns + 10 * RETRANSMIT_NS);
        }
        if self.acked < self.sent && now_ns >= self.resends_ns {
            (self.sent, self.resends) = (self.acked, self.resends + 1);
        }
        let end = self.read.min(self.sent + 1500).min(self.acked + 30_000);
        let start = self.sent;
        (start < end).then(|| {
            (self.sent, self.resends_ns) = (end, now_ns + 200_000_000);
            (self.header(start), self.received[start..end].to_vec())
        })
    }
}

fn server(mss: Option<u16>, window_shift: Option<u8>, buffer_bytes: usize) -> Server {
    Server { options: SynOptions { mss, window_shift }, buffer_bytes, ..Server::default() }
}

/// Echoes `messages` one after another until nothing is pending, and returns what the client sent.
fn echo(server: &mut Server, messages: &[u64], faults: f64, seed: u64) -> Vec<Segment> {
    let path = |seed| Path { rng: fastrand::Rng::with_seed(seed), faults, packets: Vec::new() };
    let (mut up, mut down) = (path(seed), path(!seed));
    let (mut client, mut sent, mut echoed) = (Connection::CLOSED, Vec::new(), Vec::new());
    let (mut unwritten, mut now_ns) = (messages.iter(), 0);
    client.open(CLIENT_SEQ, 0);
    while now_ns != NEVER {
        assert!(now_ns < 600_000_000_000, "stuck at {} bytes: {client:?}", echoed.len());
        for (header, payload) in down.arrivals(now_ns) {
            match client.receive(&header, &payload, now_ns) {
                Received::Data(bytes) => echoed.extend_from_slice(bytes),
                other => assert_eq!(other, Received::Unwanted),
            }
        }
        if echoed.len() as u64 == client.written {
            client.write_up_to(client.written + unwritten.next().unwrap_or(&0));
        }
        client.tick(now_ns);
        while let Some(segment) = client.transmit(now_ns) {
            up.send((segment.header, stream(segment.offset, segment.length)), now_ns);
            sent.push(segment);
        }
        for packet in up.arrivals(now_ns) {
            server.receive(packet, now_ns).inspect(|&ack| down.send((ack, Vec::new()), now_ns));
        }
        while let Some(packet) = server.transmit(now_ns) {
            down.send(packet, now_ns);
        }
        let resends_ns = if server.acked < server.sent { server.resends_ns } else { NEVER };
        let arrivals = up.packets.iter().chain(&down.packets).map(|(due_ns, _)| *due_ns);
        now_ns = arrivals.fold(client.timer_ns().min(resends_ns), u64::min).max(now_ns + 1);
    }
    let whole = stream(0, messages.iter().sum::<u64>() as usize);
    assert!(server.received == whole && echoed == whole, "seed {seed}: the bytes differ");
    sent
}

fn count(sent: &[Segment], purpose: Purpose) -> usize {
    sent.iter().filter(|segment| segment.purpose == purpose).count()
}

#[test]
fn a_clean_link_takes_one_segment_a_request_and_none_twice() {
    let mut server = server(Some(MSS), Some(7), 1 << 20);
    let sent = echo(&mut server, &[64; 100], 0.0, 1);
    // The others are the SYN, the handshake's ACK and the last reply's.
    assert_eq!(sent.len(), 100 + 3);
    assert_eq!((count(&sent, Purpose::Retransmission), server.resends), (0, 0));
}

#[test]
fn long_messages_keep_to_the_mss_and_the_window() {
    for (mss, shift, buffer) in
        [(Some(MSS), Some(7), 1 << 18), (Some(1460), Some(2), 9000), (None, None, 700)]
    {
        let mut server = server(mss, shift, buffer);
        let sent = echo(&mut server, &[300_000, 1, 70_000], 0.0, 1);
        assert_eq!((count(&sent, Purpose::Ordinary), server.resends), (sent.len(), 0));
    }
}

#[test]
fn every_byte_arrives_once_despite_loss_reordering_and_duplication() {
    let mut retransmissions = 0;
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let messages: Vec<_> = (0..8).map(|_| 1 << rng.u32(..15)).collect();
        let mut server =
            server(Some(rng.u16(500..4000)), Some(rng.u8(..4)), rng.usize(1000..60_000));
        let sent = echo(&mut server, &messages, [0.01, 0.05, 0.2][seed as usize % 3], seed);
        retransmissions += count(&sent, Purpose::Retransmission);
    }
    assert!(retransmissions > 150, "{retransmissions}");
}

#[test]
fn a_closed_window_is_probed_until_it_opens() {
    let mut server = Server { reads_from_ns: 2_000_000_000, ..server(Some(1000), None, 4000) };
    let sent = echo(&mut server, &[20_000], 0.0, 1);
    // After 0.25, 0.75, 1.75 and 2.75 seconds.
    assert_eq!((count(&sent, Purpose::WindowProbe), count(&sent, Purpose::Retransmission)), (4, 0));
}

fn syn_sent() -> Connection {
    let mut client = Connection::CLOSED;
    client.open(10, 0);
    client.transmit(0);
    client
}

fn established() -> Connection {
    let (mut client, syn) = (syn_sent(), Some(SynOptions::default()));
    client.receive(&Header { syn, ..from_server(99, 11) }, &[], 0);
    client.transmit(0);
    client
}

fn from_server(seq: u32, ack: u32) -> Header {
    Header { seq, ack: Some(ack), window: 60_000, ..Header::default() }
}

#[test]
fn acks_do_not_depend_on_how_a_reply_is_divided() {
    let acks = |pieces: u32| {
        let (mut client, piece) = (established(), vec![0; (1 << 20) / pieces as usize]);
        let acks = (0..pieces).filter_map(|n| {
            client.receive(&from_server(100 + n * piece.len() as u32, 11), &piece, 0);
            client.transmit(0)
        });
        acks.count()
    };
    assert_eq!([acks(32), acks(256), acks(4096)], [8; 3]);
}

#[test]
fn three_duplicate_acks_bring_a_retransmission_before_the_timer() {
    let mut client = established();
    client.write_up_to(5000);
    while client.transmit(0).is_some() {}
    let answers = [(); 4].map(|()| {
        client.receive(&from_server(100, 11), &[], 0);
        client.transmit(0).map(|segment| (segment.purpose, segment.offset))
    });
    assert_eq!(answers, [None, None, Some((Purpose::Retransmission, 0)), None]);
}

#[test]
fn a_fin_counts_only_after_all_the_data() {
    let (mut client, fin) = (established(), Header { fin: true, ..from_server(102, 11) });
    assert_eq!(client.receive(&fin, b"c", 0), Received::Unwanted);
    assert_eq!(client.receive(&from_server(100, 11), b"ab", 0), Received::Data(b"ab"));
    assert_eq!(client.receive(&fin, b"c", 0), Received::Finished(b"c"));
    assert_eq!(client.transmit(0).unwrap().header.ack, Some(104));
}

#[test]
fn a_reset_counts_only_if_it_is_meant_for_this_connection() {
    let reset = |seq, ack| Header { rst: true, ..from_server(seq, ack) };
    assert_eq!(syn_sent().receive(&reset(0, 11), &[], 0), Received::Refused);
    assert_eq!(syn_sent().receive(&reset(0, 500), &[], 0), Received::Stray);
    assert_eq!(established().receive(&reset(100, 11), &[], 0), Received::Reset);
    assert_eq!(established().receive(&reset(1 << 30, 11), &[], 0), Received::Data(b""));
}

#[test]
fn a_port_whose_reset_was_lost_can_be_used_again() {
    // The server answers the new SYN with an ACK from the old connection.
    let (mut client, challenge) = (syn_sent(), from_server(7000, 9000));
    assert_eq!(client.receive(&challenge, &[], 0), Received::Stray);
    assert_eq!(challenge.refusal(), Some(Header { seq: 9000, rst: true, ..Header::default() }));
    client.tick(client.timer_ns());
    assert!(client.transmit(0).unwrap().header.syn.is_some());
}
