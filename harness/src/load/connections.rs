//! All of a generator's connections: sends requests as their depth allows, has every byte that
//! comes back checked, and matches each reply to its request.

use std::io;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};

use super::clock::Clock;
use super::due_times::{DueTimes, Queue};
use super::framing::{Checker, Progress, Stream, WrongReply};
use super::job::Job;
use super::transport::{Event, Transport, Wait, Waited};

/// No sleep is longer, so that a stopped process cannot take the gap in its clock for a sleep.
const LONGEST_SLEEP_NS: u64 = 20_000_000;
/// A poll that found nothing and took longer was preempted, and that time was never ours.
const LONGEST_POLL_NS: u64 = 20_000;

#[derive(Default)]
struct Connection<State> {
    /// The place of its oldest unanswered request among the messages of the request stream.
    message: u64,
    /// Of its unanswered requests. The first `in_flight` have been given to the transport.
    due: Queue,
    in_flight: u32,
    /// How far the checker has come through the next reply.
    reply: State,
    churns: bool,
    /// Whether it has had a reply since it was last opened.
    has_replied: bool,
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub connection: usize,
    pub due_ns: u64,
    pub now_ns: u64,
}

impl Reply {
    #[inline]
    pub fn latency_ns(&self) -> u64 {
        self.now_ns - self.due_ns
    }
}

/// The replies that one event completed. The connection sends nothing until all are handed out,
/// so that the requests which they prompt share a write.
struct Arrived {
    connection: usize,
    replies: u32,
    then_close: bool,
}

/// Sums that the owner takes and resets. The bytes are those of verified echoes, but for slow ones.
#[derive(Default)]
pub struct Tally {
    pub request_bytes: u64,
    pub server_closes: u64,
    pub resent: u64,
    pub spun_ns: u64,
}

pub struct Connections<T, C: Checker> {
    pub transport: T,
    pub clock: Clock,
    pub tally: Tally,
    checker: C,
    requests: Rc<Stream>,
    job: Job,
    all: Vec<Connection<C::State>>,
    due_times: DueTimes,
    arrived: Option<Arrived>,
    outstanding: u64,
    replies: u64,
    progress_ns: u64,
    steps_since_clock_read: u32,
    batch_has_events: bool,
    is_before_mark: bool,
    is_stopped: bool,
}

impl<T: Transport, C: Checker> Connections<T, C> {
    pub fn new(job: &Job, active: &[u32], requests: Rc<Stream>, checker: C, transport: T) -> Self {
        let connection = |index| Connection {
            message: requests.first_message(job.number(index)),
            ..Connection::default()
        };
        let mut all: Vec<_> = (0..job.all_connections()).map(connection).collect();
        active.iter().for_each(|&index| all[index as usize].churns = job.churn);
        Self {
            transport,
            clock: Clock::start(),
            tally: Tally::default(),
            checker,
            requests,
            job: job.clone(),
            all,
            due_times: DueTimes::default(),
            arrived: None,
            outstanding: 0,
            replies: 0,
            progress_ns: 0,
            steps_since_clock_read: 0,
            batch_has_events: false,
            is_before_mark: false,
            is_stopped: false,
        }
    }

    /// Requests that are due and have no reply yet.
    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    /// All verified replies so far.
    pub fn replies(&self) -> u64 {
        self.replies
    }

    /// When a byte last came, or the waiting for one began.
    pub fn progress_ns(&self) -> u64 {
        self.progress_ns
    }

    /// Whether the lifeline has closed.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub fn is_idle(&self, index: usize) -> bool {
        self.all[index].due.len() == 0
    }

    /// The connection and due time of every outstanding request.
    pub fn unanswered(&self) -> impl Iterator<Item = (usize, u64)> {
        let queues = self.all.iter().map(|connection| self.due_times.iter(connection.due));
        queues.enumerate().flat_map(|(index, times)| times.map(move |due_ns| (index, due_ns)))
    }

    /// Where a reply that has begun to arrive has stopped, if one has.
    pub fn unfinished_reply(&self) -> Option<String> {
        let index = self.all.iter().position(|it| self.checker.has_begun(&it.reply))?;
        Some(self.place(index, 0))
    }

    /// Draws a line under the replies that are now waiting to be read.
    pub fn mark(&mut self) {
        self.transport.mark();
        self.is_before_mark = true;
    }

    /// Whether the latest reply was already waiting at the last `mark`.
    pub fn is_before_mark(&self) -> bool {
        self.is_before_mark
    }

    /// Queues `count` requests on a connection, which is opened if need be.
    #[inline]
    pub fn request(&mut self, index: usize, due_ns: u64, count: u64) -> Result<()> {
        if self.outstanding == 0 {
            self.progress_ns = self.clock.now_ns();
        }
        self.outstanding += count;
        (0..count).for_each(|_| self.due_times.push(&mut self.all[index].due, due_ns));
        if self.arrived.as_ref().is_none_or(|arrived| arrived.connection != index) {
            self.send(index)?;
            self.step();
        }
        Ok(())
    }

    /// Gathers a batch of events. Follow it with `next_reply`, until that gives none.
    #[inline]
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        self.transport.flush()?;
        let began_ns = self.clock.now_ns();
        let latest_ns = began_ns + LONGEST_SLEEP_NS;
        let (wait, wake_ns) = match wait {
            Wait::No => (Wait::No, began_ns),
            Wait::Until(ns) => (Wait::Until(ns.min(latest_ns)), ns.min(latest_ns)),
            Wait::AtMostUntil(ns) => (Wait::AtMostUntil(ns.min(latest_ns)), ns.min(latest_ns)),
        };
        let waited = self.transport.wait(wait, began_ns)?;
        self.clock.expect_sleep_until(wake_ns);
        let waited_ns = self.clock.read() - began_ns;
        self.steps_since_clock_read = 0;
        if waited == Waited::InVain {
            self.tally.spun_ns += waited_ns.min(LONGEST_POLL_NS);
        }
        Ok(())
    }

    /// The next verified reply of the batch. Fails at a wrong byte or a broken connection.
    #[inline]
    pub fn next_reply(&mut self) -> Result<Option<Reply>> {
        loop {
            if let Some(arrived) = self.arrived.as_mut().filter(|arrived| arrived.replies > 0) {
                arrived.replies -= 1;
                self.outstanding -= 1;
                let connection = arrived.connection;
                let due_ns = self.due_times.pop(&mut self.all[connection].due);
                return Ok(Some(Reply { connection, due_ns, now_ns: self.clock.now_ns() }));
            }
            if let Some(Arrived { connection, then_close, .. }) = self.arrived.take() {
                if then_close {
                    self.close(connection);
                }
                self.send(connection)?;
            }
            if !self.take_event()? {
                if std::mem::take(&mut self.batch_has_events) {
                    self.transport.flush()?;
                    self.clock.read();
                }
                return Ok(None);
            }
            self.batch_has_events = true;
        }
    }

    /// False at the end of the batch.
    #[inline]
    fn take_event(&mut self) -> Result<bool> {
        match self.transport.next_event()? {
            None => return Ok(false),
            Some(Event::Mark) => self.is_before_mark = false,
            Some(Event::Stop) => self.is_stopped = true,
            Some(Event::Ended { connection, error }) => self.ended(connection, error)?,
            Some(Event::Received { connection: index, bytes }) => {
                match self.all[index].receive(&self.checker, bytes) {
                    Ok((replies, is_last)) => self.accept(index, replies, is_last),
                    Err(wrong) => bail!("{}: {}", self.place(index, wrong.at), wrong.fault),
                }
            }
        }
        Ok(true)
    }

    /// Counts and readies the replies that verified bytes completed.
    #[inline]
    fn accept(&mut self, index: usize, replies: u32, server_closes: bool) {
        self.step();
        self.progress_ns = self.clock.now_ns();
        self.replies += u64::from(replies);
        if (index as u64) < self.job.connections {
            self.tally.request_bytes += u64::from(replies) * self.requests.message_bytes();
        }
        self.tally.server_closes += u64::from(server_closes);
        let then_close = server_closes || self.all[index].churns && replies > 0;
        self.arrived = Some(Arrived { connection: index, replies, then_close });
    }

    fn ended(&mut self, index: usize, error: Option<io::Error>) -> Result<()> {
        let connection = &mut self.all[index];
        let has_begun = self.checker.has_begun(&connection.reply);
        if C::SERVER_MAY_CLOSE && connection.has_replied && !has_begun {
            self.tally.server_closes += 1;
            self.arrived = Some(Arrived { connection: index, replies: 0, then_close: true });
        } else if error.is_none() && self.checker.ends_at_close(&connection.reply) {
            connection.finish_reply();
            self.accept(index, 1, true);
        } else {
            let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed it");
            return Err(anyhow!(error.unwrap_or_else(closed)).context(self.place(index, 0)));
        }
        Ok(())
    }

    fn close(&mut self, index: usize) {
        self.transport.close(index);
        let connection = &mut self.all[index];
        self.tally.resent += u64::from(connection.in_flight);
        (connection.in_flight, connection.has_replied) = (0, false);
        connection.reply = C::State::default();
    }

    /// Gives the transport the requests that are due, keeping at most `depth` in flight.
    #[inline]
    fn send(&mut self, index: usize) -> Result<()> {
        let connection = &mut self.all[index];
        let allowed = connection.due.len().min(self.job.depth as u32);
        let before = std::mem::replace(&mut connection.in_flight, allowed);
        if allowed == before {
            return Ok(());
        }
        let offset = |sent| (connection.message + u64::from(sent)) * self.requests.message_bytes();
        self.transport.send(index, offset(before)..offset(allowed))
    }

    #[inline]
    fn step(&mut self) {
        self.steps_since_clock_read += 1;
        if self.steps_since_clock_read >= T::STEPS_PER_CLOCK_READ {
            self.steps_since_clock_read = 0;
            self.clock.read();
        }
    }

    /// Names a connection, and the byte that lies `ahead` of its last verified one.
    #[cold]
    fn place(&self, index: usize, ahead: usize) -> String {
        let (connection, number) = (&self.all[index], self.job.number(index));
        let replies = connection.message - self.requests.first_message(number);
        format!("connection {number}, {}", self.checker.place(&connection.reply, replies, ahead))
    }
}

impl<State: Default> Connection<State> {
    /// Returns how many replies these bytes complete, and whether the server will send no more.
    #[inline]
    fn receive(
        &mut self,
        checker: &impl Checker<State = State>,
        mut bytes: &[u8],
    ) -> Result<(u32, bool), WrongReply> {
        let (mut replies, mut is_last) = (0, false);
        while !bytes.is_empty() {
            if self.in_flight == 0 || is_last {
                return Err(checker.unasked(bytes));
            }
            match checker.check(&mut self.reply, self.message, bytes)? {
                Progress::Unfinished => break,
                Progress::Finished { used, closes } => {
                    self.finish_reply();
                    (bytes, replies, is_last) = (&bytes[used..], replies + 1, closes);
                }
            }
        }
        Ok((replies, is_last))
    }

    #[inline]
    fn finish_reply(&mut self) {
        self.message += 1;
        self.in_flight -= 1;
        (self.reply, self.has_replied) = (State::default(), true);
    }
}

#[cfg(test)]
mod tests {
    use super::super::framing::Exact;
    use super::*;

    #[test]
    fn a_million_connections_take_32_megabytes() {
        assert_eq!(size_of::<Connection<<Exact as Checker>::State>>(), 32);
    }
}
