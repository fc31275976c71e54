//! The axes as command-line flags. `run` takes a list for each; `load`, one value for a client's.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use strum::VariantArray;

use super::axes::{Axes, Axis};
use super::table::Scope;

#[derive(Clone, Debug, Default, derive_more::From, serde::Deserialize)]
#[serde(transparent)]
pub struct AxisFlags<const CLIENT_ONLY: bool>(pub Axes);

pub type ListedAxes = AxisFlags<false>;
pub type ClientAxes = AxisFlags<true>;

impl<const CLIENT_ONLY: bool> AxisFlags<CLIENT_ONLY> {
    fn axes() -> impl Iterator<Item = Axis> {
        let of_client = [Scope::Client, Scope::FixedLoad, Scope::OpenLoop];
        let axes = Axis::VARIANTS.iter().copied();
        axes.filter(move |axis| !CLIENT_ONLY || of_client.contains(&axis.spec().scope))
    }

    fn flag(axis: Axis) -> Arg {
        let (name, spec): (&'static str, _) = (axis.into(), axis.spec());
        let checked = move |text: &str| Axes::default().set(axis, text).map(|()| text.to_owned());
        let flag = Arg::new(name).long(name).value_parser(checked).help_heading("Workload");
        if axis.is_switch() {
            let flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true");
            return flag.value_name("BOOL").help(spec.help);
        }
        let help = match CLIENT_ONLY {
            true => spec.help.split(", such as").next().unwrap_or_default(),
            false => spec.help,
        };
        let default = spec.default.map(|it| format!(" [default: {it}]")).unwrap_or_default();
        flag.value_name(if CLIENT_ONLY { "VALUE" } else { "LIST" }).help(format!("{help}{default}"))
    }
}

impl<const CLIENT_ONLY: bool> Args for AxisFlags<CLIENT_ONLY> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::axes().map(Self::flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const CLIENT_ONLY: bool> FromArgMatches for AxisFlags<CLIENT_ONLY> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for axis in Self::axes() {
            if let Some(text) = matches.get_one::<String>(axis.into()) {
                self.0.set(axis, text).expect("the flag's parser accepted it");
            }
        }
        Ok(())
    }
}

impl Axes {
    /// The flags that would set the same.
    pub fn flags(&self) -> Vec<String> {
        let words = |axis: Axis| match self.text(axis).unwrap_or_default() {
            text if !axis.is_switch() => vec![format!("--{axis}"), text],
            text if text == "true" => vec![format!("--{axis}")],
            text => vec![format!("--{axis}={text}")],
        };
        self.listed().flat_map(words).collect()
    }
}
