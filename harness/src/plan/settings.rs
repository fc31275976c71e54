//! What an experiment, a part, or the command line may set. A key and its flag share a name.

use clap::Args;
use muxbench_backends::Work;
use serde::{Deserialize, Serialize};

use super::contender::{ExternalSpec, Spec};
use super::values::{Active, Connections, List, Percent, Size, Time, Typed, Whole, Word, Workers};
use crate::record::{Arrivals, Axis, Figure, Placement, Transport};

type Listed<T> = Typed<List<T>>;

pub type Depth = Whole<1, 65_536>;
pub type Rate = Whole<1, 100_000_000>;

macro_rules! settings {
    ($($(#[$meta:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Settings {
            $($(#[$meta])* pub $field: $type,)*
        }

        impl Settings {
            /// These settings, with the gaps filled from `fallback`.
            pub fn or(&self, fallback: &Self) -> Self {
                Self { $($field: self.$field.as_ref().or(fallback.$field.as_ref()).cloned(),)* }
            }
        }
    };
}

settings! {
    /// Backends to compare, each NAME[:TOPOLOGY][:POLICY] [default: all]
    #[arg(long, value_name = "LIST", help_heading = "Contenders")]
    backends: Option<Listed<Spec>>,
    /// Another echo server, as 'NAME=COMMAND {port}'; may be repeated
    #[arg(long, value_name = "NAME=COMMAND", help_heading = "Contenders")]
    external: Option<Vec<ExternalSpec>>,
    /// The contender that ratios are taken to [default: epoll-level, else the first]
    #[arg(long, value_name = "NAME", help_heading = "Contenders")]
    baseline: Option<Typed<String>>,

    /// Open connections, such as 100,10k [default: 100]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    connections: Option<Listed<Connections>>,
    /// How many of them send: all, N or N% [default: all]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    active: Option<Listed<Active>>,
    /// Bytes in a message, such as 64,1MiB [default: 64]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    size: Option<Listed<Size<1>>>,
    /// Messages in flight on a connection; those due together share a write [default: 1]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    depth: Option<Listed<Depth>>,
    /// Requests a second, for open-loop load [default: closed loop]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    rate: Option<Listed<Rate>>,
    /// Open-loop spacing: even or poisson [default: even]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    arrivals: Option<Listed<Word<Arrivals>>>,
    /// Make a new connection for every echo, and end it with a reset
    #[arg(long, value_name = "BOOL", help_heading = "Workload")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    churn: Option<Typed<bool>>,
    /// tcp, tcp6 or unix [default: tcp]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    transport: Option<Listed<Word<Transport>>>,
    /// split: server and generator on different cores; shared: on the same [default: split]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    placement: Option<Listed<Word<Placement>>>,
    /// Server cores, and loops for a backend with a topology: N or auto [default: 1]
    #[arg(long, value_name = "LIST", help_heading = "Workload")]
    workers: Option<Listed<Workers>>,
    /// Generator processes on each load host [default: one for each worker]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    generators: Option<Typed<Whole<1, 1024>>>,

    /// Add a client whose requests each cost this much, such as 10ms,500ms
    #[arg(long, value_name = "LIST", help_heading = "Slow requests")]
    slow_cost: Option<Listed<Time>>,
    /// What they spend it on: cpu or blocking [default: cpu]
    #[arg(long, value_name = "LIST", help_heading = "Slow requests")]
    slow_work: Option<Listed<Word<Work>>>,
    /// How many send one at the same moment [default: 1]
    #[arg(long, value_name = "LIST", help_heading = "Slow requests")]
    slow_clients: Option<Listed<Whole<1, 32>>>,

    /// Tasks in the ring, when the backends are hand-offs such as pipe-threads [default: 2]
    #[arg(long, value_name = "LIST", help_heading = "Context switches")]
    tasks: Option<Listed<Whole<2, 1_000_000>>>,
    /// Bytes that each task reads in its turn [default: 0]
    #[arg(long, value_name = "LIST", help_heading = "Context switches")]
    working_set: Option<Listed<Size<0>>>,

    /// Measured time for each contender and cell, over all launches [default: 1s]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    time: Option<Typed<Time>>,
    /// Add launches until the ratios' intervals are this tight, such as 1%
    #[arg(long, value_name = "PERCENT", help_heading = "Effort")]
    precision: Option<Typed<Percent>>,
    /// When a cell stops chasing --precision [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    max_time: Option<Typed<Time>>,
    /// Fresh sets of processes for each cell [default: 3 to 12, by the cost of one]
    #[arg(long, value_name = "N", help_heading = "Effort")]
    launches: Option<Typed<Whole<1, 10_000>>>,
    /// The least length of a slice [default: 10ms; 250ms in open loop]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    slice: Option<Typed<Time>>,
    /// How long the server may be silent, or take over its last replies [default: 5s]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    timeout: Option<Typed<Time>>,

    /// Figures to draw, such as throughput,cpu-ratio,p99 [default: by the workload]
    #[arg(long, value_name = "LIST", help_heading = "Report")]
    figures: Option<Listed<Word<Figure>>>,
    /// Their horizontal axis [default: the one with most values]
    #[arg(long, value_name = "AXIS", help_heading = "Report")]
    against: Option<Typed<Word<Axis>>>,
    /// Open loop: report the highest rate with p99 under this [default: 1ms]
    #[arg(long, value_name = "TIME", help_heading = "Report")]
    p99_target: Option<Typed<Time>>,

    #[arg(skip)]
    #[serde(skip_serializing)]
    name: Option<String>,
    #[arg(skip)]
    #[serde(skip_serializing)]
    question: Option<String>,
    #[arg(skip)]
    #[serde(skip_serializing)]
    note: Option<String>,
    // A built-in experiment, or `experiment/part`, that this part starts from.
    #[arg(skip)]
    #[serde(skip_serializing)]
    from: Option<String>,
    #[arg(skip)]
    #[serde(skip_serializing)]
    part: Option<Vec<Settings>>,
}

impl Settings {
    /// The flags that would set the same.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        let keys = serde_json::to_value(self).expect("settings are plain text");
        for (key, value) in keys.as_object().into_iter().flatten() {
            let flag = format!("--{}", key.replace('_', "-"));
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for text in values.iter().filter_map(|value| value.as_str()) {
                match (key.as_str(), text) {
                    ("churn", "true") => flags.push(flag.clone()),
                    ("churn", _) => flags.push(format!("{flag}={text}")),
                    _ => flags.extend([flag.clone(), text.to_owned()]),
                }
            }
        }
        flags
    }

    /// Whether they say what to measure, and not only how carefully.
    pub fn describe_a_workload(&self) -> bool {
        let Self { time, precision, max_time, launches, slice, timeout, .. } = self.clone();
        let effort =
            Self { time, precision, max_time, launches, slice, timeout, ..Self::default() };
        self.flags() != effort.flags()
    }
}

pub fn one<T: Clone>(setting: &Option<Typed<T>>) -> Option<T> {
    setting.as_ref().map(|typed| typed.value.clone())
}

/// A list's values, or else the one default.
pub fn many<T, U>(setting: &Option<Listed<T>>, default: U, unwrap: impl Fn(&T) -> U) -> Vec<U> {
    setting.as_ref().map_or(vec![default], |typed| typed.value.0.iter().map(unwrap).collect())
}
