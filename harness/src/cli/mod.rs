//! The command line: a file for each verb.

mod compare;
mod doctor;
mod dry_run;
mod gate;
mod list;
mod load;
mod progress;
mod report;
mod run;
mod serve;
mod terminal;

use std::sync::LazyLock;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use itertools::Itertools;

use crate::agent;
use crate::measure::Abort;
use crate::output::Occupied;
use crate::plan::builtin;
use crate::record::Build;
use crate::text::one_line;
use terminal::{FAILED, INTERRUPTED, USAGE, Usage, print, tell, usage};

const EXAMPLES: &str = "\
Examples:
  muxbench run                                    the quick suite, with a report
  muxbench run --backends poll,epoll-level --connections 100,10k --active 10
  muxbench run --external 'mine=./server {port}'  your server against the baseline
  muxbench show idle > mine.toml                  an experiment to start from
  muxbench compare results/before results/after";

static VERSION: LazyLock<String> =
    LazyLock::new(|| Build::current().to_string().replacen("muxbench ", "", 1));

/// Measures what each way of waiting for sockets costs on this machine
#[derive(Parser)]
#[command(name = "muxbench", version = VERSION.as_str(), after_help = EXAMPLES, max_term_width = 100)]
enum Verb {
    /// Measure experiments, and write a report
    #[command(after_help = EXAMPLES)]
    Run(Box<run::Run>),
    /// Run one echo server until it is stopped
    #[command(after_help = "Example:\n  muxbench serve epoll-edge --listen 127.0.0.1:7007")]
    Serve(serve::Serve),
    /// Put verified load on any echo or HTTP server
    #[command(after_help = "Example:\n  muxbench load 127.0.0.1:7007 --connections 10k --rate 20k")]
    Load(Box<load::Load>),
    /// Rebuild a run folder's report from its record
    Report(report::Report),
    /// Set two runs side by side
    Compare(compare::Compare),
    /// List the backends and the built-in experiments
    List(list::List),
    /// Print a built-in experiment, to start your own from
    Show {
        /// Its name
        experiment: String,
    },
    /// Show this host's limits, and what will add noise
    Doctor(doctor::Doctor),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Agent {
        #[arg(long)]
        leased: bool,
    },
}

/// Returns the exit status.
pub fn main() -> u8 {
    let verb = match Verb::try_parse() {
        Ok(verb) => verb,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            tell(error.to_string().lines().take_while(|line| !line.is_empty()).join(" "));
            return USAGE;
        }
        // In colour, clap would pass on the escape codes of an argument that it quotes.
        Err(error) if error.use_stderr() => {
            tell(error.to_string().trim_end());
            return USAGE;
        }
        Err(error) => error.exit(),
    };
    verb.act().unwrap_or_else(|error| {
        tell(format_args!("error: {}", one_line(&format!("{error:#}"))));
        match error.downcast_ref() {
            Some(Abort::Interrupted) => INTERRUPTED,
            _ if error.is::<Usage>() || error.is::<Occupied>() => USAGE,
            _ => FAILED,
        }
    })
}

impl Verb {
    fn act(self) -> Result<u8> {
        match self {
            Self::Run(run) => return run.act(),
            Self::Compare(compare) => return compare.act(),
            Self::Serve(serve) => serve.act(),
            Self::Load(load) => return load.act(),
            Self::List(list) => list.act(),
            Self::Doctor(doctor) => doctor.act(),
            Self::Report(report) => report.act(),
            Self::Show { experiment } => print(usage(builtin::find(&experiment))?.1.trim_end()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "muxbench", &mut script);
                print(String::from_utf8(script)?)
            }
            Self::Agent { leased } => agent::serve(leased),
        }?;
        Ok(0)
    }
}
