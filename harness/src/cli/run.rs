//! `muxbench run`: plan, measure, record and report.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::json;

use super::dry_run::{self, launches_left};
use super::gate::Gate;
use super::progress::Progress;
use super::report::written;
use super::terminal::{FAILED, fresh_folder, print, tell, usage};
use crate::analysis::{Grid, Layout, State};
use crate::measure::{self, Activity, Agents, HostFlags};
use crate::plan::{self, Part, settings::Settings};
use crate::record::{Build, FORMAT, Host, Manifest, Record, Recorder};
use crate::report::{facts, summary};
use crate::{host, output, process, units};

const PASSED: &str = "no contender is worse than the baseline by more than the margin";
const REMEDY: &str = "raise --max-time or the margin, or quieten the host";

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
    /// Print one JSON object: the rows of summary.csv, and the gate's decision
    #[arg(long, conflicts_with = "dry_run")]
    json: bool,
    /// Fixes the order of slices, the active connections and the bytes sent [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    host_flags: HostFlags,
}

impl Run {
    pub fn act(self) -> Result<u8> {
        let drafts = usage(plan::drafts(&self.experiments, &self.settings))?;
        usage(self.host_flags.check())?;
        let folder = self.out.clone().unwrap_or_else(|| fresh_folder(""));
        let earlier = usage(self.earlier_run(&folder))?;
        output::check(&folder, &output::REPORT)?;
        let seed = self
            .seed
            .or(earlier.as_ref().map(|it| it.manifest.seed))
            .unwrap_or(fastrand::u32(..1_000_000));

        measure::catch_interrupts()?;
        let mut agents = Agents::reach(&self.host_flags)?;
        let flags =
            [self.host_flags.anonymous_flags(), vec!["--seed".into(), seed.to_string()]].concat();
        let mut parts = usage(plan::resolve(&drafts, &agents.hosts, &flags))?;
        if let Some(earlier) = &earlier {
            parts = usage(self.parts_to_resume(&earlier.manifest, parts, &agents.hosts.all))?;
        }
        if self.dry_run {
            return dry_run::show(&mut agents, &parts, earlier.as_ref()).map(|()| 0);
        }
        let mut recorder = match earlier {
            Some(_) => Recorder::resume(&folder)?,
            None => {
                let manifest = Manifest {
                    format: FORMAT,
                    build: Build::current(),
                    started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                    seed,
                    hosts: agents.hosts.all.clone(),
                    parts: parts.iter().map(|part| part.stored.clone()).collect(),
                };
                Recorder::create(&folder, manifest)?
            }
        };
        let finished = measure_all(&mut agents, &parts, &mut recorder);
        drop(agents);
        let reported = self.report(&recorder.record, &folder);
        if finished.is_err() {
            tell(format_args!(
                "The finished launches are kept. To go on, add: --out {} --resume",
                folder.display()
            ));
        }
        finished.and(reported)
    }

    /// Returns the exit status.
    fn report(&self, record: &Record, folder: &Path) -> Result<u8> {
        process::start_thread_pool();
        let grids = Grid::all(record)?;
        let (text, gate) = (written(record, &grids, None, folder)?, Gate::of(&grids));
        match (self.json, &gate) {
            (true, _) => {
                print(json!({ "folder": folder, "rows": summary::json(&grids), "gate": gate }))
            }
            (false, Some(gate)) => print(format_args!("{text}\n\n{}", gate.text(PASSED, REMEDY))),
            (false, None) => print(text),
        }?;
        let has_failure =
            grids.iter().flat_map(Grid::rows).any(|row| matches!(row.state, State::Failed(_)));
        Ok(if has_failure { FAILED } else { gate.map_or(0, |gate| gate.exit_status()) })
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
            return earlier.parts.iter().map(Part::restored).collect::<Option<_>>().context(
                "that run starts external servers, and no command is ever taken from a run folder; \
                 give its experiments and flags again, with --resume",
            );
        }
        ensure!(
            asked.iter().map(|part| &part.stored).eq(&earlier.parts),
            "that run has another plan; give the same experiments and flags as before, or none"
        );
        Ok(asked)
    }
}

fn measure_all(agents: &mut Agents, parts: &[Part], recorder: &mut Recorder) -> Result<()> {
    let expected = |part: &Part| {
        (0..part.cells.len()).map(|it| part.expected_launch(it, &agents.hosts)).collect()
    };
    let expected: Vec<Vec<_>> = parts.iter().map(expected).collect();
    let left = parts.iter().enumerate().zip(&expected).flat_map(|(part, expected)| {
        let record = &recorder.record;
        expected
            .iter()
            .enumerate()
            .map(move |(cell, each)| *each * launches_left(Some(record), part, cell))
    });
    let mut progress = Progress::new(left.sum());
    // The harness keeps off the servers' cores while it measures, and drawing then gets them back.
    let allowed = host::allowed_cpus()?;
    let own_core = host::last_core(&allowed);
    process::pin(own_core.as_slice())?;
    let layouts: Vec<_> = parts.iter().map(|part| Layout::of(&part.stored)).collect();
    let measured = measure::run(agents, recorder, parts, |part, activity| match activity {
        Activity::Launching { cell, pass } => {
            let (title, label) = (parts[part].stored.title(), layouts[part].label(cell));
            progress.begin(format!("{title}: {label}, launch {}", pass + 1), expected[part][cell]);
        }
        Activity::Connecting { contender, open, of } => {
            let label = &parts[part].contenders[contender].label;
            let [open, of] = [open, of].map(|count| units::count(count as f64));
            progress.detail(&format!("{label} has {open} of {of} open"));
        }
    });
    measured.and(process::pin(&allowed))
}
