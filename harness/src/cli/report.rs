//! `muxbench report`: a run folder's report, made again from its record.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::terminal::print;
use crate::analysis::Grid;
use crate::record::Record;
use crate::report;

#[derive(Args)]
pub struct Report {
    /// The run folder
    folder: PathBuf,
}

impl Report {
    pub fn act(self) -> Result<()> {
        let record = Record::open(&self.folder)?;
        print(written(&record, &Grid::all(&record)?, &self.folder)?)
    }
}

/// Writes the report, and returns what a terminal shows of it.
pub fn written(record: &Record, grids: &[Grid], folder: &Path) -> Result<String> {
    let summary = report::write(record, grids, folder)?;
    Ok(format!("{summary}\n\nReport: {}", folder.join("report.html").display()))
}
