//! The `muxbench` program, run as users run it.
//!
//! This program is also the servers that some tests name in `--external`, and a muxbench with a
//! backend of its own.

mod billing;
mod disturbances;
mod externals;
mod folders;
mod framings;
mod gates;
mod generator;
mod host;
mod input;
mod limits;
mod misbehaving;
mod mocks;
mod output;
mod own_backends;
mod profile;
mod remote;
mod routes;
mod runs;
mod support;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// Lists functions as tests of the module that it is used in.
#[macro_export]
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(
            concat!(module_path!(), "::", stringify!($test)).replace("end_to_end::", ""),
            || {
                $test();
                Ok(())
            },
        )),*]
    };
}

/// Leaves tests out, and says so, unless the environment demands them all.
fn needing(what: &str, is_there: bool, trials: Vec<Trial>) -> Vec<Trial> {
    let left_out = !is_there && std::env::var_os("MUXBENCH_TEST_ALL").is_none();
    for trial in trials.iter().filter(|_| left_out) {
        eprintln!("left out {}: it needs {what}", trial.name());
    }
    trials.into_iter().map(|trial| trial.with_ignored_flag(left_out)).collect()
}

fn main() -> ExitCode {
    if let Some(status) = own_backends::act_if_asked() {
        return status;
    }
    misbehaving::serve_if_asked();
    mocks::serve_if_asked();
    let modules = [
        generator::all,
        runs::all,
        folders::all,
        input::all,
        routes::all,
        externals::all,
        billing::all,
        framings::all,
        gates::all,
        own_backends::all,
        disturbances::all,
        limits::all,
        output::all,
        host::all,
        profile::all,
        remote::all,
    ];
    // A shell's background job, or nohup, ignores these, and each run would inherit that.
    for signal in [libc::SIGINT, libc::SIGHUP] {
        // SAFETY: the default action runs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let mut arguments = Arguments::from_args();
    // Runs pin themselves to the same cores, however many the machine has.
    arguments.test_threads.get_or_insert(2);
    libtest_mimic::run(&arguments, modules.iter().flat_map(|all| all()).collect()).exit_code()
}
