//! The client's half of one TCP connection, with no I/O and no clock of its own.
//!
//! It is made for one local link. It stores no data: what it sends can be made again from an
//! offset, and what arrives out of order is dropped. It has no congestion control and no estimate
//! of the round trip, and it ends every connection with a reset.

#[cfg(test)]
mod tests;

use crate::host::network::MTU;

/// The most payload in a segment, after the IP and TCP headers.
pub const MSS: u16 = MTU as u16 - 40;
/// Replies are consumed as they arrive, so the receive window never closes.
const WINDOW_BYTES: u32 = 1 << 20;
const WINDOW_SHIFT: u8 = 7;
/// What a peer can take if it does not say.
const DEFAULT_MSS: u16 = 536;

/// How long the ACK of one segment waits for a request to carry it, as in Linux.
const ACK_DELAY_NS: u64 = 40_000_000;
/// The same for several segments. If every second one got an ACK at once, a server that replies in
/// small writes would be sent more packets than one that replies in large ones.
const SHORT_ACK_DELAY_NS: u64 = 250_000;
/// This much is acknowledged at once, however it was divided.
const ACK_BYTES: u32 = 2 * MSS as u32;
/// Longer than the 200 ms for which Linux may delay an ACK.
const RETRANSMIT_NS: u64 = 250_000_000;
/// The timeout doubles this often at most.
const MOST_BACKOFFS: u8 = 2;
pub const NEVER: u64 = u64::MAX;

/// What matters of a TCP header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Header {
    pub seq: u32,
    pub ack: Option<u32>,
    pub window: u16,
    pub syn: Option<SynOptions>,
    pub fin: bool,
    pub rst: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SynOptions {
    pub mss: Option<u16>,
    pub window_shift: Option<u8>,
}

impl Header {
    /// The answer to this segment, if it belongs to no connection.
    pub fn refusal(&self) -> Option<Self> {
        self.ack.filter(|_| !self.rst).map(|seq| Self { seq, rst: true, ..Self::default() })
    }
}

/// A segment to send, whose payload is a part of the stream of requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub header: Header,
    pub offset: u64,
    pub length: usize,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Ordinary,
    Retransmission,
    WindowProbe,
}

/// What a segment meant.
#[derive(Debug, PartialEq)]
pub enum Received<'a> {
    /// The next bytes of the stream, if any.
    Data(&'a [u8]),
    /// The last bytes of the stream.
    Finished(&'a [u8]),
    /// Data that came twice, or too early and must come again.
    Unwanted,
    Refused,
    Reset,
    /// It is from an earlier connection between the same ports.
    Stray,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Closed,
    Opening,
    SynSent,
    Established,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum AckOwed {
    No,
    Later,
    Soon,
    Now,
    /// The one that ends the handshake. It goes before the request, as a kernel's would.
    Alone,
}

#[derive(Clone, Debug)]
pub struct Connection {
    /// The offsets in the stream up to which the server has acknowledged, and there is data.
    acked: u64,
    written: u64,
    /// One timer serves for the delayed ACK while one is owed, and else for retransmission.
    timer_ns: u64,
    /// The sequence number of the byte at `acked`.
    send_seq: u32,
    in_flight: u32,
    /// Bytes that were in flight when a loss was noticed, and still are.
    recovering: u32,
    send_window: u32,
    receive_seq: u32,
    unacked_bytes: u32,
    mss: u16,
    window_shift: Option<u8>,
    state: State,
    ack_owed: AckOwed,
    must_retransmit: bool,
    duplicate_acks: u8,
    backoffs: u8,
}

impl Connection {
    pub const CLOSED: Self = Self {
        acked: 0,
        written: 0,
        timer_ns: NEVER,
        send_seq: 0,
        in_flight: 0,
        recovering: 0,
        send_window: 0,
        receive_seq: 0,
        unacked_bytes: 0,
        mss: DEFAULT_MSS,
        window_shift: None,
        state: State::Closed,
        ack_owed: AckOwed::No,
        must_retransmit: false,
        duplicate_acks: 0,
        backoffs: 0,
    };

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Its first byte will be the one at `offset` in the stream.
    pub fn open(&mut self, initial_seq: u32, offset: u64) {
        (self.state, self.send_seq) = (State::Opening, initial_seq.wrapping_add(1));
        (self.acked, self.written) = (offset, offset);
    }

    pub fn write_up_to(&mut self, offset: u64) {
        self.written = offset;
    }

    /// Returns the reset to send, unless the server cannot know of the connection.
    pub fn close(&mut self) -> Option<Header> {
        let is_known = matches!(self.state, State::SynSent | State::Established);
        let reset = Header { seq: self.next_seq(), rst: true, ..Header::default() };
        *self = Self::CLOSED;
        is_known.then_some(reset)
    }

    /// When `tick` must next be called. It is `NEVER` once neither side waits for the other.
    pub fn timer_ns(&self) -> u64 {
        self.timer_ns
    }

    pub fn tick(&mut self, now_ns: u64) {
        if now_ns >= self.timer_ns && !self.hasten_ack() {
            (self.must_retransmit, self.recovering) = (true, self.in_flight);
            self.backoffs = MOST_BACKOFFS.min(self.backoffs + 1);
        }
    }

    /// Ends the delay of an ACK, and says whether one was owed.
    pub fn hasten_ack(&mut self) -> bool {
        if matches!(self.ack_owed, AckOwed::Later | AckOwed::Soon) {
            self.ack_owed = AckOwed::Now;
        }
        self.ack_owed != AckOwed::No
    }

    #[inline]
    pub fn receive<'a>(&mut self, header: &Header, payload: &'a [u8], now_ns: u64) -> Received<'a> {
        match self.state {
            State::Closed | State::Opening => return Received::Stray,
            State::SynSent => return self.receive_syn_ack(header),
            State::Established => {}
        }
        // How much of the payload has been seen before. Below zero, something is missing.
        let seen = self.receive_seq.wrapping_sub(header.seq) as i32;
        if header.rst && seen.unsigned_abs() <= WINDOW_BYTES {
            return Received::Reset;
        }
        let Some(ack) = header.ack.filter(|_| !header.rst) else { return Received::Data(&[]) };
        if header.syn.is_some() {
            self.ack_owed = AckOwed::Alone;
            return Received::Unwanted;
        }
        self.receive_ack(ack, header.window, payload.is_empty(), now_ns);
        let length = payload.len() + usize::from(header.fin);
        let Some(skip) = usize::try_from(seen).ok().filter(|&seen| seen < length) else {
            // A bare ACK needs no answer, unless it is behind, which makes it a probe.
            if length > 0 || seen > 0 {
                self.owe_ack(AckOwed::Now, now_ns);
            }
            return if length > 0 { Received::Unwanted } else { Received::Data(&[]) };
        };
        let fresh = &payload[skip..];
        self.receive_seq = self.receive_seq.wrapping_add((length - skip) as u32);
        self.unacked_bytes += fresh.len() as u32;
        if header.fin || seen > 0 || self.unacked_bytes >= ACK_BYTES {
            self.owe_ack(AckOwed::Now, now_ns);
        } else {
            let is_first = self.ack_owed == AckOwed::No;
            self.owe_ack(if is_first { AckOwed::Later } else { AckOwed::Soon }, now_ns);
        }
        if header.fin { Received::Finished(fresh) } else { Received::Data(fresh) }
    }

    fn receive_syn_ack(&mut self, header: &Header) -> Received<'static> {
        match header.syn {
            _ if header.ack != Some(self.send_seq) => return Received::Stray,
            _ if header.rst => return Received::Refused,
            None => {}
            Some(SynOptions { mss, window_shift }) => {
                self.mss = mss.unwrap_or(DEFAULT_MSS).clamp(1, MSS);
                self.window_shift = window_shift.map(|shift| shift.min(14));
                // The window in a SYN is never scaled.
                self.send_window = header.window.into();
                self.receive_seq = header.seq.wrapping_add(1);
                (self.state, self.ack_owed) = (State::Established, AckOwed::Alone);
                (self.must_retransmit, self.backoffs) = (false, 0);
            }
        }
        Received::Data(&[])
    }

    #[inline]
    fn receive_ack(&mut self, ack: u32, window: u16, is_bare: bool, now_ns: u64) {
        let newly = ack.wrapping_sub(self.send_seq);
        if newly > self.in_flight {
            return;
        }
        let window = u32::from(window) << self.window_shift.unwrap_or(0);
        let is_same_window = std::mem::replace(&mut self.send_window, window) == window;
        if newly > 0 {
            self.acked += u64::from(newly);
            (self.send_seq, self.in_flight) = (ack, self.in_flight - newly);
            // An ACK that stops short of what was in flight at a loss points at the next loss.
            self.recovering = self.recovering.saturating_sub(newly);
            self.must_retransmit = self.recovering > 0;
            (self.duplicate_acks, self.backoffs) = (0, 0);
            if self.ack_owed == AckOwed::No {
                self.restart_timer(now_ns);
            }
        } else if is_bare && is_same_window && self.in_flight > 0 && self.recovering == 0 {
            self.duplicate_acks += 1;
            if self.duplicate_acks == 3 {
                (self.must_retransmit, self.recovering) = (true, self.in_flight);
            }
        }
    }

    #[inline]
    fn owe_ack(&mut self, urgency: AckOwed, now_ns: u64) {
        if urgency > self.ack_owed {
            self.ack_owed = urgency;
            let is_later = urgency == AckOwed::Later;
            self.timer_ns = now_ns + if is_later { ACK_DELAY_NS } else { SHORT_ACK_DELAY_NS };
        }
    }

    #[inline]
    fn restart_timer(&mut self, now_ns: u64) {
        let waits = self.acked < self.written || self.state == State::SynSent;
        self.timer_ns = if waits { now_ns + (RETRANSMIT_NS << self.backoffs) } else { NEVER };
    }

    /// Whether `transmit` would give a segment.
    #[inline]
    pub fn can_transmit(&self) -> bool {
        self.state == State::Opening
            || self.must_retransmit
            || self.ack_owed >= AckOwed::Now
            || self.sendable() > 0
    }

    #[inline]
    pub fn transmit(&mut self, now_ns: u64) -> Option<Segment> {
        if !self.can_transmit() {
            return None;
        }
        let mut segment = self.bare_ack();
        if self.state != State::Established {
            let syn = Some(SynOptions { mss: Some(MSS), window_shift: Some(WINDOW_SHIFT) });
            let seq = self.send_seq.wrapping_sub(1);
            segment.header = Header { seq, syn, window: u16::MAX, ..Header::default() };
            if std::mem::replace(&mut self.state, State::SynSent) == State::SynSent {
                segment.purpose = Purpose::Retransmission;
            }
        } else if self.ack_owed == AckOwed::Alone {
            segment.length = 0;
        } else if self.must_retransmit && self.in_flight > 0 {
            (segment.header.seq, segment.offset) = (self.send_seq, self.acked);
            segment.length = self.in_flight.min(self.mss.into()) as usize;
            segment.purpose = Purpose::Retransmission;
        } else if self.must_retransmit && self.send_window == 0 {
            // An old sequence number makes the server repeat its window, in case that was lost.
            segment.header.seq = self.send_seq.wrapping_sub(1);
            segment.purpose = Purpose::WindowProbe;
        } else {
            segment.length = self.sendable() as usize;
            self.in_flight += segment.length as u32;
        }
        (self.ack_owed, self.unacked_bytes, self.must_retransmit) = (AckOwed::No, 0, false);
        self.restart_timer(now_ns);
        Some(segment)
    }

    #[inline]
    fn bare_ack(&self) -> Segment {
        let scaled = (WINDOW_BYTES >> WINDOW_SHIFT) as u16;
        let header = Header {
            seq: self.next_seq(),
            ack: Some(self.receive_seq),
            window: if self.window_shift.is_some() { scaled } else { u16::MAX },
            ..Header::default()
        };
        Segment { header, offset: self.acked + u64::from(self.in_flight), ..Segment::default() }
    }

    #[inline]
    fn next_seq(&self) -> u32 {
        self.send_seq.wrapping_add(self.in_flight)
    }

    /// The length of the next new segment. A sliver of the window is not worth a packet.
    #[inline]
    fn sendable(&self) -> u32 {
        let unsent = self.written - self.acked - u64::from(self.in_flight);
        let wanted = unsent.min(self.mss.into()) as u32;
        let room = self.send_window.saturating_sub(self.in_flight);
        if room >= wanted.min(self.send_window / 2) { room.min(wanted) } else { 0 }
    }
}
