//! An endless stream of messages of one length, made by repeating a few of them.
//!
//! Each connection starts at a different message. So bytes differ by connection and by request,
//! yet nothing is made per echo: a send points into one stream, and verifying is a `memcmp`.

/// Successive connections start this many messages apart. It is prime, so that they spread out.
const CONNECTION_SPACING: u64 = 7919;

pub struct Stream {
    /// One period, and then enough of the next that any read is contiguous.
    bytes: Vec<u8>,
    period: u64,
    message_bytes: u64,
    /// After this many messages, they repeat.
    cycle_messages: u64,
}

impl Stream {
    pub const LONGEST_READ: usize = 256 * 1024;

    /// Repeats `bytes`, which must not be empty.
    pub fn new(mut bytes: Vec<u8>, message_bytes: usize) -> Self {
        let period = bytes.len();
        while bytes.len() < period + Self::LONGEST_READ {
            bytes.extend_from_within(..period.min(Self::LONGEST_READ));
        }
        let (period, message_bytes) = (period as u64, message_bytes as u64);
        let is_aligned = period.is_multiple_of(message_bytes);
        let cycle_messages = if is_aligned { period / message_bytes } else { period };
        Self { bytes, period, message_bytes, cycle_messages }
    }

    #[inline]
    pub fn message_bytes(&self) -> u64 {
        self.message_bytes
    }

    /// The message at which the connection with this number starts.
    pub fn first_message(&self, connection: u64) -> u64 {
        connection * CONNECTION_SPACING % self.cycle_messages
    }

    /// The bytes from `offset` on: `length` of them, or `LONGEST_READ` if that is less.
    #[inline]
    pub fn read(&self, offset: u64, length: usize) -> &[u8] {
        &self.bytes[(offset % self.period) as usize..][..length.min(Self::LONGEST_READ)]
    }
}
