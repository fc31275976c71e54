//! `run --profile`.

use crate::support::{BRIEFLY, Sandbox};

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![a_profile_is_stored_or_refused_with_advice, a_profile_needs_closed_loop_load]
}

/// Which it is depends on the user's rights. The run succeeds either way.
fn a_profile_is_stored_or_refused_with_advice() {
    let sandbox = Sandbox::new();
    let flags = format!("run --backends epoll-level --connections 10,100 --profile {BRIEFLY}");
    let ended = sandbox.run(&flags).with(0);
    let launches = sandbox.launches();
    let profiles: Vec<_> =
        launches.iter().filter_map(|it| it["entries"][0]["measured"].get("profile")).collect();
    assert_eq!(profiles.len(), 1);
    match profiles[0].get("sampled") {
        Some(stacks) => {
            let names = stacks["names"].to_string();
            assert!(names.contains("tcp_sendmsg_[k]") && !names.contains('/'), "{names}");
        }
        None => assert!(ended.stdout.contains("perf_event_"), "{}", ended.stdout),
    }
    assert!(sandbox.read("run/report.md").contains(" --profile"));
}

fn a_profile_needs_closed_loop_load() {
    Sandbox::new().run("run --rate 100 --profile").with(2).saying("--profile does not apply");
}
