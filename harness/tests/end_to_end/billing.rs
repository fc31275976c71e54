//! External servers whose work is hard to see, or whose replies are late. Each costs a known time.

use crate::misbehaving::{self, DELAY, Fault};
use crate::mocks::{self, Mock, WORK};
use crate::support::{ONCE, Sandbox, assert_costs, assert_within, number};

const WORK_US: f64 = WORK.as_micros() as f64;
const COST: &str = "server_cpu_us_per_echo";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_whole_process_tree_is_counted_and_ended,
        work_from_a_timer_is_billed_to_its_server_alone,
        children_that_nobody_waits_for_are_counted,
        a_steady_delay_changes_no_throughput,
        a_stall_for_want_of_nodelay_is_named,
    ]
}

fn a_whole_process_tree_is_counted_and_ended() {
    let sandbox = Sandbox::new();
    let server = misbehaving::command(Fault::BurnsCpu).replace("{port}", "$1");
    sandbox.write("daemon.sh", format!("trap '' TERM; setsid sleep 600 & setsid {server} &"));
    let external = "--external 'own=sh daemon.sh {port}'";
    sandbox.run(&format!("run {external} --connections 2 {ONCE}")).with(0);
    let row = sandbox.row("own");
    assert_costs(&row, 900.0, 3000.0);
    assert_eq!(row["syscalls_per_echo"], "");
    sandbox.await_no_process();
}

/// One test's short-lived children would be unseen neighbours of the other's timers.
static SERVER_CORE: std::sync::Mutex<()> = std::sync::Mutex::new(());

fn work_from_a_timer_is_billed_to_its_server_alone() {
    let _turn = SERVER_CORE.lock();
    let (sandbox, server) = (Sandbox::new(), mocks::external(Mock::Defers));
    let externals = [100, 1000].map(|ms| format!("--external 'timer{ms}=TIMER_MS={ms} {server}'"));
    let flags = "--connections 1 --time 400ms --launches 2 --figures cpu --out run";
    sandbox.run(&format!("run {} {flags}", externals.join(" "))).with(0);
    for name in ["timer100", "timer1000"] {
        assert_costs(&sandbox.row(name), 0.9 * WORK_US, 2.5 * WORK_US);
    }
    assert_costs(&sandbox.row("epoll-level"), 0.0, 0.5 * WORK_US);
}

fn children_that_nobody_waits_for_are_counted() {
    let _turn = SERVER_CORE.lock();
    let (sandbox, server) = (Sandbox::new(), mocks::external(Mock::Forks));
    sandbox
        .run(&format!("run --external 'own={server}' --connections 2 --churn --slice 200ms {ONCE}"))
        .with(0);
    assert!(number(&sandbox.row("own"), COST) > 0.8 * WORK_US, "{:?}", sandbox.row("own"));
    sandbox.await_no_process();
}

fn a_steady_delay_changes_no_throughput() {
    let (sandbox, server) = (Sandbox::new(), misbehaving::command(Fault::Delays));
    let flags = "--baseline own --rate 200 --slice 500ms --warm-up 1ms";
    sandbox.run(&format!("run --external 'own={server}' {flags} {ONCE}")).with(0);
    let row = sandbox.row("own");
    assert_within(&row, "echoes_per_s", 185.0..215.0);
    assert!(number(&row, "p50_us") >= 0.99 * DELAY.as_micros() as f64, "{row:?}");
}

fn a_stall_for_want_of_nodelay_is_named() {
    let (sandbox, server) = (Sandbox::new(), mocks::external(Mock::Nagles));
    let flags = "--baseline own --connections 4 --slice 500ms --warm-up 1ms";
    sandbox.run(&format!("run --external 'own={server}' {flags} {ONCE}")).with(0);
    assert!(sandbox.row("own")["flags"].contains("delayed-ack"), "{:?}", sandbox.row("own"));
    assert!(sandbox.read("run/report.md").contains("NODELAY"));
}
