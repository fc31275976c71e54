//! What each connection sends, and what it must get back.
//!
//! Both are endless repeats of a short random tape, entered at a different place by each
//! connection. So bytes differ by connection and by request, yet nothing is made per echo:
//! a send points into one tape, and verifying is one `memcmp` against the other.

use crate::record::Framing;

/// The most bytes in one send or receive.
pub const STRIDE: usize = 256 * 1024;

pub struct Tape {
    /// One period, and then enough of the next that any stride is contiguous.
    bytes: Vec<u8>,
    period: usize,
    /// From one place of entry to the next.
    entry_step: usize,
    pub message_bytes: usize,
}

impl Tape {
    fn new(mut bytes: Vec<u8>, entry_step: usize, message_bytes: usize) -> Self {
        let period = bytes.len();
        while bytes.len() < period + STRIDE {
            bytes.extend_from_within(..period.min(STRIDE));
        }
        Self { bytes, period, entry_step, message_bytes }
    }

    pub fn entry(&self, connection: u64) -> u32 {
        let entries = (self.period / self.entry_step) as u64;
        (connection * 7919 % entries) as u32 * self.entry_step as u32
    }

    #[inline]
    pub fn at(&self, place: u32, length: usize) -> &[u8] {
        &self.bytes[place as usize..][..length]
    }

    #[inline]
    pub fn advance(&self, place: &mut u32, length: usize) {
        let next = *place as usize + length;
        *place = if next < self.period { next } else { next % self.period } as u32;
    }
}

pub struct Script {
    pub requests: Tape,
    pub replies: Tape,
}

impl Script {
    pub fn new(framing: Framing, size: usize, rng: &mut fastrand::Rng) -> Self {
        let mut random = |length| {
            let mut bytes = vec![0; length];
            rng.fill(&mut bytes);
            bytes
        };
        match framing {
            Framing::Echo => {
                // A prime that does not divide the size, so that successive requests differ.
                let tape = random(if size.is_multiple_of(65521) { 65519 } else { 65521 });
                Self {
                    requests: Tape::new(tape.clone(), 1, size),
                    replies: Tape::new(tape, 1, size),
                }
            }
            Framing::Redis => {
                let payloads: Vec<_> =
                    (0..(65536 / size).clamp(3, 1021)).map(|_| random(size)).collect();
                let tape = |header: String| {
                    let frame = |payload: &Vec<u8>| [header.as_bytes(), payload, b"\r\n"].concat();
                    let length = header.len() + size + 2;
                    Tape::new(payloads.iter().flat_map(frame).collect(), length, length)
                };
                Self {
                    requests: tape(format!("*2\r\n$4\r\nECHO\r\n${size}\r\n")),
                    replies: tape(format!("${size}\r\n")),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn messages_differ_by_connection_and_by_request() {
        for size in [16, 64, 65521, 65536] {
            let tape = Script::new(Framing::Echo, size, &mut fastrand::Rng::with_seed(1)).requests;
            let start = |connection, request| {
                let mut place = tape.entry(connection);
                tape.advance(&mut place, request * size);
                tape.at(place, 16)
            };
            assert_eq!((0..20_000).map(|n| start(n, 0)).collect::<HashSet<_>>().len(), 20_000);
            assert_eq!((0..1000).map(|n| start(5, n)).collect::<HashSet<_>>().len(), 1000);
        }
    }

    #[test]
    fn a_redis_request_is_an_echo_command_for_its_reply() {
        let Script { requests, replies } =
            Script::new(Framing::Redis, 5, &mut fastrand::Rng::with_seed(1));
        for connection in 0..3000 {
            let request = requests.at(requests.entry(connection), requests.message_bytes);
            let reply = replies.at(replies.entry(connection), replies.message_bytes);
            assert_eq!(request, [b"*2\r\n$4\r\nECHO\r\n", reply].concat());
            assert!(reply.starts_with(b"$5\r\n") && reply.ends_with(b"\r\n") && reply.len() == 11);
        }
    }
}
