//! The harness's handle on one agent. Every exchange has a deadline.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use muxbench_backends::start_thread;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;

use super::interrupt::{self, Abort};
use crate::agent::protocol::{GREETING, HEARTBEAT, Request};
use crate::lines::{Lines, NextLine};
use crate::output_tail::OutputTail;
use crate::process::explain_start;
use crate::record::Build;

/// How long an agent may take to answer a request that involves no waiting.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

/// The harness wakes this often while it waits. Waking late shows that all processes were frozen.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A host that is reached through a launcher.
pub struct Remote {
    pub name: String,
    /// Once set, nobody waits for that host's agents to leave; their leases see to it.
    pub lost: AtomicBool,
}

pub struct Agent {
    child: Child,
    requests: Option<Arc<Mutex<ChildStdin>>>,
    replies: Lines<ChildStdout>,
    remote: Option<(Arc<Remote>, OutputTail)>,
    hung: bool,
    /// The longest that this process overslept while it waited for a reply.
    overslept: Duration,
}

impl Agent {
    pub fn start(mut command: Command, remote: Option<Arc<Remote>>) -> Result<Self> {
        // In a group of its own, Ctrl-C reaches only the harness, which ends things in order.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(if remote.is_some() { Stdio::piped() } else { Stdio::inherit() });
        let program = command.get_program().to_string_lossy().into_owned();
        let mut child = command
            .spawn()
            .map_err(explain_start)
            .with_context(|| format!("cannot start {program}"))?;
        let requests = Arc::new(Mutex::new(child.stdin.take().expect("it is piped")));
        if remote.is_some() {
            let requests = Arc::downgrade(&requests);
            let beat = move || -> Option<()> {
                loop {
                    thread::sleep(HEARTBEAT);
                    requests.upgrade()?.lock().ok()?.write_all(b"\n").ok()?;
                }
            };
            start_thread("heartbeat", |thread| thread.spawn(beat))?;
        }
        let mut agent = Self {
            requests: Some(requests),
            replies: Lines::new(child.stdout.take().expect("it is piped")),
            remote: remote.zip(child.stderr.take().map(OutputTail::of).transpose()?),
            hung: false,
            overslept: Duration::ZERO,
            child,
        };
        agent.await_greeting()?;
        Ok(agent)
    }

    /// A remote shell's start-up files may print something first.
    pub fn await_greeting(&mut self) -> Result<()> {
        let (own, deadline) = (Build::current(), Instant::now() + 3 * REPLY_TIMEOUT);
        loop {
            let line = self.line(deadline.saturating_duration_since(Instant::now()))?;
            match line.split_once(GREETING) {
                Some((_, build)) if own.works_with(build) => return Ok(()),
                Some((_, build)) => {
                    return Err(self.lost(format!(
                        "it has {build}, and this is {own}; install the same on both"
                    )));
                }
                None => {}
            }
        }
    }

    /// A failure to write shows in the next reply, with its cause.
    pub fn send(&mut self, request: &Request) {
        let line = serde_json::to_string(request).expect("requests are plain data") + "\n";
        if let Some(Ok(mut requests)) = self.requests.as_ref().map(|requests| requests.lock()) {
            let _ = requests.write_all(line.as_bytes());
        }
    }

    pub fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        let line = self.line(timeout)?;
        match serde_json::from_str::<Result<T, String>>(&line) {
            Ok(reply) => reply.map_err(anyhow::Error::msg),
            Err(error) => Err(self.lost(format!("its reply makes no sense: {error}"))),
        }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.send(request);
        self.receive(REPLY_TIMEOUT)
    }

    fn line(&mut self, timeout: Duration) -> Result<String> {
        let mut left = timeout;
        let next = loop {
            let (step, started) = (left.min(CLOCK_CHECK_INTERVAL), Instant::now());
            let next = self.replies.next(Some(step), interrupt::descriptor())?;
            self.overslept = self.overslept.max(started.elapsed().saturating_sub(step));
            left -= step;
            if left.is_zero() || !matches!(next, NextLine::TimedOut) {
                break next;
            }
        };
        match next {
            NextLine::Line(line) => Ok(line),
            NextLine::Cancelled => Err(Abort::Interrupted.into()),
            NextLine::TimedOut => {
                self.hung = true;
                Err(self
                    .lost(format!("a process gave no answer in {}", crate::units::rough(timeout))))
            }
            NextLine::Closed => {
                self.requests = None;
                let status = self.child.wait()?;
                let who = if self.remote.is_some() { "the launcher" } else { "a process" };
                Err(self.lost(format!("{who} ended with {status}")))
            }
        }
    }

    fn lost(&self, cause: String) -> anyhow::Error {
        let Some((remote, output)) = &self.remote else { return anyhow!(cause) };
        remote.lost.store(true, Relaxed);
        Abort::HostLost { host: remote.name.clone(), cause: format!("{cause}{output}") }.into()
    }

    /// How long the harness was frozen while waiting for it, since the last call.
    pub fn take_overslept(&mut self) -> Duration {
        std::mem::take(&mut self.overslept)
    }

    /// Tells it to end, without waiting.
    pub fn dismiss(&mut self) {
        self.requests = None;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.dismiss();
        let lost = self.remote.as_ref().is_some_and(|(remote, _)| remote.lost.load(Relaxed));
        let timeout = if self.hung || lost { Duration::ZERO } else { REPLY_TIMEOUT };
        while let Ok(NextLine::Line(_)) = self.replies.next(Some(timeout), None) {}
        // Until it is reaped, its id cannot have passed to another group.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

/// Every agent's reply. All are read even if one fails, so that none is left out of step.
pub fn gather<T: DeserializeOwned>(agents: &mut [Agent], timeout: Duration) -> Result<Vec<T>> {
    let mut replies = Vec::new();
    for agent in agents {
        match agent.receive(timeout) {
            Err(error) if error.is::<Abort>() => return Err(error),
            reply => replies.push(reply),
        }
    }
    replies.into_iter().collect()
}

pub fn ask_all<T: DeserializeOwned>(
    agents: &mut [Agent],
    request: &Request,
    timeout: Duration,
) -> Result<Vec<T>> {
    agents.iter_mut().for_each(|agent| agent.send(request));
    gather(agents, timeout)
}
