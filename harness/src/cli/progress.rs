//! Progress on stderr: a bar on a terminal, and a line now and then elsewhere.
//!
//! It is drawn only outside slices, so that it costs the measured cores nothing.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{text, units};

const STEPS: u64 = 1000;
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    /// The guessed seconds of all that is to be measured, and of what has been begun.
    total_s: f64,
    begun_s: f64,
    started: Instant,
    /// The step that was last begun, and when the whole is then expected to end.
    step: String,
    ends_after: Duration,
    last_line: Option<Instant>,
    bar: ProgressBar,
}

impl Progress {
    pub fn new(expected: Duration) -> Self {
        let style =
            ProgressStyle::with_template("{bar:24.cyan} {prefix} {wide_msg}").expect("it is valid");
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            total_s: expected.as_secs_f64(),
            begun_s: 0.0,
            started: Instant::now(),
            step: String::new(),
            ends_after: expected,
            last_line: None,
            bar,
        }
    }

    pub fn begin(&mut self, step: String, expected: Duration) {
        // The guesses are scaled by how they have held so far, which early on is little evidence.
        let pace = (self.started.elapsed().as_secs_f64() + 10.0) / (self.begun_s + 10.0);
        let left_s = (self.total_s - self.begun_s).max(expected.as_secs_f64()) * pace;
        self.ends_after = self.started.elapsed() + Duration::from_secs_f64(left_s);
        self.bar.set_position((self.begun_s / self.total_s * STEPS as f64) as u64);
        self.begun_s += expected.as_secs_f64();
        self.show(&step);
        self.step = step;
    }

    /// Says how far a long step has come.
    pub fn detail(&mut self, detail: &str) {
        self.show(&format!("{}: {detail}", self.step));
    }

    fn show(&mut self, what: &str) {
        let left = self.ends_after.saturating_sub(self.started.elapsed());
        self.bar.set_prefix(format!("[about {} left]", units::rough(left)));
        self.bar.set_message(text::one_line(what));
        if self.bar.is_hidden() && self.last_line.is_none_or(|last| last.elapsed() > LINE_INTERVAL)
        {
            self.last_line = Some(Instant::now());
            super::terminal::tell(format_args!("{} {what}", self.bar.prefix()));
        }
    }
}
