//! Starts agents: here, in the private network, or on another host through a launcher such as `ssh`.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::child::{Agent, Remote};
use super::host_flags::HostFlags;
use super::interrupt::unless_aborted;
use crate::agent;
use crate::agent::protocol::{ExternalCommand, Request};
use crate::host::network::{Link, PrivateNetwork};
use crate::plan::Hosts;
use crate::plan::contender::Kind;
use crate::workload::Route;

/// The way to one host.
struct Launcher {
    /// Absent for this host.
    remote: Option<(Arc<Remote>, Vec<String>)>,
    /// Restarted and ready. A new SSH connection takes far longer than a launch.
    spare: Vec<Agent>,
}

impl Launcher {
    fn start(&mut self) -> Result<Agent> {
        match (self.spare.pop(), &self.remote) {
            (Some(agent), _) => Ok(agent),
            (None, None) => Agent::start(agent::command(), None),
            (None, Some((remote, words))) => {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]);
                Agent::start(command, Some(remote.clone()))
            }
        }
    }
}

/// What a contender needs to have installed.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Software {
    Backend(String),
    External(ExternalCommand),
}

pub struct Agents {
    pub hosts: Hosts,
    /// The agent that reads the counters of the server's host.
    pub watcher: Agent,
    launchers: Vec<Launcher>,
    network: Option<PrivateNetwork>,
    /// The wire's links that this launch's generators hold.
    links_in_use: usize,
    versions: HashMap<Software, Result<Option<String>, String>>,
}

impl Agents {
    pub fn reach(flags: &HostFlags) -> Result<Self> {
        let server_ip = flags.check()?;
        let (mut launchers, mut all) = (Vec::new(), Vec::new());
        for name in flags.names() {
            let remote = name.map(|name| {
                let remote = Remote { name: name.clone(), lost: false.into() };
                flags.launcher_words(name).map(|words| (Arc::new(remote), words))
            });
            let mut launcher = Launcher { remote: remote.transpose()?, spare: Vec::new() };
            let mut agent = launcher.start()?;
            all.push(agent.ask(&Request::Describe).context("cannot describe a host")?);
            launcher.spare.push(agent);
            launchers.push(launcher);
        }
        let network = PrivateNetwork::create();
        let wire = network.as_ref().map(drop).map_err(ToString::to_string);
        Ok(Self {
            hosts: Hosts { all, server_ip, wire },
            watcher: launchers[0].start()?,
            launchers,
            network: network.ok(),
            links_in_use: 0,
            versions: HashMap::new(),
        })
    }

    pub fn start(&mut self, host: usize, route: Route) -> Result<Agent> {
        let Some(network) = self.network.as_ref().filter(|_| route == Route::Wire) else {
            return self.launchers[host].start();
        };
        let mut command = agent::command();
        network.enter(&mut command);
        Agent::start(command, None)
    }

    /// A link for one more generator on the wire.
    pub fn take_link(&mut self, server_cores: &[usize]) -> Result<Link> {
        self.links_in_use += 1;
        let network = self.network.as_mut().context("there is no private network")?;
        network.link(self.links_in_use, server_cores)
    }

    /// For when every generator has ended.
    pub fn free_links(&mut self) {
        self.links_in_use = 0;
    }

    /// The contender's version, or why it cannot run on the server's host.
    pub fn version(&mut self, kind: &Kind) -> Result<Result<Option<String>, String>> {
        let (software, request) = match kind {
            Kind::Backend(it) => {
                (Software::Backend(it.name.clone()), Request::ProbeBackend(it.name.clone()))
            }
            Kind::External(it) => {
                (Software::External(it.command.clone()), Request::ProbeExternal(it.command.clone()))
            }
            Kind::HandOff(_) => return Ok(Ok(None)),
        };
        if !self.versions.contains_key(&software) {
            let outcome = unless_aborted(self.watcher.ask(&request))?;
            self.versions.insert(software.clone(), outcome.map_err(|error| format!("{error:#}")));
        }
        Ok(self.versions[&software].clone())
    }

    /// Ends these agents' roles all at once, and returns when their sockets are closed.
    pub fn retire(&mut self, mut agents: Vec<(usize, Agent)>) -> Result<()> {
        for (host, agent) in &mut agents {
            match self.launchers[*host].remote {
                Some(_) => agent.send(&Request::Restart),
                None => agent.dismiss(),
            }
        }
        for (host, mut agent) in agents {
            if self.launchers[host].remote.is_some() {
                agent.await_greeting()?;
                self.launchers[host].spare.push(agent);
            }
        }
        Ok(())
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.launchers.iter_mut().flat_map(|it| &mut it.spare).for_each(Agent::dismiss);
    }
}
