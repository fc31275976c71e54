//! `muxbench report`: a run folder's report, made again from its record.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::terminal::{fresh_folder, print, usage};
use crate::analysis::Grid;
use crate::record::Record;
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
    /// Where the report goes [default: the run folder; with --baseline or --only, a new one under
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
            None if selection.is_everything() => self.folder,
            None => fresh_folder("report-"),
        };
        let record = if selection.is_everything() { record } else { usage(selection.of(&record))? };
        crate::process::start_thread_pool();
        print(written(&record, &Grid::all(&record)?, &out)?)
    }
}

/// A run folder's report must be of its own record.
fn no_other_run(out: &Path, own: &Path) -> Result<()> {
    let is_free = !Record::exists(out) || out.canonicalize()? == own.canonicalize()?;
    ensure!(is_free, "{} holds another run; choose another --out", out.display());
    Ok(())
}

/// Writes the report, and returns what a terminal shows of it.
pub fn written(record: &Record, grids: &[Grid], folder: &Path) -> Result<String> {
    let summary = report::write(record, grids, folder)?;
    Ok(format!("{summary}\n\nReport: {}", folder.join("report.html").display()))
}
