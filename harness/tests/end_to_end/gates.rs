//! `--fail-above`, in `run` and in `compare`; and `report --confirm`.

use serde_json::{Value, json};

use crate::folders::stored;
use crate::support::{BRIEFLY, ONCE, Sandbox};

const TWINS: &str = "run --backends poll,poll --connections 2 --placement shared";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_run_passes_fails_or_stays_undecided,
        a_comparison_fails_an_unfinished_run_and_refuses_another_route,
        format_1_compares_with_today_across_routes,
        a_second_run_confirms_a_verdict_or_takes_it_away,
    ]
}

/// Gives the twins' two launches made-up counts, in which the second twin costs these multiples of
/// the first. Real ones would depend on what else the machine is doing.
fn set_costs(sandbox: &Sandbox, multiples: [f64; 2]) {
    let line = |(mut launch, multiple): (Value, f64)| {
        for (contender, cost_us) in [(0, 10.0), (1, 10.0 * multiple)] {
            let (measured, echoes) = (&mut launch["entries"][contender]["measured"], 1e6 / cost_us);
            let (echoes, second) = (echoes as u64, 1_000_000_000);
            measured["totals"] = json!({ "elapsed_ns": second });
            measured["slices"] = json!([
                { "echoes": echoes, "all_echoes": echoes, "window_ns": second, "server_cpu_ns": second }
            ]);
        }
        format!("{launch}\n")
    };
    let lines: String = sandbox.launches().into_iter().zip(multiples).map(line).collect();
    sandbox.write("run/trials.jsonl", lines);
}

fn a_run_passes_fails_or_stays_undecided() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TWINS} --fail-above 5% --max-time 1ms {BRIEFLY}"));
    for (multiples, status, decision) in
        [([1.03, 1.031], 0, "passed"), ([1.07, 1.071], 1, "failed"), ([1.0, 1.02], 3, "undecided")]
    {
        set_costs(&sandbox, multiples);
        let printed = sandbox.run("run --out run --resume --json").with(status).json();
        assert_eq!(printed["gate"]["decision"], decision);
    }
    let missing = format!("run --external 'own=./absent {{port}}' --fail-above 5% {ONCE}");
    Sandbox::new().run(&missing).with(1).printing("Gate failed");

    // With time to spare, it adds launches until it can tell.
    let sandbox = Sandbox::new();
    let ended = sandbox.run(&format!("{TWINS} --fail-above 100% --max-time 2s {ONCE}"));
    let wall_ns: u64 = sandbox.launches().iter().map(|it| it["wall_ns"].as_u64().unwrap()).sum();
    let is_decided = ended.status == Some(0) && sandbox.launches().len() >= 10;
    assert!(is_decided || wall_ns >= 2_000_000_000, "{ended:?}");
}

fn a_comparison_fails_an_unfinished_run_and_refuses_another_route() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TWINS} {BRIEFLY}")).with(0);
    set_costs(&sandbox, [1.0, 1.01]);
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
    copy("same", &manifest, &trials);
    set_costs(&sandbox, [0.5, 0.5]);
    gate("same", 1).0.printing("ratio changed by");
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

fn a_second_run_confirms_a_verdict_or_takes_it_away() {
    let (first, second) = (Sandbox::new(), Sandbox::new());
    first.run(&format!("{TWINS} {BRIEFLY} --seed 1")).with(0);
    second.run(&format!("{TWINS} {BRIEFLY} --seed 2")).with(0);
    set_costs(&first, [1.2, 1.201]);
    let confirm = format!("report run --confirm {} --out both", second.path("run").display());
    for (multiples, words, is_kept) in
        [([1.3, 1.301], "repeats 2 and reverses none", true), ([0.8, 0.801], "reverses 2", false)]
    {
        set_costs(&second, multiples);
        first.run(&confirm).with(0);
        assert!(
            first.read("both/report.md").contains(words)
                && first.read("both/report.html").contains(words)
        );
        assert_eq!(first.read("both/summary.csv").contains("worse"), is_kept);
    }
    first.run("report run --confirm run").with(1).saying("the same run");
}
