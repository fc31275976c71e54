//! Runs somebody else's server: starts it, waits until it listens, and ends its whole process tree.

mod command;
mod port;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use muxbench_backends::{Address, CONGESTION_CONTROL};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::protocol::ExternalCommand;
use super::tree::Tree;
use crate::host::listeners;
use crate::lines::{Lines, NextLine};
use crate::output_tail::OutputTail;
use crate::privacy::scrub;
use crate::process::cpu_set;
use crate::record::Usage;
use command::CommandLine;

const NODE_ECHO: &str = include_str!("../../../experiments/node-echo.js");
const VERSION_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a command has, after SIGTERM, to stop a server that runs outside its tree.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL_MS: u8 = 2;

/// A running server. It takes every child of this process for its own, and ends them when dropped.
pub struct Supervised {
    child: Child,
    output: OutputTail,
    tree: Tree,
    address: SocketAddr,
    owns_listener: bool,
    congestion_control: Option<String>,
}

/// Whether it is installed, and its version.
pub fn probe(external: &ExternalCommand) -> Result<Option<String>> {
    CommandLine::parse(&with_own_files(&external.command)?)?.check_installed()?;
    if external.version.is_empty() {
        return Ok(None);
    }
    let (_, output) = CommandLine::parse(&with_own_files(&external.version)?)?.spawn(None)?;
    let first = Lines::new(output).next(Some(VERSION_TIMEOUT), None);
    Tree::end();
    Ok(if let NextLine::Line(line) = first? { Some(scrub(&line)) } else { None })
}

/// Fills in the placeholders for what ships with muxbench.
fn with_own_files(words: &[String]) -> Result<Vec<String>> {
    let program = std::env::current_exe()?;
    let fill = |word: &String| {
        word.replace("{node-echo}", NODE_ECHO).replace("{muxbench}", &program.to_string_lossy())
    };
    Ok(words.iter().map(fill).collect())
}

impl Supervised {
    /// Returns once something listens on its port. Nothing has connected to it by then.
    pub fn start(
        external: &ExternalCommand,
        listen: &Address,
        cores: &[usize],
        timeout: Duration,
    ) -> Result<(Self, Address)> {
        let Address::Tcp(listen) = listen else { bail!("an external server needs TCP") };
        let address = port::choose(listen.ip(), external.port)?;
        let fill = |word: &String| {
            word.replace("{port}", &address.port().to_string())
                .replace("{host}", &address.ip().to_string())
        };
        let words = with_own_files(&external.command.iter().map(fill).collect_vec())?;
        let (child, output) = CommandLine::parse(&words)?.spawn(Some(cpu_set(cores)?))?;
        let mut server = Self {
            child,
            output: OutputTail::of(output).inspect_err(|_| Tree::end())?,
            tree: Tree::default(),
            address,
            owns_listener: false,
            congestion_control: None,
        };
        server.await_listener(timeout)?;
        server.align_congestion_control()?;
        Ok((server, Address::Tcp(address)))
    }

    fn await_listener(&mut self, timeout: Duration) -> Result<()> {
        let (started, mut seen_before) = (Instant::now(), Vec::new());
        loop {
            let found = port::listeners_at(self.address)?;
            self.check()?;
            if !found.is_empty() {
                let sockets = self.tree.sockets();
                let owned = found.iter().filter(|it| sockets.contains_key(&it.inode)).count();
                // It takes a second look to call a socket another's: it may have been closed
                // meanwhile, as a test of the port is, or have passed to a new child.
                let is_certain = owned == found.len()
                    || (found == seen_before && found == port::listeners_at(self.address)?);
                if is_certain {
                    ensure!(
                        owned == 0 || owned == found.len(),
                        "another process listens on port {} too",
                        self.address.port()
                    );
                    self.owns_listener = owned > 0;
                    return Ok(());
                }
            }
            seen_before = found;
            ensure!(
                started.elapsed() < timeout,
                "it was not listening on {} after {} (--start-timeout){}{}",
                self.address,
                humantime::format_duration(timeout),
                self.other_addresses()?,
                self.output
            );
            // A pause that the harness's end cuts short.
            let stdin = io::stdin();
            let gone =
                poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::empty())], POLL_INTERVAL_MS);
            ensure!(gone != Ok(1), "the harness has gone");
        }
    }

    /// A clause for an error, or nothing.
    fn other_addresses(&self) -> Result<String> {
        let sockets = self.tree.sockets();
        let own = listeners::all()?.into_iter().filter(|it| sockets.contains_key(&it.inode));
        let own = own.map(|it| it.address).unique().take(4).join(" and ");
        Ok(if own.is_empty() { own } else { format!(", but on {own}") })
    }

    /// False if the command only asked a daemon to run the server, as `docker run` does, or if its
    /// processes cannot be inspected. The tree's resource use is then not known to be the server's.
    pub fn owns_listener(&self) -> bool {
        self.owns_listener
    }

    /// Gives its listeners the congestion control that all contenders use, where that is allowed,
    /// and returns what they really have. Connections inherit it as they are made, so call this
    /// again before connecting: the server's other workers may have begun to listen since.
    pub fn align_congestion_control(&mut self) -> Result<Option<String>> {
        self.tree.refresh()?;
        let sockets = self.tree.sockets();
        let found = port::listeners_at(self.address)?;
        for &(pid, fd) in found.iter().filter_map(|listener| sockets.get(&listener.inode)) {
            // A refusal shows in the result.
            let _ = port::borrow_socket(pid, fd)
                .and_then(|socket| socket.set_tcp_congestion(CONGESTION_CONTROL.as_bytes()));
        }
        let names = port::listeners_at(self.address)?.into_iter();
        let names = names.filter_map(|it| it.congestion_control).sorted().dedup().join(" and ");
        if !names.is_empty() {
            self.congestion_control = Some(names);
        }
        Ok(self.congestion_control.clone())
    }

    /// Fails, with what it last said, if it has ended. The first process may have left a daemon
    /// behind, so only an empty tree counts.
    pub fn check(&mut self) -> Result<()> {
        self.tree.refresh()?;
        if !self.tree.is_running() {
            // A walk misses a daemon whose parent forks it and exits meanwhile.
            self.tree = Tree::find()?;
        }
        if !self.tree.is_running() {
            let status = self.child.wait()?;
            let advice = if status.success() { ", but must stay in the foreground" } else { "" };
            bail!("the server ended with {status}{advice}{}", self.output);
        }
        Ok(())
    }

    /// Puts back the threads that pinned themselves outside `cores`, and says whether there were
    /// any. It takes a syscall for each thread.
    pub fn repin(&mut self, cores: &[usize]) -> Result<bool> {
        let cores = cpu_set(cores)?;
        self.tree.refresh()?;
        // Only a server's threads matter, and a mere client may be another user's, under sudo.
        self.tree.confine(&cores).or_else(|it| if self.owns_listener { Err(it) } else { Ok(false) })
    }

    pub fn pids(&mut self) -> Result<&[Pid]> {
        self.tree.refresh()?;
        Ok(self.tree.pids())
    }

    /// A clock reading for each process that the last `&mut self` call found. It shows whether the
    /// server is at work; for a bill, take [`Self::usage`], which counts ended children too.
    pub fn cpu_ns(&self) -> i64 {
        self.tree.live_cpu_ns()
    }

    /// Whether a thread is running or waits for a core.
    pub fn is_runnable(&self) -> bool {
        self.tree.is_runnable()
    }

    pub fn usage(&mut self) -> Result<Usage> {
        self.check()?;
        Ok(self.tree.usage())
    }

    pub fn private_bytes(&mut self) -> Result<i64> {
        self.check()?;
        Ok(self.tree.private_bytes())
    }

    /// Its threads stop when they next run, and some calls that they wait in fail with `EINTR`.
    pub fn pause(&mut self) -> Result<()> {
        self.tree.signal(Signal::SIGSTOP)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.tree.signal(Signal::SIGCONT)
    }

    /// Lets the command stop a server that killing the tree would not reach.
    fn ask_to_stop(&mut self) -> Result<()> {
        // Only those that are there now: what the command starts next may be its cleaning up.
        self.pids()?.iter().for_each(|&pid| _ = kill(pid, Signal::SIGTERM));
        self.resume()?;
        let started = Instant::now();
        while started.elapsed() < STOP_TIMEOUT
            && (self.tree.is_running() || !port::listeners_at(self.address)?.is_empty())
        {
            std::thread::sleep(Duration::from_millis(POLL_INTERVAL_MS.into()));
            self.tree.refresh()?;
        }
        Ok(())
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        if !self.owns_listener {
            let _ = self.ask_to_stop();
        }
        Tree::end();
    }
}
