//! The `muxbench` command as a library, for adding backends of your own and for `cargo bench`.
//!
//! Data flows one way: `plan`, then `measure`, then `record`, then `report`.

mod agent;
mod analysis;
mod catalogue;
mod cli;
mod histogram;
mod host;
mod lines;
mod load;
mod measure;
mod output;
mod output_tail;
mod plan;
mod privacy;
mod process;
mod record;
mod report;
mod text;
mod units;
mod values;
mod words;
mod workload;

use std::process::ExitCode;

pub use measure::solo::{Solo, Started};
pub use muxbench_backends as backends;

/// The whole command line, with `added` listed after the built-in backends.
pub fn main(added: &'static [&'static dyn backends::Backend]) -> ExitCode {
    catalogue::add(added);
    ExitCode::from(cli::main())
}

/// Servers and generators are this same program run again. Call this first in a `main` that has a
/// command line of its own; in such a child it never returns.
pub fn agent_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|verb| verb == "agent") {
        std::process::exit(cli::main().into());
    }
}
