//! Plain sentences, computed from a part's rows. None presumes a ranking.

use itertools::Itertools;

use crate::analysis::Flag;
use crate::analysis::stats::Estimate;
use crate::analysis::{Grid, Row};
use crate::analysis::{Metric, Unit};
use crate::units;
use crate::workload::Workload;

/// Contenders named, with their figures, on each side of a comparison.
const MOST_NAMED: usize = 3;
const MOST_SENTENCES: usize = 12;

/// The first is the headline.
pub fn of(grid: &Grid) -> Vec<String> {
    let (first, key_cells) = (&grid.part.cells[0], grid.key_cells());
    let at_key_cells = |sentence: fn(&[Row]) -> Option<String>| {
        let placed = |&cell: &usize| {
            Some(format!("{}: {}", place(grid, cell), sentence(&grid.cells[cell])?))
        };
        key_cells.iter().rev().filter_map(placed).collect_vec()
    };
    let mut findings = match Workload::at(first) {
        None | Some(Workload::Ring(_)) => at_key_cells(switch_costs),
        Some(Workload::Slow(..)) => at_key_cells(stalls),
        Some(Workload::Open(..)) => [highest_rates(grid), at_key_cells(tails)].concat(),
        Some(_) => [at_key_cells(against_baseline), crossings(grid), growth(grid)].concat(),
    };
    findings.truncate(MOST_SENTENCES);
    findings.extend(at_key_cells(switch_price).into_iter().take(2));
    findings.splice(..0, at_key_cells(wasted_wake_ups).into_iter().take(2));
    findings.splice(..0, unanswered(grid));
    findings
}

fn unanswered(grid: &Grid) -> Option<String> {
    let lossy = grid.rows().filter(|row| row.has(Flag::Unanswered) && !row.has(Flag::Saturated));
    let labels = listed(lossy.map(Row::label).unique());
    (!labels.is_empty()).then(|| format!("{labels} left requests unanswered."))
}

/// A cost that may well be nothing is no finding.
fn cost(estimate: Estimate) -> String {
    match estimate.is_above(0.0) {
        true => Unit::Micros.show_estimate(estimate),
        false => "an unresolved amount".into(),
    }
}

fn place(grid: &Grid, cell: usize) -> String {
    let caveats = [
        (Flag::Oversubscribed, "without a core each, so overhead and not scaling"),
        (Flag::Sharded, "sharded"),
        (Flag::Disturbed, "disturbed"),
    ];
    let mut raised = caveats.into_iter().filter_map(|(flag, words)| {
        let (with, without): (Vec<_>, Vec<_>) =
            grid.cells[cell].iter().filter(|row| row.is_measured()).partition(|row| row.has(flag));
        match (with.is_empty(), without.is_empty()) {
            (true, _) => None,
            (_, true) => Some(words.into()),
            _ => Some(format!("{} {words}", listed(with.into_iter().map(Row::label)))),
        }
    });
    format!("At {}{}", grid.layout.label(cell), within(&raised.join("; ")))
}

/// `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = items.into_iter().map(|item| item.to_string()).collect_vec();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

fn sentence(clauses: Vec<String>) -> Option<String> {
    (!clauses.is_empty()).then(|| clauses.join("; ") + ".")
}

/// Throughput; or CPU per echo, if the generator was the limit for anyone, since then the rows'
/// throughputs cannot be set beside each other.
fn against_baseline(rows: &[Row]) -> Option<String> {
    let baseline = rows.iter().find(|row| row.is_baseline)?;
    let (copies, rivals): (Vec<_>, Vec<_>) = rows
        .iter()
        .filter(|row| !row.is_baseline)
        .partition(|row| row.contender.kind == baseline.contender.kind);
    let by_cpu = rows.iter().any(|row| row.has(Flag::ClientBound));
    // Above 1 is better.
    let advantage = |row: &Row| match by_cpu {
        true => Some(Metric::CpuRatio.of(row)?.map(f64::recip)),
        false => Metric::ThroughputRatio.of(row),
    };
    let mut rivals =
        rivals.into_iter().filter_map(|row| Some((row, advantage(row)?))).collect_vec();
    rivals.sort_by(|a, b| b.1.value.total_cmp(&a.1.value));
    let side = |named: Vec<(&Row, Estimate)>, word: &str| {
        let with_figure = |(row, by): &(&Row, Estimate)| {
            format!("{} is {} {word}", row.label(), Unit::Ratio.show_estimate(*by))
        };
        let mut clauses = named.iter().take(MOST_NAMED).map(with_figure).collect_vec();
        let rest = named.iter().skip(MOST_NAMED).map(|it| it.0.label()).collect_vec();
        if !rest.is_empty() {
            let verb = if rest.len() == 1 { "is" } else { "are" };
            clauses.push(format!("{} {verb} {word} by less", listed(rest)));
        }
        clauses
    };
    let ahead = rivals.iter().copied().filter(|it| it.1.is_above(1.0)).collect();
    let behind = rivals
        .iter()
        .rev()
        .filter(|it| it.1.is_below(1.0))
        .map(|it| (it.0, it.1.map(f64::recip)))
        .collect();
    let [better, worse] = if by_cpu { ["cheaper", "costlier"] } else { ["faster", "slower"] };
    let mut clauses = [side(ahead, better), side(behind, worse)].concat();
    // Throughput shows only part of a difference when the generator is close to its own limit.
    let mut unresolved = Vec::new();
    for (tied, _) in rivals.iter().filter(|it| !it.1.is_above(1.0) && !it.1.is_below(1.0)) {
        let (by, word) = match Metric::CpuRatio.of(tied) {
            Some(cpu) if cpu.is_above(1.0) => (cpu, "costlier"),
            Some(cpu) if cpu.is_below(1.0) => (cpu.map(f64::recip), "cheaper"),
            _ => {
                unresolved.push(tied.label());
                continue;
            }
        };
        let (label, by) = (tied.label(), Unit::Ratio.show_estimate(by));
        clauses.push(format!("{label} is {by} {word} in CPU per echo, with throughput unresolved"));
    }
    if !unresolved.is_empty() {
        clauses.push(format!("the difference is unresolved for {}", listed(unresolved)));
    }
    clauses.extend(rows.iter().filter(|_| by_cpu).filter_map(contrary_throughput));
    let basis = match rows.iter().all(|row| row.has(Flag::ClientBound) || !row.is_measured()) {
        _ if !by_cpu => "",
        true => " and by CPU per echo, as the generator was the limit",
        false => " and by CPU per echo, as the generator limited some",
    };
    let ranking =
        sentence(clauses).map(|clauses| format!("against {}{basis}, {clauses}", baseline.label()));
    let said =
        ranking.into_iter().chain(copies.first().and_then(|copy| noise(copy, baseline))).join(" ");
    (!said.is_empty()).then_some(said)
}

/// A server can look cheap by leaving more of the kernel's work to the generator, or the reverse.
fn contrary_throughput(row: &Row) -> Option<String> {
    let (cpu, throughput) = (Metric::CpuRatio.of(row)?, Metric::ThroughputRatio.of(row)?);
    let is_contrary = cpu.is_below(1.0) && throughput.is_below(0.98)
        || cpu.is_above(1.0) && throughput.is_above(1.02);
    is_contrary.then(|| {
        format!("yet {} has {} the throughput", row.label(), Unit::Ratio.show_estimate(throughput))
    })
}

fn noise(copy: &Row, baseline: &Row) -> Option<String> {
    let ratios = [Metric::ThroughputRatio.of(copy)?, Metric::CpuRatio.of(copy)?];
    let reach = |ratio: &Estimate| ratio.interval.map(|(low, high)| (1.0 / low).max(high) - 1.0);
    let percent = 100.0 * reach(&ratios[0])?.max(reach(&ratios[1])?);
    let [throughput, cpu] = ratios.map(|ratio| Unit::Ratio.show_estimate(ratio));
    Some(format!(
        "{} has {throughput} the throughput and {cpu} the CPU per echo of its own copy, so a \
         difference under {percent:.1}% cannot be resolved with this effort.",
        baseline.label()
    ))
}

fn within(aside: &str) -> String {
    if aside.is_empty() { String::new() } else { format!(" ({aside})") }
}

/// Where a contender's CPU per echo passes the baseline's, or comes down to it from far above.
fn crossings(grid: &Grid) -> Vec<String> {
    let (mut found, baseline) = (Vec::new(), grid.baseline_label());
    for ((sweep, cells), index) in
        grid.sweeps().iter().cartesian_product(0..grid.part.contenders.len())
    {
        let sound = |&&cell: &&usize| !grid.cells[cell][index].has(Flag::Oversubscribed);
        let ratio = |&cell: &usize| Some((cell, Metric::CpuRatio.of(&grid.cells[cell][index])?));
        let ratios = cells.iter().filter(sound).filter_map(ratio).collect_vec();
        let (label, sweep) = (&grid.part.contenders[index].label, within(sweep));
        let at = |cell| grid.layout.place_phrase(cell);
        // A margin keeps two near-equal curves from "crossing" at every step.
        let resolved = ratios.iter().filter(|it| it.1.is_above(1.02) || it.1.is_below(0.98));
        let crossing =
            resolved.tuple_windows().find(|(a, b)| a.1.is_above(1.0) != b.1.is_above(1.0));
        if let Some((before, after)) = crossing {
            let way = if after.1.is_above(1.0) { "rises above" } else { "falls below" };
            let (from, to) = (at(before.0), at(after.0));
            found.push(format!("The CPU per echo of {label} {way} that of {baseline} between {from} and {to}{sweep}."));
        } else if let Some(far) = ratios.first().filter(|first| first.1.is_above(2.0))
            && let Some(near) = ratios.iter().find(|it| it.1.value < 1.25)
        {
            let [from, to] = [far, near]
                .map(|it| format!("{} at {}", Unit::Ratio.show_estimate(it.1), at(it.0)));
            found.push(format!(
                "In CPU per echo, {label} closes on {baseline}: from {from} to {to}{sweep}."
            ));
        }
    }
    found
}

/// Between cells nothing is paired, so only a large change is worth a sentence.
fn growth(grid: &Grid) -> Vec<String> {
    let of_sweep = |(sweep, cells): &(String, Vec<usize>)| {
        let (first, last) = (*cells.first()?, *cells.last()?);
        let factor = |(before, after): (&Row, &Row)| {
            Some((after.label().to_owned(), Metric::Cpu.value(after)? / Metric::Cpu.value(before)?))
        };
        let factors = grid.cells[first].iter().zip(&grid.cells[last]).filter_map(factor);
        let factors = factors.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
        let (most, least) = (factors.first()?, factors.last()?);
        let [from, to] = [first, last].map(|cell| grid.layout.place_phrase(cell));
        let [most_by, least_by] = [most.1, least.1].map(|factor| Unit::Ratio.show(factor));
        (most.1 >= 3.0 * least.1).then(|| {
            format!(
                "From {from} to {to}{}, CPU per echo changes by between {least_by} ({}) and {most_by} ({}).",
                within(sweep), least.0, most.0
            )
        })
    };
    grid.sweeps().iter().filter_map(of_sweep).collect()
}

fn switch_price(rows: &[Row]) -> Option<String> {
    let (row, price) = rows.iter().find_map(|row| Some((row, Metric::SwitchPrice.of(row)?)))?;
    Some(format!(
        "each switch that {} makes beyond the baseline's costs {} of CPU, scheduler and cache \
         effects included; it makes {} per echo.",
        row.label(),
        cost(price),
        Metric::Switches.show(row)
    ))
}

fn wasted_wake_ups(rows: &[Row]) -> Option<String> {
    rows.first()?.cell.traffic().filter(|traffic| traffic.churn && traffic.workers > 1)?;
    let counts = |row: &Row| {
        Metric::EmptyAccepts.of(row)?;
        let [sleeps, empty] = [Metric::Voluntary, Metric::EmptyAccepts].map(|it| it.show(row));
        Some(format!(
            "{} wakes {sleeps} times per connection and accepts in vain {empty} times",
            row.label()
        ))
    };
    sentence(rows.iter().filter_map(counts).collect())
}

fn switch_costs(rows: &[Row]) -> Option<String> {
    let real = rows.iter().filter(|row| row.switches_tasks() && !row.has(Flag::SwitchesMissing));
    let costs = real.filter_map(|row| Some((row.label(), Metric::SwitchCost.of(row)?)));
    let costs = costs.sorted_by(|a, b| a.1.value.total_cmp(&b.1.value));
    let costs = costs.map(|(label, each)| format!("{} with {label}", cost(each))).collect_vec();
    let switch = match costs.as_slice() {
        [] => None,
        [only] => Some(format!("a switch costs {only}")),
        [least, .., most] => Some(format!("a switch costs from {least} to {most}")),
    };
    let looped =
        rows.iter().filter(|row| !row.switches_tasks()).find_map(|row| Metric::SwitchCost.of(row));
    let looped =
        looped.map(|each| format!("a hand-off inside one event loop costs {}", cost(each)));
    sentence(switch.into_iter().chain(looped).collect())
}

fn stalls(rows: &[Row]) -> Option<String> {
    let clause = |row: &Row| {
        let [worst, own] =
            [Metric::Max, Metric::SlowMean].map(|it| it.value(row).map(units::micros));
        let p99 = Metric::P99.value(row).map(|it| format!("p99 {} and ", units::micros(it)));
        Some(format!(
            "{} has {}worst {}, the slow request taking {}",
            row.label(),
            p99.unwrap_or_default(),
            worst?,
            own?
        ))
    };
    Some(format!("for the fast clients, {}", sentence(rows.iter().filter_map(clause).collect())?))
}

/// Percentiles have no intervals, so this gives their span and no ranking.
fn tails(rows: &[Row]) -> Option<String> {
    let span = |metric: Metric| {
        let keeping_up =
            rows.iter().filter(|row| !row.has(Flag::Saturated) && !row.has(Flag::ClientBound));
        let values = keeping_up.filter_map(|row| Some((row.label(), metric.value(row)?)));
        let (least, most) = values.minmax_by(|a, b| a.1.total_cmp(&b.1)).into_option()?;
        let [least, most] =
            [least, most].map(|(label, value)| format!("{} ({label})", units::micros(value)));
        let span = if least == most { least } else { format!("from {least} to {most}") };
        Some(format!("{} is {span}", metric.title()))
    };
    sentence([Metric::P50, Metric::P99].into_iter().filter_map(span).collect())
}

fn highest_rates(grid: &Grid) -> Vec<String> {
    let target_us = grid.part.p99_target.as_secs_f64() * 1e6;
    let meets = |row: &Row| {
        let kept_up = !row.has(Flag::Saturated) && !row.has(Flag::Unanswered);
        kept_up && Metric::P99.value(row).is_some_and(|p99| p99 <= target_us)
    };
    let of_sweep = |(sweep, cells): &(String, Vec<usize>)| {
        let rate = |cell: usize| grid.part.cells[cell].rate.unwrap_or(0.0) as u64;
        cells.iter().map(|&cell| rate(cell)).all_unique().then_some(cells.get(1)?)?;
        let highest = |index: usize| {
            let row = |cell: usize| &grid.cells[cell][index];
            cells.iter().find(|&&cell| Metric::P99.of(row(cell)).is_some())?;
            let best = cells.iter().rposition(|&cell| meets(row(cell)));
            // Beyond the last rate, or where the generator gave out first, the truth may be higher.
            let next = best.map(|best| cells.get(best + 1));
            let open_ended =
                next.is_some_and(|next| next.is_none_or(|&next| row(next).has(Flag::ClientBound)));
            Some((
                (best.map(|best| rate(cells[best])), open_ended),
                &grid.part.contenders[index].label,
            ))
        };
        let groups = (0..grid.part.contenders.len()).filter_map(highest).into_group_map();
        let clauses = groups.into_iter().sorted().rev().map(|((rate, open_ended), labels)| {
            let rate = rate.map_or("not shown".into(), |it| units::exact_count(it as f64) + "/s");
            format!("{}{rate} for {}", if open_ended { "at least " } else { "" }, listed(labels))
        });
        let (target, sweep) = (units::micros(target_us), within(sweep));
        let is_erratic = (0..grid.part.contenders.len()).any(|index| {
            let known = cells.iter().map(|&cell| &grid.cells[cell][index]);
            let met = known.filter(|row| Metric::P99.of(row).is_some()).map(meets);
            met.tuple_windows().any(|(lower, higher)| higher && !lower)
        });
        let caveat = match is_erratic {
            true => {
                " Some missed it at a lower rate too, so noise decides the tail: this is no ranking."
            }
            false => "",
        };
        Some(format!(
            "The highest rate with p99 under {target}{sweep} is {}{caveat}",
            sentence(clauses.collect())?
        ))
    };
    grid.sweeps().iter().filter_map(of_sweep).collect()
}
