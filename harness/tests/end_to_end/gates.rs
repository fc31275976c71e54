//! `--fail-above`, in `run` and in `compare`.

use crate::folders::stored;
use crate::support::{BRIEFLY, ONCE, Sandbox};

/// With this much work the servers set the pace, however slow the generator is.
const TWINS: &str = "run --backends poll,poll --connections 2 --work 200us";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_run_passes_fails_or_stays_undecided,
        a_comparison_fails_an_unfinished_run_and_refuses_another_route,
        format_1_compares_with_today_across_routes,
    ]
}

fn a_run_passes_fails_or_stays_undecided() {
    let scanning = "run --backends epoll-level,poll --connections 900 --active 1";
    for (run, status, decision) in [
        (format!("{TWINS} --fail-above 100%"), 0, "passed"),
        (format!("{scanning} --fail-above 5%"), 1, "failed"),
        ("run --external 'own=./absent {port}' --fail-above 100%".into(), 1, "failed"),
        // One launch gives no interval.
        (format!("{TWINS} --fail-above 100% --max-time 1ms"), 3, "undecided"),
    ] {
        let printed = Sandbox::new().run(&format!("{run} --json {ONCE}")).with(status).json();
        assert_eq!(printed["gate"]["decision"], decision);
    }
}

fn a_comparison_fails_an_unfinished_run_and_refuses_another_route() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TWINS} --placement shared {BRIEFLY}")).with(0);
    let gate = |other: &str, status| {
        let compare = format!("compare run {other} --fail-above 5% --out both");
        let printed = sandbox.run(&format!("{compare} --json")).with(status).json();
        (sandbox.run(&compare).with(status), printed)
    };
    let copy = |name: &str, manifest: &str, trials: &str| {
        std::fs::create_dir(sandbox.path(name)).unwrap();
        sandbox.write(&format!("{name}/manifest.json"), manifest);
        sandbox.write(&format!("{name}/trials.jsonl"), trials);
    };
    let (manifest, trials) = (sandbox.read("run/manifest.json"), sandbox.read("run/trials.jsonl"));

    let (_, same) = gate("run", 0);
    assert!(same["gate"]["decision"] == "passed" && same["rows"][1]["cpu_change"] == 1.0, "{same}");
    copy("half", &manifest, trials.lines().next().unwrap());
    gate("half", 1).0.printing("run B ended first");
    copy(
        "split",
        &manifest.replace(r#""placement": "shared""#, r#""placement": "split""#),
        &trials,
    );
    gate("split", 3).0.printing("routes differ").printing("run --fail-above");
}

fn format_1_compares_with_today_across_routes() {
    let (sandbox, _) = stored(1);
    let cell = "--backends epoll-level,threads --connections 1000 --active 2 --placement shared";
    sandbox.run(&format!("run {cell} --time 40ms --launches 2 --out today")).with(0);
    let printed = sandbox.run("compare run today --json --out both").with(0).json();
    let rows = printed["rows"].as_array().unwrap();
    assert!(rows.iter().any(|row| row["cpu_change_high"].is_number()), "{printed}");
    assert!(printed["differences"].as_array().unwrap().iter().any(|it| it["what"] == "Routes"));
}
