//! The child's side: this program run again as a server, a generator, a ring or a host's watcher.
//!
//! An agent takes one role, and ends, with all that it started, when its stdin closes.

mod external;
pub mod protocol;
mod ring;
mod server;
mod tree;
mod watcher;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::{Value, to_value};

use crate::lines::{Lines, NextLine};
use crate::load::Generator;
use crate::privacy::scrub;
use crate::record::Build;
use crate::{catalogue, host, process};
use protocol::{GREETING, LEASE, Listening, Request};
use ring::Runner;
use server::Held;
use watcher::Watcher;

enum Role {
    None,
    Watcher(Box<Watcher>),
    Server(Held),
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
        let NextLine::Line(line) = requests.next(leased.then_some(LEASE), None)? else {
            break false;
        };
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
        // Leaving closes its sockets and ends its threads, far faster than asking would.
        Role::Server(Held::Backend(_)) => std::mem::forget(role),
        _ => drop(role),
    }
    if restart {
        nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &inherited)?;
        process::set_policy(libc::SCHED_OTHER)?;
        return Err(command().arg("--leased").exec().into());
    }
    Ok(())
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof)
}

impl Role {
    fn answer(&mut self, request: Request) -> Result<Value> {
        let hold = |role: &mut Self, (server, listening)| {
            *role = Self::Server(server);
            to_value::<Listening>(listening)
        };
        Ok(match (request, &mut *self) {
            (Request::Describe, _) => to_value(host::describe()?),
            (Request::ProbeBackend(name), _) => {
                let backend = catalogue::find(&name).context("this host's muxbench lacks it")?;
                to_value(backend.probe().map_err(anyhow::Error::msg)?)
            }
            (Request::ProbeExternal(command), _) => to_value(external::probe(&command)?),
            (Request::KernelMemory { settled }, _) => to_value(host::kernel_memory(settled)?),
            (Request::RoundTrip([a, b]), _) => {
                to_value(host::round_trip_ns(a, b).map(|ns| ns as u64))
            }
            (Request::Watch(watch), Self::None) => {
                *self = Self::Watcher(Box::default());
                return self.answer(Request::Watch(watch));
            }
            (Request::Watch(watch), Self::Watcher(watcher)) => to_value(watcher.read(&watch)?),
            (Request::StartSampling(target), Self::Watcher(watcher)) => {
                to_value(watcher.sampler()?.start(target)?)
            }
            (Request::StopSampling, Self::Watcher(watcher)) => to_value(watcher.sampler()?.stop()?),

            (Request::Serve { backend, options, listen, connections, pinning }, Self::None) => {
                hold(self, Held::backend(&backend, options, &listen, connections, &pinning)?)
            }
            (Request::Supervise { command, listen, timeout, pinning }, Self::None) => {
                hold(self, Held::external(&command, &listen, timeout, &pinning)?)
            }
            (Request::AlignCongestionControl, Self::Server(server)) => {
                to_value(server.align_congestion_control()?)
            }
            (Request::Snapshot, Self::Server(server)) => to_value(server.snapshot()?),
            (Request::UserMemory, Self::Server(server)) => to_value(server.user_memory()?),
            (Request::Pause, Self::Server(server)) => to_value(server.pause()?),
            (Request::Resume(timeout), Self::Server(server)) => to_value(server.resume(timeout)?),

            (Request::Generate { job, pinning }, Self::None) => {
                pinning.apply()?;
                *self = Self::Generator(Box::new(Generator::new(*job, Some(io::stdin().as_fd()))?));
                to_value(())
            }
            (Request::OpenFirst, Self::Generator(generator)) => match generator.open(1) {
                Err(error) if error.downcast_ref().is_some_and(is_hang_up) => to_value(false),
                opened => to_value(opened.map(|_| true)?),
            },
            (Request::Open { most }, Self::Generator(generator)) => to_value(generator.open(most)?),
            (Request::Slice(phases, pace), Self::Generator(generator)) => {
                to_value(generator.slice(phases, pace)?)
            }
            (Request::Settle, Self::Generator(generator)) => to_value(generator.settle()?),
            (Request::DiscardLastSlice, Self::Generator(generator)) => {
                generator.discard_last_slice();
                to_value(())
            }
            (Request::TakeLatencies, Self::Generator(generator)) => {
                to_value(generator.take_latencies()?)
            }

            (Request::BuildRing { hand_off, ring, cores }, Self::None) => {
                *self = Self::Ring(Runner::build(hand_off, ring, &cores)?);
                to_value(std::process::id())
            }
            (Request::RingSlice(phases), Self::Ring(ring)) => to_value(ring.slice(phases)?),

            (request, _) => bail!("{} does not suit this agent's role", <&str>::from(request)),
        }?)
    }
}
