//! The highest rate that keeps p99 under a target.

use itertools::Itertools;

use super::view::{MOST_SENTENCES, View, columns, paragraph, resolution};
use crate::analysis::{Aspect, Flag, Grid, Metric, NoVerdict, Row, Unit};
use crate::report::conditions;
use crate::report::prose::{agreeing, clauses, names, range, spoken};
use crate::report::standing::Standing;
use crate::units;

pub fn view(grid: &Grid, sweeps: &[Vec<usize>]) -> View {
    use Metric::*;
    let target = units::micros(grid.part.p99_target.as_secs_f64() * 1e6);
    let said = |cell: usize| paragraph(grid, cell, about(&grid.cells[cell], &target));
    let is_measured = |&&cell: &&usize| grid.cells[cell].iter().any(Row::is_measured);
    let lead = *sweeps[0].iter().rfind(is_measured).unwrap_or(&sweeps[0][0]);
    let others = sweeps.iter().flat_map(|cells| [cells[0], cells[cells.len() - 1]]).unique();
    let more = others.filter(|&cell| cell != lead).map(|cell| said(cell).join(" "));
    View {
        answer: said(lead),
        more: more.filter(|text| !text.is_empty()).collect(),
        caption: format!("With {}, and p99 under {target}", conditions::of(grid, lead)),
        columns: columns(lead, &[Knee, KneeRatio]),
        terminal: &[Knee, KneeRatio],
        full: &[Knee, KneeRatio, Throughput, Cpu, CpuRatio],
    }
}

fn about(rows: &[Row], target: &str) -> Vec<String> {
    let standing = Standing { rows, aspects: &[Aspect::Throughput] };
    let missing = rows.iter().filter(|row| Metric::Knee.value(row) == Some(0.0)).collect_vec();
    let missing = (!missing.is_empty()).then(|| {
        let verb = agreeing(missing.len(), "has", "have");
        format!("{} {verb} a p99 above {target} at every rate that was tried", names(missing))
    });
    let sustained = |row: &Row| Some(format!("{} sustains {}", row.label(), rate(row)?));
    let baseline = sustained(standing.baseline()).map(|it| format!("{it} with p99 under {target}"));
    let unranked = [NoVerdict::OtherProtocol, NoVerdict::NoRatio].map(|why| standing.unranked(why));
    let unranked = clauses(unranked.concat().into_iter().filter_map(sustained))
        .map(|it| format!("{it} with p99 under {target}, which is no ranking"));
    let all = [
        baseline,
        missing,
        standing.differences(),
        resolution(standing),
        standing.spoilt(),
        standing.likenesses(),
        unranked,
    ];
    all.into_iter().flatten().take(MOST_SENTENCES).collect()
}

/// `190,000 requests a second (180,000 to 200,000)`.
fn rate(row: &Row) -> Option<String> {
    let knee = Metric::Knee.of(row).filter(|knee| knee.value > 0.0)?;
    let say = |rate: f64| spoken(Unit::Count, rate.max(0.0));
    let interval = knee.interval.filter(|&(low, high)| say(low) != say(high));
    let interval = interval.map(|(low, high)| format!(" ({})", range(say(low), say(high))));
    let least = if row.has(Flag::ClientBound) { "at least " } else { "" };
    Some(format!("{least}{} requests a second{}", say(knee.value), interval.unwrap_or_default()))
}
