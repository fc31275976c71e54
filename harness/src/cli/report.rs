//! `muxbench report`: a run folder's report, made again from its record.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::terminal::{fresh_folder, print, usage};
use crate::analysis::Grid;
use crate::analysis::comparison::{Match, align_baselines, confirm};
use crate::record::Record;
use crate::report::compare::Comparison;
use crate::report::{self, Selection};

#[derive(Args)]
pub struct Report {
    /// The run folder
    folder: PathBuf,
    /// The contender that ratios are to, in the experiments that have it
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// Show only these contenders, and --baseline
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<String>,
    /// Keep only the verdicts that this other run gives too
    #[arg(long, value_name = "DIR")]
    confirm: Option<PathBuf>,
    /// Where the report goes [default: the run folder; with any of the flags above, a new one under
    /// results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Report {
    pub fn act(self) -> Result<()> {
        let record = Record::open(&self.folder)?;
        let only = self.only.iter().map(|name| name.trim().to_owned()).collect();
        let selection = Selection { baseline: self.baseline, only };
        let out = match self.out {
            Some(out) => usage(no_other_run(&out, &self.folder).map(|()| out))?,
            None if selection.is_everything() && self.confirm.is_none() => self.folder,
            None => fresh_folder("report-"),
        };
        let record = if selection.is_everything() { record } else { usage(selection.of(&record))? };
        crate::process::start_thread_pool();
        let mut grids = Grid::all(&record)?;
        let preface = self.confirm.map(|second| confirmed(&record, &mut grids, &second));
        print(written(&record, &grids, preface.transpose()?, &out)?)
    }
}

/// Takes from `grids` the verdicts that the run in `folder` does not give, and says so.
fn confirmed(first: &Record, grids: &mut [Grid], folder: &Path) -> Result<String> {
    let mut second = Record::open(folder)?;
    let shown = folder.display();
    let [a, b] = [&first.manifest, &second.manifest].map(|it| (&it.started, it.seed));
    ensure!(a != b, "{shown} holds the same run; --confirm needs another");
    align_baselines(&first.manifest, &mut second.manifest);
    let (manifests, others) = ([&first.manifest, &second.manifest], Grid::all(&second)?);
    let agreement = confirm(manifests, grids, &others);
    ensure!(
        agreement.intervals > 0,
        "{shown} has no ratio with an interval in common with this run"
    );
    let grids = [&*grids, &others];
    let comparison = Comparison { manifests, grids, matches: &Match::all(manifests, grids) };
    Ok(comparison.preface(&agreement, &second))
}

/// A run folder's report must be of its own record.
fn no_other_run(out: &Path, own: &Path) -> Result<()> {
    let is_free = !Record::exists(out) || out.canonicalize()? == own.canonicalize()?;
    ensure!(is_free, "{} holds another run; choose another --out", out.display());
    Ok(())
}

/// Writes the report, and returns what a terminal shows of it.
pub fn written(
    record: &Record,
    grids: &[Grid],
    preface: Option<String>,
    folder: &Path,
) -> Result<String> {
    let summary = report::write(record, grids, preface, folder)?;
    Ok(format!("{summary}\n\nReport: {}", folder.join("report.html").display()))
}
