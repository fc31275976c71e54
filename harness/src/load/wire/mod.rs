//! The wire: a transport that speaks TCP itself, through one packet socket on a private link.
//!
//! The kernel keeps no socket for a client, so load costs far less to make than to serve, and the
//! server pays for its own receiving and waking. From the top: this file decides when to receive
//! and send, `stack` holds the connections, `tcp` is one of them, and `device` moves the frames.

mod burst;
mod device;
mod frame;
mod ports;
mod stack;
mod tcp;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::clock::nanos;
use super::framing::{Framing, Stream};
use super::job::Job;
use super::transport::{Event, Setup, Transport, Wait, Waited};
use crate::host::network::Link;
use burst::Burst;
use device::{BURST, Device, PacketSocket, RingSize};
use stack::Stack;
use tcp::{MSS, Received};

/// Each send interrupts the server's core, which costs both sides more than a frame does. So, like
/// a network card, a closed loop gathers this many frames if it can.
const FRAMES_PER_INTERRUPT: usize = 48;
/// It waits at most this long for each request that a server's core has yet to answer. So the wait
/// shrinks as the server runs out of work, and is over when it has none.
const HOLD_PER_REQUEST_NS: u64 = 2500;
const LONGEST_HOLD_NS: u64 = 200_000;
/// Replies cost less to read several at a time, so a closed loop also pauses between looks at the
/// ring. It sees a reply this much late at worst.
const LONGEST_PAUSE_NS: u64 = 50_000;
const LIFELINE_INTERVAL_NS: u64 = 5_000_000;
/// How long the server's cores may take no frame, when the last ones are being sent.
const DRAIN_PATIENCE_NS: u64 = 2_000_000_000;
/// Or closing a million connections would take more memory than holding them.
const MOST_QUEUED_RESETS: usize = 4096;
/// How long the link must be silent before the generator leaves it.
const LINGER_NS: u64 = 200_000;

/// Whether the generator stays clearly cheaper than the server. With more than this in flight on
/// each connection, both mostly copy bytes, and cost nearly the same.
pub fn suits(size_bytes: u64, depth: u64) -> bool {
    size_bytes.saturating_mul(depth) <= 1 << 20
}

pub struct Wire<D: Device = PacketSocket> {
    device: D,
    stack: Stack,
    burst: Burst,
    requests: Rc<Stream>,
    server_cores: u64,
    epoch: Instant,
    now_ns: u64,
    /// All that had arrived by this time has been read, or is in the batch.
    caught_up_ns: u64,
    is_behind: bool,
    /// Packets still to be read in this batch, and before the mark.
    batch: usize,
    before_mark: Option<usize>,
    /// Whether the device's oldest packet has been read. It stays while its bytes are lent out.
    is_oldest_read: bool,
    /// A connection whose last bytes have been handed over.
    finished: Option<usize>,
    may_hold: bool,
    held_since_ns: Option<u64>,
    flush_was_useful: bool,
    lifeline: Option<OwnedFd>,
    lifeline_due_ns: u64,
    must_stop: bool,
}

impl Wire {
    /// The process must have been started inside the private network that `link` is from.
    pub fn new(setup: Setup, link: Link) -> Result<Self> {
        let size = ring_size(setup.job, setup.requests.message_bytes());
        let socket = PacketSocket::open(link.interface_index, size);
        Self::over(socket.context("cannot open the wire's packet socket")?, setup, link)
    }
}

/// Enough for all that the server can send unprompted: an ACK and a reply for each segment.
fn ring_size(job: &Job, request_bytes: u64) -> RingSize {
    let packets = 2 * job.active * job.depth * request_bytes.div_ceil(MSS.into());
    let longest = match job.framing {
        // No reply of these is longer than its request.
        Framing::Echo | Framing::Line | Framing::Redis => {
            (request_bytes * job.depth).min(MSS.into())
        }
        _ => MSS.into(),
    };
    RingSize::new(packets as usize, longest as usize)
}

impl<D: Device> Wire<D> {
    fn over(device: D, Setup { job, requests, lifeline }: Setup, link: Link) -> Result<Self> {
        Ok(Self {
            device,
            stack: Stack::new(job, &link, requests.clone())?,
            burst: Burst::default(),
            requests,
            server_cores: link.server_cores.max(1).into(),
            epoch: Instant::now(),
            now_ns: 0,
            caught_up_ns: 0,
            is_behind: false,
            batch: 0,
            before_mark: None,
            is_oldest_read: false,
            finished: None,
            may_hold: false,
            held_since_ns: None,
            flush_was_useful: false,
            lifeline: lifeline.map(|lifeline| lifeline.try_clone_to_owned()).transpose()?,
            lifeline_due_ns: 0,
            must_stop: false,
        })
    }

    #[inline]
    fn read_clock(&mut self) -> u64 {
        self.now_ns = nanos(self.epoch.elapsed());
        self.now_ns
    }

    #[inline]
    fn has_unsent(&self) -> bool {
        self.stack.queued() > 0 || !self.burst.is_empty()
    }

    #[inline]
    fn should_hold(&mut self) -> bool {
        let held_ns = self.now_ns - *self.held_since_ns.get_or_insert(self.now_ns);
        self.may_hold
            && self.stack.queued() < FRAMES_PER_INTERRUPT
            && held_ns < self.server_work_ns().min(LONGEST_HOLD_NS)
    }

    /// Roughly how long the server has work for.
    #[inline]
    fn server_work_ns(&self) -> u64 {
        self.stack.awaiting_server() as u64 * HOLD_PER_REQUEST_NS / self.server_cores
    }

    /// Sends at most one burst, so that receiving has its turn. False if nothing could be done.
    fn send_burst(&mut self) -> io::Result<bool> {
        let is_new = self.burst.is_empty();
        if is_new {
            self.stack.fill(&mut self.burst, self.now_ns);
        }
        let has_sent = self.burst.send(&mut self.device, &self.requests)?;
        if !self.has_unsent() {
            self.held_since_ns = None;
        }
        Ok(is_new || has_sent)
    }

    /// Returns once the server's cores have taken everything.
    fn send_all(&mut self) -> Result<()> {
        let mut progress_ns = self.read_clock();
        while self.has_unsent() || self.device.is_sending()? {
            let now_ns = self.read_clock();
            if self.has_unsent() && self.send_burst()? {
                progress_ns = now_ns;
            }
            ensure!(now_ns - progress_ns < DRAIN_PATIENCE_NS, "the server's cores take no packets");
        }
        Ok(())
    }

    /// Leaves the server no socket that would wait for this generator, or send to the next.
    fn reset_all(&mut self) -> Result<()> {
        for index in self.stack.by_server_port() {
            self.stack.close(index);
            if self.stack.queued() >= MOST_QUEUED_RESETS {
                self.send_all()?;
            }
        }
        self.send_all()?;
        // A reset that overtakes lost data is answered with an ACK, which gets a better one.
        let (began_ns, mut heard_ns) = (self.now_ns, self.now_ns);
        self.release_oldest();
        while self.read_clock() - heard_ns < LINGER_NS && heard_ns - began_ns < DRAIN_PATIENCE_NS {
            for _ in 0..self.device.waiting(usize::MAX) {
                self.stack.receive(self.device.peek(), self.now_ns);
                self.device.pop();
            }
            if self.has_unsent() {
                self.send_all()?;
                heard_ns = self.now_ns;
            }
        }
        Ok(())
    }

    #[inline]
    fn release_oldest(&mut self) {
        if std::mem::take(&mut self.is_oldest_read) {
            self.device.pop();
        }
    }

    #[cold]
    fn check_lifeline(&mut self) {
        self.lifeline_due_ns = self.now_ns + LIFELINE_INTERVAL_NS;
        // With no event asked for, only a hang-up or an error is reported.
        let has_closed = |lifeline: &mut OwnedFd| {
            poll(&mut [PollFd::new(lifeline.as_fd(), PollFlags::empty())], PollTimeout::ZERO)
                == Ok(1)
        };
        self.must_stop = self.lifeline.take_if(has_closed).is_some();
    }
}

impl<D: Device> Transport for Wire<D> {
    /// A step takes little longer than a reading of the clock.
    const STEPS_PER_CLOCK_READ: u32 = 16;

    #[inline]
    fn send(&mut self, connection: usize, stretch: Range<u64>) -> Result<()> {
        self.stack.write(connection, stretch);
        Ok(())
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        self.read_clock();
        // What is sent brings more packets, so a ring that is filling up is read first.
        let may_send = self.has_unsent() && !self.is_behind && !self.should_hold();
        self.flush_was_useful = may_send && self.send_burst()?;
        Ok(())
    }

    fn close(&mut self, connection: usize) {
        self.stack.close(connection);
        self.finished.take_if(|finished| *finished == connection);
    }

    /// Never sleeps, so the server never pays to wake it.
    #[inline]
    fn wait(&mut self, wait: Wait, _: u64) -> Result<Waited> {
        // Only a closed loop waits with no time to keep.
        self.may_hold = matches!(wait, Wait::AtMostUntil(_));
        if self.now_ns >= self.lifeline_due_ns {
            self.check_lifeline();
        }
        // After a stall, what a timer is waiting for may well be in the ring.
        let ran_timers = self.stack.run_timers(self.caught_up_ns);
        self.release_oldest();
        self.batch = 0;
        let pause_ns = (self.server_work_ns() / 4).min(LONGEST_PAUSE_NS);
        if !self.may_hold || self.now_ns - self.caught_up_ns >= pause_ns {
            self.batch = self.device.waiting(BURST);
            self.is_behind = self.batch == BURST;
            if !self.is_behind {
                self.caught_up_ns = self.now_ns;
            }
        }
        let is_useful = self.batch > 0 || ran_timers || self.flush_was_useful;
        Ok(if is_useful { Waited::Usefully } else { Waited::InVain })
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let ended = |connection, errno: Option<i32>| {
            Ok(Some(Event::Ended { connection, error: errno.map(io::Error::from_raw_os_error) }))
        };
        loop {
            self.release_oldest();
            if let Some(connection) = self.finished.take() {
                return ended(connection, None);
            } else if self.before_mark.take_if(|packets| *packets == 0).is_some() {
                return Ok(Some(Event::Mark));
            } else if self.batch == 0 {
                return Ok(std::mem::take(&mut self.must_stop).then_some(Event::Stop));
            }
            (self.batch, self.is_oldest_read) = (self.batch - 1, true);
            self.before_mark = self.before_mark.map(|packets| packets - 1);
            let (connection, length) = match self.stack.receive(self.device.peek(), self.now_ns) {
                Some((connection, Received::Data(bytes))) => (connection, bytes.len()),
                Some((connection, Received::Finished(bytes))) => {
                    self.finished = Some(connection);
                    (connection, bytes.len())
                }
                Some((index, Received::Refused)) => return ended(index, Some(libc::ECONNREFUSED)),
                Some((index, Received::Reset)) => return ended(index, Some(libc::ECONNRESET)),
                Some((_, Received::Unwanted | Received::Stray)) | None => continue,
            };
            if length > 0 {
                // Borrowed afresh, since a borrow that may be returned cannot end within a loop.
                let packet = self.device.peek();
                let bytes = &packet[packet.len() - length..];
                return Ok(Some(Event::Received { connection, bytes }));
            }
        }
    }

    fn mark(&mut self) {
        let waiting = self.device.waiting(usize::MAX);
        self.before_mark = Some(waiting - usize::from(self.is_oldest_read));
    }

    /// No kernel will send the other connections' ACKs either, so all go now.
    fn acknowledge(&mut self, _: &[u32]) -> Result<()> {
        self.stack.hasten_acks();
        self.send_all()
    }

    /// The server's too, as far as they show here: what came twice, out of order or to a full ring.
    fn retransmissions(&self) -> u64 {
        self.stack.retransmissions() + self.device.dropped()
    }

    fn has_retransmitted(&self, connection: usize) -> bool {
        self.stack.has_retransmitted(connection)
    }
}

impl<D: Device> Drop for Wire<D> {
    fn drop(&mut self) {
        _ = self.reset_all();
    }
}
