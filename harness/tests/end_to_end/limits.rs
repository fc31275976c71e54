//! Runs on hosts that are short of something: threads, memory, CPU time or room in a firewall.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::FIREWALL;
use crate::support::{BRIEFLY, Ended, ONCE, Sandbox, works_in_namespaces};

/// A made-up cgroup that allows 200 tasks.
const FEW_TASKS: &str = "ip link set lo up; mount -t tmpfs none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/pids
    for folder in /sys/fs/cgroup /sys/fs/cgroup/pids; do
      echo 200 >$folder/pids.max; echo 0 >$folder/pids.current
    done";

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![a_low_soft_limit_on_descriptors_is_raised];
    let tight = crate::trials![a_tight_limit_gives_a_run_or_one_line];
    let tools = ["prlimit", "setpriv"].iter().all(|tool| which::which(tool).is_ok());
    all.extend(crate::needing("prlimit and setpriv", tools, tight));
    let groups = crate::trials![contenders_that_do_not_fit_together_run_in_groups];
    all.extend(crate::needing("user namespaces", works_in_namespaces(FEW_TASKS), groups));
    let tracking = crate::trials![a_firewalls_table_is_never_filled];
    let has_firewall = works_in_namespaces(FIREWALL);
    all.extend(crate::needing("user namespaces, iproute2 and nftables", has_firewall, tracking));
    let quota = crate::trials![a_throttled_slice_is_never_reported];
    all.extend(crate::needing("a cgroup of its own", Quota::new().is_some(), quota));
    all
}

fn a_low_soft_limit_on_descriptors_is_raised() {
    let sandbox = Sandbox::new();
    let backends = "epoll-level:reuseport,mio:reuseport,tokio:reuseport";
    let run = format!("run --backends {backends} --workers 64 --connections 1000 {ONCE}");
    sandbox.run_after("ulimit -Sn 1024", &run).with(0);
    assert!(sandbox.rows().iter().all(|row| row["outcome"] == "measured"), "{:?}", sandbox.rows());
}

/// Root is exempt from the limit on tasks, so it becomes a user that has no other process.
fn run_limited(sandbox: &Sandbox, limit: &str, arguments: &str) -> Ended {
    let user = match nix::unistd::Uid::current().is_root() {
        true => format!("setpriv --reuid={}", fastrand::u32(60_000..65_000)),
        false => String::new(),
    };
    let program = "/proc/self/fd/3 3<\"$0\"";
    sandbox
        .run_after(&format!("chmod 777 .; exec prlimit {limit} {user} {program} {arguments}"), "")
}

fn a_tight_limit_gives_a_run_or_one_line() {
    let limits = [1, 2, 3, 5, 8, 100].map(|tasks| (format!("--nproc={tasks}"), "RLIMIT_NPROC"));
    for (limit, name) in limits.into_iter().chain([("--as=100000000".into(), "RLIMIT_AS")]) {
        let sandbox = Sandbox::new();
        let ended = run_limited(&sandbox, &limit, &format!("run --backends poll,threads {ONCE}"));
        assert!(matches!(ended.status, Some(0 | 1)), "{limit}: {ended:?}");
        if !sandbox.path("run/summary.csv").exists() {
            assert_eq!(ended.with(1).saying(name).stderr.lines().count(), 1);
            continue;
        }
        for row in sandbox.rows() {
            assert!(
                row["outcome"] == "measured" || row["reason"].contains(name),
                "{limit}: {row:?}"
            );
        }
    }
    let (sandbox, _) = crate::folders::stored(1);
    run_limited(&sandbox, "--nproc=1", "compare run run --out both").with(0);
}

fn contenders_that_do_not_fit_together_run_in_groups() {
    let sandbox = Sandbox::new();
    let run = format!("run --backends epoll-level,threads,threads --connections 100 {BRIEFLY}");
    let groups = || -> Vec<String> {
        let members = |launch: &serde_json::Value| {
            let entries = launch["entries"].as_array().unwrap().iter();
            entries.map(|entry| entry["contender"].to_string()).collect()
        };
        sandbox.launches().iter().map(members).collect()
    };
    sandbox.run_in_namespaces(FEW_TASKS, &run).with(0);
    assert_eq!(groups(), ["01", "02", "01", "02"]);
    assert!(!sandbox.row("threads#2")["cpu_ratio_low"].is_empty());

    let first = sandbox.read("run/trials.jsonl").split_inclusive('\n').take(1).collect::<String>();
    sandbox.write("run/trials.jsonl", first);
    sandbox.run_in_namespaces(FEW_TASKS, &format!("{run} --resume")).with(0);
    assert_eq!(groups(), ["01", "02", "01", "02"]);
}

fn a_firewalls_table_is_never_filled() {
    // The table's size belongs to the whole machine, so it is only made to look small.
    let script = format!(
        "{FIREWALL}
         settings=/proc/sys/net/netfilter
         echo 400 >most; mount --bind most $settings/nf_conntrack_max
         \"$0\" run --backends poll --connections 50,1000 --churn=false,true --network loopback {ONCE}
         cat $settings/nf_conntrack_count >count; exit"
    );
    let sandbox = Sandbox::new();
    sandbox.run_in_namespaces(&script, "").with(0);
    assert!((50..400).contains(&sandbox.read("count").trim().parse().unwrap()));
    assert_eq!(sandbox.rows().len(), 4);
    for row in sandbox.rows() {
        let fits = row["connections"] == "50" && row["churn"] == "false";
        assert_eq!(row["outcome"], if fits { "measured" } else { "skipped" });
        assert!(fits || row["reason"].contains("nf_conntrack_max"), "{row:?}");
    }
}

/// A cgroup under this process's own, which allows 30 ms of CPU time in every 100.
struct Quota(PathBuf);

impl Quota {
    fn new() -> Option<Self> {
        let groups = procfs::process::Process::myself().ok()?.cgroups().ok()?.0;
        let old = groups.iter().find(|it| it.controllers.iter().any(|name| name == "cpu"));
        let (root, own, file, value) = match old {
            Some(own) => ("/sys/fs/cgroup/cpu", own, "cpu.cfs_quota_us", "30000"),
            None => ("/sys/fs/cgroup", groups.last()?, "cpu.max", "30000 100000"),
        };
        let own = Path::new(root).join(own.pathname.trim_start_matches('/'));
        let quota = Self(own.join(format!("muxbench-{:x}", fastrand::u32(..))));
        fs::create_dir(&quota.0).ok()?;
        let file = Some(quota.0.join(file)).filter(|file| file.exists())?;
        fs::write(file, value).ok().map(|()| quota)
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn a_throttled_slice_is_never_reported() {
    let (sandbox, quota) = (Sandbox::new(), Quota::new().unwrap());
    let join = format!("echo $$ >'{}/cgroup.procs'", quota.0.display());
    // The first cell's slices take more than the quota, and the second's hardly any of it.
    let parts =
        "backends = 'poll'\nconnections = 2\nslice = '300ms'\n[[part]]\n[[part]]\nrate = 20";
    sandbox.write("mine.toml", parts);
    sandbox.run_after(&join, &format!("run mine.toml {ONCE}")).with(0);
    let rows = sandbox.rows();
    assert!(rows[0]["echoes_per_s"].is_empty() && rows[0]["reason"].contains("quota"), "{rows:?}");
    assert_eq!([&rows[1]["outcome"], &rows[1]["placement"]], ["measured", "shared"]);
    sandbox.await_no_process();
}
