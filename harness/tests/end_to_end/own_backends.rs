//! Programs that add a backend of their own to muxbench.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, thread};

use muxbench::backends::{BASELINE, Backend, Info, Service};

use crate::support::{BRIEFLY, Ended, MUXBENCH, Sandbox};

/// Makes this test program a muxbench with the backend `restless`.
const ASKED: &str = "MUXBENCH_TEST_RESTLESS";

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![a_backend_that_never_sleeps_fails_with_any_number_of_cores];
    let built = crate::trials![the_example_is_measured];
    all.extend(crate::needing(
        "the examples, which `cargo test` builds",
        example().exists(),
        built,
    ));
    all
}

/// The baseline, beside a thread that spins.
struct Restless;

impl Backend for Restless {
    fn info(&self) -> Info {
        Info::new("restless", "never sleeps")
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
            let served = BASELINE.serve(service);
            is_over.store(true, Relaxed);
            served
        })
    }
}

pub fn act_if_asked() -> Option<ExitCode> {
    std::env::var_os(ASKED).map(|_| muxbench::main(&[&Restless]))
}

fn example() -> PathBuf {
    Path::new(MUXBENCH).with_file_name("examples/busy_poll")
}

fn run(sandbox: &Sandbox, program: &Path, flags: &str) -> Ended {
    let program = program.display();
    sandbox.run_after(&format!("{ASKED}=1 exec '{program}' run {flags} {BRIEFLY}"), "")
}

fn the_example_is_measured() {
    let sandbox = Sandbox::new();
    run(&sandbox, &example(), "--backends busy-poll,poll --connections 5").with(0);
    assert_eq!(sandbox.row("busy-poll")["outcome"], "measured");
}

fn a_backend_that_never_sleeps_fails_with_any_number_of_cores() {
    let sandbox = Sandbox::new();
    let flags = "--backends restless --connections 2 --workers 1,2 --placement shared";
    run(&sandbox, &std::env::current_exe().unwrap(), flags).with(1);
    assert_eq!(sandbox.rows().len(), 2);
    for row in sandbox.rows() {
        assert!(row["reason"].contains("with nothing to do"), "{row:?}");
    }
}
