//! Runs somebody else's server: starts it without a shell, waits for it, and ends its whole tree.

use std::io::{self, PipeReader};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use muxbench_backends::Address;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::protocol::{Heard, Lines};
use super::quiet::falls_quiet;
use super::tree::Tree;
use crate::last_words::LastWords;
use crate::record::{External, Usage, scrub};

const NODE_ECHO: &str = include_str!("../../experiments/node-echo.js");
const QUIET_PATIENCE: Duration = Duration::from_millis(300);
const START_PATIENCE: Duration = Duration::from_secs(15);

pub struct Supervised {
    child: Child,
    last_words: LastWords,
    /// Whether it has been seen to use CPU with nothing to do.
    spins: bool,
}

pub fn probe(external: &External) -> Result<Option<String>> {
    let program = external.command.first().context("its command is empty")?;
    ensure!(which::which(program).is_ok(), "{program} is not installed, or not on PATH");
    if external.version.is_empty() {
        return Ok(None);
    }
    let (_, output) = spawn(&external.version)?;
    let heard = Lines::new(output).next(Some(START_PATIENCE), None);
    Tree::end();
    Ok(if let Heard::Line(line) = heard? { Some(scrub(&line)) } else { None })
}

impl Supervised {
    pub fn start(external: &External, listen: &Address) -> Result<(Self, Address)> {
        let Address::Tcp(listen) = listen else { bail!("an external server needs TCP") };
        let address = TcpListener::bind(listen).context("cannot find a port")?.local_addr()?;
        let fill = |word: &String| {
            word.replace("{port}", &address.port().to_string())
                .replace("{host}", &address.ip().to_string())
                .replace("{node-echo}", NODE_ECHO)
        };
        let (child, output) = spawn(&external.command.iter().map(fill).collect::<Vec<_>>())?;
        let mut server = Self { child, last_words: LastWords::of(output), spins: false };
        let started = Instant::now();
        while TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_err() {
            server.tree()?;
            ensure!(
                started.elapsed() < START_PATIENCE,
                "it was not listening on its port after {START_PATIENCE:?}{}",
                server.last_words
            );
            // A pause that the harness's end cuts short.
            let gone = poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::empty())], 2u8);
            ensure!(gone != Ok(1), "the harness has gone");
        }
        Ok((server, Address::Tcp(address)))
    }

    /// Its use so far, as a slice begins or `ends`. A server that spins is stopped between its
    /// slices, or it would slow its rivals. Only such a one, since stopping interrupts its calls.
    pub fn usage(&mut self, ends: bool) -> Result<Usage> {
        let tree = self.tree()?;
        if ends && !self.spins {
            self.spins =
                !falls_quiet(QUIET_PATIENCE, || Ok(tree.live_cpu_ns()), || tree.is_runnable())?;
        }
        if self.spins && ends {
            tree.signal(Signal::SIGSTOP);
        }
        let usage = tree.usage();
        if self.spins && !ends {
            tree.signal(Signal::SIGCONT);
        }
        Ok(usage)
    }

    /// The first process may have left a daemon behind, so only an empty tree is an error.
    pub fn tree(&mut self) -> Result<Tree> {
        let tree = Tree::find()?;
        if !tree.is_running() {
            let status = self.child.wait()?;
            bail!("the server ended with {status}{}", self.last_words);
        }
        Ok(tree)
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        Tree::end();
    }
}

fn spawn(words: &[String]) -> Result<(Child, PipeReader)> {
    prctl::set_child_subreaper(true)?;
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // SAFETY: prctl is a bare syscall, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok((command.spawn().with_context(|| format!("cannot start {}", words[0]))?, reader))
}
