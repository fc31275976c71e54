//! Run folders: interrupted, resumed, damaged, shared, compared, and stored by earlier releases.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::misbehaving::{self, Fault};
use crate::support::{BRIEFLY, Sandbox};

const SIX_CELLS: &str = "run --backends poll,epoll-level --connections 1,2,3,4,5,6";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        an_interrupted_or_killed_run_keeps_its_cells_and_resumes,
        a_full_disk_is_an_error_and_the_whole_lines_still_report,
        a_run_is_never_overwritten,
        the_report_is_rebuilt_byte_for_byte,
        a_folder_names_no_account_and_runs_no_command,
        a_folder_of_format_1_opens_whole,
        a_newer_format_asks_for_an_upgrade,
    ]
}

/// Every file's name and bytes.
fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries =
        [folder, &folder.join("figures")].map(fs::read_dir).into_iter().flatten().flatten();
    let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut contents: Vec<_> = files
        .map(|path| (path.strip_prefix(folder).unwrap().into(), fs::read(&path).unwrap()))
        .collect();
    contents.sort();
    contents
}

fn copy_record(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for name in ["manifest.json", "trials.jsonl"] {
        fs::copy(from.join(name), to.join(name)).unwrap();
    }
}

fn format_1() -> (Sandbox, PathBuf) {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    let sandbox = Sandbox::new();
    copy_record(&stored, &sandbox.path("run"));
    (sandbox, stored)
}

fn an_interrupted_or_killed_run_keeps_its_cells_and_resumes() {
    for (signal, status) in [(Signal::SIGINT, Some(130)), (Signal::SIGKILL, None)] {
        let sandbox = Sandbox::new();
        let plan =
            format!("{SIX_CELLS} --external 'own={}' {BRIEFLY}", misbehaving::command(Fault::None));
        let run = sandbox.start(&plan);
        sandbox.await_launches(1);
        run.signal(signal);
        assert_eq!(run.end().status, status);
        sandbox.await_no_process();
        assert!(sandbox.run("report run").with(0).stdout.contains("incomplete"));

        let kept = sandbox.read("run/trials.jsonl");
        sandbox.run(&format!("{plan} --size 8 --resume")).with(2).saying("another plan");
        sandbox.run(&format!("{plan} --resume")).with(0);
        assert!(sandbox.read("run/trials.jsonl").starts_with(&kept));
        assert_eq!(sandbox.rows().len(), 18);
    }
}

fn a_full_disk_is_an_error_and_the_whole_lines_still_report() {
    let sandbox = Sandbox::new();
    let full = sandbox.run_after("trap '' XFSZ; ulimit -f 24", &format!("{SIX_CELLS} {BRIEFLY}"));
    full.with(1).saying("cannot write run/trials.jsonl");
    let whole = sandbox.read("run/trials.jsonl").matches('\n').count();
    assert!(sandbox.run("report run").with(0).stdout.contains("incomplete"));
    assert!(whole > 0 && sandbox.rows().len() >= 2 * whole);
    sandbox.run("run --out run --resume").with(0);
    assert_eq!(sandbox.rows().len(), 12);
}

fn a_run_is_never_overwritten() {
    let (sandbox, _) = format_1();
    let before = contents(&sandbox.path("run"));
    sandbox.run(&format!("{SIX_CELLS} {BRIEFLY}")).with(2).saying("already holds a run");
    assert!(contents(&sandbox.path("run")) == before);
}

fn the_report_is_rebuilt_byte_for_byte() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{SIX_CELLS} {BRIEFLY}")).with(0);
    copy_record(&sandbox.path("run"), &sandbox.path("copy"));
    sandbox.run_after("export TZ=Asia/Tokyo LC_ALL=de_DE.UTF-8", "report copy").with(0);
    let original = contents(&sandbox.path("run"));
    assert!(original.len() == 8 && contents(&sandbox.path("copy")) == original);
}

fn a_folder_names_no_account_and_runs_no_command() {
    let sandbox = Sandbox::new();
    let server = misbehaving::command(Fault::None);
    sandbox.write("serve.sh", format!("touch ran; exec {}", server.replace("{port}", "$1")));
    let run =
        format!("run --external \"own=sh $HOME/serve.sh {{port}}\" --connections 2 {BRIEFLY}");
    sandbox.run_after("export HOME=$PWD TOKEN=hunter2", &run).with(0);
    let home = sandbox.path("");
    for (name, bytes) in contents(&sandbox.path("run")) {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(home.to_str().unwrap()) && !text.contains("hunter2"), "{name:?}");
    }
    fs::remove_file(sandbox.path("ran")).unwrap();
    sandbox.write("run/trials.jsonl", "");
    sandbox.run("report run").with(0);
    sandbox.run("run --out run --resume").with(2).saying("no command is ever taken");
    assert!(!sandbox.path("ran").exists());
}

/// Later releases may add columns. They may not lose a row or change a value.
fn a_folder_of_format_1_opens_whole() {
    let (sandbox, stored) = format_1();
    sandbox.run("report run").with(0);
    let mut summary = csv::Reader::from_path(stored.join("summary.csv")).unwrap();
    let expected: Vec<crate::support::Row> = summary.deserialize().map(Result::unwrap).collect();
    assert_eq!(sandbox.rows().len(), expected.len());
    for (row, expected) in sandbox.rows().iter().zip(expected) {
        expected.iter().for_each(|(column, value)| assert_eq!(&row[column], value, "{column}"));
    }
    let same = sandbox.run("compare run run --fail-above 1% --out both").with(0);
    assert!(same.stdout.contains("are the same") && sandbox.path("both/compare-1.png").exists());
}

fn a_newer_format_asks_for_an_upgrade() {
    let (sandbox, _) = format_1();
    sandbox.write("run/manifest.json", r#"{"format": 99, "all": "different"}"#);
    sandbox.run("report run").with(1).saying("format version 99").saying("upgrade muxbench");
}
