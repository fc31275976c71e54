//! `muxbench run --dry-run`: the cells, their routes, the skips and the expected time.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::terminal::print;
use crate::analysis::Layout;
use crate::measure::{self, Agents};
use crate::plan::Part;
use crate::record::{Outcome, Record};
use crate::report::{route_notes, wrapped};
use crate::units::{counted, rough};

/// The planned launches that a cell still lacks.
pub fn launches_left(earlier: Option<&Record>, (index, part): (usize, &Part), cell: usize) -> u32 {
    let done = earlier.map_or(Some(0), |record| measure::launches_done(record, index, cell));
    done.map_or(0, |done| part.stored.launches[cell].saturating_sub(done) as u32)
}

pub fn show(agents: &mut Agents, parts: &[Part], earlier: Option<&Record>) -> Result<()> {
    let (mut total, mut cells) = (Duration::ZERO, 0);
    for (index, part) in parts.iter().enumerate() {
        let layout = Layout::of(&part.stored);
        let labels = part.contenders.iter().map(|contender| &contender.label).join(", ");
        print(wrapped(&format!("{}: {}; for {labels}", part.stored.title(), layout.common()), ""))?;
        for cell in 0..part.cells.len() {
            let launches = launches_left(earlier, (index, part), cell);
            if launches == 0 {
                continue;
            }
            let expected = part.expected_launch(cell, &agents.hosts) * launches;
            (total, cells) = (total + expected, cells + 1);
            let admitted = measure::admit(agents, part, cell)?;
            let shards =
                admitted.iter().flatten().map(|it| it.fit.servers).max().filter(|&it| it > 1);
            let shards = shards.map_or(String::new(), |it| format!(", {it} server processes"));
            let (label, expected) = (layout.label(cell), rough(expected));
            print(format_args!("  {label}: {launches} launches{shards}, about {expected}"))?;
            for (contender, admitted) in part.contenders.iter().zip(admitted) {
                let (fate, reason) = match admitted {
                    Err(Outcome::Skipped(reason)) => ("skipped", reason),
                    Err(Outcome::Failed(reason)) => ("will fail", reason),
                    _ => continue,
                };
                print(wrapped(&format!("{} {fate}: {reason}", contender.label), "    "))?;
            }
        }
    }
    for note in route_notes(parts.iter().map(|part| &part.stored)) {
        print(format_args!("\n{}", wrapped(&note, "")))?;
    }
    let chases = parts.iter().any(|it| it.stored.effort.is_open_ended());
    let more = if chases { ", and up to --max-time for each" } else { "" };
    print(format_args!("\n{}, about {}{more}.", counted(f64::from(cells), "cell"), rough(total)))
}
