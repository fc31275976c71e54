//! Starts agents, here or through a launcher such as `ssh`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::child::{Agent, Remote};
use crate::agent::{self, protocol::Request};
use crate::plan::Site;
use crate::record::Kind;

const SSH: &str = "ssh -T -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=2 \
                   -o ServerAliveCountMax=4 -- {host} {command}";

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Other hosts")]
pub struct Placing {
    /// Run the servers on this host [default: here]
    #[arg(long, value_name = "HOST")]
    server_host: Option<String>,
    /// Run generators on this host; may be repeated [default: here]
    #[arg(long, value_name = "HOST")]
    load_host: Vec<String>,
    /// The only address that servers bind, and that generators connect to
    #[arg(long, value_name = "IP")]
    server_address: Option<IpAddr>,
    /// How to reach {host}; without {command}, muxbench's words are appended [default: ssh]
    #[arg(long, value_name = "COMMAND")]
    launcher: Option<String>,
    /// Where muxbench is on the other hosts [default: on their PATH]
    #[arg(long, value_name = "PATH")]
    remote_binary: Option<String>,
}

impl Placing {
    fn is_remote(&self) -> bool {
        self.server_host.is_some() || !self.load_host.is_empty()
    }

    /// The address to serve on, if not loopback; or what is wrong with these flags.
    pub fn check(&self) -> Result<Option<IpAddr>> {
        let literal =
            self.server_host.as_ref().and_then(|host| host.rsplit('@').next()?.parse().ok());
        let ip = self.server_address.or(literal);
        ensure!(
            ip.is_some() || !self.is_remote(),
            "name the IP address that the servers should listen on, with --server-address"
        );
        ensure!(
            !ip.is_some_and(|ip| ip.is_unspecified()),
            "--server-address must be one address of the server's host"
        );
        ensure!(
            self.is_remote() || self.launcher.is_none() && self.remote_binary.is_none(),
            "--launcher and --remote-binary need --server-host or --load-host"
        );
        for host in self.server_host.iter().chain(&self.load_host) {
            ensure!(!host.is_empty() && !host.starts_with('-'), "`{host}` is not a host");
            self.launcher_words(host)?;
        }
        Ok(ip)
    }

    /// These flags, with stand-ins for the names that a run folder must not hold.
    pub fn anonymous_flags(&self) -> Vec<String> {
        let server = self.server_host.iter().map(|_| ["--server-host".into(), "SERVER".into()]);
        let loads = (1..=self.load_host.len()).map(|n| ["--load-host".into(), format!("LOAD{n}")]);
        let named = self.is_remote() || self.server_address.is_some();
        let address = named.then(|| ["--server-address".into(), "ADDRESS".into()]);
        server.chain(loads).chain(address).flatten().collect()
    }

    fn launcher_words(&self, host: &str) -> Result<Vec<String>> {
        let template = self.launcher.as_deref().unwrap_or(SSH);
        let words = shlex::split(template).filter(|words| !words.is_empty());
        let words = words.context("--launcher is empty, or has an open quote")?;
        // The remote shell starts at home, and would not expand a quoted `~`.
        let binary = self.remote_binary.as_deref().unwrap_or("muxbench");
        let binary = binary.strip_prefix("~/").map_or(binary.into(), |rest| format!("./{rest}"));
        let agent = [&binary, "agent", "--leased"];
        let for_shell = shlex::try_join(agent)?;
        let fill = |word: &String| word.replace("{command}", &for_shell).replace("{host}", host);
        let appended = agent.iter().filter(|_| !template.contains("{command}"));
        Ok(words.iter().map(fill).chain(appended.map(|&word| word.into())).collect())
    }
}

struct Place {
    launcher: Option<(Arc<Remote>, Vec<String>)>,
    /// Restarted and ready. A new SSH connection takes far longer than a launch.
    spare: Vec<Agent>,
}

impl Place {
    fn start(&mut self) -> Result<Agent> {
        match (self.spare.pop(), &self.launcher) {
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

pub struct Hosts {
    pub site: Site,
    /// The agent that reads the server host's counters.
    pub watcher: Agent,
    places: Vec<Place>,
    probes: HashMap<String, Result<Option<String>, String>>,
}

impl Hosts {
    pub fn reach(placing: &Placing) -> Result<Self> {
        let server_ip = placing.check()?;
        let mut names = vec![placing.server_host.as_ref()];
        names.extend(placing.load_host.iter().map(Some));
        if placing.server_host.is_some() && placing.load_host.is_empty() {
            names.push(None);
        }
        let (mut places, mut hosts) = (Vec::new(), Vec::new());
        for name in names {
            let launcher = name.map(|name| {
                let remote = Remote { name: name.clone(), lost: false.into() };
                placing.launcher_words(name).map(|words| (Arc::new(remote), words))
            });
            let mut place = Place { launcher: launcher.transpose()?, spare: Vec::new() };
            let mut agent = place.start()?;
            hosts.push(agent.ask(&Request::Describe).context("cannot describe a host")?);
            place.spare.push(agent);
            places.push(place);
        }
        let watcher = places[0].start()?;
        Ok(Self { site: Site { hosts, server_ip }, watcher, places, probes: HashMap::new() })
    }

    pub fn start(&mut self, host: usize) -> Result<Agent> {
        self.places[host].start()
    }

    /// The contender's version, or why it cannot run on the server's host.
    pub fn probe(&mut self, kind: &Kind) -> Result<Result<Option<String>, String>> {
        let key = format!("{kind:?}");
        if !self.probes.contains_key(&key) {
            let outcome = super::row_outcome(self.watcher.ask(&Request::Probe(kind.clone())))?;
            self.probes.insert(key.clone(), outcome);
        }
        Ok(self.probes[&key].clone())
    }

    /// Ends these agents' roles all at once, and returns when their sockets are closed.
    pub fn retire(&mut self, mut agents: Vec<(usize, Agent)>) -> Result<()> {
        for (host, agent) in &mut agents {
            match self.places[*host].launcher {
                Some(_) => agent.send(&Request::Restart),
                None => agent.dismiss(),
            }
        }
        for (host, mut agent) in agents {
            if self.places[host].launcher.is_some() {
                agent.await_greeting()?;
                self.places[host].spare.push(agent);
            }
        }
        Ok(())
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.places.iter_mut().flat_map(|place| &mut place.spare).for_each(Agent::dismiss);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remote_path_stays_one_word_with_or_without_a_shell() {
        let binary = "/opt/my tools/$(id);mux'bench";
        let mut placing = Placing { remote_binary: Some(binary.into()), ..Placing::default() };
        let words = placing.launcher_words("box").unwrap();
        assert_eq!(words[words.len() - 3..][..2], ["--", "box"]);
        assert_eq!(shlex::split(words.last().unwrap()).unwrap(), [binary, "agent", "--leased"]);

        placing.launcher = Some("ip netns exec {host}".into());
        let words = placing.launcher_words("box").unwrap();
        assert_eq!(words, ["ip", "netns", "exec", "box", binary, "agent", "--leased"]);
    }
}
