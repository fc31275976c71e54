//! Progress on stderr: a bar on a terminal, and plain lines elsewhere.
//!
//! It is drawn only between launches, so that it costs the measured cores nothing.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{text, units};

const STEPS: u64 = 1000;

pub struct Progress {
    /// For each cell to be measured.
    expected: Vec<Duration>,
    begun: usize,
    started: Instant,
    bar: ProgressBar,
}

impl Progress {
    pub fn new(expected: Vec<Duration>) -> Self {
        let style =
            ProgressStyle::with_template("{bar:24.cyan} {prefix} {wide_msg}").expect("it is valid");
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { expected, begun: 0, started: Instant::now(), bar }
    }

    pub fn begin(&mut self, cell: String) {
        self.begun += 1;
        self.reach(0.0);
        if self.bar.is_hidden() {
            super::tell(format_args!("{} {cell}", self.bar.prefix()));
        }
        self.bar.set_message(text::one_line(&cell));
    }

    /// `share` is of the current cell.
    pub fn reach(&self, share: f64) {
        let seconds = |cells: &[Duration]| cells.iter().sum::<Duration>().as_secs_f64();
        let total = seconds(&self.expected);
        let done = seconds(&self.expected[..self.begun - 1])
            + share * self.expected[self.begun - 1].as_secs_f64();
        // The guesses are scaled by how they have held so far, which early on is little evidence.
        let pace = (self.started.elapsed().as_secs_f64() + 10.0) / (done + 10.0);
        let left = units::rough(Duration::from_secs_f64((total - done).max(0.0) * pace));
        self.bar.set_prefix(format!("[{}/{}, about {left} left]", self.begun, self.expected.len()));
        self.bar.set_position((done / total * STEPS as f64) as u64);
    }
}
