//! `muxbench list`: the backends and the built-in experiments.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use muxbench_backends::{SlowPolicy, Topology};
use serde_json::json;
use strum::VariantNames;

use super::terminal::print;
use crate::catalogue;
use crate::plan::{builtin, file};
use crate::record::HandOff;
use crate::report::{Table, wrapped};

#[derive(Args)]
pub struct List {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn act(self) -> Result<()> {
        let backends = catalogue::all().map(|backend| (backend.info(), backend.probe()));
        let question =
            |&(name, text)| anyhow::Ok((name, file::parse(text)?.question.unwrap_or_default()));
        let experiments: Vec<(&str, _)> = builtin::ALL.iter().map(question).try_collect()?;
        if self.json {
            let backends = backends.map(|(info, probe)| {
                json!({
                    "name": info.name, "summary": info.summary, "available": probe.is_ok(),
                    "reason": probe.as_ref().err(), "version": probe.as_ref().ok(),
                })
            });
            let experiments = experiments
                .iter()
                .map(|(name, question)| json!({ "name": name, "question": question }));
            return print(
                json!({ "backends": backends.collect_vec(), "experiments": experiments.collect_vec() }),
            );
        }
        let backends = backends.map(|(info, probe)| {
            let more = match probe {
                Ok(version) => version.map_or(String::new(), |version| format!(" ({version})")),
                Err(reason) => format!("; unavailable: {reason}"),
            };
            vec![info.name.into(), format!("{}{more}", info.summary)]
        });
        let experiments =
            experiments.into_iter().map(|(name, question)| vec![name.into(), question]);
        print(Table::of_text(&["BACKEND", ""], backends.collect()).for_terminal() + "\n")?;
        let options = [
            ("Topologies", Topology::VARIANTS),
            ("Slow-request policies", SlowPolicy::VARIANTS),
            ("Hand-offs", HandOff::VARIANTS),
        ];
        for (kind, names) in options {
            print(wrapped(&format!("{kind}: {}", names.join(", ")), " "))?;
        }
        print(format_args!(
            "\n{}",
            Table::of_text(&["EXPERIMENT", ""], experiments.collect()).for_terminal()
        ))
    }
}
