//! The generator's end of a link: a packet socket, with a ring of received frames in shared memory.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, thread};

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::host::network::shelf;

/// The most frames in one send.
pub const BURST: usize = 64;
/// The kernel doubles this, and charges each frame to it, at 768 bytes or more, until the server's
/// core takes the frame from its backlog. So a generator never has more than 342 frames in a backlog
/// that holds 1,000 by default: sending stops instead.
const SEND_BUFFER_BYTES: usize = 128 * 1024;
/// In a slot, before the payload: the ring's own header, and then a packet's headers.
const SLOT_HEADERS_BYTES: usize = 144;
/// Rings come in two lengths only, so that a generator can usually take over the last one's.
const SHORT_RING_BYTES: usize = 8 << 20;
const LONG_RING_BYTES: usize = 32 << 20;

/// Where frames go and come from. Tests put a lossy device in front of the real one.
pub trait Device {
    /// Sends frames, each given in two parts, and says how many there was room for.
    fn send(&mut self, frames: &[[&[u8]; 2]]) -> io::Result<usize>;
    /// Whether the server's cores have yet to take some of what was sent.
    fn is_sending(&self) -> io::Result<bool>;
    /// How many received packets wait, counted up to `most`.
    fn waiting(&self, most: usize) -> usize;
    /// The oldest of them, from its IP header on; empty if there is none.
    fn peek(&self) -> &[u8];
    /// Discards the oldest.
    fn pop(&mut self);
    /// How many packets it has had no room to receive.
    fn dropped(&self) -> u64;
}

/// The ring is made of blocks, each of which holds whole slots.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RingSize {
    slot_bytes: usize,
    block_bytes: usize,
    blocks: usize,
    slots: usize,
}

impl RingSize {
    /// Room for `packets` of up to `payload_bytes` each, or for as many as is affordable.
    pub fn new(packets: usize, payload_bytes: usize) -> Self {
        let slot_bytes = (SLOT_HEADERS_BYTES + payload_bytes).next_multiple_of(64);
        let block_bytes = (8 * slot_bytes).next_power_of_two().max(1 << 16);
        let per_block = block_bytes / slot_bytes;
        let is_short = packets.div_ceil(per_block) * block_bytes <= SHORT_RING_BYTES;
        let blocks = if is_short { SHORT_RING_BYTES } else { LONG_RING_BYTES } / block_bytes;
        Self { slot_bytes, block_bytes, blocks, slots: blocks * per_block }
    }

    fn bytes(self) -> usize {
        self.blocks * self.block_bytes
    }

    #[inline]
    fn slot_after(self, offset: usize) -> usize {
        let (next, block_end) = (offset + self.slot_bytes, (offset | (self.block_bytes - 1)) + 1);
        let next = if next + self.slot_bytes <= block_end { next } else { block_end };
        if next < self.bytes() { next } else { 0 }
    }
}

pub struct PacketSocket {
    socket: Socket,
    interface_index: u32,
    ring: NonNull<c_void>,
    size: RingSize,
    /// The offset of the slot that the next packet is in.
    head: usize,
    dropped: Cell<u64>,
}

impl PacketSocket {
    pub fn open(interface_index: u32, size: RingSize) -> io::Result<Self> {
        let (socket, head) = match shelf::take::<(RingSize, usize)>(interface_index) {
            Some(((kept_size, head), socket)) if kept_size == size => (socket.into(), head),
            unsuitable => thread::scope(|scope| {
                // Closing waits for the kernel, and so does opening.
                _ = thread::Builder::new().spawn_scoped(scope, || drop(unsuitable));
                new_socket(interface_index, size).map(|socket| (socket, 0))
            })?,
        };
        let length = NonZeroUsize::new(size.bytes()).expect("a ring has a block");
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice, overlaps nothing.
        let ring = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &socket, 0) }?;
        Ok(Self { socket, interface_index, ring, size, head, dropped: Cell::new(0) })
    }

    /// The word by which the kernel and this process hand a slot to each other.
    #[inline]
    fn status(&self, offset: usize) -> &AtomicU32 {
        assert!(offset + self.size.slot_bytes <= self.size.bytes() && offset.is_multiple_of(64));
        // SAFETY: the word is aligned and within the mapping, and is only ever used atomically.
        unsafe { AtomicU32::from_ptr(self.ring.byte_add(offset).cast().as_ptr()) }
    }

    #[inline]
    fn is_filled(&self, offset: usize) -> bool {
        self.status(offset).load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
    }
}

impl Device for PacketSocket {
    fn send(&mut self, frames: &[[&[u8]; 2]]) -> io::Result<usize> {
        let mut parts = [const { MaybeUninit::<[io::IoSlice; 2]>::uninit() }; BURST];
        let mut messages = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BURST];
        for ((frame, parts), message) in frames.iter().zip(&mut parts).zip(&mut messages) {
            // SAFETY: all zeros is a valid mmsghdr, with no address and no control data.
            let header = &mut message.write(unsafe { std::mem::zeroed() }).msg_hdr;
            header.msg_iov = parts.write(frame.map(io::IoSlice::new)).as_mut_ptr().cast();
            header.msg_iovlen = if frame[1].is_empty() { 1 } else { 2 };
        }
        let (fd, count) = (self.socket.as_raw_fd(), frames.len().min(BURST) as u32);
        // SAFETY: the first `count` messages are initialised, and point at live IoSlices, which
        // have the layout of iovec.
        let sent = unsafe {
            libc::sendmmsg(fd, messages.as_mut_ptr().cast(), count, libc::MSG_DONTWAIT as _)
        };
        match Errno::result(sent) {
            Ok(sent) => Ok(sent as usize),
            // The second means that the backlog was full all the same. The frame is offered again.
            Err(Errno::EAGAIN | Errno::ENOBUFS) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }

    fn is_sending(&self) -> io::Result<bool> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: on a socket this request is SIOCOUTQ, which writes one int.
        Errno::result(unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) })?;
        Ok(bytes > 0)
    }

    #[inline]
    fn waiting(&self, most: usize) -> usize {
        let slots = std::iter::successors(Some(self.head), |&it| Some(self.size.slot_after(it)));
        slots.take(most.min(self.size.slots)).take_while(|&offset| self.is_filled(offset)).count()
    }

    #[inline]
    fn peek(&self) -> &[u8] {
        if !self.is_filled(self.head) {
            return &[];
        }
        // SAFETY: the slot is within the mapping and begins with this header. The kernel leaves a
        // filled slot alone until `pop`, which ends the borrow.
        let (header, slot) = unsafe {
            let start = self.ring.byte_add(self.head);
            let slot = NonNull::slice_from_raw_parts(start.cast::<u8>(), self.size.slot_bytes);
            (start.cast::<libc::tpacket2_hdr>().as_ref(), slot.as_ref())
        };
        let end = usize::from(header.tp_mac) + header.tp_snaplen as usize;
        slot.get(header.tp_net.into()..end).unwrap_or_default()
    }

    #[inline]
    fn pop(&mut self) {
        if self.is_filled(self.head) {
            self.status(self.head).store(libc::TP_STATUS_KERNEL, Ordering::Release);
            self.head = self.size.slot_after(self.head);
        }
    }

    fn dropped(&self) -> u64 {
        let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let (fd, mut length) = (self.socket.as_raw_fd(), size_of_val(&counts) as libc::socklen_t);
        let into = (&raw mut counts).cast();
        // SAFETY: the pointer and the length describe `counts`.
        unsafe {
            libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, into, &mut length)
        };
        // Reading resets the kernel's counts.
        self.dropped.update(|before| before + u64::from(counts.tp_drops));
        self.dropped.get()
    }
}

impl Drop for PacketSocket {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives a call.
        _ = unsafe { munmap(self.ring, self.size.bytes()) };
        _ = shelf::put(self.interface_index, &(self.size, self.head), &self.socket);
    }
}

fn new_socket(interface_index: u32, size: RingSize) -> io::Result<Socket> {
    // With no protocol it receives nothing until it is bound, when the ring is ready.
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    set_option(&socket, libc::PACKET_VERSION, libc::tpacket_versions::TPACKET_V2 as i32)?;
    set_option(&socket, libc::PACKET_VNET_HDR, 1)?;
    set_option(&socket, libc::PACKET_QDISC_BYPASS, 1)?;
    let request = libc::tpacket_req {
        tp_block_size: size.block_bytes as u32,
        tp_block_nr: size.blocks as u32,
        tp_frame_size: size.slot_bytes as u32,
        tp_frame_nr: size.slots as u32,
    };
    set_option(&socket, libc::PACKET_RX_RING, request)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_IP as u16).to_be(),
        sll_ifindex: interface_index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `address`.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) })?;
    Ok(socket)
}

fn set_option<T>(socket: &Socket, name: libc::c_int, value: T) -> io::Result<()> {
    let (fd, length) = (socket.as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `value`.
    let outcome =
        unsafe { libc::setsockopt(fd, libc::SOL_PACKET, name, (&raw const value).cast(), length) };
    Ok(Errno::result(outcome).map(drop)?)
}
