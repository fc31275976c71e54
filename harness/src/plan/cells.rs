//! Crosses a part's axes into cells.

use anyhow::{Result, bail, ensure};
use itertools::{Itertools, iproduct};
use muxbench_backends::Work;

use super::Site;
use super::settings::{Settings, many, one};
use super::values::{Active, Percent, Workers};
use crate::record::{Arrivals, Cell, Placement, Ring, Slow, Traffic, Transport, Workload};

pub const MOST_CELLS: usize = 10_000;

pub fn expand(settings: &Settings, rings: bool, site: &Site) -> Result<Vec<Cell>> {
    let placement = many(&settings.placement, Placement::Split, |word| word.0);
    let workloads = if rings { ring_workloads(settings) } else { echo_workloads(settings, site) }?;
    let placements = placement.into_iter().map(|wanted| site.placement(wanted, rings));
    let cells = iproduct!(placements, workloads);
    let cells = limited(cells.map(|(placement, workload)| Cell { placement, workload }))?;
    Ok(cells.into_iter().unique_by(|cell| format!("{cell:?}")).collect())
}

/// Stops at once, however large the product of the axes is.
fn limited<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let items = items.take(MOST_CELLS + 1).collect_vec();
    ensure!(items.len() <= MOST_CELLS, "its axes cross into more than {MOST_CELLS} cells");
    Ok(items)
}

fn ring_workloads(settings: &Settings) -> Result<Vec<Workload>> {
    let sizes = many(&settings.working_set, 0, |size| size.0);
    let rings = iproduct!(sizes, many(&settings.tasks, 2, |tasks| tasks.0));
    limited(
        rings.map(|(working_set_bytes, tasks)| Workload::Ring(Ring { tasks, working_set_bytes })),
    )
}

fn echo_workloads(settings: &Settings, site: &Site) -> Result<Vec<Workload>> {
    let rates = many(&settings.rate, None, |rate| Some(rate.0 as f64));
    let depths = many(&settings.depth, 1, |depth| depth.0);
    let churn = one(&settings.churn).unwrap_or(false);
    check_churn(churn, depths.iter().copied().max().unwrap_or(1))?;
    for (needs, has, message) in [
        (settings.arrivals.is_some(), settings.rate.is_some(), "arrivals need a rate"),
        (settings.slow_cost.is_some(), settings.rate.is_some(), "slow requests need a rate"),
        (settings.slow_work.is_some(), settings.slow_cost.is_some(), "slow work needs a slow cost"),
        (
            settings.slow_clients.is_some(),
            settings.slow_cost.is_some(),
            "slow clients need a slow cost",
        ),
    ] {
        ensure!(has || !needs, "{message}");
    }
    let slows = iproduct!(
        many(&settings.slow_work, Work::Cpu, |word| word.0),
        many(&settings.slow_clients, 1, |clients| clients.0),
        many(&settings.slow_cost, None, |cost| Some(cost.0))
    );
    let slows = slows.map(|(work, clients, cost)| cost.map(|cost| Slow { cost, work, clients }));
    let workers = many(&settings.workers, vec![1], |workers| match workers {
        Workers::Exactly(count) => vec![count.0],
        Workers::Auto => site.automatic_workers(),
    });
    let axes = iproduct!(
        many(&settings.transport, Transport::Tcp, |word| word.0),
        workers.concat(),
        many(&settings.arrivals, Arrivals::Even, |word| word.0),
        limited(slows)?,
        depths,
        many(&settings.size, 64, |size| size.0),
        populations(settings)?,
        rates
    );
    limited(axes.map(
        |(transport, workers, arrivals, slow, depth, size_bytes, population, rate)| {
            let (connections, active, active_percent) = population;
            Workload::Echo(Traffic {
                connections,
                active,
                active_percent,
                size_bytes,
                depth,
                rate_per_s: rate,
                arrivals,
                churn,
                transport,
                workers,
                generators: one(&settings.generators).map_or(workers, |count| count.0),
                slow,
            })
        },
    ))
}

pub fn check_churn(churn: bool, depth: u64) -> Result<()> {
    ensure!(!churn || depth == 1, "churn sends one message on each connection, so depth must be 1");
    Ok(())
}

/// The active count, and its percentage if it was given as one.
pub fn count_active(active: Active, connections: u64) -> Result<(u64, Option<f64>)> {
    match active {
        Active::Share(Percent(percent)) => {
            Ok((((connections as f64 * percent / 100.0).round() as u64).max(1), Some(percent)))
        }
        Active::Exactly(count) if count.0 <= connections => Ok((count.0, None)),
        Active::Exactly(count) => bail!("{} active is more than the {connections} open", count.0),
    }
}

/// Pairs with more active than open are left out, unless a listed value would then go unused.
fn populations(settings: &Settings) -> Result<Vec<(u64, u64, Option<f64>)>> {
    let connections = many(&settings.connections, 100, |count| count.0);
    let actives = many(&settings.active, Active::Share(Percent(100.0)), |active| *active);
    let most = connections.iter().copied().max().unwrap_or(1);
    actives.iter().try_for_each(|&active| count_active(active, most).map(drop))?;
    for &open in &connections {
        if actives.iter().all(|&active| count_active(active, open).is_err()) {
            count_active(actives[0], open)?;
        }
    }
    limited(iproduct!(connections, actives).filter_map(|(open, active)| {
        count_active(active, open).ok().map(|(active, percent)| (open, active, percent))
    }))
}
