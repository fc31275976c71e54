//! A provided-buffer ring: the kernel picks a buffer when data arrives, not when a receive is
//! queued, so an idle connection holds none.

use std::io;
use std::iter::successors;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use io_uring::types::BufRingEntry;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::limits::check_address_space;

/// The number by which a receive names the buffer ring.
pub const GROUP: u16 = 0;
/// The size of each buffer. A large message takes several.
pub const RING_BUFFER_BYTES: usize = 64 * 1024;
/// Between buffers: a power of two apart, they would all start in the same cache set.
const GAP_BYTES: usize = 128;

pub struct Buffers {
    /// The ring's entries, which must start on a page, and then the buffers.
    memory: NonNull<libc::c_void>,
    count: u16,
    bytes_each: usize,
    tail: u16,
    free: usize,
    /// By buffer, for those that the kernel has handed over.
    taken: Vec<Taken>,
}

#[derive(Clone, Copy, Default)]
struct Taken {
    length: usize,
    /// The next in its [`Chain`].
    next: u16,
}

/// One connection's filled buffers, in order. It is a linked list, so that it allocates nothing.
#[derive(Default)]
pub struct Chain {
    first: u16,
    last: u16,
    count: u16,
}

impl Chain {
    pub fn len(&self) -> usize {
        self.count.into()
    }

    pub fn push(&mut self, buffers: &mut Buffers, id: u16) {
        match self.count {
            0 => self.first = id,
            _ => buffers.taken[usize::from(self.last)].next = id,
        }
        (self.last, self.count) = (id, self.count + 1);
    }

    /// Gives the first `count` buffers back to the kernel.
    pub fn recycle(&mut self, buffers: &mut Buffers, count: usize) {
        for _ in 0..count {
            buffers.recycle(self.first);
            (self.first, self.count) =
                (buffers.taken[usize::from(self.first)].next, self.count - 1);
        }
    }

    pub fn contents<'a>(&self, buffers: &'a Buffers) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let ids = successors(Some(self.first), |&id| Some(buffers.taken[usize::from(id)].next));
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
        let length = NonZeroUsize::new(Self::offset(count, bytes_each, count))
            .ok_or(io::ErrorKind::InvalidInput)?;
        check_address_space(length.get()).map_err(|error| {
            io::Error::new(error.kind(), "io_uring's buffers do not fit RLIMIT_AS (ulimit -v)")
        })?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // Resident at once, or a young server would pay for page faults as if they were echoes.
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_POPULATE;
        // SAFETY: a fresh private mapping overlaps nothing.
        let memory = unsafe { mmap_anonymous(None, length, access, flags)? };
        let taken = vec![Taken::default(); count.into()];
        let mut buffers = Self { memory, count, bytes_each, tail: 0, free: 0, taken };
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

    pub fn free(&self) -> usize {
        self.free
    }

    /// Notes that a completion has handed over a buffer, with `length` bytes in it.
    pub fn take(&mut self, id: u16, length: usize) {
        assert!(length <= self.bytes_each);
        self.taken[usize::from(id)].length = length;
        self.free -= 1;
    }

    /// What a buffer holds. One that is in the ring holds nothing.
    pub fn contents(&self, id: u16) -> &[u8] {
        // SAFETY: it lies in the mapping, and the kernel writes only to buffers in the ring.
        unsafe { std::slice::from_raw_parts(self.start(id), self.taken[usize::from(id)].length) }
    }

    pub fn recycle(&mut self, id: u16) {
        self.taken[usize::from(id)].length = 0;
        let entries = self.memory.as_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is masked into the ring, and the kernel does not read the entry at
        // the tail until the tail is published.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.tail & (self.count - 1)));
            entry.set_addr(self.start(id) as u64);
            entry.set_len(self.bytes_each as u32);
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
        let _ =
            unsafe { munmap(self.memory, Self::offset(self.count, self.bytes_each, self.count)) };
    }
}
