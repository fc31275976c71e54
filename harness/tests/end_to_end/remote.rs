//! Other hosts: network namespaces on a bridge, each with its own sshd and throwaway keys.

use std::process::Command;

use crate::support::{BRIEFLY, MUXBENCH, Running, Sandbox, eventually, number};

const HOSTS: [&str; 3] = ["server", "load1", "load2"];
const PLACING: &str =
    "--server-host server --load-host load1 --load-host load2 --server-address 10.0.0.1";

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![a_missing_or_mismatched_binary_is_named];
    let tools = ["ip", "ssh", "/usr/sbin/sshd"].iter().all(|tool| which::which(tool).is_ok());
    let may = Command::new("unshare")
        .args(["--net", "true"])
        .output()
        .is_ok_and(|it| it.status.success());
    let over_ssh = crate::trials![
        generators_on_two_hosts_add_up_to_the_servers_count,
        a_cut_link_ends_the_run_and_all_that_it_started,
    ];
    all.extend(crate::needing(
        "root, iproute2 and OpenSSH's client and server",
        tools && may,
        over_ssh,
    ));
    all
}

/// The harness runs in a namespace too, which holds the bridge, so the machine's own is untouched.
struct Network {
    sandbox: Sandbox,
    prefix: String,
    daemons: Vec<Running>,
}

impl Network {
    fn new() -> Self {
        let prefix = format!("muxbench-{:x}", fastrand::u32(..));
        let mut network = Self { sandbox: Sandbox::new(), prefix, daemons: Vec::new() };
        network.shell(
            "ssh-keygen -q -t ed25519 -N '' -f key; mkdir -p /run/sshd
             ip netns add $P-hub; ip -n $P-hub link add bridge0 up type bridge
             ip -n $P-hub address add 10.0.0.254/24 dev bridge0",
        );
        let key = network.sandbox.path("key").display().to_string();
        let mut config = String::new();
        for (host, number) in HOSTS.iter().zip(1..) {
            network.shell(&format!(
                "ip netns add $P-{host}; ip -n $P-{host} link set lo up
                 ip -n $P-hub link add {host} up master bridge0 type veth peer eth0 netns $P-{host}
                 ip -n $P-{host} address add 10.0.0.{number}/24 dev eth0
                 ip -n $P-{host} link set eth0 up"
            ));
            config += &format!("Host {host}\nHostName 10.0.0.{number}\n");
            let sshd = format!(
                "exec ip netns exec $P-{host} /usr/sbin/sshd -D -f /dev/null -h {key} \
                 -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PidFile=none -o UsePAM=yes"
            );
            network.daemons.push(Running::of(&mut network.script(&sshd)));
        }
        config += &format!(
            "Host *\nIdentityFile {key}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n\
             LogLevel ERROR\n"
        );
        network.sandbox.write("config", config);
        // The default launcher is under test, so the configuration comes by way of PATH.
        network.shell(
            "printf '#!/bin/sh\\nexec %s -F config \"$@\"' $(command -v ssh) >ssh; chmod +x ssh",
        );
        for host in HOSTS {
            let mut login = network.script(&format!("ip netns exec $P-hub ./ssh {host} true"));
            eventually("sshd answers", || login.output().unwrap().status.success());
        }
        network
    }

    fn script(&self, lines: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", lines]).env("P", &self.prefix).current_dir(self.sandbox.path(""));
        command
    }

    fn shell(&self, lines: &str) -> String {
        Running::of(&mut self.script(lines)).end().with(0).stdout
    }

    fn start(&self, arguments: &str) -> Running {
        self.shell(&format!("ln -sf '{MUXBENCH}' \"it's a \\$binary\""));
        let binary = "--remote-binary \"$PWD/it's a \\$binary\"";
        let run =
            format!("exec ip netns exec $P-hub '{MUXBENCH}' run {PLACING} {binary} {arguments}");
        Running::of(&mut self.script(&format!("PATH=$PWD:$PATH; {run}")))
    }

    fn await_no_agent(&self) {
        let names = "for host in hub server load1 load2; do ip netns pids $P-$host; done |
                     while read -r id; do cat /proc/$id/comm || true; done";
        eventually("no agent is left", || {
            self.shell(names).lines().all(|it| it.starts_with("sshd"))
        });
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let remove = "for host in hub server load1 load2; do
                        ip netns pids $P-$host | xargs -r kill -9 || true; ip netns del $P-$host || true
                      done";
        let _ = self.script(remove).output();
    }
}

fn generators_on_two_hosts_add_up_to_the_servers_count() {
    let network = Network::new();
    network.start(&format!("--backends poll,epoll-level --connections 11 {BRIEFLY}")).end().with(0);
    let json =
        |name| serde_json::from_str::<serde_json::Value>(&network.sandbox.read(name)).unwrap();
    assert_eq!(json("run/manifest.json")["hosts"].as_array().unwrap().len(), 3);
    assert!(!network.sandbox.read("run/manifest.json").contains("10.0.0."));
    for entry in network.sandbox.launches()[0]["entries"].as_array().unwrap() {
        let launch = &entry["measured"];
        let slices = launch["slices"].as_array().unwrap().iter();
        let echoes: u64 = slices.map(|slice| slice["all_echoes"].as_u64().unwrap()).sum();
        assert!(echoes > 0 && launch["totals"]["calls"]["bytes"] == echoes * 64, "{launch}");
    }
    assert!(number(&network.sandbox.row("poll"), "p50_us") > 0.0);
    network.await_no_agent();
}

fn a_cut_link_ends_the_run_and_all_that_it_started() {
    let network = Network::new();
    let run = network.start(&format!("--backends poll --connections 2,3,4,5,6,7,8,9 {BRIEFLY}"));
    network.sandbox.await_launches(1);
    network.shell("ip -n $P-hub link set load2 nomaster");
    run.end().with(1).saying("host load2").saying("--resume");
    assert_eq!(network.sandbox.row("poll")["outcome"], "measured");
    network.await_no_agent();
    network.start(&format!("--dry-run {BRIEFLY}")).end().with(1).saying("host load2");
}

fn a_missing_or_mismatched_binary_is_named() {
    let sandbox = Sandbox::new();
    let run = format!("run {PLACING} --launcher 'sh -c {{command}}' --remote-binary");
    sandbox.run(&format!("{run} ./absent")).with(1).saying("host server").saying("./absent");
    let greeting = sandbox.run("agent").with(0).stdout.replace(env!("CARGO_PKG_VERSION"), "0.0.1");
    sandbox.write("older", format!("#!/bin/sh\nprintf '{greeting}'; cat >/dev/null"));
    let ended = sandbox.run_after("chmod +x older", &format!("{run} ./older"));
    ended.with(1).saying("0.0.1").saying("install the same");
}
