//! Other people's servers as contenders.

use std::io::Read;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::thread;

use nix::sys::signal::Signal;

use crate::misbehaving::{Fault, command};
use crate::mocks::{self, Mock};
use crate::support::{BRIEFLY, ONCE, Running, Sandbox, eventually, has_two_cores, number};

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![
        a_bad_server_fails_its_row_and_the_others_go_on,
        a_server_that_spins_is_stopped_in_its_rivals_slices,
        a_command_is_no_shell_line,
        an_absent_program_is_skipped,
        a_missing_server_of_the_users_fails,
        a_server_has_until_the_start_timeout,
        two_servers_cannot_share_a_fixed_port,
        a_server_that_accepts_once_takes_its_port_from_the_environment,
        a_fixed_port_is_used_unless_it_is_taken,
        a_daemons_server_is_awaited_behind_its_proxy_and_has_no_cpu_figure,
        a_crash_shows_its_message_and_not_its_frames,
        a_signal_to_every_process_leaves_none,
    ];
    let pinning = crate::trials![
        a_server_that_leaves_its_cores_is_put_back,
        a_server_that_keeps_leaving_its_cores_fails,
    ];
    all.extend(crate::needing("two cores", has_two_cores(), pinning));
    let congestion = crate::trials![a_server_is_given_reno];
    all.extend(crate::needing("pidfd_getfd on a child", may_borrow_sockets(), congestion));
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

/// Starts a run of a server that never sleeps, and waits until that server is paused.
fn start_with_a_paused_server(sandbox: &Sandbox, time: &str) -> Running {
    let server = command(Fault::None).replace("{port}", "$1");
    let stubborn = "trap '' TERM HUP INT; setsid sleep 600 &";
    sandbox.write("spin.sh", format!("{stubborn} echo $$ >id; {server} & while :; do :; done"));
    let flags = format!("--connections 2 --time {time} --slice 200ms --launches 1 --out run");
    let run = sandbox.start(&format!("run --external 'own=sh spin.sh {{port}}' {flags}"));
    let is_stopped = || {
        let spinner =
            procfs::process::Process::new(sandbox.read("id").trim().parse().ok()?).ok()?;
        Some(spinner.stat().ok()?.state == 'T')
    };
    eventually("it is stopped", || is_stopped() == Some(true));
    run
}

fn a_server_that_spins_is_stopped_in_its_rivals_slices() {
    let sandbox = Sandbox::new();
    start_with_a_paused_server(&sandbox, "2s").end().with(0);
    sandbox.await_no_process();
}

fn a_signal_to_every_process_leaves_none() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT] {
        let sandbox = Sandbox::new();
        let run = start_with_a_paused_server(&sandbox, "1m");
        // Stopped, the run's own process cannot clean up in its agents' stead.
        run.signal(Signal::SIGSTOP);
        sandbox.signal_all(signal);
        run.signal(Signal::SIGCONT);
        assert_ne!(run.end().status, Some(0));
        sandbox.await_no_process();
        assert_eq!(sandbox.read("run/trials.jsonl"), "");
    }
}

/// Measures a mock that is told its port, and returns the folder that it ran in.
fn measure(mock: Mock, flags: &str) -> Sandbox {
    let (sandbox, server) = (Sandbox::new(), mocks::external(mock));
    sandbox.run(&format!("run --external 'own={server}' {flags}")).with(0);
    assert_eq!(sandbox.row("own")["outcome"], "measured");
    sandbox
}

fn a_server_that_accepts_once_takes_its_port_from_the_environment() {
    measure(Mock::AcceptsOnce, &format!("--connections 1 {BRIEFLY}"));
}

fn a_server_that_leaves_its_cores_is_put_back() {
    let sandbox = measure(Mock::LeavesItsCores, &format!("--connections 2 {ONCE}"));
    assert!(sandbox.path("put-back").exists());
}

fn a_server_that_keeps_leaving_its_cores_fails() {
    let (sandbox, server) = (Sandbox::new(), mocks::external(Mock::KeepsLeaving));
    sandbox.run(&format!("run --external 'own={server}' --connections 2 {ONCE}")).with(1);
    assert!(sandbox.row("own")["reason"].contains("moving itself"), "{:?}", sandbox.row("own"));
}

fn a_missing_server_of_the_users_fails() {
    let sandbox = Sandbox::new();
    let run = "run --external 'path=./absent {port}' --external 'name=muxbench-absent {port}'";
    sandbox.run(&format!("{run} --dry-run")).with(0).printing("path will fail: ./absent");
    sandbox.run(&format!("{run} {ONCE}")).with(1);
    for row in ["path", "name"].map(|name| sandbox.row(name)) {
        assert!(row["outcome"] == "failed" && row["reason"].contains("absent is"), "{row:?}");
    }
}

fn a_server_has_until_the_start_timeout() {
    let run = |delay: &str, flags: &str| {
        let (sandbox, server) = (Sandbox::new(), mocks::command(Mock::Plain));
        sandbox.write("late.sh", format!("echo loading; sleep {delay}; exec {server}"));
        let external = "--external 'own=PORT={port} sh late.sh' --connections 1";
        let status = sandbox.run(&format!("run {external} {flags} {ONCE}")).status;
        sandbox.await_no_process();
        (status, sandbox.row("own")["reason"].clone())
    };
    assert_eq!(run("1.5", "--timeout 1s --warm-up 1ms"), (Some(0), String::new()));
    let (status, reason) = run("600", "--start-timeout 1s");
    assert!(status == Some(1) && reason.contains("after 1s"), "{reason}");
    assert!(reason.contains("--start-timeout") && reason.contains("loading"), "{reason}");
}

fn two_servers_cannot_share_a_fixed_port() {
    let on_port = |name| format!("--external '{{name=\"{name}\", command=\"x\", port=20000}}'");
    let ended = Sandbox::new().run(&format!("run {} {} --dry-run", on_port("a"), on_port("b")));
    ended.with(2).saying("a and b both need port 20000");
}

/// Old kernels, Yama's strictest modes and containers' filters deny it.
fn may_borrow_sockets() -> bool {
    let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
    // SAFETY: these calls take only integers, and the descriptors closed are those that they made.
    let allowed = unsafe {
        let process = libc::syscall(libc::SYS_pidfd_open, child.id(), 0);
        let copy = libc::syscall(libc::SYS_pidfd_getfd, process, std::io::stdout().as_raw_fd(), 0);
        [process, copy].map(|fd| libc::close(fd as i32)) == [0, 0]
    };
    child.kill().and(child.wait()).unwrap();
    allowed
}

fn a_server_is_given_reno() {
    let sandbox = measure(Mock::TellsCongestionControl, &format!("--connections 2 {BRIEFLY}"));
    let names = sandbox.read("congestion");
    assert!(names.lines().count() >= 4 && names.lines().all(|name| name == "reno"), "{names}");
}

fn a_fixed_port_is_used_unless_it_is_taken() {
    // Below the ephemeral ports, which other tests take at any moment.
    let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok().zip(Some(port));
    let (taken, port) = (fastrand::u16(10_000..30_000)..).find_map(bind).unwrap();
    let (sandbox, server) = (Sandbox::new(), mocks::command(Mock::Plain));
    let table = format!("name = 'own'\ncommand = 'PORT={port} {server}'\nport = {port}");
    sandbox.write("mine.toml", format!("connections = 2\n[[external]]\n{table}"));
    sandbox.run(&format!("run mine.toml {BRIEFLY}")).with(1);
    assert!(sandbox.row("own")["reason"].contains("already taken"));
    taken.set_nonblocking(true).unwrap();
    assert!(taken.accept().is_err());

    drop(taken);
    std::fs::remove_dir_all(sandbox.path("run")).unwrap();
    sandbox.run(&format!("run mine.toml {BRIEFLY}")).with(0);
    assert_eq!(sandbox.row("own")["outcome"], "measured");
}

/// This process is the daemon. It listens from when the command names a port until that withdraws
/// it, and turns the first clients away, as Docker's proxy does until the server behind it is up.
fn a_daemons_server_is_awaited_behind_its_proxy_and_has_no_cpu_figure() {
    let sandbox = Sandbox::new();
    sandbox.write("ask.sh", "trap 'rm port; exit' TERM; echo $1 >port; sleep 600 & wait");
    let flags = format!("--connections 1 --warm-up 1ms {ONCE}");
    let run = sandbox.start(&format!("run --external 'own=sh ask.sh {{port}}' {flags}"));
    eventually("it names a port", || sandbox.read("port").ends_with('\n'));
    let listener = TcpListener::bind(format!("127.0.0.1:{}", sandbox.read("port").trim())).unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut clients = 0..;
    eventually("it withdraws the port", || {
        if let Ok((client, _)) = listener.accept() {
            match clients.next() {
                // Closing with the request unread is a reset, and with it read an orderly end.
                Some(0) => drop(client.peek(&mut [0])),
                Some(1) => drop((&client).read_exact(&mut [0; 64])),
                _ => drop(thread::spawn(move || mocks::echo(&client))),
            }
        }
        !sandbox.path("port").exists()
    });
    drop(listener);
    run.end().with(0);
    let row = sandbox.row("own");
    assert!(number(&row, "echoes_per_s") > 0.0 && row["flags"].contains("cpu-unknown"), "{row:?}");
    for column in ["server_cpu_us_per_echo", "cpu_ratio", "cpu_verdict", "switches_per_echo"] {
        assert_eq!(row[column], "", "{column}");
    }
    sandbox.await_no_process();
}

fn a_crash_shows_its_message_and_not_its_frames() {
    let (sandbox, server) = (Sandbox::new(), mocks::command(Mock::Plain));
    let crashing = format!("own=RUST_BACKTRACE=1 PORT=x{{port}} {server}");
    sandbox.run(&format!("run --external '{crashing}' {BRIEFLY}")).with(1);
    let reason = &sandbox.row("own")["reason"];
    assert!(reason.contains("invalid port value") && !reason.contains("backtrace"), "{reason}");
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
