//! The end of another program's output, without its stack frames, for when it fails.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, thread};

use itertools::Itertools;

use crate::text;

const MOST_LINES: usize = 4;
const MOST_BYTES_IN_A_LINE: u64 = 300;
/// How long to wait for the output's end, which may still be in the pipe.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// How the lines begin that runtimes print around a stack trace.
const BOILERPLATE: [&str; 9] = [
    "Traceback (most recent call last)",
    "During handling of the above exception",
    "The above exception was the direct cause",
    "Emitted 'error' event",
    "Node.js v",
    "stack backtrace:",
    "Stack backtrace:",
    "note: run with `RUST_BACKTRACE",
    "note: Some details are omitted",
];

/// Displays as a clause to append to an error, or as nothing.
pub struct OutputTail {
    tail: Arc<Mutex<Tail>>,
    /// Disconnects at the output's end.
    ended: Receiver<()>,
}

impl OutputTail {
    /// Drains `output`, so that the program never blocks on it.
    pub fn of(output: impl Read + Send + 'static) -> io::Result<Self> {
        let (tail, (reading, ended)) = (Arc::<Mutex<Tail>>::default(), mpsc::channel());
        let shared = tail.clone();
        thread::Builder::new().spawn(move || -> Option<()> {
            let (mut output, mut line, _reading) = (BufReader::new(output), Vec::new(), reading);
            while output.by_ref().take(MOST_BYTES_IN_A_LINE).read_until(b'\n', &mut line).ok()? > 0
            {
                shared.lock().ok()?.push(&String::from_utf8_lossy(&line));
                if !line.ends_with(b"\n") {
                    output.skip_until(b'\n').ok()?;
                }
                line.clear();
            }
            None
        })?;
        Ok(Self { tail, ended })
    }
}

impl fmt::Display for OutputTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let _ = self.ended.recv_timeout(DRAIN_TIMEOUT);
        match self.tail.lock().map(|tail| tail.text()) {
            Ok(text) if !text.is_empty() => write!(f, "; it last said: {text}"),
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Tail {
    messages: VecDeque<String>,
    /// Shown if no line looks like a message.
    last_line: String,
    /// Go does not indent the functions in its traces.
    in_go_trace: bool,
}

impl Tail {
    fn push(&mut self, raw: &str) {
        let whole = text::one_line(&anstream::adapter::strip_str(raw).to_string());
        let line = whole.trim();
        if !line.contains(char::is_alphanumeric) {
            return;
        }
        let is_go_heading = line.starts_with("goroutine ") && line.ends_with(':');
        self.in_go_trace |= is_go_heading;
        let is_go_frame =
            self.in_go_trace && (line.ends_with(')') || line.starts_with("created by "));
        let is_boilerplate = BOILERPLATE.iter().any(|start| line.starts_with(start));
        // Frames are indented, but so is what follows a heading such as "Caused by:".
        let follows_a_heading =
            self.last_line.ends_with(':') && self.messages.back() == Some(&self.last_line);
        let is_frame = whole.starts_with(' ') && !follows_a_heading;
        if !(is_go_heading || is_go_frame || is_boilerplate || is_frame) {
            if self.messages.len() == MOST_LINES {
                self.messages.pop_front();
            }
            self.messages.push_back(line.into());
        }
        self.last_line = line.into();
    }

    fn text(&self) -> String {
        if self.messages.is_empty() {
            return self.last_line.clone();
        }
        self.messages.iter().dedup().join(" | ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(output: impl Into<Vec<u8>>) -> String {
        let tail = OutputTail::of(io::Cursor::new(output.into())).unwrap();
        let _ = tail.ended.recv();
        tail.to_string().trim_start_matches("; it last said: ").into()
    }

    #[test]
    fn a_stack_trace_comes_down_to_its_messages() {
        let node = "node:events:502\n      throw er; // Unhandled 'error' event\n      ^\n\n\
            Error: listen EACCES\n    at listenInCluster (node:net:1965:12)\n\
            Emitted 'error' event on Server instance at:\n    at emit (node:net:1944:8) {\n  \
            code: 'EACCES',\n  port: 80\n}\n\nNode.js v20.1.0\n";
        assert_eq!(said(node), "node:events:502 | Error: listen EACCES");
        let python = "Traceback (most recent call last):\n  File \"s.py\", line 1, in <module>\n    \
            import uvloop\nModuleNotFoundError: No module named 'uvloop'\n";
        assert_eq!(said(python), "ModuleNotFoundError: No module named 'uvloop'");
        let rust = "\nthread 'main' panicked at src/main.rs:2:5:\nno key\nstack backtrace:\n   \
            0: s::main\n             at ./src/main.rs:2:5\nnote: Some details are omitted, run\n";
        assert_eq!(said(rust), "thread 'main' panicked at src/main.rs:2:5: | no key");
        let goroutine = "\ngoroutine 7 [running]:\nmain.serve(0x1)\n\t/s.go:5 +0x1d\n\
            created by main.main in goroutine 1\n\t/s.go:9 +0x25\n";
        assert_eq!(said(format!("panic: no key\n{}", goroutine.repeat(500))), "panic: no key");
        let java = "Exception in thread \"main\" java.lang.Error: start\n\tat S.main(S.java:3)\n\
            Caused by: java.net.BindException: in use\n\tat S.bind(S.java:9)\n\t... 1 more\n";
        assert_eq!(
            said(java),
            "Exception in thread \"main\" java.lang.Error: start | \
             Caused by: java.net.BindException: in use"
        );
    }

    #[test]
    fn an_indented_message_is_kept() {
        let chain = "Error: cannot start\n\nCaused by:\n    no such file\n";
        assert_eq!(said(chain), "Error: cannot start | Caused by: | no such file");
        assert_eq!([said("  usage: s PORT"), said("")], ["usage: s PORT", ""]);
    }

    #[test]
    fn any_output_is_bounded_and_harmless() {
        assert_eq!(said("\x1b[31mred\x1b[0m\x07\u{9b}\rx\n").replace(' ', ""), "redx");
        let mut random = fastrand::Rng::with_seed(1);
        let noise = std::iter::repeat_with(|| random.u8(..)).take(1 << 16).collect_vec();
        for text in [said(noise), said("x".repeat(1 << 20))] {
            assert!((1..1300).contains(&text.chars().count()) && !text.contains(char::is_control));
        }
    }
}
