//! Three ways for one task to wake another. Each makes one syscall to send and one to receive,
//! even when there is no need to sleep, so that a lone task can pay for the calls without a switch.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

pub enum Wakeup {
    Pipe(PipeReader, PipeWriter),
    Futex { word: &'static AtomicU32, flags: libc::c_int },
    Eventfd(EventFd),
}

impl Wakeup {
    pub fn pipes(count: usize) -> io::Result<Vec<Self>> {
        (0..count).map(|_| io::pipe().map(|(reader, writer)| Self::Pipe(reader, writer))).collect()
    }

    pub fn eventfds(count: usize) -> io::Result<Vec<Self>> {
        (0..count).map(|_| Ok(Self::Eventfd(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))).collect()
    }

    /// Threads get private futexes, as their locks do; they are the cheaper kind.
    pub fn futexes(count: usize, across_processes: bool) -> io::Result<Vec<Self>> {
        const CACHE_LINE: usize = 128;
        let length = NonZeroUsize::new(count * CACHE_LINE).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a fresh mapping overlaps nothing.
        let memory = unsafe { mmap_anonymous(None, length, access, MapFlags::MAP_SHARED)? };
        let flags = if across_processes { 0 } else { libc::FUTEX_PRIVATE_FLAG };
        // SAFETY: each word is aligned, zeroed, inside the mapping, and never unmapped.
        let word = |index: usize| unsafe { memory.byte_add(index * CACHE_LINE).cast().as_ref() };
        Ok((0..count).map(|index| Self::Futex { word: word(index), flags }).collect())
    }

    #[inline]
    pub fn send(&self) -> io::Result<()> {
        match self {
            Self::Pipe(_, writer) => (&*writer).write_all(&[1])?,
            Self::Eventfd(counter) => drop(counter.write(1)?),
            Self::Futex { word, flags } => {
                word.store(1, Ordering::Release);
                futex(word, libc::FUTEX_WAKE | flags, 1);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn receive(&self) -> io::Result<()> {
        match self {
            Self::Pipe(reader, _) => (&*reader).read_exact(&mut [0])?,
            Self::Eventfd(counter) => drop(counter.read()?),
            Self::Futex { word, flags } => loop {
                futex(word, libc::FUTEX_WAIT | flags, 0);
                if word.swap(0, Ordering::Acquire) == 1 {
                    break;
                }
            },
        }
        Ok(())
    }
}

/// A wait's errors, EAGAIN and EINTR, both mean "look at the word".
fn futex(word: &AtomicU32, operation: libc::c_int, value: u32) {
    let no_timeout = std::ptr::null::<libc::timespec>();
    // SAFETY: the word is live, and these two operations read no later argument.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}
