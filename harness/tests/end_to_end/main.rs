//! The `muxbench` program, run as users run it.
//!
//! This program is also the misbehaving server that some tests name in `--external`.

mod externals;
mod folders;
mod generator;
mod host;
mod input;
mod misbehaving;
mod mocks;
mod output;
mod profile;
mod remote;
mod runs;
mod support;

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

fn main() {
    misbehaving::serve_if_asked();
    mocks::serve_if_asked();
    let modules = [
        generator::all,
        runs::all,
        folders::all,
        input::all,
        externals::all,
        output::all,
        host::all,
        profile::all,
        remote::all,
    ];
    let mut arguments = Arguments::from_args();
    // Runs pin themselves to the same cores, however many the machine has.
    arguments.test_threads.get_or_insert(2);
    libtest_mimic::run(&arguments, modules.iter().flat_map(|all| all()).collect()).exit();
}
