//! `select`: the caller passes a bitmap of descriptors, and the kernel overwrites it.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `select`: 3 with one connection.
//! - **Cost:** every call visits every watched descriptor, ready or not.
//! - **Pitfall:** libc's `fd_set` ends at descriptor *number* 1023. The kernel takes a bitmap of
//!   any length, so this file keeps its own.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::time::TimeSpec;

use super::epoll_level::Level;
use super::selector::{Event, Interest, Selector};
use super::wait::none_if_interrupted;
use crate::counters::{Count, Counters, Tally};
use crate::info::{Info, Notification};

type Word = libc::c_ulong;
const WORD_BITS: usize = Word::BITS as usize;

/// The `select` mechanism.
pub struct Select {
    wanted: Bitmaps,
    ready: Bitmaps,
    tally: Tally,
}

#[derive(Default)]
struct Bitmaps {
    read: Vec<Word>,
    write: Vec<Word>,
}

impl Select {
    fn set(&mut self, fd: BorrowedFd, read: bool, write: bool) {
        let (word, bit) =
            (fd.as_raw_fd() as usize / WORD_BITS, fd.as_raw_fd() as usize % WORD_BITS);
        for (bitmap, on) in [(&mut self.wanted.read, read), (&mut self.wanted.write, write)] {
            bitmap.resize(bitmap.len().max(word + 1), 0);
            bitmap[word] = bitmap[word] & !(1 << bit) | Word::from(on) << bit;
        }
    }
}

impl Selector for Select {
    type Trigger = Level;

    fn info() -> Info {
        let summary = "select(2), with a bitmap that grows past FD_SETSIZE";
        Info {
            counts_syscalls: true,
            calls_per_echo: Some(3),
            notification: Some(Notification::Scan),
            classically_limited: true,
            ..Info::new("select", summary)
        }
    }

    fn new(counters: &Counters) -> io::Result<Self> {
        Ok(Self { wanted: Bitmaps::default(), ready: Bitmaps::default(), tally: counters.tally() })
    }

    unsafe fn add(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.rearm(fd, interest)
    }

    fn rearm(&mut self, fd: BorrowedFd, interest: Interest) -> io::Result<()> {
        self.set(fd, interest.flags(true, false), interest.flags(false, true));
        Ok(())
    }

    fn remove(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.set(fd, false, false);
        Ok(())
    }

    fn wait(&mut self, events: &mut Vec<Event>, timeout: Option<Duration>) -> io::Result<()> {
        let Bitmaps { read, write } = &mut self.ready;
        read.clone_from(&self.wanted.read);
        write.clone_from(&self.wanted.write);
        let timeout = timeout.map(TimeSpec::from);
        self.tally.add(Count::Wait, 1);
        // SAFETY: both bitmaps hold as many bits as the first argument says, and libc passes
        // them to the kernel unread. `pselect` is `select` with a timeout that it leaves alone.
        let ready = Errno::result(unsafe {
            libc::pselect(
                (read.len() * WORD_BITS) as libc::c_int,
                read.as_mut_ptr().cast(),
                write.as_mut_ptr().cast(),
                ptr::null_mut(),
                timeout.as_ref().map_or(ptr::null(), |timeout| timeout.as_ref()),
                ptr::null(),
            )
        });
        if none_if_interrupted(ready)? == 0 {
            return Ok(());
        }
        for (word, (&read, &write)) in read.iter().zip(write.iter()).enumerate() {
            let mut either = read | write;
            while either != 0 {
                let bit = either.trailing_zeros() as usize;
                either &= either - 1;
                events.push(Event {
                    fd: (word * WORD_BITS + bit) as RawFd,
                    readable: read >> bit & 1 == 1,
                    writable: write >> bit & 1 == 1,
                    may_stop_short: false,
                });
            }
        }
        Ok(())
    }
}
