//! What an experiment, a part, or the command line may set. A key and its flag share a name.

use std::path::Path;
use std::time::Duration;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::contender::Contender;
use super::external::{ExternalSpec, shareable_http};
use crate::load::framing::HttpOptions;
use crate::record::{Effort, Figure};
use crate::values::{List, Percent, Time, Typed, Whole, Word};
use crate::workload::{Axis, ListedAxes};

pub const DEFAULT_TIMEOUT: &str = "5s";

macro_rules! settings {
    ($($(#[$meta:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Settings {
            $($(#[$meta])* pub $field: $type,)*
            // In a file, these are keys like the others: see `file.rs`.
            #[command(flatten)]
            #[serde(default, skip_serializing)]
            pub axes: ListedAxes,
            #[command(flatten)]
            #[serde(default, skip_serializing)]
            pub http: HttpOptions,
        }

        impl Settings {
            /// These settings, with the gaps filled from `fallback`.
            pub fn or(&self, fallback: &Self) -> Self {
                Self {
                    $($field: self.$field.as_ref().or(fallback.$field.as_ref()).cloned(),)*
                    axes: self.axes.0.or(&fallback.axes.0).into(),
                    http: self.http.or(&fallback.http),
                }
            }
        }
    };
}

settings! {
    /// Backends to compare, each NAME[:TOPOLOGY][:POLICY] [default: all]
    #[arg(long, value_name = "LIST", help_heading = "Contenders")]
    backends: Option<Typed<List<Contender>>>,
    /// Another server, as 'NAME[:FRAMING]=COMMAND {port}'; may be repeated. FRAMING is echo,
    /// redis, line or http
    #[arg(long, value_name = "NAME=COMMAND", help_heading = "Contenders")]
    external: Option<Vec<ExternalSpec>>,
    /// The contender that ratios are taken to [default: epoll-level, else the first]
    #[arg(long, value_name = "NAME", help_heading = "Contenders")]
    baseline: Option<Typed<String>>,

    /// Measured time for each contender and cell, over all launches [default: 1s]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    time: Option<Typed<Time>>,
    /// Add launches until the ratios' intervals are this tight, such as 1%
    #[arg(long, value_name = "PERCENT", help_heading = "Effort")]
    precision: Option<Typed<Percent>>,
    /// Exit with 1 if a contender is shown to be worse than the baseline by more than this, such
    /// as 5%, and with 3 if that cannot be told within --max-time
    #[arg(long, value_name = "PERCENT", help_heading = "Effort")]
    fail_above: Option<Typed<Percent>>,
    /// When a cell stops chasing --precision or --fail-above [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    max_time: Option<Typed<Time>>,
    /// Fresh sets of processes for each cell [default: 3 to 12, and more where results are rough]
    #[arg(long, value_name = "N", help_heading = "Effort")]
    launches: Option<Typed<Whole<1, 10_000>>>,
    /// The least length of a slice [default: 15ms; 250ms in open loop]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    slice: Option<Typed<Time>>,
    /// How long the server may be silent, or take over its last replies [default: 5s]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    timeout: Option<Typed<Time>>,
    /// Load on an external server before each launch is measured [default: until it is steady]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    warm_up: Option<Typed<Time>>,
    /// How long an external server may take to listen [default: 60s]
    #[arg(long, value_name = "TIME", help_heading = "Effort")]
    start_timeout: Option<Typed<Time>>,

    /// Also sample the servers' stacks, to show where an echo's time goes. Needs root, or
    /// kernel.perf_event_paranoid at 0
    #[arg(long, value_name = "BOOL", help_heading = "Report")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    profile: Option<bool>,
    /// Figures to draw, such as throughput,cpu-ratio,p99 [default: by the workload]
    #[arg(long, value_name = "LIST", help_heading = "Report")]
    figures: Option<Typed<List<Word<Figure>>>>,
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
    /// The flags that would set the same, without private names or secrets.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = self.axes.0.flags();
        let groups = [serde_json::to_value(self), serde_json::to_value(shareable_http(&self.http))];
        let groups = groups.map(|group| group.expect("settings are plain text"));
        for (key, value) in groups.iter().filter_map(|group| group.as_object()).flatten() {
            let flag = format!("--{}", key.replace('_', "-").replace("headers", "header"));
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for value in values.iter().filter(|value| !value.is_null()) {
                flags.extend(match value.as_bool() {
                    Some(true) => vec![flag.clone()],
                    Some(false) => vec![format!("{flag}=false")],
                    None => {
                        vec![flag.clone(), value.as_str().map_or(value.to_string(), String::from)]
                    }
                });
            }
        }
        flags
    }

    /// Whether they say what to measure, and not only how to measure or show it.
    pub fn describe_a_workload(&self) -> bool {
        let is_route = |axis| matches!(axis, Axis::Network | Axis::Placement);
        self.backends.is_some() || self.external.is_some() || !self.axes.0.listed().all(is_route)
    }

    /// Makes each `@FILE` start from the folder of the experiment file that names it.
    pub fn find_files_in(&mut self, folder: &Path) {
        let from_folder = |text: &mut String| {
            if let Some(name) = text.strip_prefix('@').filter(|name| !name.starts_with('@')) {
                *text = format!("@{}", folder.join(name).display());
            }
        };
        self.external
            .iter_mut()
            .flatten()
            .flat_map(ExternalSpec::texts_or_files)
            .for_each(from_folder);
        [&mut self.http.body, &mut self.http.expect_body]
            .into_iter()
            .flatten()
            .for_each(from_folder);
        self.part.iter_mut().flatten().for_each(|part| part.find_files_in(folder));
    }

    pub fn effort(&self) -> Effort {
        let time = |setting| one(setting).map(|Time(time)| time);
        let share = |setting| one(setting).map(|Percent(percent)| percent / 100.0);
        let Time(default_timeout) = DEFAULT_TIMEOUT.parse().expect("it is a time");
        Effort {
            time: time(&self.time).unwrap_or(Duration::from_secs(1)),
            launches: one(&self.launches).map(|launches| launches.0),
            slice: time(&self.slice),
            precision: share(&self.precision),
            fail_above: share(&self.fail_above),
            max_time: time(&self.max_time).unwrap_or(Duration::from_secs(60)),
            timeout: time(&self.timeout).unwrap_or(default_timeout),
            warm_up: time(&self.warm_up),
            start_timeout: time(&self.start_timeout).unwrap_or(Duration::from_secs(60)),
            profile: self.profile.unwrap_or(false),
        }
    }
}

pub fn one<T: Clone>(setting: &Option<Typed<T>>) -> Option<T> {
    setting.as_ref().map(|typed| typed.value.clone())
}
