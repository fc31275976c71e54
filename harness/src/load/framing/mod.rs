//! The protocols that the generator speaks: what it sends, and what it must get back.

mod checker;
mod exact;
mod stream;

use std::rc::Rc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use checker::{Checker, Progress, WrongReply};
pub use exact::Exact;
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
    /// Always the same request, and the same reply. The job's size is not used.
    Fixed { request: Vec<u8>, reply: Vec<u8> },
}

pub enum AnyChecker {
    Exact(Exact),
}

impl Framing {
    /// The stream of requests, and what checks their replies.
    pub(super) fn prepare(
        &self,
        size: usize,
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
