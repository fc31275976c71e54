//! A server's count of its own syscalls, kept per thread so that the hot loop shares nothing.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{AddAssign, Index, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use slab::Slab;
use strum::EnumCount;

/// What a server counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount)]
pub enum Count {
    /// Calls of `select`, `poll`, `epoll_wait` or `io_uring_enter`.
    Wait,
    /// Calls of `recv`.
    Recv,
    /// Calls of `send`.
    Send,
    /// Calls of `epoll_ctl`.
    Control,
    /// Calls of `accept4`.
    Accept,
    /// Calls of `close`.
    Close,
    /// Events or completions that the waits returned.
    Events,
    /// Bytes received. They are counted before the echo, so a client that has its reply finds
    /// them here.
    Bytes,
    /// Requests whose work was done. Without `Options::work`, none are counted.
    Requests,
    /// Wake-ups for a listener whose queue another worker had emptied.
    EmptyAccepts,
}

/// A reading of every [`Count`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; Count::COUNT]);

impl Index<Count> for Counts {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] - earlier.0[i]))
    }
}

impl AddAssign<&Cells> for Counts {
    fn add_assign(&mut self, cells: &Cells) {
        for (total, cell) in self.0.iter_mut().zip(&cells.0) {
            *total += cell.load(Relaxed);
        }
    }
}

/// Aligned so that two threads' tallies never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub struct Cells([AtomicU64; Count::COUNT]);

#[derive(Default)]
struct Tallies {
    live: Slab<Arc<Cells>>,
    retired: Counts,
}

/// All the tallies of one server.
#[derive(Clone, Default)]
pub struct Counters(Arc<Mutex<Tallies>>);

impl Counters {
    /// A new tally, for one thread to write.
    pub fn tally(&self) -> Tally {
        let cells = Arc::<Cells>::default();
        let key = self.tallies().live.insert(cells.clone());
        Tally { cells, key, counters: self.clone(), one_writer: PhantomData }
    }

    /// The sum of all tallies, dropped ones included.
    pub fn read(&self) -> Counts {
        let tallies = self.tallies();
        let mut total = tallies.retired;
        for (_, cells) in &tallies.live {
            total += &**cells;
        }
        total
    }

    fn tallies(&self) -> MutexGuard<'_, Tallies> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One thread's counts.
pub struct Tally {
    cells: Arc<Cells>,
    key: usize,
    counters: Counters,
    one_writer: PhantomData<Cell<()>>,
}

impl Tally {
    /// Adds to a count. With a single writer, this needs no locked instruction.
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        let cell = &self.cells.0[count as usize];
        cell.store(cell.load(Relaxed) + amount, Relaxed);
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let mut tallies = self.counters.tallies();
        tallies.live.remove(self.key);
        tallies.retired += &*self.cells;
    }
}
