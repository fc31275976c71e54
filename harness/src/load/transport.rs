//! What carries the generator's bytes. A transport knows nothing of requests and replies.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use anyhow::Result;

use super::framing::Stream;
use super::job::Job;

/// What a transport is made from.
pub struct Setup<'a> {
    pub job: &'a Job,
    /// All that any connection sends is a stretch of this, so a transport needs no send buffer.
    pub requests: Rc<Stream>,
    /// When its other end closes, the transport gives [`Event::Stop`]. It outlives the transport.
    pub lifeline: Option<BorrowedFd<'a>>,
}

/// How long to wait for an event. Times are on the generator's clock. Any wait may end early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    /// A deadline that is seldom reached, so setting it should be cheap.
    AtMostUntil(u64),
    /// A time at which a request is due, so it should be met to the microsecond.
    Until(u64),
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waited {
    /// It found work, or it slept.
    Usefully,
    /// It polled and found nothing. That time is not counted as a cost of the load.
    InVain,
}

pub enum Event<'a> {
    /// The next bytes of a connection, in order, once each, and never none.
    Received { connection: usize, bytes: &'a [u8] },
    /// After its last bytes: the server closed it, or it broke with `error`. `close` follows.
    Ended { connection: usize, error: Option<io::Error> },
    /// All that had arrived when [`Transport::mark`] was called has now been handed over.
    Mark,
    /// The lifeline has closed.
    Stop,
}

/// Connections are indices below [`Job::all_connections`], and all start closed.
///
/// The caller repeats: `flush`, `wait`, and `next_event` until there is none. It may call `send`,
/// `close` and `mark` between any two of these.
pub trait Transport {
    /// The clock is read after each wait, and then once in this many events or sends.
    const STEPS_PER_CLOCK_READ: u32;

    /// Queues a stretch of the request stream, and first connects if the connection is closed.
    /// Until it is closed again, each stretch starts where the last one ended. The transport sends
    /// it all as room allows, and may hold it back until `flush`.
    fn send(&mut self, connection: usize, stretch: Range<u64>) -> Result<()>;

    /// Sends what was held back.
    fn flush(&mut self) -> Result<()>;

    /// Drops what is unsent. No event of the old connection follows, even if it is opened again.
    fn close(&mut self, connection: usize);

    /// Gathers a batch of events. `now_ns` is the latest reading of the clock. Unless the clock is
    /// read at every step, a batch must hold only what has arrived by the time this returns.
    fn wait(&mut self, wait: Wait, now_ns: u64) -> Result<Waited>;

    /// The next event of the batch.
    fn next_event(&mut self) -> Result<Option<Event<'_>>>;

    /// Asks for an [`Event::Mark`]. Two that are pending at once may come as one.
    fn mark(&mut self);

    /// Sends now the ACKs that these connections are delaying.
    fn acknowledge(&mut self, connections: &[u32]) -> Result<()>;

    /// Segments that were sent again, in all. Only a transport with its own TCP sees any.
    fn retransmissions(&self) -> u64;

    /// Whether this open connection has had to send anything again, its SYN included.
    fn has_retransmitted(&self, connection: usize) -> bool;
}
