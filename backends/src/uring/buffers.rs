//! A provided-buffer ring: the kernel picks a buffer when data arrives, not when a receive is
//! queued, so an idle connection holds none.

use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use io_uring::types::BufRingEntry;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::BUFFER_BYTES;

pub const GROUP: u16 = 0;
/// Buffers a power of two apart would all start in the same cache set.
const STRIDE: usize = BUFFER_BYTES + 128;

pub struct Buffers {
    /// The ring's entries, which must start on a page, and then the buffers.
    memory: NonNull<libc::c_void>,
    count: u16,
    tail: u16,
    free: usize,
}

impl Buffers {
    /// # Safety
    /// The result must live for as long as `ring` can receive.
    pub unsafe fn register(ring: &io_uring::IoUring, count: u16) -> io::Result<Self> {
        let length =
            NonZeroUsize::new(Self::offset(count, count)).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // Resident at once, or a young server would pay for page faults as if they were echoes.
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_POPULATE;
        // SAFETY: a fresh private mapping overlaps nothing.
        let memory = unsafe { mmap_anonymous(None, length, access, flags)? };
        let mut buffers = Self { memory, count, tail: 0, free: 0 };
        // SAFETY: the range is the mapping just made, which the caller keeps alive.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                memory.as_ptr() as u64,
                count,
                GROUP,
                0,
            )?;
        }
        for id in 0..count {
            buffers.recycle(id);
        }
        Ok(buffers)
    }

    fn offset(count: u16, id: u16) -> usize {
        usize::from(count) * size_of::<BufRingEntry>() + usize::from(id) * STRIDE
    }

    fn start(&self, id: u16) -> *const u8 {
        assert!(id < self.count);
        self.memory.as_ptr().cast::<u8>().wrapping_add(Self::offset(self.count, id))
    }

    pub fn free(&self) -> usize {
        self.free
    }

    /// Notes that a completion has handed over a buffer.
    pub fn note_taken(&mut self) {
        self.free -= 1;
    }

    /// The first bytes of a buffer that was handed over and is not yet recycled.
    pub fn filled(&self, id: u16, length: usize) -> &[u8] {
        assert!(length <= BUFFER_BYTES);
        // SAFETY: it lies in the mapping, and the kernel writes only to buffers in the ring.
        unsafe { std::slice::from_raw_parts(self.start(id), length) }
    }

    pub fn recycle(&mut self, id: u16) {
        let entries = self.memory.as_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is masked into the ring, and the kernel does not read the entry at
        // the tail until the tail is published.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.tail & (self.count - 1)));
            entry.set_addr(self.start(id) as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            BufRingEntry::publish_tail(entries, self.tail);
        }
        self.free += 1;
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and the ring can no longer receive.
        let _ = unsafe { munmap(self.memory, Self::offset(self.count, self.count)) };
    }
}
