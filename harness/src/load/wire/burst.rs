//! Frames that are ready to be sent in one system call.

use std::io;
use std::ops::Range;

use super::device::{BURST, Device};
use super::frame::{Flow, write_headers};
use super::tcp::Segment;
use crate::load::framing::Stream;

/// Sending this much takes as long as a full burst of small frames.
const MOST_BYTES: usize = 256 * 1024;
/// Copying a payload this short costs less than having the kernel gather it.
const LONGEST_COPY: usize = 512;

struct Frame {
    /// In `Burst::heads`.
    head: Range<usize>,
    /// The rest is in the stream of requests.
    offset: u64,
    length: usize,
}

#[derive(Default)]
pub struct Burst {
    heads: Vec<u8>,
    frames: Vec<Frame>,
    payload_bytes: usize,
}

impl Burst {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.frames.len() >= BURST || self.payload_bytes >= MOST_BYTES
    }

    #[inline]
    pub fn push(&mut self, flow: Flow, segment: &Segment, requests: &Stream) {
        let (start, mut length) = (self.heads.len(), segment.length);
        write_headers(&mut self.heads, flow, &segment.header, length);
        if length <= LONGEST_COPY {
            self.heads.extend_from_slice(requests.read(segment.offset, length));
            length = 0;
        }
        self.frames.push(Frame { head: start..self.heads.len(), offset: segment.offset, length });
        self.payload_bytes += segment.length;
    }

    /// Keeps what the device has no room for, and says whether it took any.
    pub fn send(&mut self, device: &mut impl Device, requests: &Stream) -> io::Result<bool> {
        if self.frames.is_empty() {
            return Ok(false);
        }
        let mut parts = [[&[][..]; 2]; BURST];
        for (frame, [head, rest]) in self.frames.iter().zip(&mut parts) {
            *head = &self.heads[frame.head.clone()];
            if frame.length > 0 {
                *rest = requests.read(frame.offset, frame.length);
            }
        }
        let sent = device.send(&parts[..self.frames.len().min(BURST)])?;
        self.frames.drain(..sent);
        if self.frames.is_empty() {
            self.heads.clear();
            self.payload_bytes = 0;
        }
        Ok(sent > 0)
    }
}
