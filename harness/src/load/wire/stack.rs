//! All of a generator's TCP connections: which one a packet is for, whose turn it is to send, and
//! whose timer runs out next. Like each of them, it does no I/O and reads no clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, bail};
use muxbench_backends::Address;

use super::burst::Burst;
use super::device::BURST;
use super::frame::{self, Flow};
use super::ports::Ports;
use super::tcp::{Connection, Header, NEVER, Purpose, Received, Segment};
use crate::host::network::{Link, SERVER_ADDRESS};
use crate::load::framing::Stream;
use crate::load::job::Job;

/// A connection that joins a queue this long may wait longer than its ACK should.
const LONG_QUEUE: usize = 2 * BURST;

struct Client {
    tcp: Connection,
    /// The time of its entry in `Stack::timers`. Entries with other times are stale.
    wake_ns: u64,
    server_port: u16,
    generation: u16,
    is_queued: bool,
    /// Whether it has sent a SYN or data, and had neither since.
    awaits_server: bool,
    has_retransmitted: bool,
}

pub struct Stack {
    clients: Vec<Client>,
    ports: Ports,
    requests: Rc<Stream>,
    rng: fastrand::Rng,
    /// Connections that may have something to send, or a timer to set.
    queue: VecDeque<u32>,
    resets: VecDeque<(Flow, Header)>,
    /// A timer moves with every segment, so an entry is corrected only when it comes up.
    timers: BinaryHeap<Reverse<(u64, u32)>>,
    awaiting_server: usize,
    retransmissions: u64,
}

impl Stack {
    pub fn new(job: &Job, link: &Link, requests: Rc<Stream>) -> Result<Self> {
        let ports = Ports::new(link.clients, job.all_connections())?;
        let mut clients = Vec::with_capacity(job.all_connections());
        for index in 0..job.all_connections() {
            let server_port = match job.target(index) {
                Address::Tcp(target) if target.ip() == SERVER_ADDRESS => target.port(),
                target => bail!("the wire leads only to {SERVER_ADDRESS}, and not to {target}"),
            };
            clients.push(Client {
                tcp: Connection::CLOSED,
                wake_ns: NEVER,
                server_port,
                generation: 0,
                is_queued: false,
                awaits_server: false,
                has_retransmitted: false,
            });
        }
        Ok(Self {
            clients,
            ports,
            requests,
            rng: fastrand::Rng::with_seed(job.seed),
            queue: VecDeque::new(),
            resets: VecDeque::new(),
            timers: BinaryHeap::new(),
            awaiting_server: 0,
            retransmissions: 0,
        })
    }

    /// All connections, those of one server process after another.
    pub fn by_server_port(&self) -> impl Iterator<Item = usize> + use<> {
        let mut indices: Vec<_> = (0..self.clients.len() as u32).collect();
        indices.sort_unstable_by_key(|&index| (self.clients[index as usize].server_port, index));
        indices.into_iter().map(|index| index as usize)
    }

    /// How many connections and resets wait for `fill`.
    pub fn queued(&self) -> usize {
        self.queue.len() + self.resets.len()
    }

    /// On how many connections it is the server's turn.
    pub fn awaiting_server(&self) -> usize {
        self.awaiting_server
    }

    pub fn retransmissions(&self) -> u64 {
        self.retransmissions
    }

    pub fn has_retransmitted(&self, index: usize) -> bool {
        self.clients[index].has_retransmitted
    }

    #[inline]
    pub fn write(&mut self, index: usize, stretch: Range<u64>) {
        let tcp = &mut self.clients[index].tcp;
        if tcp.is_closed() {
            tcp.open(self.rng.u32(..), stretch.start);
        }
        tcp.write_up_to(stretch.end);
        self.enqueue(index);
    }

    pub fn close(&mut self, index: usize) {
        let flow = self.flow(index);
        let client = &mut self.clients[index];
        self.resets.extend(client.tcp.close().map(|reset| (flow, reset)));
        (client.generation, client.has_retransmitted) = (client.generation.wrapping_add(1), false);
        self.set_awaits_server(index, false);
    }

    /// Takes in an IP packet, and says what it meant to which connection.
    #[inline]
    pub fn receive<'a>(&mut self, packet: &'a [u8], now_ns: u64) -> Option<(usize, Received<'a>)> {
        let (flow, header, payload) = frame::parse(packet)?;
        let index = self.ports.index(flow.client);
        let is_ours = index < self.clients.len() && self.flow(index) == flow;
        let received = is_ours.then(|| self.clients[index].tcp.receive(&header, payload, now_ns));
        let Some(received) = received.filter(|received| *received != Received::Stray) else {
            self.resets.extend(header.refusal().map(|reset| (flow, reset)));
            return None;
        };
        self.retransmissions += u64::from(received == Received::Unwanted);
        let is_answer = header.syn.is_some() || !payload.is_empty();
        if is_answer {
            self.set_awaits_server(index, false);
        }
        // An answer's ACK needs no timer if a request joins it before its turn comes.
        let takes_turn = is_answer || self.clients[index].tcp.can_transmit();
        if takes_turn {
            self.enqueue(index);
        }
        if !takes_turn || self.queue.len() > LONG_QUEUE {
            self.set_timer(index);
        }
        Some((index, received))
    }

    /// Puts connections whose timers ran out by `now_ns` first in the queue. False if none came up.
    #[inline]
    pub fn run_timers(&mut self, now_ns: u64) -> bool {
        let mut count = 0;
        while count < BURST && self.timers.peek().is_some_and(|first| first.0.0 <= now_ns) {
            if let Some(index) = self.pop_timer() {
                let tcp = &mut self.clients[index].tcp;
                tcp.tick(now_ns);
                if tcp.timer_ns() <= now_ns {
                    self.queue.push_front(index as u32);
                } else {
                    self.set_timer(index);
                }
            }
            count += 1;
        }
        count > 0
    }

    /// Queues every ACK that is being delayed. Afterwards only unfinished connections have timers.
    pub fn hasten_acks(&mut self) {
        for Reverse((_, index)) in std::mem::take(&mut self.timers).into_vec() {
            self.clients[index as usize].wake_ns = NEVER;
            self.enqueue(index as usize);
        }
        self.queue.iter().for_each(|&index| _ = self.clients[index as usize].tcp.hasten_ack());
    }

    /// Moves segments into `burst`: resets first, and then one with data for each turn in the queue.
    pub fn fill(&mut self, burst: &mut Burst, now_ns: u64) {
        while !burst.is_full() {
            if let Some((flow, header)) = self.resets.pop_front() {
                burst.push(flow, &Segment { header, ..Segment::default() }, &self.requests);
            } else if let Some(index) = self.queue.pop_front() {
                self.take_turn(index as usize, burst, now_ns);
            } else {
                break;
            }
        }
    }

    #[inline]
    fn take_turn(&mut self, index: usize, burst: &mut Burst, now_ns: u64) {
        let flow = self.flow(index);
        self.clients[index].is_queued = false;
        while let Some(segment) = self.clients[index].tcp.transmit(now_ns) {
            burst.push(flow, &segment, &self.requests);
            if segment.purpose == Purpose::Retransmission {
                self.retransmissions += 1;
                self.clients[index].has_retransmitted = true;
            }
            if segment.length > 0 || segment.header.syn.is_some() {
                self.set_awaits_server(index, true);
                break;
            }
        }
        if self.clients[index].tcp.can_transmit() {
            self.enqueue(index);
        }
        self.set_timer(index);
    }

    #[inline]
    fn flow(&self, index: usize) -> Flow {
        let Client { generation, server_port, .. } = self.clients[index];
        Flow { client: self.ports.address(index, generation), server_port }
    }

    #[inline]
    fn enqueue(&mut self, index: usize) {
        if !std::mem::replace(&mut self.clients[index].is_queued, true) {
            self.queue.push_back(index as u32);
        }
    }

    #[inline]
    fn set_awaits_server(&mut self, index: usize, awaits: bool) {
        let awaited = std::mem::replace(&mut self.clients[index].awaits_server, awaits);
        self.awaiting_server = self.awaiting_server + usize::from(awaits) - usize::from(awaited);
    }

    #[inline]
    fn set_timer(&mut self, index: usize) {
        let client = &mut self.clients[index];
        if client.tcp.timer_ns() < client.wake_ns {
            client.wake_ns = client.tcp.timer_ns();
            self.timers.push(Reverse((client.wake_ns, index as u32)));
        }
    }

    /// The connection of the first entry, unless that is stale.
    fn pop_timer(&mut self) -> Option<usize> {
        let Reverse((wake_ns, index)) = self.timers.pop()?;
        let client = &mut self.clients[index as usize];
        (client.wake_ns == wake_ns).then(|| {
            client.wake_ns = NEVER;
            index as usize
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_million_connections_take_80_megabytes() {
        assert_eq!(size_of::<super::Client>(), 80);
    }
}
