//! The protocols that the generator speaks: what it sends, and what it must get back.

mod checker;
mod exact;
mod http;
mod stream;

use std::rc::Rc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use checker::{Checker, Progress, WrongReply};
pub use exact::Exact;
pub use http::{Http, HttpChecker, HttpOptions, text_or_file};
pub use stream::Stream;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    /// Random bytes, which must come back as they are.
    Echo,
    /// Redis's `ECHO` command, with random bytes.
    Redis,
    /// Echo, of random letters and digits. The last byte of each message is a newline.
    Line,
    /// HTTP/1.1, with keep-alive. The job's size is not used.
    Http(Http),
    /// Always the same request, and the same reply. The job's size is not used.
    Fixed { request: Vec<u8>, reply: Vec<u8> },
}

pub enum AnyChecker {
    Exact(Exact),
    Http(HttpChecker),
}

impl Framing {
    /// The stream of requests, and what checks their replies. `host` is HTTP's default.
    pub(super) fn prepare(
        &self,
        size: usize,
        host: &str,
        rng: &mut fastrand::Rng,
    ) -> Result<(Rc<Stream>, AnyChecker)> {
        let (name, requests, replies) = match self {
            Self::Echo => {
                // A prime that does not divide the size, so that successive requests differ.
                let period = if size.is_multiple_of(65521) { 65519 } else { 65521 };
                ("echo", stream(random_bytes(period, rng), size)?, None)
            }
            Self::Line => {
                let line = |_| (1..size).map(|_| rng.alphanumeric() as u8).chain([b'\n']).collect();
                let lines: Vec<Vec<u8>> = (0..distinct_messages(size)).map(line).collect();
                ("line", stream(lines.concat(), size)?, None)
            }
            Self::Redis => {
                let payloads: Vec<_> =
                    (0..distinct_messages(size)).map(|_| random_bytes(size, rng)).collect();
                let framed = |header: String| {
                    let frame = |payload: &Vec<u8>| [header.as_bytes(), payload, b"\r\n"].concat();
                    stream(payloads.iter().flat_map(frame).collect(), header.len() + size + 2)
                };
                let requests = framed(format!("*2\r\n$4\r\nECHO\r\n${size}\r\n"))?;
                ("redis", requests, Some(framed(format!("${size}\r\n"))?))
            }
            Self::Http(http) => {
                let request = http.request(host);
                let length = request.len();
                return Ok((stream(request, length)?, AnyChecker::Http(HttpChecker::new(http))));
            }
            Self::Fixed { request, reply } => {
                let replies = stream(reply.clone(), reply.len())?;
                ("fixed", stream(request.clone(), request.len())?, Some(replies))
            }
        };
        let replies = replies.unwrap_or_else(|| requests.clone());
        Ok((requests, AnyChecker::Exact(Exact { replies, name })))
    }
}

fn stream(period: Vec<u8>, message_bytes: usize) -> Result<Rc<Stream>> {
    ensure!(message_bytes > 0, "a request or a reply cannot be empty");
    ensure!(message_bytes < 1 << 31, "a request or a reply must be under 2 GiB");
    Ok(Rc::new(Stream::new(period, message_bytes)))
}

/// As many as stay in the cache.
fn distinct_messages(size: usize) -> usize {
    (65536 / size.max(1)).clamp(3, 1021)
}

fn random_bytes(length: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn prepared(framing: &Framing, size: usize) -> (Rc<Stream>, Exact) {
        match framing.prepare(size, "", &mut fastrand::Rng::with_seed(1)).unwrap() {
            (requests, AnyChecker::Exact(checker)) => (requests, checker),
            _ => panic!("{framing:?} has no exact replies"),
        }
    }

    fn message(stream: &Stream, message: u64) -> Vec<u8> {
        let offsets = message * stream.message_bytes()..(message + 1) * stream.message_bytes();
        offsets.map(|offset| stream.read(offset, 1)[0]).collect()
    }

    #[test]
    fn echoes_differ_by_connection_and_by_request() {
        for size in [16, 64, 65521, 65536] {
            let (stream, _) = prepared(&Framing::Echo, size as usize);
            let start = |connection, request| {
                stream.read((stream.first_message(connection) + request) * size, 16)
            };
            assert_eq!((0..20_000).map(|n| start(n, 0)).collect::<HashSet<_>>().len(), 20_000);
            assert_eq!((0..1000).map(|n| start(5, n)).collect::<HashSet<_>>().len(), 1000);
        }
    }

    #[test]
    fn a_redis_request_is_an_echo_command_for_its_reply() {
        let (requests, checker) = prepared(&Framing::Redis, 5);
        for number in 0..3000 {
            let reply = message(&checker.replies, number);
            assert_eq!(message(&requests, number), [b"*2\r\n$4\r\nECHO\r\n", &reply[..]].concat());
            assert!(reply.starts_with(b"$5\r\n") && reply.ends_with(b"\r\n") && reply.len() == 11);
        }
    }

    #[test]
    fn a_line_has_its_size_and_one_newline() {
        for size in [1, 2, 64] {
            let (requests, _) = prepared(&Framing::Line, size);
            for line in (0..2000).map(|number| message(&requests, number)) {
                assert_eq!(line.iter().position(|it| !it.is_ascii_alphanumeric()), Some(size - 1));
                assert_eq!(line[size - 1..], *b"\n");
            }
        }
    }

    #[test]
    fn a_damaged_byte_is_found_however_the_reply_is_split() {
        let fixed = Framing::Fixed { request: b"\0\x01?".into(), reply: b"\0\x04pong".into() };
        let cases =
            [(Framing::Echo, 600_000), (Framing::Redis, 9), (Framing::Line, 70), (fixed, 0)];
        let mut rng = fastrand::Rng::with_seed(2);
        for (framing, size) in cases {
            let (checker, number) = (prepared(&framing, size).1, rng.u64(..1 << 30));
            let right = message(&checker.replies, number);
            for round in 0..100 {
                let damaged = (round % 2 == 0).then(|| rng.usize(..right.len()));
                let mut bytes = [&right[..], b"next"].concat();
                damaged.inspect(|&at| bytes[at] ^= rng.u8(1..));
                let (mut state, mut done) = (0, 0);
                let end = loop {
                    let piece = &bytes[done..rng.usize(done + 1..=bytes.len())];
                    match checker.check(&mut state, number, piece) {
                        Ok(Progress::Unfinished) => done += piece.len(),
                        Ok(Progress::Finished { used, .. }) => break Ok(done + used),
                        Err(wrong) => break Err(done + wrong.at),
                    }
                };
                assert_eq!(end, damaged.map_or(Ok(right.len()), Err));
            }
        }
    }
}
