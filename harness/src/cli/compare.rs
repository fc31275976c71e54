//! `muxbench compare`: two run folders side by side.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::terminal::{FAILED, fresh_folder, print};
use crate::record::Record;
use crate::report::{compare, wrapped};
use crate::values::Percent;

#[derive(Args)]
pub struct Compare {
    /// The first run folder
    #[arg(value_name = "A")]
    first: PathBuf,
    /// The second
    #[arg(value_name = "B")]
    second: PathBuf,
    /// Exit with 1 if a ratio to the baseline is surely worse in B by more than this, such as 5%
    #[arg(long, value_name = "PERCENT")]
    fail_above: Option<Percent>,
    /// Where the table and figures go [default: a new folder under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Compare {
    pub fn act(self) -> Result<u8> {
        let (first, second) = (Record::open(&self.first)?, Record::open(&self.second)?);
        let folder = self.out.unwrap_or_else(|| fresh_folder("compare-"));
        let threshold = self.fail_above.map(|percent| percent.0 / 100.0);
        let comparison = compare::write(&first, &second, threshold, &folder)?;
        print(format_args!("{}\n", comparison.terminal))?;
        for regression in &comparison.regressions {
            print(wrapped(regression, "Worse: "))?;
        }
        print(format_args!("Comparison: {}", folder.join("compare.md").display()))?;
        Ok(if comparison.regressions.is_empty() { 0 } else { FAILED })
    }
}
