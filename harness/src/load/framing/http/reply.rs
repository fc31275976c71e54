//! Follows an HTTP reply to its end, by the rules of RFC 9112, and checks its status and body.
//!
//! Bodies are compared as they pass and never stored. Only a head, a chunk's size or a trailer
//! that is split between reads is kept, up to a limit.

use std::mem::MaybeUninit;

use httparse::{Response, Status};

use super::super::checker::{Checker, Progress, WrongReply, quote};
use super::request::Http;

pub(super) const LONGEST_HEAD: usize = 64 * 1024;
const MOST_HEADERS: usize = 256;

type Fault = String;

pub struct HttpChecker {
    expect_status: Option<u16>,
    expect_body: Option<Vec<u8>>,
    /// A reply to HEAD describes a body that it does not have.
    is_head: bool,
    asks_to_close: bool,
}

/// What the next bytes of a reply are.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Head,
    Body {
        left: u64,
    },
    BodyUntilClose,
    ChunkSize,
    Chunk {
        left: u64,
    },
    /// The line break after a chunk.
    ChunkEnd,
    Trailers,
    End,
}

#[derive(Default)]
pub struct Reading {
    part: Part,
    /// The start of a part that can only be parsed whole.
    pub(super) pending: Vec<u8>,
    body_bytes: u64,
    closes: bool,
}

impl Checker for HttpChecker {
    /// Most replies come in one read, and never need the heap.
    type State = Option<Box<Reading>>;

    const SERVER_MAY_CLOSE: bool = true;

    #[inline]
    fn check(&self, state: &mut Self::State, _: u64, bytes: &[u8]) -> Result<Progress, WrongReply> {
        let mut fresh = Reading::default();
        let reading = state.as_deref_mut().unwrap_or(&mut fresh);
        let progress = self.read(reading, bytes).map_err(|fault| WrongReply { at: 0, fault })?;
        if progress == Progress::Unfinished && state.is_none() {
            *state = Some(Box::new(fresh));
        }
        Ok(progress)
    }

    fn has_begun(&self, state: &Self::State) -> bool {
        state.is_some()
    }

    fn ends_at_close(&self, state: &Self::State) -> bool {
        state.as_ref().is_some_and(|it| it.part == Part::BodyUntilClose && self.end(it).is_ok())
    }

    fn place(&self, _: &Self::State, replies: u64, _: usize) -> String {
        format!("in reply {}", replies + 1)
    }
}

impl HttpChecker {
    pub fn new(http: &Http) -> Self {
        Self {
            expect_status: http.expect_status,
            expect_body: http.expect_body.clone(),
            is_head: http.method == "HEAD",
            asks_to_close: http.header("connection").any(|it| lists(it.as_bytes(), "close")),
        }
    }

    #[inline]
    fn read(&self, reading: &mut Reading, bytes: &[u8]) -> Result<Progress, Fault> {
        let mut used = 0;
        while reading.part != Part::End {
            if used == bytes.len() {
                return Ok(Progress::Unfinished);
            }
            used += self.read_part(reading, &bytes[used..])?;
        }
        self.end(reading)?;
        Ok(Progress::Finished { used, closes: reading.closes })
    }

    /// Returns how many of the bytes belong to the current part.
    #[inline]
    fn read_part(&self, reading: &mut Reading, bytes: &[u8]) -> Result<usize, Fault> {
        let length = bytes.len() as u64;
        let (used, next) = match reading.part {
            Part::Body { left } if left > length => (length, Part::Body { left: left - length }),
            Part::Body { left } => (left, Part::End),
            Part::Chunk { left } if left > length => (length, Part::Chunk { left: left - length }),
            Part::Chunk { left } => (left, Part::ChunkEnd),
            Part::BodyUntilClose => (length, Part::BodyUntilClose),
            _ => return self.read_text(reading, bytes),
        };
        self.compare(reading.body_bytes, &bytes[..used as usize])?;
        reading.body_bytes += used;
        reading.part = next;
        Ok(used as usize)
    }

    /// The same for a part that is parsed whole, and so may have to wait for more bytes.
    #[inline]
    fn read_text(&self, reading: &mut Reading, bytes: &[u8]) -> Result<usize, Fault> {
        let earlier = reading.pending.len();
        let bytes = &bytes[..bytes.len().min(LONGEST_HEAD - earlier)];
        if earlier > 0 {
            reading.pending.extend_from_slice(bytes);
        }
        let text = if earlier > 0 { &reading.pending } else { bytes };
        let parsed = match reading.part {
            Part::Head => self.parse_head(text, &mut reading.closes)?,
            Part::ChunkSize => parse_chunk_size(text)?,
            Part::ChunkEnd => parse_chunk_end(text)?,
            _ => parse_trailers(text)?,
        };
        if let Status::Complete((length, next)) = parsed {
            reading.pending.clear();
            reading.part = next;
            return Ok(length - earlier);
        }
        if text.len() == LONGEST_HEAD {
            return Err(format!("a head or line is longer than 64 KiB: {}", quote(text)));
        }
        if earlier == 0 {
            reading.pending.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    #[inline]
    fn parse_head(&self, text: &[u8], closes: &mut bool) -> Parsed {
        let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
        let mut head = Response::new(&mut []);
        let parser = httparse::ParserConfig::default();
        let length = match parser.parse_response_with_uninit_headers(&mut head, text, &mut headers)
        {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) => return Ok(Status::Partial),
            Err(error) => return Err(not_http(error, text)),
        };
        let status = head.code.unwrap_or(0);
        // An interim reply, which the real one follows. After 101, what follows is not HTTP.
        if (100..200).contains(&status) && status != 101 {
            return Ok(Status::Complete((length, Part::Head)));
        }
        if !self.expect_status.map_or((200..300).contains(&status), |wanted| wanted == status) {
            return Err(self.wrong_status(&head, &text[length..]));
        }
        let (body, is_kept_alive) = delimit(&head)?;
        let has_body = !self.is_head && status != 204 && status != 304;
        let next = if has_body { body } else { Part::End };
        *closes = self.asks_to_close || !is_kept_alive;
        Ok(Status::Complete((length, next)))
    }

    /// Checks bytes that start at `offset` in the body.
    #[inline]
    fn compare(&self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let Some(expected) = &self.expect_body else { return Ok(()) };
        let rest = &expected[offset as usize..];
        if rest.starts_with(bytes) {
            return Ok(());
        }
        let same = bytes.iter().zip(rest).take_while(|(got, wanted)| got == wanted).count();
        let (got, at) = (quote(&bytes[same..]), offset + same as u64);
        let wanted = if same < rest.len() { quote(&rest[same..]) } else { "its end".into() };
        Err(format!("the body has {got} at offset {at}, and {wanted} was expected"))
    }

    #[inline]
    fn end(&self, reading: &Reading) -> Result<(), Fault> {
        match self.expect_body.as_ref().map(|body| body.len() as u64) {
            Some(wanted) if wanted != reading.body_bytes => Err(format!(
                "the body has {} bytes, and {wanted} were expected",
                reading.body_bytes
            )),
            _ => Ok(()),
        }
    }

    #[cold]
    fn wrong_status(&self, head: &Response, body: &[u8]) -> Fault {
        let status = format!("{} {}", head.code.unwrap_or(0), head.reason.unwrap_or_default());
        let wanted = self.expect_status.map_or("2xx".into(), |status| status.to_string());
        let said = if body.is_empty() { "".into() } else { format!("; it sent {}", quote(body)) };
        format!(
            "the status is {}, and {wanted} was expected{said}",
            quote(status.trim().as_bytes())
        )
    }
}

/// The length of a part, and the part that follows it.
type Parsed = Result<Status<(usize, Part)>, Fault>;

/// How the body ends, and whether the server will keep the connection open.
#[inline]
fn delimit(head: &Response) -> Result<(Part, bool), Fault> {
    let (mut length, mut coded, mut close, mut keep_alive) = (None, None, false, false);
    for httparse::Header { name, value } in head.headers.iter() {
        if name.eq_ignore_ascii_case("content-length") {
            let digits = str::from_utf8(value).ok().filter(|it| !it.starts_with('+'));
            let bytes = digits.and_then(|digits| digits.parse::<u64>().ok());
            if bytes.is_none() || length.is_some() && length != bytes {
                return Err(format!("the reply has a bad Content-Length: {}", quote(value)));
            }
            length = bytes;
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            let last = items(value).last().unwrap_or_default();
            let is_chunked = last.eq_ignore_ascii_case(b"chunked");
            coded = Some(if is_chunked { Part::ChunkSize } else { Part::BodyUntilClose });
        } else if name.eq_ignore_ascii_case("connection") {
            close |= lists(value, "close");
            keep_alive |= lists(value, "keep-alive");
        }
    }
    let body = match (coded, length) {
        (Some(coded), _) => coded,
        (None, Some(0)) => Part::End,
        (None, Some(left)) => Part::Body { left },
        (None, None) => Part::BodyUntilClose,
    };
    Ok((body, !close && (head.version == Some(1) || keep_alive)))
}

fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn lists(list: &[u8], word: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(word.as_bytes()))
}

fn parse_chunk_size(text: &[u8]) -> Parsed {
    // The parser would take an empty line for a size of 0.
    let has_digit = text.first().is_some_and(u8::is_ascii_hexdigit);
    match httparse::parse_chunk_size(text).ok().filter(|_| has_digit) {
        Some(Status::Complete((length, 0))) => Ok(Status::Complete((length, Part::Trailers))),
        Some(Status::Complete((length, left))) => {
            Ok(Status::Complete((length, Part::Chunk { left })))
        }
        Some(Status::Partial) => Ok(Status::Partial),
        None => Err(format!("expected the size of a chunk, and the server sent {}", quote(text))),
    }
}

fn parse_chunk_end(text: &[u8]) -> Parsed {
    match text {
        [b'\r', b'\n', ..] => Ok(Status::Complete((2, Part::ChunkSize))),
        [b'\r'] => Ok(Status::Partial),
        _ => Err(format!("expected the end of a chunk, and the server sent {}", quote(text))),
    }
}

fn parse_trailers(text: &[u8]) -> Parsed {
    if text.starts_with(b"\r\n") {
        return Ok(Status::Complete((2, Part::End)));
    }
    match httparse::parse_headers(text, &mut [httparse::EMPTY_HEADER; MOST_HEADERS]) {
        Ok(Status::Complete((length, _))) => Ok(Status::Complete((length, Part::End))),
        Ok(Status::Partial) => Ok(Status::Partial),
        Err(error) => Err(format!("the reply has a bad trailer ({error}): {}", quote(text))),
    }
}

#[cold]
fn not_http(error: httparse::Error, text: &[u8]) -> Fault {
    // What comes back from an echo server is the request, which may hold secrets.
    let first_line = text.split(|&byte| byte == b'\r').next().unwrap_or_default();
    if first_line.ends_with(b" HTTP/1.1") {
        return "the server sent the request back; try the echo framing".into();
    }
    format!("the reply is not HTTP/1 ({error}); the server sent {}", quote(text))
}
