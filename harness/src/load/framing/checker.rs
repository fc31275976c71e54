//! What checks a server's replies.

/// The most bytes of a server's text that an error shows.
const LONGEST_QUOTE: usize = 120;

/// Finds where each reply ends, and whether it is right. Bytes may come in any pieces.
pub trait Checker {
    /// How far one connection has come through one reply. The default is before its first byte.
    type State: Default;

    /// Whether the protocol lets a server close a connection between replies.
    const SERVER_MAY_CLOSE: bool = false;

    /// Checks the next bytes of the reply to the request stream's `message`, up to its end.
    fn check(
        &self,
        state: &mut Self::State,
        message: u64,
        bytes: &[u8],
    ) -> Result<Progress, WrongReply>;

    fn has_begun(&self, state: &Self::State) -> bool;

    /// Whether the reply is whole and right if the server closes the connection now.
    fn ends_at_close(&self, _state: &Self::State) -> bool {
        false
    }

    /// The error for bytes that came when no reply was owed.
    fn unasked(&self, bytes: &[u8]) -> WrongReply {
        WrongReply { at: 0, fault: format!("the server sent {} unasked", quote(bytes)) }
    }

    /// For errors: the place that is `ahead` bytes past `state`, after so many whole replies.
    fn place(&self, state: &Self::State, replies: u64, ahead: usize) -> String;
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    /// All the bytes were right, and more must follow.
    Unfinished,
    /// The reply ended after `used` of them. If it `closes`, the connection carries no other.
    Finished { used: usize, closes: bool },
}

#[derive(Debug)]
pub struct WrongReply {
    /// How many of the bytes were right, where that is known.
    pub at: usize,
    pub fault: String,
}

/// The start of what a server sent, in quotes, with all but printable ASCII escaped.
pub fn quote(bytes: &[u8]) -> String {
    let longest = if is_text(bytes) { LONGEST_QUOTE } else { 8 };
    let more = if bytes.len() > longest { "..." } else { "" };
    format!("\"{}\"{more}", bytes[..bytes.len().min(longest)].escape_ascii())
}

/// Whether it starts with words, perhaps coloured or not in English, rather than binary data.
pub fn is_text(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(LONGEST_QUOTE)];
    let plain = start.iter().filter(|it| it.is_ascii_graphic() || it.is_ascii_whitespace()).count();
    plain * 4 >= start.len() * 3 || str::from_utf8(start).is_ok()
}
