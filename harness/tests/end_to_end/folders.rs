//! Run folders: interrupted, resumed, damaged, shared, compared, and stored by earlier releases.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::misbehaving::{self, Fault};
use crate::mocks::{self, Mock};
use crate::support::{BRIEFLY, ONCE, Row, Sandbox, eventually};

const SIX_CELLS: &str = "run --backends poll,epoll-level --connections 1,2,3,4,5,6";

pub fn all() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_run_that_is_stopped_halfway_has_every_cell_and_resumes,
        a_full_disk_is_an_error_and_the_whole_lines_still_report,
        a_run_is_never_overwritten,
        the_report_is_rebuilt_byte_for_byte,
        a_folder_names_no_account_and_runs_no_command,
        a_stored_folder_of_each_format_opens_whole,
        a_newer_format_asks_for_an_upgrade,
    ]
}

fn copy_record(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for name in ["manifest.json", "trials.jsonl"] {
        fs::copy(from.join(name), to.join(name)).unwrap();
    }
}

/// With a copy of the stored folder of that format as `run`.
pub fn stored(format: u32) -> (Sandbox, PathBuf) {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format-{format}"));
    let sandbox = Sandbox::new();
    copy_record(&stored, &sandbox.path("run"));
    (sandbox, stored)
}

fn a_run_that_is_stopped_halfway_has_every_cell_and_resumes() {
    let (sandbox, server) = (Sandbox::new(), mocks::command(Mock::Plain));
    // The server hangs while it starts for the first launch of the second pass.
    let hold =
        "if [ -e hold ] && [ $(wc -l <run/trials.jsonl) = 3 ]; then touch held; sleep 600; fi";
    sandbox.write("serve.sh", format!("{hold}; exec {server}"));
    sandbox.write("hold", "");
    let cells = "--connections 1,2,3 --warm-up 1ms";
    let plan = format!("run --external 'own=PORT={{port}} sh serve.sh' {cells} {BRIEFLY}");
    let launches = || sandbox.rows().iter().map(|row| row["launches"].clone()).collect::<Vec<_>>();
    for (signal, is_for_all, status) in [
        (Signal::SIGINT, false, Some(130)),
        (Signal::SIGKILL, false, None),
        (Signal::SIGTERM, true, Some(130)),
    ] {
        let run = sandbox.start(&format!("{plan} --resume"));
        eventually("the server hangs", || fs::remove_file(sandbox.path("held")).is_ok());
        run.signal(Signal::SIGSTOP);
        if is_for_all {
            sandbox.signal_all(signal);
        }
        run.signal(signal);
        run.signal(Signal::SIGCONT);
        assert_eq!(run.end().status, status);
        sandbox.await_no_process();
        sandbox.run("report run").with(0).printing("incomplete");
        assert_eq!(launches(), ["1"; 6]);
    }
    fs::remove_file(sandbox.path("hold")).unwrap();
    let kept = sandbox.read("run/trials.jsonl");
    sandbox.run(&format!("{plan} --size 8 --resume")).with(2).saying("another plan");
    sandbox.run(&format!("{plan} --resume")).with(0);
    assert!(sandbox.read("run/trials.jsonl").starts_with(&kept));
    assert_eq!(launches(), ["2"; 6]);
}

fn a_full_disk_is_an_error_and_the_whole_lines_still_report() {
    let sandbox = Sandbox::new();
    let full = sandbox.run_after("trap '' XFSZ; ulimit -f 24", &format!("{SIX_CELLS} {BRIEFLY}"));
    full.with(1).saying("cannot write run/trials.jsonl");
    let whole = sandbox.read("run/trials.jsonl").matches('\n').count();
    assert!(sandbox.run("report run").with(0).stdout.contains("incomplete"));
    assert!(whole > 0 && sandbox.rows().len() == 2 * whole.min(6));
    sandbox.run("run --out run --resume").with(0);
    assert_eq!(sandbox.rows().len(), 12);
}

fn a_run_is_never_overwritten() {
    let (sandbox, _) = stored(1);
    let before = sandbox.contents("run");
    sandbox.run(&format!("{SIX_CELLS} {BRIEFLY}")).with(2).saying("already holds a run");
    assert!(sandbox.contents("run") == before);
}

fn the_report_is_rebuilt_byte_for_byte() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{SIX_CELLS} {BRIEFLY}")).with(0);
    copy_record(&sandbox.path("run"), &sandbox.path("copy"));
    sandbox.run_after("export TZ=Asia/Tokyo LC_ALL=de_DE.UTF-8", "report copy").with(0);
    let original = sandbox.contents("run");
    assert!(original.len() == 8 && sandbox.contents("copy") == original);
}

fn a_folder_names_no_account_and_runs_no_command() {
    let sandbox = Sandbox::new();
    let server = misbehaving::command(Fault::None);
    sandbox.write("serve.sh", format!("touch ran; exec {}", server.replace("{port}", "$1")));
    let run = format!("run --external \"own=sh $HOME/serve.sh {{port}}\" --connections 2 {ONCE}");
    sandbox.run_after("export HOME=$PWD TOKEN=hunter2", &run).with(0);
    sandbox.assert_run_lacks(sandbox.path("").to_str().unwrap());
    sandbox.assert_run_lacks("hunter2");
    fs::remove_file(sandbox.path("ran")).unwrap();
    sandbox.write("run/trials.jsonl", "");
    sandbox.run("report run").with(0);
    sandbox.run("run --out run --resume").with(2).saying("no command is ever taken");
    assert!(!sandbox.path("ran").exists());
}

/// Later releases may add columns. They may not lose a row or change a value.
fn a_stored_folder_of_each_format_opens_whole() {
    for (sandbox, stored) in [1, 2].map(stored) {
        sandbox.run("report run").with(0);
        let mut summary = csv::Reader::from_path(stored.join("summary.csv")).unwrap();
        let expected: Vec<Row> = summary.deserialize().map(Result::unwrap).collect();
        assert_eq!(sandbox.rows().len(), expected.len());
        for (row, expected) in sandbox.rows().iter().zip(expected) {
            expected.iter().for_each(|(column, value)| assert_eq!(&row[column], value, "{column}"));
        }
        sandbox.run("compare run run --out both").with(0).printing("are the same");
        assert!(sandbox.path("both/compare-1.png").exists());
    }
}

fn a_newer_format_asks_for_an_upgrade() {
    let (sandbox, _) = stored(1);
    sandbox.write("run/manifest.json", r#"{"format": 99, "all": "different"}"#);
    sandbox.run("report run").with(1).saying("format version 99").saying("upgrade muxbench");
}
