//! A provided-buffer ring: the kernel picks a buffer when data arrives, not when a receive is
//! queued, so an idle connection holds none.
//!
//! The kernel takes buffers in turn, so with large messages a full ring would cycle through more
//! memory than the CPU caches. Buffers are therefore held back while the ring's are well filled,
//! and the few that then circulate are large ones.

use std::io;
use std::iter::successors;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use io_uring::types::BufRingEntry;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::constants::BUFFER_BYTES;
use crate::limits::check_address_space;

/// The number by which a receive names the buffer ring.
pub const GROUP: u16 = 0;
/// The first so many buffers take as much as the other backends' reads: enough for the working set
/// and the batch that is being sent. If all did, they would fill a quarter of a gigabyte.
const LARGE_COUNT: u16 = 32;
const SMALL_BYTES: usize = 64 * 1024;
/// Refilling stops when the buffers in the ring last held this much in all. Small messages never
/// reach it, and so have every buffer.
const WORKING_SET_BYTES: usize = 1 << 20;
/// Between buffers: a power of two apart, they would all start in the same cache set.
const GAP_BYTES: usize = 128;

pub struct Buffers {
    /// The ring's entries, which must start on a page, and then the buffers.
    memory: NonNull<libc::c_void>,
    count: u16,
    tail: u16,
    in_ring: usize,
    /// What the buffers in the ring held at their last use.
    working_set: usize,
    /// Free, but not in the ring: the large, then the small. The last of each is the likeliest to be
    /// in the cache.
    spare: [Vec<u16>; 2],
    /// By buffer.
    uses: Vec<Use>,
}

/// A buffer's latest use.
#[derive(Clone, Copy, Default)]
struct Use {
    length: usize,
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

fn capacity(id: u16) -> usize {
    if id < LARGE_COUNT { BUFFER_BYTES } else { SMALL_BYTES }
}

/// Where a buffer starts in the mapping.
fn offset(count: u16, id: u16) -> usize {
    let large = usize::from(id.min(LARGE_COUNT));
    usize::from(count) * size_of::<BufRingEntry>()
        + large * (BUFFER_BYTES - SMALL_BYTES)
        + usize::from(id) * (SMALL_BYTES + GAP_BYTES)
}

pub fn mapping_bytes(count: u16) -> usize {
    offset(count, count)
}

impl Buffers {
    /// # Safety
    /// The result must live for as long as `ring` can receive.
    pub unsafe fn register(ring: &io_uring::IoUring, count: u16) -> io::Result<Self> {
        let buffers = Self::new(count)?;
        let entries = buffers.memory.as_ptr() as u64;
        // SAFETY: the entries lie in the mapping just made, which the caller keeps alive.
        unsafe { ring.submitter().register_buf_ring_with_flags(entries, count, GROUP, 0)? };
        Ok(buffers)
    }

    fn new(count: u16) -> io::Result<Self> {
        let length = NonZeroUsize::new(mapping_bytes(count)).ok_or(io::ErrorKind::InvalidInput)?;
        check_address_space(length.get()).map_err(|error| {
            io::Error::new(error.kind(), "io_uring's buffers do not fit RLIMIT_AS (ulimit -v)")
        })?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // Resident at once, or a young server would pay for page faults as if they were echoes.
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_POPULATE;
        // SAFETY: a fresh private mapping overlaps nothing.
        let memory = unsafe { mmap_anonymous(None, length, access, flags)? };
        let uses = vec![Use::default(); count.into()];
        let (large, small) = (0..count).rev().partition(|&id| id < LARGE_COUNT);
        let spare = [large, small];
        let mut buffers = Self { memory, count, tail: 0, in_ring: 0, working_set: 0, spare, uses };
        buffers.refill();
        Ok(buffers)
    }

    fn start(&self, id: u16) -> *const u8 {
        assert!(id < self.count);
        self.memory.as_ptr().cast::<u8>().wrapping_add(offset(self.count, id))
    }

    pub fn in_ring(&self) -> usize {
        self.in_ring
    }

    /// Notes that a completion has handed over a buffer, with `length` bytes in it.
    pub fn take(&mut self, id: u16, length: usize) {
        assert!(length <= capacity(id));
        let latest = &mut self.uses[usize::from(id)];
        self.working_set -= latest.length;
        self.in_ring -= 1;
        (latest.length, latest.taken) = (length, true);
    }

    /// What a taken buffer holds.
    pub fn contents(&self, id: u16) -> &[u8] {
        let Use { length, taken, .. } = self.uses[usize::from(id)];
        assert!(taken);
        // SAFETY: it lies in the mapping, and the kernel writes only to buffers in the ring.
        unsafe { std::slice::from_raw_parts(self.start(id), length) }
    }

    pub fn recycle(&mut self, id: u16) {
        let was_taken = std::mem::take(&mut self.uses[usize::from(id)].taken);
        assert!(was_taken);
        self.spare[usize::from(id >= LARGE_COUNT)].push(id);
    }

    /// Gives recycled buffers back to the kernel.
    pub fn refill(&mut self) {
        let entries = self.memory.as_ptr().cast::<BufRingEntry>();
        while self.working_set < WORKING_SET_BYTES
            && let Some(id) = self.spare.iter_mut().find_map(Vec::pop)
        {
            // SAFETY: the index is masked into the ring, and the kernel does not read the entry at
            // the tail until the tail is published.
            let entry = unsafe { &mut *entries.add(usize::from(self.tail & (self.count - 1))) };
            entry.set_addr(self.start(id) as u64);
            entry.set_len(capacity(id) as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            self.in_ring += 1;
            self.working_set += self.uses[usize::from(id)].length;
        }
        // SAFETY: this is the registered ring, and every entry before the tail is filled in.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and the ring can no longer receive.
        let _ = unsafe { munmap(self.memory, mapping_bytes(self.count)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Does as the kernel and the loop would for one batch of messages of this length, one in each
    /// buffer of the ring. Returns the buffers that are then in the ring.
    fn cycle(buffers: &mut Buffers, length: usize) -> Vec<u16> {
        let in_ring = |buffers: &Buffers| -> Vec<_> {
            (0..buffers.count).filter(|id| !buffers.spare.concat().contains(id)).collect()
        };
        let mut chain = Chain::default();
        for id in in_ring(buffers) {
            buffers.take(id, length.min(capacity(id)));
            chain.push(buffers, id);
        }
        chain.recycle(buffers, chain.len());
        buffers.refill();
        in_ring(buffers)
    }

    #[test]
    fn large_messages_circulate_a_few_large_buffers_and_small_ones_get_them_all_back() {
        let mut buffers = Buffers::new(64).unwrap();
        assert_eq!(buffers.in_ring(), 64);
        let few = cycle(&mut buffers, BUFFER_BYTES);
        assert_eq!(few.into_iter().map(capacity).collect::<Vec<_>>(), [BUFFER_BYTES; 2]);
        let counts: Vec<_> = (0..20).map(|_| cycle(&mut buffers, 64).len()).collect();
        assert!(counts.is_sorted() && counts[19] == 64, "{counts:?}");
    }

    #[test]
    fn buffers_do_not_overlap() {
        assert!((0..64).all(|id| offset(64, id) + capacity(id) <= offset(64, id + 1)));
    }
}
