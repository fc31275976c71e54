//! External servers that speak something other than echo.

use crate::mocks::{self, Mock};
use crate::support::{BRIEFLY, ONCE, Sandbox, number};

const SMALL: &str = "--connections 2 --warm-up 1ms";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        each_framing_is_measured_and_judged_only_against_its_like,
        a_wrong_reply_or_an_http_error_fails_the_row,
        the_command_that_repeats_a_run_plans_the_same_server,
    ]
}

/// An `[[external]]` table.
fn table(name: &str, command: &str, rest: &str) -> String {
    format!("[[external]]\nname = '{name}'\ncommand = '{command}'\n{rest}\n")
}

fn each_framing_is_measured_and_judged_only_against_its_like() {
    let [pongs, echoes, http] = [Mock::Pongs, Mock::Plain, Mock::Http].map(mocks::external);
    let sandbox = Sandbox::new();
    // Files are found beside the experiment that names them.
    std::fs::create_dir(sandbox.path("plans")).unwrap();
    sandbox.write("plans/request", "ping");
    sandbox.write("plans/reply", "pong!");
    let tables = [
        table("text", &pongs, "request = 'ping'\nreply = 'pong!'"),
        table("files", &pongs, "request = '@request'\nreply = '@reply'"),
        table("lines", &echoes, "framing = 'line'"),
        table("web", &format!("DB_PASSWORD=hunter2 {http}"), "framing = 'http'"),
    ];
    sandbox.write("plans/mine.toml", tables.concat());
    let request = "--header 'Cookie: hunter2' --path '/in?key=hunter2' --expect-body hi";
    let run = format!("run plans/mine.toml {request} {SMALL} {BRIEFLY}");
    sandbox.run_after("export NEEDS='Cookie: hunter2'", &run).with(0);

    let rows = sandbox.rows();
    let framings: Vec<_> = rows.iter().map(|row| &row["framing"]).collect();
    assert_eq!(framings, ["fixed", "fixed", "line", "http"]);
    assert!(rows.iter().all(|row| number(row, "echoes_per_s") > 0.0));
    assert!(!rows[1]["no_verdict"].contains("other-protocol"), "{:?}", rows[1]);
    for row in &rows[2..] {
        assert_eq!(row["no_verdict"], "other-protocol");
        assert_eq!([&row["throughput_verdict"], &row["cpu_verdict"], &row["p99_verdict"]], [""; 3]);
    }
    sandbox.assert_run_lacks("hunter2");
}

fn a_wrong_reply_or_an_http_error_fails_the_row() {
    let [pongs, echoes, http] = [Mock::Pongs, Mock::Plain, Mock::Http].map(mocks::external);
    let secret = "headers = ['Cookie: hunter2'], path = '/?hunter2'";
    let servers = [
        ("what?", pongs, "request = 'pang'\nreply = 'pong!'".into()),
        ("403", format!("NEEDS=Key:1 {http}"), format!("http = {{ {secret} }}")),
        ("body", http, "http = { expect_body = 'ho' }".into()),
        ("echo", echoes, format!("http = {{ {secret} }}")),
    ];
    let sandbox = Sandbox::new();
    let tables = servers.each_ref().map(|(reason, command, rest)| table(reason, command, rest));
    sandbox.write("mine.toml", tables.concat());
    sandbox.run(&format!("run mine.toml {SMALL} {ONCE}")).with(1);
    for (reason, ..) in servers {
        let row = sandbox.row(reason);
        assert_eq!([&row["outcome"], &row["echoes_per_s"]], ["failed", ""]);
        assert!(row["reason"].contains(reason), "{row:?}");
    }
    sandbox.assert_run_lacks("hunter2");
}

fn the_command_that_repeats_a_run_plans_the_same_server() {
    let sandbox = Sandbox::new();
    let keys = "version = 'echo 1.2'\nloopback_only = true\nframing = 'redis'";
    sandbox.write("mine.toml", table("own", "false {port}", keys));
    sandbox.run(&format!("run mine.toml --connections 2 {ONCE}")).with(1);
    let part = |folder: &str| {
        let manifest = sandbox.read(&format!("{folder}/manifest.json"));
        serde_json::from_str::<serde_json::Value>(&manifest).unwrap()["parts"][0].take()
    };
    let first = part("run");
    let arguments = first["command"].as_str().unwrap().strip_prefix("muxbench ").unwrap();
    sandbox.run(&format!("{arguments} --out again")).with(1);
    assert_eq!(first["contenders"][1]["kind"]["external"]["loopback_only"], true);
    for key in ["contenders", "cells", "effort"] {
        assert_eq!(part("again")[key], first[key]);
    }
}
