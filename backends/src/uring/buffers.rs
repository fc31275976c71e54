//! A provided-buffer ring: the kernel picks a buffer when data arrives, not when a receive is
//! queued, so an idle connection holds none.
//!
//! The kernel takes buffers in turn, so with large messages a full ring would cycle through more
//! memory than the CPU caches. Buffers are therefore held back while the ring's are well filled.
//! Only the pages that messages reach become resident.

use std::io;
use std::iter::successors;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use io_uring::types::BufRingEntry;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::limits::check_address_space;

/// The number by which a receive names the buffer ring.
pub const GROUP: u16 = 0;
/// Refilling stops when the buffers in the ring last held this much in all. Small messages never
/// reach it, and so have every buffer.
const WORKING_SET_BYTES: usize = 2 << 20;
/// Between buffers: a power of two apart, they would all start in the same cache set.
const GAP_BYTES: usize = 128;

pub struct Buffers {
    /// The ring's entries, which must start on a page, and then the buffers.
    memory: NonNull<libc::c_void>,
    count: u16,
    bytes_each: usize,
    tail: u16,
    in_ring: usize,
    /// What the buffers in the ring held at their last use.
    working_set: usize,
    /// The longest receive so far, which a buffer that has never been used is expected to hold.
    longest: Option<usize>,
    /// Free, but not in the ring. The last is the likeliest to be in the cache.
    spare: Vec<u16>,
    /// By buffer.
    uses: Vec<Use>,
}

/// A buffer's latest use.
#[derive(Clone, Copy, Default)]
struct Use {
    /// Before its first use: what it is expected to hold once it is in the ring, and none till then.
    length: Option<usize>,
    /// From its completion until it is recycled.
    taken: bool,
    /// The next in its [`Chain`].
    next: u16,
}

/// One connection's filled buffers, in order. It is a linked list, so that it allocates nothing.
#[derive(Default)]
pub struct Chain {
    first: u16,
    last: u16,
    count: u16,
    bytes: u32,
}

impl Chain {
    pub fn bytes(&self) -> usize {
        self.bytes as usize
    }

    pub fn len(&self) -> usize {
        self.count.into()
    }

    pub fn push(&mut self, buffers: &mut Buffers, id: u16) {
        match self.count {
            0 => self.first = id,
            _ => buffers.uses[usize::from(self.last)].next = id,
        }
        (self.last, self.count) = (id, self.count + 1);
        self.bytes += buffers.contents(id).len() as u32;
    }

    /// Frees the first `count` buffers.
    pub fn recycle(&mut self, buffers: &mut Buffers, count: usize) {
        for _ in 0..count {
            self.bytes -= buffers.contents(self.first).len() as u32;
            buffers.recycle(self.first);
            (self.first, self.count) = (buffers.uses[usize::from(self.first)].next, self.count - 1);
        }
    }

    pub fn contents<'a>(&self, buffers: &'a Buffers) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let ids = successors(Some(self.first), |&id| Some(buffers.uses[usize::from(id)].next));
        ids.take(self.len()).map(|id| buffers.contents(id))
    }
}

impl Buffers {
    /// # Safety
    /// The result must live for as long as `ring` can receive.
    pub unsafe fn register(
        ring: &io_uring::IoUring,
        count: u16,
        bytes_each: usize,
    ) -> io::Result<Self> {
        let buffers = Self::new(count, bytes_each)?;
        let entries = buffers.memory.as_ptr() as u64;
        // SAFETY: the entries lie in the mapping just made, which the caller keeps alive.
        unsafe { ring.submitter().register_buf_ring_with_flags(entries, count, GROUP, 0)? };
        Ok(buffers)
    }

    fn new(count: u16, bytes_each: usize) -> io::Result<Self> {
        let length = NonZeroUsize::new(Self::offset(count, bytes_each, count))
            .ok_or(io::ErrorKind::InvalidInput)?;
        check_address_space(length.get()).map_err(|error| {
            io::Error::new(error.kind(), "io_uring's buffers do not fit RLIMIT_AS (ulimit -v)")
        })?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a fresh private mapping overlaps nothing.
        let memory = unsafe { mmap_anonymous(None, length, access, flags)? };
        // With huge pages, a byte in each buffer would make them all resident.
        // SAFETY: this is the whole mapping, and the advice changes no contents.
        _ = unsafe { madvise(memory, length.get(), MmapAdvise::MADV_NOHUGEPAGE) };
        let uses = vec![Use::default(); count.into()];
        let spare = (0..count).rev().collect();
        let mut buffers = Self {
            memory,
            count,
            bytes_each,
            tail: 0,
            in_ring: 0,
            working_set: 0,
            longest: None,
            spare,
            uses,
        };
        // Or a young server would pay for a page fault in each buffer, as if it were an echo's.
        for id in (0..count).filter(|_| bytes_each > 0) {
            // SAFETY: the byte lies in the mapping, and the kernel has no buffer yet.
            unsafe { buffers.start(id).cast_mut().write(0) };
        }
        buffers.refill();
        Ok(buffers)
    }

    fn offset(count: u16, bytes_each: usize, id: u16) -> usize {
        usize::from(count) * size_of::<BufRingEntry>() + usize::from(id) * (bytes_each + GAP_BYTES)
    }

    fn start(&self, id: u16) -> *const u8 {
        assert!(id < self.count);
        self.memory.as_ptr().cast::<u8>().wrapping_add(Self::offset(
            self.count,
            self.bytes_each,
            id,
        ))
    }

    pub fn in_ring(&self) -> usize {
        self.in_ring
    }

    /// Notes that a completion has handed over a buffer, with `length` bytes in it.
    pub fn take(&mut self, id: u16, length: usize) {
        assert!(length <= self.bytes_each);
        let latest = &mut self.uses[usize::from(id)];
        self.working_set -= latest.length.replace(length).unwrap_or(0);
        self.in_ring -= 1;
        self.longest = self.longest.max(Some(length));
        latest.taken = true;
    }

    /// What a taken buffer holds.
    pub fn contents(&self, id: u16) -> &[u8] {
        let Use { length, taken, .. } = self.uses[usize::from(id)];
        assert!(taken);
        // SAFETY: it lies in the mapping, and the kernel writes only to buffers in the ring.
        unsafe { std::slice::from_raw_parts(self.start(id), length.unwrap_or(0)) }
    }

    pub fn recycle(&mut self, id: u16) {
        let was_taken = std::mem::take(&mut self.uses[usize::from(id)].taken);
        assert!(was_taken);
        self.spare.push(id);
    }

    /// Gives recycled buffers back to the kernel.
    pub fn refill(&mut self) {
        let entries = self.memory.as_ptr().cast::<BufRingEntry>();
        while self.working_set < WORKING_SET_BYTES
            && let Some(id) = self.spare.pop()
        {
            // SAFETY: the index is masked into the ring, and the kernel does not read the entry at
            // the tail until the tail is published.
            let entry = unsafe { &mut *entries.add(usize::from(self.tail & (self.count - 1))) };
            entry.set_addr(self.start(id) as u64);
            entry.set_len(self.bytes_each as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            self.in_ring += 1;
            let expected = self.longest.unwrap_or(self.bytes_each);
            self.working_set += *self.uses[usize::from(id)].length.get_or_insert(expected);
        }
        // SAFETY: this is the registered ring, and every entry before the tail is filled in.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and the ring can no longer receive.
        let _ =
            unsafe { munmap(self.memory, Self::offset(self.count, self.bytes_each, self.count)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::constants::BUFFER_BYTES;

    /// Does as the kernel and the loop would for one batch that fills every buffer in the ring.
    fn cycle(buffers: &mut Buffers, length: usize) {
        let in_ring = (0..buffers.count).filter(|id| !buffers.spare.contains(id));
        let mut chain = Chain::default();
        for id in in_ring.collect::<Vec<_>>() {
            buffers.take(id, length);
            chain.push(buffers, id);
        }
        chain.recycle(buffers, chain.len());
        buffers.refill();
    }

    #[test]
    fn large_messages_circulate_few_buffers_and_small_ones_get_them_all_back() {
        let mut buffers = Buffers::new(64, BUFFER_BYTES).unwrap();
        cycle(&mut buffers, 64);
        assert_eq!(buffers.in_ring(), 64);
        cycle(&mut buffers, BUFFER_BYTES);
        assert_eq!(buffers.in_ring(), WORKING_SET_BYTES / BUFFER_BYTES);
        (0..16).for_each(|_| cycle(&mut buffers, 64));
        assert_eq!(buffers.in_ring(), 64);
    }

    #[test]
    fn large_messages_never_reach_most_buffers() {
        let mut buffers = Buffers::new(64, BUFFER_BYTES).unwrap();
        (0..10).for_each(|_| cycle(&mut buffers, BUFFER_BYTES));
        let reached = buffers.uses.iter().filter(|it| it.length.is_some()).count();
        assert_eq!(reached, WORKING_SET_BYTES / BUFFER_BYTES);
    }
}
