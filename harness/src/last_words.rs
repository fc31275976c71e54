//! The last line that another program printed, for when it fails.

use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, mem, thread};

/// Displays as a clause to append to an error, or as nothing.
#[derive(Default)]
pub struct LastWords(Arc<Mutex<String>>);

impl LastWords {
    /// Drains `output`, so that the program never blocks on it.
    pub fn of(output: impl Read + Send + 'static) -> Self {
        let last = Self::default();
        let kept = last.0.clone();
        thread::spawn(move || -> Option<()> {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while output.by_ref().take(300).read_until(b'\n', &mut line).ok()? > 0 {
                let text =
                    String::from_utf8_lossy(&mem::take(&mut line)).replace(char::is_control, " ");
                if !text.trim().is_empty() {
                    *kept.lock().ok()? = text.trim().to_owned();
                }
            }
            None
        });
        last
    }
}

impl fmt::Display for LastWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The words may still be in the pipe.
        thread::sleep(Duration::from_millis(20));
        match self.0.lock() {
            Ok(line) if !line.is_empty() => write!(f, "; it last said: {line}"),
            _ => Ok(()),
        }
    }
}
