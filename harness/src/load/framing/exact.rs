//! Checks replies whose every byte is known beforehand.

use std::rc::Rc;

use super::checker::{Checker, Progress, WrongReply, is_text, quote};
use super::stream::Stream;

pub struct Exact {
    /// The reply to each message of the request stream.
    pub replies: Rc<Stream>,
    /// The framing's name, so that an error does not advise the one in use.
    pub name: &'static str,
}

impl Checker for Exact {
    /// Bytes verified.
    type State = u32;

    #[inline]
    fn check(&self, done: &mut u32, message: u64, bytes: &[u8]) -> Result<Progress, WrongReply> {
        let length = self.replies.message_bytes();
        let used = bytes.len().min((length - u64::from(*done)) as usize);
        let mut offset = message * length + u64::from(*done);
        for piece in bytes[..used].chunks(Stream::LONGEST_READ) {
            if piece != self.replies.read(offset, piece.len()) {
                return Err(self.mismatch(message * length + u64::from(*done), bytes));
            }
            offset += piece.len() as u64;
        }
        *done += used as u32;
        let is_whole = u64::from(*done) == length;
        Ok(if is_whole { Progress::Finished { used, closes: false } } else { Progress::Unfinished })
    }

    fn has_begun(&self, done: &u32) -> bool {
        *done > 0
    }

    fn place(&self, done: &u32, replies: u64, ahead: usize) -> String {
        let offset = replies * self.replies.message_bytes() + u64::from(*done) + ahead as u64;
        format!("at offset {offset}")
    }
}

impl Exact {
    /// `bytes` differ somewhere from the stream at `offset`.
    #[cold]
    fn mismatch(&self, offset: u64, bytes: &[u8]) -> WrongReply {
        let wanted = |at: usize| self.replies.read(offset + at as u64, 1)[0];
        let at = (0..bytes.len()).find(|&at| bytes[at] != wanted(at)).unwrap_or(0);
        let mut fault =
            format!("the byte is {:#04x}, and {:#04x} was expected", bytes[at], wanted(at));
        // Text may come in place of a reply, or after the start of one.
        if let Some(text) = [bytes, &bytes[at..]].into_iter().find(|it| it.len() > 1 && is_text(it))
        {
            fault += &format!("; the server sent {}", quote(text));
            fault += &self.advice(text).unwrap_or_default();
        }
        WrongReply { at, fault }
    }

    fn advice(&self, text: &[u8]) -> Option<String> {
        let likely = match text {
            _ if text.starts_with(b"HTTP/") || text.starts_with(b"<!DOCTYPE") => "http",
            [b'-', b'A'..=b'Z', b'A'..=b'Z', ..] | [b'+' | b'$', .., b'\r', b'\n'] => "redis",
            [.., b'\n'] if self.name == "echo" => "line",
            _ => return None,
        };
        (likely != self.name).then(|| format!("; try the {likely} framing"))
    }
}
