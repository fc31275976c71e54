//! The routes that load takes: chosen, explained, and obeyed or refused.

use crate::support::{BRIEFLY, DOCTOR, Ended, Running, Sandbox};
use crate::support::{assert_costs, assert_within, forbid, has_two_cores};

const RUN: &str = "run --backends poll,epoll-level --connections 10";

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![one_core_is_shared_and_never_split];
    let denied = crate::trials![without_namespaces_sockets_take_over];
    all.extend(crate::needing("two cores", has_two_cores(), denied));
    let wire = crate::trials![the_wire_is_the_default, known_work_is_billed_on_each_route];
    let has_wire = has_two_cores() && DOCTOR["wire_allowed"] == true;
    all.extend(crate::needing("two cores and user namespaces", has_wire, wire));
    all
}

/// Makes a run with no flag for its route. `doctor`, `--dry-run` and the report must all give the
/// `reason` for it. Returns the network and placement that it took.
fn default_route(sandbox: &Sandbox, run: &dyn Fn(&str) -> Ended, reason: &str) -> [String; 2] {
    run("doctor").with(0).printing(reason);
    run(&format!("{RUN} --dry-run")).with(0).printing(reason);
    run(&format!("{RUN} {BRIEFLY}")).with(0);
    assert!(sandbox.read("run/report.md").contains(reason), "the report lacks `{reason}`");
    let row = sandbox.row("poll");
    assert_eq!(row["outcome"], "measured");
    ["network", "placement"].map(|column| row[column].clone())
}

fn the_wire_is_the_default() {
    let sandbox = Sandbox::new();
    assert_eq!(default_route(&sandbox, &|it| sandbox.run(it), "takes the wire"), ["wire", "split"]);
    sandbox.await_no_process();
}

fn without_namespaces_sockets_take_over() {
    let sandbox = Sandbox::new();
    let run = |it: &str| Running::of(forbid(&mut sandbox.command("", it), libc::SYS_unshare)).end();
    assert_eq!(default_route(&sandbox, &run, "forbids namespaces")[0], "loopback");
    run(&format!("{RUN} --network wire")).with(2).saying("forbids namespaces");
}

fn one_core_is_shared_and_never_split() {
    let (sandbox, core) = (Sandbox::new(), nix::sched::sched_getcpu().unwrap());
    let run = |it: &str| sandbox.run_after(&format!("taskset -pc {core} $$"), it);
    assert_eq!(default_route(&sandbox, &run, "a core of its own"), ["loopback", "shared"]);
    run(&format!("{RUN} --placement split")).with(2).saying("needs two cores");
    run(&format!("{RUN} --network wire")).with(2).saying("a core of its own");
}

fn known_work_is_billed_on_each_route() {
    let sandbox = Sandbox::new();
    let cells = "--network wire,loopback --placement split,shared --work 500us --depth 1,4";
    sandbox.run(&format!("run --backends poll --connections 4 {cells} {BRIEFLY}")).with(0);
    let mut routes = Vec::new();
    for row in sandbox.rows() {
        assert_costs(&row, 250.0, 1500.0);
        assert_within(&row, "echoes_per_s", 1.0..4000.0);
        routes.push(format!("{} {}", row["network"], row["placement"]));
    }
    let each = ["wire split", "loopback split", "loopback shared"];
    assert_eq!(routes, each.map(|route| [route; 2]).concat());
}
