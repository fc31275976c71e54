//! The flags that put servers and generators on other hosts.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use clap::Args;

const SSH: &str = "ssh -T -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=2 \
                   -o ServerAliveCountMax=4 -- {host} {command}";

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Other hosts")]
pub struct HostFlags {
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

impl HostFlags {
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

    /// The server's host, and then any separate load hosts; `None` is this one.
    pub fn names(&self) -> Vec<Option<&String>> {
        let loads_here = self.server_host.is_some() && self.load_host.is_empty();
        let loads = self.load_host.iter().map(Some).chain(loads_here.then_some(None));
        [self.server_host.as_ref()].into_iter().chain(loads).collect()
    }

    pub fn launcher_words(&self, host: &str) -> Result<Vec<String>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remote_path_stays_one_word_with_or_without_a_shell() {
        let binary = "/opt/my tools/$(id);mux'bench";
        let mut flags = HostFlags { remote_binary: Some(binary.into()), ..HostFlags::default() };
        let words = flags.launcher_words("box").unwrap();
        assert_eq!(words[words.len() - 3..][..2], ["--", "box"]);
        assert_eq!(shlex::split(words.last().unwrap()).unwrap(), [binary, "agent", "--leased"]);

        flags.launcher = Some("ip netns exec {host}".into());
        let words = flags.launcher_words("box").unwrap();
        assert_eq!(words, ["ip", "netns", "exec", "box", binary, "agent", "--leased"]);
    }
}
