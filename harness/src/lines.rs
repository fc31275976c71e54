//! Lines from a pipe, with a deadline.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

pub enum NextLine {
    Line(String),
    Closed,
    TimedOut,
    /// The descriptor given as `cancel` became readable.
    Cancelled,
}

/// Reads lines from a pipe without ever waiting longer than it is told.
pub struct Lines<R> {
    reader: BufReader<R>,
    partial: Vec<u8>,
}

impl<R: Read + AsFd> Lines<R> {
    pub fn new(source: R) -> Self {
        Self { reader: BufReader::new(source), partial: Vec::new() }
    }

    pub fn next(
        &mut self,
        timeout: Option<Duration>,
        cancel: Option<BorrowedFd>,
    ) -> io::Result<NextLine> {
        while !self.partial.ends_with(b"\n") {
            if self.reader.buffer().is_empty() {
                let sources = [Some(self.reader.get_ref().as_fd()), cancel].into_iter().flatten();
                let mut sources: Vec<_> =
                    sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
                match ppoll(&mut sources, timeout.map(Into::into), None) {
                    Err(Errno::EINTR) => continue,
                    Ok(0) => return Ok(NextLine::TimedOut),
                    outcome => outcome?,
                };
                if sources.get(1).is_some_and(|cancel| cancel.any() == Some(true)) {
                    return Ok(NextLine::Cancelled);
                }
            }
            let taken = self.reader.fill_buf()?.read_until(b'\n', &mut self.partial)?;
            if taken == 0 {
                return Ok(NextLine::Closed);
            }
            self.reader.consume(taken);
        }
        let line = std::mem::take(&mut self.partial);
        Ok(NextLine::Line(String::from_utf8_lossy(&line).trim().to_owned()))
    }
}
