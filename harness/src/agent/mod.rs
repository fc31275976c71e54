//! The child's side: this program run again as a server, a generator, a ring or a host's probe.
//!
//! An agent takes one role, and ends, with all that it started, when its stdin closes.

mod external;
pub mod protocol;
mod quiet;
mod ring;
mod tree;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muxbench_backends::{Count, Counts, Server};
use serde_json::{Value, to_value};

use crate::load::Generator;
use crate::record::{Build, Calls, Kind, Latencies, scrub};
use crate::{catalogue, host, process};
use external::Supervised;
use protocol::{GREETING, Heard, LEASE, Lines, Listening, Request, Snapshot};
use quiet::falls_quiet;
use ring::Runner;

/// Far longer than a scan of a million sockets.
const QUIET_PATIENCE: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(18);

enum Role {
    None,
    Server(Server),
    Supervisor { server: Box<Supervised>, cores: Vec<usize>, spins: bool },
    Generator(Box<Generator>),
    Ring(Runner),
}

/// This same program, even if its file has since been replaced.
pub fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("muxbench").arg("agent");
    command
}

/// With `leased`, silence ends it too: a dropped link may never close its stdin.
pub fn serve(leased: bool) -> Result<()> {
    process::block_termination_signals()?;
    nix::sys::prctl::set_name(c"muxbench")?;
    process::raise_descriptor_limit()?;
    let inherited = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0))?;
    let mut requests = Lines::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut role = Role::None;
    let mut reply = format!("{GREETING}{}\n", Build::current());
    let restart = loop {
        if io::stdout().write_all(reply.as_bytes()).is_err() {
            break false;
        }
        let Heard::Line(line) = requests.next(leased.then_some(LEASE), None)? else { break false };
        reply = match (!line.is_empty()).then(|| serde_json::from_str(&line)).transpose()? {
            None => String::new(),
            Some(Request::Restart) => break true,
            Some(request) => {
                let outcome = role.answer(request).map_err(|error| scrub(&format!("{error:#}")));
                serde_json::to_string(&outcome)? + "\n"
            }
        };
    };
    match role {
        // Leaving closes their sockets and ends their threads, far faster than asking would.
        Role::Server(_) | Role::Generator(_) => std::mem::forget(role),
        _ => drop(role),
    }
    if restart {
        nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &inherited)?;
        return Err(command().arg("--leased").exec().into());
    }
    Ok(())
}

impl Role {
    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match (request, &mut *self) {
            (Request::Describe, _) => to_value(host::describe()?),
            (Request::Probe(kind), _) => to_value(probe(&kind)?),
            (Request::Counters { cores }, _) => to_value(host::counters(&cores)?),
            (Request::KernelMemory { settled }, _) => to_value(host::kernel_memory(settled)?),

            (Request::Serve { backend, options, listen, connections, cores }, Self::None) => {
                process::pin(&cores)?;
                process::reserve_descriptors(connections)?;
                let backend = catalogue::find(&backend).context("no such backend")?;
                let server = Server::start(backend, &listen, options)?;
                let address = server.address().clone();
                let listening = Listening { address, slow_address: server.slow_address().cloned() };
                *self = Self::Server(server);
                to_value(listening)
            }
            (Request::Snapshot { quiet }, Self::Server(server)) => {
                server.check().context("the server stopped")?;
                ensure!(
                    !quiet || falls_quiet(QUIET_PATIENCE, process::other_threads_cpu_ns, || false)?,
                    "it uses CPU with nothing to do, which would slow its rivals; let it sleep, or run it with --external"
                );
                let usage = process::other_threads_usage()?;
                to_value(Snapshot { usage, calls: calls(server.counts()) })
            }
            (Request::UserMemory, Self::Server(_)) => {
                to_value(tree::private_bytes(&procfs::process::Process::myself()?)?)
            }

            (Request::Supervise { external, listen, cores }, Self::None) => {
                process::pin(&cores)?;
                let (server, address) =
                    Supervised::start(&external, &listen, &cores, START_TIMEOUT)?;
                *self = Self::Supervisor { server: Box::new(server), cores, spins: false };
                to_value(Listening { address, slow_address: None })
            }
            (Request::Snapshot { quiet }, Self::Supervisor { server, cores, spins }) => {
                server.repin(cores)?;
                // A server that spins is stopped between its slices, or it would slow its rivals.
                if quiet && !*spins {
                    let patience = Duration::from_millis(300);
                    *spins =
                        !falls_quiet(patience, || Ok(server.cpu_ns()), || server.is_runnable())?;
                }
                if *spins && quiet {
                    server.pause()?;
                }
                let usage = server.usage()?;
                if *spins && !quiet {
                    server.resume()?;
                }
                to_value(Snapshot { usage, calls: Calls::default() })
            }
            (Request::UserMemory, Self::Supervisor { server, .. }) => {
                to_value(server.private_bytes()?)
            }

            (Request::Generate { job, cores }, Self::None) => {
                process::pin(&cores)?;
                let generator = Generator::new(*job, Some(io::stdin().as_fd()))?;
                *self = Self::Generator(Box::new(generator));
                to_value(())
            }
            (Request::Open { most }, Self::Generator(generator)) => to_value(generator.open(most)?),
            (Request::Slice(phases, pace), Self::Generator(generator)) => {
                to_value(protocol::Seen::from(generator.slice(phases, pace)?))
            }
            (Request::Settle, Self::Generator(generator)) => to_value(generator.settle()?),
            (Request::TakeLatencies, Self::Generator(generator)) => {
                to_value(generator.take_latencies()?)
            }

            (Request::BuildRing { hand_off, ring, cores }, Self::None) => {
                *self = Self::Ring(Runner::build(hand_off, ring, &cores)?);
                to_value(())
            }
            (Request::Slice(phases, _), Self::Ring(ring)) => to_value(ring.slice(phases)?),
            (Request::Settle, Self::Ring(_)) => to_value(()),
            (Request::TakeLatencies, Self::Ring(_)) => to_value(Latencies::default()),

            (request, _) => bail!("{request:?} does not suit this agent's role"),
        }?)
    }
}

fn probe(kind: &Kind) -> Result<Option<String>> {
    match kind {
        Kind::Backend { name, .. } => {
            let backend = catalogue::find(name).context("this host's muxbench lacks it")?;
            backend.probe().map_err(anyhow::Error::msg)
        }
        Kind::External(external) => external::probe(external),
        Kind::HandOff(_) => Ok(None),
    }
}

fn calls(counts: Counts) -> Calls {
    let of = |count| counts[count] as i64;
    Calls {
        wait: of(Count::Wait),
        recv: of(Count::Recv),
        send: of(Count::Send),
        control: of(Count::Control),
        accept: of(Count::Accept),
        close: of(Count::Close),
        events: of(Count::Events),
        bytes: of(Count::Bytes),
        empty_accepts: of(Count::EmptyAccepts),
    }
}
