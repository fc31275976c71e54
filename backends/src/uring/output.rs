//! What a connection has received and not yet sent back.
//!
//! Ring buffers are shared by all connections, so they are lent only to sends that fail rather than
//! wait for room. What does not fit the socket is copied out, and receiving stops until it has left.

use std::mem;
use std::os::fd::RawFd;

use io_uring::opcode;
use io_uring::types::Fd;

use super::buffers::{Buffers, Chain};
use super::queue::{Operation, Queue};
use crate::constants::{BUFFER_BYTES, READS_PER_TURN};

/// What a connection may hold before its receive is cancelled: as much as a readiness backend reads
/// in one turn, in few enough buffers that the others still have some.
const MOST_HELD_BYTES: usize = READS_PER_TURN * BUFFER_BYTES;
const MOST_HELD_BUFFERS: usize = 32;

pub enum Output {
    None,
    /// Still in ring buffers, of which the first `in_flight` are being sent.
    Lent {
        chain: Chain,
        in_flight: usize,
        message: Option<Box<Message>>,
    },
    /// The socket filled up. `behind` takes what arrives before the receive has stopped.
    Copied {
        bytes: Vec<u8>,
        from: usize,
        behind: Vec<u8>,
    },
    Failed,
}

/// The arguments of a `sendmsg`, which sends several buffers at once.
pub struct Message {
    header: libc::msghdr,
    parts: Vec<libc::iovec>,
}

impl Message {
    fn new<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Box<Self> {
        let part = |bytes: &[u8]| libc::iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        let mut parts: Vec<_> = parts.take(libc::UIO_MAXIOV as usize).map(part).collect();
        // SAFETY: all zeros is a header with no address, data or control messages.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
        Box::new(Self { header, parts })
    }
}

impl Output {
    pub fn is_owed(&self) -> bool {
        matches!(self, Self::Lent { .. } | Self::Copied { .. })
    }

    /// Whether the connection may go on receiving.
    pub fn has_room(&self) -> bool {
        match self {
            Self::None => true,
            Self::Lent { chain, .. } => {
                chain.len() <= MOST_HELD_BUFFERS && chain.bytes() <= MOST_HELD_BYTES
            }
            Self::Copied { .. } | Self::Failed => false,
        }
    }

    /// Takes over a ring buffer that a receive has filled.
    pub fn append(&mut self, buffers: &mut Buffers, id: u16) {
        if matches!(self, Self::None) && !buffers.contents(id).is_empty() {
            *self = Self::Lent { chain: Chain::default(), in_flight: 0, message: None };
        }
        match self {
            Self::Lent { chain, .. } => return chain.push(buffers, id),
            Self::Copied { behind, .. } => behind.extend_from_slice(buffers.contents(id)),
            Self::None | Self::Failed => {}
        }
        buffers.recycle(id);
    }

    /// Queues one send for what is owed.
    ///
    /// # Safety
    /// Until that send completes or the queue is dropped, `self` and `buffers` must be kept, and
    /// neither `send` nor `sent` may be called.
    pub unsafe fn send(&mut self, queue: &mut Queue, buffers: &Buffers, fd: RawFd) {
        const NO_WAITING: i32 = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        let send = |bytes: &[u8]| opcode::Send::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32);
        let entry = match self {
            Self::None | Self::Failed => return,
            Self::Lent { chain, in_flight, message } if chain.len() > 1 => {
                let message = message.insert(Message::new(chain.contents(buffers)));
                *in_flight = message.parts.len();
                opcode::SendMsg::new(Fd(fd), &message.header).flags(NO_WAITING as u32).build()
            }
            Self::Lent { chain, in_flight, .. } => {
                *in_flight = 1;
                send(chain.contents(buffers).next().unwrap_or_default()).flags(NO_WAITING).build()
            }
            Self::Copied { bytes, from, .. } => {
                send(&bytes[*from..]).flags(libc::MSG_NOSIGNAL).build()
            }
        };
        // SAFETY: the entry names ring buffers and heap memory that only `sent` releases.
        unsafe { queue.push(Operation::Send, fd, entry) }
    }

    /// Takes in the result of a send.
    pub fn sent(&mut self, buffers: &mut Buffers, result: i32) {
        let sent = result.max(0) as usize;
        match self {
            Self::Lent { chain, in_flight, .. } => {
                if sent == chain.contents(buffers).take(*in_flight).map(<[u8]>::len).sum() {
                    chain.recycle(buffers, *in_flight);
                    if chain.len() == 0 {
                        *self = Self::None;
                    }
                } else {
                    let bytes = copy_after(sent, chain.contents(buffers));
                    chain.recycle(buffers, chain.len());
                    *self = Self::Copied { bytes, from: 0, behind: Vec::new() };
                }
            }
            Self::Copied { bytes, from, .. } if *from + sent < bytes.len() => *from += sent,
            Self::Copied { behind, .. } if behind.is_empty() => *self = Self::None,
            Self::Copied { bytes, from, behind } => (*bytes, *from) = (mem::take(behind), 0),
            Self::None | Self::Failed => unreachable!("a send completed that was never queued"),
        }
        if result < 0 && result != -libc::EAGAIN {
            *self = Self::Failed;
        }
    }
}

/// The parts joined, without their first `skipped` bytes.
fn copy_after<'a>(mut skipped: usize, parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend_from_slice(part.get(skipped..).unwrap_or_default());
        skipped = skipped.saturating_sub(part.len());
    }
    bytes
}
