//! `muxbench run --dry-run`: the cells, the skips and the expected time.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::print;
use crate::measure::{self, Hosts};
use crate::plan::{self, pacing};
use crate::record::{Part, Record};
use crate::report::{Layout, wrapped};
use crate::units::{counted, rough};

pub fn show(hosts: &mut Hosts, parts: &[Part], earlier: Option<&Record>) -> Result<()> {
    let (mut total, mut cells) = (Duration::ZERO, 0);
    for (part_index, part) in parts.iter().enumerate() {
        let layout = Layout::of(part);
        let labels = part.contenders.iter().map(|contender| &contender.label).join(", ");
        print(wrapped(&format!("{}: {}; for {labels}", part.title(), layout.common()), ""))?;
        for (index, cell) in part.cells.iter().enumerate() {
            if earlier.is_some_and(|record| record.trials.contains_key(&(part_index, index))) {
                continue;
            }
            let expected = plan::expected(part, cell, &hosts.site);
            (total, cells) = (total + expected, cells + 1);
            let admitted = measure::admit(hosts, part, cell)?;
            let shards =
                admitted.iter().flatten().map(|it| it.fit.servers).max().filter(|&it| it > 1);
            let shards = shards.map_or(String::new(), |it| format!(", {it} server processes"));
            let launches = pacing::launches(cell, &part.effort);
            print(format_args!(
                "  {}: {launches} launches{shards}, about {}",
                layout.label(index),
                rough(expected)
            ))?;
            for (contender, admitted) in part.contenders.iter().zip(admitted) {
                if let Err(reason) = admitted {
                    print(wrapped(&format!("{} skipped: {reason}", contender.label), "    "))?;
                }
            }
        }
    }
    let chases = parts.iter().any(|part| part.effort.precision.is_some());
    let more = if chases { ", and up to --max-time more for each" } else { "" };
    print(format_args!("\n{}, about {}{more}.", counted(f64::from(cells), "cell"), rough(total)))
}
