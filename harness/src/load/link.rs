//! One client connection: sends what is due, and verifies every byte that comes back.

use std::collections::VecDeque;
use std::io::ErrorKind;

use anyhow::{Result, anyhow, bail};
use socket2::Socket;

use super::script::{STRIDE, Script};

pub struct Link {
    /// Absent until first used, and between the echoes of a churning link.
    pub socket: Option<Socket>,
    /// Unique among all the generators of a contender.
    pub number: u64,
    pub target: u32,
    pub churns: bool,
    pub watches_room: bool,
    /// When each unanswered request was due, oldest first. The first `in_flight` are released.
    pub due_ns: VecDeque<u64>,
    in_flight: u32,
    unsent_bytes: usize,
    request_place: u32,
    reply_place: u32,
    /// Verified, and not yet taken as a whole reply.
    untaken_bytes: usize,
    received_bytes: u64,
}

impl Link {
    pub fn new(number: u64, target: u32, script: &Script) -> Self {
        Self {
            socket: None,
            number,
            target,
            churns: false,
            watches_room: false,
            due_ns: VecDeque::new(),
            in_flight: 0,
            unsent_bytes: 0,
            request_place: script.requests.entry(number),
            reply_place: script.replies.entry(number),
            untaken_bytes: 0,
            received_bytes: 0,
        }
    }

    /// Sends due requests, keeping at most `depth` in flight. False if the socket filled up.
    #[inline]
    pub fn send(&mut self, script: &Script, depth: u32) -> Result<bool> {
        let in_flight = depth.min(self.due_ns.len() as u32);
        self.unsent_bytes += (in_flight - self.in_flight) as usize * script.requests.message_bytes;
        self.in_flight = in_flight;
        while let Some(socket) = self.socket.as_ref().filter(|_| self.unsent_bytes > 0) {
            let bytes = script.requests.at(self.request_place, self.unsent_bytes.min(STRIDE));
            match socket.send_with_flags(bytes, libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT) {
                Ok(sent) => {
                    script.requests.advance(&mut self.request_place, sent);
                    self.unsent_bytes -= sent;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(self.broken(error)),
            }
        }
        Ok(true)
    }

    /// Reads all there is, and says whether there was any. After a hang-up no further edge
    /// comes, so then a short read does not end the reading.
    #[inline]
    pub fn receive(
        &mut self,
        script: &Script,
        scratch: &mut Vec<u8>,
        hung_up: bool,
    ) -> Result<bool> {
        let before = self.received_bytes;
        while let Some(socket) = &self.socket {
            scratch.clear();
            match socket.recv_with_flags(scratch.spare_capacity_mut(), libc::MSG_DONTWAIT) {
                // SAFETY: recv initialised this many bytes at the start of the spare capacity.
                Ok(length @ 1..) => unsafe { scratch.set_len(length) },
                Ok(0) if self.churns && self.untaken_bytes == script.replies.message_bytes => break,
                Ok(0) => return Err(self.broken("the server closed it")),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(self.broken(error)),
            }
            self.verify(script, scratch)?;
            if scratch.len() < scratch.capacity() && !hung_up {
                break;
            }
        }
        Ok(self.received_bytes > before)
    }

    #[inline]
    fn verify(&mut self, script: &Script, bytes: &[u8]) -> Result<()> {
        let owed = self.in_flight as usize * script.replies.message_bytes - self.untaken_bytes;
        let expected = script.replies.at(self.reply_place, bytes.len().min(owed));
        if bytes != expected {
            let same = bytes.iter().zip(expected).take_while(|(got, wanted)| got == wanted).count();
            let fault = match expected.get(same) {
                Some(wanted) => format!("is {:#04x}, and {wanted:#04x} was expected", bytes[same]),
                None => "is beyond what was sent".into(),
            };
            let offset = self.received_bytes + same as u64;
            bail!("connection {}: the byte at offset {offset} {fault}", self.number);
        }
        script.replies.advance(&mut self.reply_place, bytes.len());
        self.untaken_bytes += bytes.len();
        self.received_bytes += bytes.len() as u64;
        Ok(())
    }

    /// The due time of the oldest request, if its whole reply is in.
    #[inline]
    pub fn take_reply(&mut self, script: &Script) -> Option<u64> {
        self.untaken_bytes = self.untaken_bytes.checked_sub(script.replies.message_bytes)?;
        self.in_flight -= 1;
        self.due_ns.pop_front()
    }

    /// Where a reply that has begun to arrive stopped.
    pub fn cut_at(&self) -> Option<u64> {
        (self.untaken_bytes > 0).then_some(self.received_bytes)
    }

    #[cold]
    fn broken(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("connection {}, at offset {}: {cause}", self.number, self.received_bytes)
    }
}
