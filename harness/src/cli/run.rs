//! `muxbench run`: plan, measure each cell, record it, and report.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::progress::Progress;
use super::{FAILED, dry_run, fresh_folder, print_report, tell, usage};
use crate::measure::{self, Hosts, Placing};
use crate::output;
use crate::plan::{self, settings::Settings};
use crate::record::{Build, FORMAT, Host, Manifest, Outcome, Part, Record, Recorder};
use crate::report::facts;

#[derive(Args)]
pub struct Run {
    /// Built-in experiments or suites, or TOML files [default: quick, or what the flags describe]
    #[arg(value_name = "EXPERIMENT")]
    experiments: Vec<String>,
    /// The run folder [default: a new one under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with the run in --out
    #[arg(long, requires = "out")]
    resume: bool,
    /// List the cells, the skips and the expected time, and measure nothing
    #[arg(long)]
    dry_run: bool,
    /// Fixes the order of slices, the active connections and the bytes sent [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    placing: Placing,
}

impl Run {
    pub fn act(self) -> Result<u8> {
        let drafts = usage(plan::drafts(&self.experiments, &self.settings))?;
        usage(self.placing.check())?;
        let folder = self.out.clone().unwrap_or_else(|| fresh_folder(""));
        let earlier = usage(self.earlier_run(&folder))?;
        output::check(&folder, &output::REPORT)?;
        let seed = self
            .seed
            .or(earlier.as_ref().map(|it| it.manifest.seed))
            .unwrap_or(fastrand::u32(..1_000_000));

        measure::catch_interrupts()?;
        let mut hosts = Hosts::reach(&self.placing)?;
        let flags =
            [self.placing.anonymous_flags(), vec!["--seed".into(), seed.to_string()]].concat();
        let mut parts = usage(plan::resolve(&drafts, &hosts.site, &flags))?;
        if let Some(earlier) = &earlier {
            parts = usage(self.parts_to_resume(&earlier.manifest, parts, &hosts.site.hosts))?;
        }
        if self.dry_run {
            return dry_run::show(&mut hosts, &parts, earlier.as_ref()).map(|()| 0);
        }
        let mut recorder = match earlier {
            Some(_) => Recorder::resume(&folder)?,
            None => {
                let manifest = Manifest {
                    format: FORMAT,
                    build: Build::current(),
                    started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                    seed,
                    hosts: hosts.site.hosts.clone(),
                    parts: plan::shareable(&parts),
                };
                Recorder::create(&folder, manifest)?
            }
        };
        let finished = measure_all(&mut hosts, &parts, &mut recorder);
        drop(hosts);
        let reported = print_report(&recorder.record, &folder);
        if finished.is_err() {
            tell(format_args!(
                "The finished cells are kept. To go on, add: --out {} --resume",
                folder.display()
            ));
        }
        finished.and(reported)?;
        let mut outcomes = recorder.record.trials.values().flat_map(|trial| &trial.outcomes);
        Ok(if outcomes.any(|outcome| matches!(outcome, Outcome::Failed(_))) { FAILED } else { 0 })
    }

    fn earlier_run(&self, folder: &Path) -> Result<Option<Record>> {
        let shown = folder.display();
        match (Record::exists(folder), self.resume) {
            (true, true) => Record::open(folder).map(Some),
            (true, false) if !self.dry_run => {
                Err(anyhow!("{shown} already holds a run; choose another --out, or add --resume"))
            }
            (false, true) if self.names_no_plan() => Err(anyhow!("{shown} holds no run to resume")),
            _ => Ok(None),
        }
    }

    fn names_no_plan(&self) -> bool {
        self.experiments.is_empty() && self.settings.flags().is_empty()
    }

    /// One folder must not mix two plans, builds or machines.
    fn parts_to_resume(
        &self,
        earlier: &Manifest,
        asked: Vec<Part>,
        hosts: &[Host],
    ) -> Result<Vec<Part>> {
        let build = Build::current();
        ensure!(
            earlier.build == build,
            "that run was begun by {}, and this is {build}",
            earlier.build
        );
        ensure!(
            earlier.hosts.iter().map(facts).eq(hosts.iter().map(facts)),
            "that run was begun on other hosts, or with other cores or limits"
        );
        ensure!(
            self.seed.is_none_or(|seed| seed == earlier.seed),
            "that run has the seed {}",
            earlier.seed
        );
        if self.names_no_plan() {
            ensure!(
                !earlier.parts.iter().any(Part::runs_commands),
                "that run starts external servers, and no command is ever taken from a run folder; \
                 give its experiments and flags again, with --resume"
            );
            return Ok(earlier.parts.clone());
        }
        ensure!(
            plan::shareable(&asked) == earlier.parts,
            "that run has another plan; give the same experiments and flags as before, or none"
        );
        Ok(asked)
    }
}

fn measure_all(hosts: &mut Hosts, parts: &[Part], recorder: &mut Recorder) -> Result<()> {
    let places = parts
        .iter()
        .enumerate()
        .flat_map(|(index, part)| (0..part.cells.len()).map(move |cell| (index, cell)));
    let places: Vec<_> =
        places.filter(|place| !recorder.record.trials.contains_key(place)).collect();
    let expected = |&(part, cell): &(usize, usize)| {
        plan::expected(&parts[part], &parts[part].cells[cell], &hosts.site)
    };
    let mut progress = Progress::new(places.iter().map(expected).collect());
    let layouts: Vec<_> = parts.iter().map(crate::report::Layout::of).collect();
    for (part, cell) in places {
        progress.begin(format!("{}: {}", parts[part].title(), layouts[part].label(cell)));
        let trial = measure::cell(hosts, &recorder.record, &parts[part], (part, cell), |share| {
            progress.reach(share)
        })?;
        recorder.append(trial)?;
    }
    Ok(())
}
