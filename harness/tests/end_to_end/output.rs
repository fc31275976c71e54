//! muxbench replaces only the files that it wrote.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{BRIEFLY, Sandbox};

const RUN: &str = "run --backends poll --connections 1";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_run_is_refused_beside_the_users_own_files,
        a_report_is_rebuilt_until_the_user_changes_it,
        a_comparison_replaces_only_a_comparison,
        a_link_to_the_folder_is_written_through,
        a_link_in_a_run_folder_is_never_followed,
        a_linked_record_is_never_written_through,
    ]
}

/// With a run folder of format 1, `run`, which has a summary and no ledger.
fn with_stored_run() -> Sandbox {
    let (sandbox, stored) = crate::folders::stored(1);
    fs::copy(stored.join("summary.csv"), sandbox.path("run/summary.csv")).unwrap();
    sandbox
}

fn a_run_is_refused_beside_the_users_own_files() {
    for name in ["report.md", "report.html", "summary.csv", "figures", "figures/mine.svg"] {
        let (sandbox, path) = (Sandbox::new(), format!("run/{name}"));
        fs::create_dir_all(sandbox.path(&path).parent().unwrap()).unwrap();
        sandbox.write(&path, "mine");
        sandbox.run(&format!("{RUN} {BRIEFLY}")).with(2).saying("is in the way");
        assert_eq!(sandbox.read(&path), "mine");
        assert_eq!(fs::read_dir(sandbox.path("run")).unwrap().count(), 1);
    }
}

fn a_report_is_rebuilt_until_the_user_changes_it() {
    let sandbox = with_stored_run();
    sandbox.write("run/report.md", "mine");
    sandbox.run("report run").with(2).saying("run/report.md");
    fs::remove_file(sandbox.path("run/report.md")).unwrap();
    sandbox.run("report run").with(0);
    fs::remove_file(sandbox.path("run/.muxbench-files")).unwrap();
    sandbox.run("report run").with(0);

    let edited = sandbox.read("run/report.md") + "My conclusions.";
    sandbox.write("run/report.md", &edited);
    sandbox.run("report run").with(2).saying("run/report.md");
    assert_eq!(sandbox.read("run/report.md"), edited);
}

fn a_comparison_replaces_only_a_comparison() {
    let sandbox = with_stored_run();
    sandbox.write("compare.md", "mine");
    sandbox.run("compare run run --out .").with(2).saying("compare.md");
    assert!(sandbox.read("compare.md") == "mine" && !sandbox.path("compare-1.svg").exists());
    for _ in 0..2 {
        sandbox.run("compare run run --out both").with(0);
    }
}

fn a_link_to_the_folder_is_written_through() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("real")).unwrap();
    symlink("real", sandbox.path("run")).unwrap();
    sandbox.run(&format!("{RUN} {BRIEFLY}")).with(0);
    sandbox.run("compare run run --out run").with(0);
    assert!(sandbox.path("run").is_symlink());
    assert!(sandbox.path("real/report.md").exists() && sandbox.path("real/compare.md").exists());
}

fn a_link_in_a_run_folder_is_never_followed() {
    let sandbox = with_stored_run();
    fs::create_dir(sandbox.path("private")).unwrap();
    sandbox.write("private/notes", "mine");
    symlink("../private", sandbox.path("run/figures")).unwrap();
    for name in ["report.md", ".muxbench-files", ".muxbench-partial"] {
        symlink("../private/notes", sandbox.path("run").join(name)).unwrap();
    }
    sandbox.run("report run").with(0);
    assert_eq!(sandbox.read("private/notes"), "mine");
    assert_eq!(fs::read_dir(sandbox.path("private")).unwrap().count(), 1);
    assert!(!sandbox.path("run/report.md").is_symlink());
}

fn a_linked_record_is_never_written_through() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{RUN} {BRIEFLY}")).with(0);
    fs::remove_file(sandbox.path("run/trials.jsonl")).unwrap();
    symlink("../notes", sandbox.path("run/trials.jsonl")).unwrap();
    // Without a line's end, it would pass for a torn line, and be cut off.
    sandbox.write("notes", "mine");
    sandbox.run("run --out run --resume").with(1).saying("run/trials.jsonl is a link");
    assert_eq!(sandbox.read("notes"), "mine");

    ["notes", "run/manifest.json"].iter().for_each(|it| fs::remove_file(sandbox.path(it)).unwrap());
    sandbox.run(&format!("{RUN} {BRIEFLY}")).with(1).saying("run/trials.jsonl is a link");
    assert!(!sandbox.path("notes").exists());
}
