//! What muxbench finds out about hosts with limits, made up in namespaces of the tests' own.

use serde_json::Value;

use crate::support::{MUXBENCH, Sandbox, works_in_namespaces as works};

pub const FIREWALL: &str = "ip link set lo up
    nft 'add table ip t; add chain ip t c { type filter hook output priority 0; }'
    nft add rule ip t c ct state new accept";

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![a_limit_on_address_space_is_found];
    let quota = crate::trials![a_cpu_quota_is_found_with_its_period];
    all.extend(crate::needing(
        "user namespaces",
        works("mount -t tmpfs none /sys/fs/cgroup"),
        quota,
    ));
    let tracking = crate::trials![connections_are_tracked_only_once_a_rule_needs_it];
    all.extend(crate::needing("user namespaces, iproute2 and nftables", works(FIREWALL), tracking));
    let tasks = crate::trials![only_the_users_own_tasks_count_against_its_limit];
    all.extend(crate::needing("root", nix::unistd::Uid::current().is_root(), tasks));
    all
}

fn host_after(setup: &str) -> Value {
    Sandbox::new().run_in_namespaces(setup, "doctor --json").with(0).json()["host"].take()
}

fn a_limit_on_address_space_is_found() {
    let found = Sandbox::new().run_after("ulimit -v 2000000", "doctor --json").with(0).json();
    let limit = &found["host"]["limits"]["address_space_bytes"];
    assert_eq!(limit["value"], 2_048_000_000);
    assert!((1..2_048_000_000).contains(&limit["free"].as_u64().unwrap()));
}

fn a_cpu_quota_is_found_with_its_period() {
    let host = host_after(
        "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; echo 25000 50000 >cpu.max
         mkdir cpu; echo 25000 >cpu/cpu.cfs_quota_us; echo 50000 >cpu/cpu.cfs_period_us",
    );
    assert!(host["cpu_quota"] == 0.5 && host["cpu_quota_period_us"] == 50_000, "{host}");
}

fn connections_are_tracked_only_once_a_rule_needs_it() {
    assert!(host_after("ip link set lo up")["limits"]["connection_tracking"].is_null());
    let timeout = "echo 7 >/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close";
    let tracking = &host_after(&format!("{FIREWALL}\n{timeout}"))["limits"]["connection_tracking"];
    let entries = |key: &str| tracking["entries"][key].as_u64().unwrap();
    assert!(
        entries("value") - entries("free") == 1 && tracking["after_reset_s"] == 7,
        "{tracking}"
    );
}

fn only_the_users_own_tasks_count_against_its_limit() {
    let sandbox = Sandbox::new();
    std::fs::copy(MUXBENCH, sandbox.path("muxbench")).unwrap();
    // A user that has no other process.
    let user = fastrand::u32(60_000..65_000);
    let script = format!(
        "chmod 755 .; exec prlimit --nproc=20 setpriv --reuid={user} ./muxbench doctor --json"
    );
    let found = sandbox.run_after(&script, "").with(0).json();
    let tasks = &found["host"]["limits"]["tasks"];
    assert!(tasks["name"] == "RLIMIT_NPROC" && tasks["value"] == 20, "{tasks}");
    assert_eq!(tasks["free"], 19);
}
