//! Other people's servers as contenders.

use crate::misbehaving::{Fault, command};
use crate::support::{BRIEFLY, Sandbox, eventually, number};

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![
        a_bad_server_fails_its_row_and_the_others_go_on,
        a_whole_process_tree_is_counted_and_ended,
        a_server_that_spins_is_stopped_in_its_rivals_slices,
        a_command_is_no_shell_line,
        an_absent_program_is_skipped,
    ];
    let installed = ["node", "redis-server"].iter().all(|program| which::which(program).is_ok());
    let real = crate::trials![node_and_redis_are_measured];
    all.extend(crate::needing("node and redis-server", installed, real));
    all
}

fn a_bad_server_fails_its_row_and_the_others_go_on() {
    let sandbox = Sandbox::new();
    let faults = [
        (Fault::Alters, "offset 138"),
        (Fault::Dies, "exit status: 3"),
        (Fault::GoesSilent, "silent"),
    ];
    let externals = faults.map(|(fault, _)| format!("--external '{fault:?}={}'", command(fault)));
    let flags = "--connections 2 --timeout 1s --time 1s --launches 1 --out run";
    sandbox.run(&format!("run {} {flags}", externals.join(" "))).with(1);
    for (fault, reason) in faults {
        let row = sandbox.row(&format!("{fault:?}"));
        assert_eq!([&row["outcome"], &row["echoes_per_s"]], ["failed", ""]);
        assert!(row["reason"].contains(reason), "{row:?}");
    }
    assert_eq!(sandbox.row("epoll-level")["outcome"], "measured");
    sandbox.await_no_process();
}

fn a_whole_process_tree_is_counted_and_ended() {
    let sandbox = Sandbox::new();
    let server = command(Fault::BurnsCpu).replace("{port}", "$1");
    sandbox.write("daemon.sh", format!("trap '' TERM; setsid sleep 600 & setsid {server} &"));
    sandbox
        .run(&format!("run --external 'own=sh daemon.sh {{port}}' --connections 2 {BRIEFLY}"))
        .with(0);
    let row = sandbox.row("own");
    assert!((990.0..2000.0).contains(&number(&row, "server_cpu_us_per_echo")), "{row:?}");
    assert_eq!(row["syscalls_per_echo"], "");
    sandbox.await_no_process();
}

fn a_server_that_spins_is_stopped_in_its_rivals_slices() {
    let sandbox = Sandbox::new();
    let server = command(Fault::None).replace("{port}", "$1");
    sandbox.write("spin.sh", format!("echo $$ >id; {server} & while :; do :; done"));
    let flags = "--connections 2 --time 2s --slice 200ms --launches 1 --out run";
    let run = sandbox.start(&format!("run --external 'own=sh spin.sh {{port}}' {flags}"));
    let is_stopped = || {
        let spinner =
            procfs::process::Process::new(sandbox.read("id").trim().parse().ok()?).ok()?;
        Some(spinner.stat().ok()?.state == 'T')
    };
    eventually("it is stopped", || is_stopped() == Some(true));
    run.end().with(0);
    sandbox.await_no_process();
}

fn a_command_is_no_shell_line() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!("run --external 'own=echo {{port}} $(touch a); touch b' {BRIEFLY}"))
        .with(1);
    assert!(sandbox.row("own")["reason"].contains("$(touch a); touch b"));
    assert!(!sandbox.path("a").exists() && !sandbox.path("b").exists());
}

fn an_absent_program_is_skipped() {
    let sandbox = Sandbox::new();
    let run = format!("run real-world/servers --backends poll --connections 5 {BRIEFLY}");
    sandbox.run_after("export PATH=$PWD", &run).with(0);
    for name in ["node", "redis"] {
        let row = sandbox.row(name);
        assert!(row["outcome"] == "skipped" && row["reason"].contains("not installed"), "{row:?}");
    }
}

fn node_and_redis_are_measured() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("run real-world --backends poll --connections 5 {BRIEFLY}")).with(0);
    for name in ["node", "redis", "redis-io-threads"] {
        let row = sandbox.row(name);
        assert!(number(&row, "server_cpu_us_per_echo") > 0.0 && !row["version"].is_empty());
    }
    assert!(sandbox.read("run/report.md").contains("parses a protocol"));
    sandbox.await_no_process();
}
