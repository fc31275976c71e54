//! `muxbench compare`: two run folders side by side.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::gate::Gate;
use super::terminal::{fresh_folder, print};
use crate::analysis::Grid;
use crate::analysis::comparison::{Agreement, Match, align_baselines};
use crate::record::Record;
use crate::report::compare::Comparison;
use crate::values::Percent;

const PASSED: &str = "nothing is worse by more than the margin and the drift between runs. To \
                      catch smaller changes, measure both servers at once with `run --fail-above`";
const REMEDY: &str = "these runs cannot tell, so measure both servers at once with \
                      `run --fail-above`";

#[derive(Args)]
pub struct Compare {
    /// The first run folder
    #[arg(value_name = "A")]
    first: PathBuf,
    /// The second
    #[arg(value_name = "B")]
    second: PathBuf,
    /// Exit with 1 if B lacks a row, or a ratio to the baseline is worse by more than this, such as
    /// 5%, beyond the drift between runs; and with 3 if the runs cannot tell
    #[arg(long, value_name = "PERCENT")]
    fail_above: Option<Percent>,
    /// Print one JSON object: what differs, each row's changes, their agreement, and the gate's decision
    #[arg(long)]
    json: bool,
    /// Where the table and figures go [default: a new folder under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Compare {
    pub fn act(self) -> Result<u8> {
        let (first, mut second) = (Record::open(&self.first)?, Record::open(&self.second)?);
        align_baselines(&first.manifest, &mut second.manifest);
        crate::process::start_thread_pool();
        let grids = [Grid::all(&first)?, Grid::all(&second)?];
        let (manifests, grids) = ([&first.manifest, &second.manifest], [&*grids[0], &*grids[1]]);
        let matches = Match::all(manifests, grids);
        let has_pairs = matches.iter().any(|it| it.pairs().next().is_some());
        ensure!(has_pairs, "the two runs have no contender and cell in common");
        let gate: Option<Gate> = self.fail_above.map(|Percent(percent)| {
            matches.iter().flat_map(|it| it.decide(percent / 100.0)).collect()
        });

        let folder = self.out.unwrap_or_else(|| fresh_folder("compare-"));
        let comparison = Comparison { manifests, grids, matches: &matches };
        let text = comparison.write(&folder)?;
        if self.json {
            let (differences, rows) = (comparison.differences(), comparison.json_rows());
            print(json!({
                "folder": folder,
                "differences": differences,
                "rows": rows,
                "agreement": Agreement::of(&matches),
                "gate": gate,
            }))?;
        } else {
            print(format_args!("{text}\n\nComparison: {}", folder.join("compare.md").display()))?;
            gate.iter().try_for_each(|it| print(format_args!("\n{}", it.text(PASSED, REMEDY))))?;
        }
        Ok(gate.map_or(0, |gate| gate.exit_status()))
    }
}
