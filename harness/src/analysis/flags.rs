//! Reasons to read a row with care.

use crate::record::{Cell, Histogram, Measured, Placement, Slice, Traffic, words};

words! {
    pub enum Flag {
        ClientBound,
        Saturated,
        Unanswered,
        Disturbed,
        Inconsistent,
        Imprecise,
        Sharded,
        Oversubscribed,
        SwitchesMissing,
    }
}

impl Flag {
    /// What it means, and what to do.
    pub fn advice(self) -> &'static str {
        match self {
            Self::ClientBound => {
                "The generator was the limit, or fell behind its schedule. Judge by CPU per echo; \
                 or give it more cores with --generators or --load-host."
            }
            Self::Saturated => {
                "The offered rate was not met, so latency grows with the length of the slice. \
                 Lower --rate."
            }
            Self::Unanswered => {
                "Some requests had no reply in time. They count at their age then, and the \
                 contender left the cell. Check the server, or raise --timeout."
            }
            Self::Disturbed => {
                "Other programs or the hypervisor took over 10% of the measured cores. Stop them, \
                 or choose other cores with taskset, and run again."
            }
            Self::Inconsistent => {
                "Throughput times mean latency is not the number in flight (Little's law): some \
                 connections waited far longer than others. Read the tail, and lengthen --slice."
            }
            Self::Imprecise => "--max-time ran out before --precision was reached. Raise it.",
            Self::Sharded => {
                "Several server processes shared the connections, so select and poll scan only \
                 a part. For one process, raise the hard descriptor limit, and for threads \
                 vm.max_map_count too."
            }
            Self::Oversubscribed => {
                "Workers had no core each to themselves, so this shows overhead and not scaling. \
                 Use a host with more cores, or --load-host."
            }
            Self::SwitchesMissing => {
                "The kernel counted fewer switches than hand-offs: the token often came before \
                 the task slept. Use --placement shared for the price of a switch."
            }
        }
    }
}

/// Open loop: the replies in the windows, as a share of the requests scheduled in them.
pub fn answered_share(measured: &Measured) -> f64 {
    // A request or two is in flight at each window's edge.
    let echoes: i64 = measured.slices().map(|slice| slice.echoes + 2).sum();
    echoes as f64 / measured.totals().offered.max(1) as f64
}

/// The flags of an echo row, from its own counts.
pub fn of_echoes(
    cell: &Cell,
    traffic: &Traffic,
    measured: &Measured,
    echo: &Histogram,
    lag: &Histogram,
) -> Vec<Flag> {
    let (totals, shape) = (measured.totals(), measured.shape);
    let sum: Slice = measured.slices().copied().sum();
    let busy =
        |cpu_ns: i64, cores: u64| cpu_ns as f64 / (totals.elapsed_ns as f64 * cores.max(1) as f64);
    let client = busy(totals.client_cpu_ns, shape.generator_cores);
    let server = busy(totals.server.cpu_ns, shape.server_cores);
    // In a tie, too, the generator would hide a faster server.
    let has_no_headroom = client >= (0.97 * server).max(0.9);
    let lags = |quantile, least_us: f64, share: f64| {
        let both = lag.quantile_us(quantile).zip(echo.quantile_us(quantile));
        both.is_some_and(|(lag, latency)| lag > least_us.max(latency * share))
    };
    let in_flight = totals.latency_ns as f64 / sum.window_ns as f64;
    let imbalance = (in_flight / (traffic.active * traffic.depth) as f64 - 1.0).abs();
    // The host's counters move in 10 ms steps, and each slice reads them twice.
    let rounding_ns = 1e7 * (measured.slices().count() as f64 * shape.watched_cores as f64).sqrt();
    let watched_ns = totals.elapsed_ns as f64 * shape.watched_cores as f64;
    // Of the sums: the larger in each slice would add up the rounding errors.
    let foreign_ns =
        totals.foreign_user_ns.max(if cell.is_periodic() { 0 } else { totals.foreign_ns });
    let shares_cores = cell.placement == Placement::Shared;
    let checks = [
        (Flag::ClientBound, has_no_headroom || lags(0.5, 100.0, 0.25) || lags(0.99, 1000.0, 0.5)),
        (Flag::Saturated, traffic.rate_per_s.is_some() && answered_share(measured) < 0.95),
        (Flag::Unanswered, totals.unanswered > 0),
        (Flag::Disturbed, foreign_ns as f64 > 0.1 * watched_ns + rounding_ns),
        (Flag::Inconsistent, traffic.rate_per_s.is_none() && imbalance > 0.15),
        (Flag::Sharded, shape.server_processes > 1),
        (
            Flag::Oversubscribed,
            traffic.workers > shape.server_cores.max(1) || traffic.workers > 1 && shares_cores,
        ),
    ];
    checks.into_iter().filter_map(|(flag, raised)| raised.then_some(flag)).collect()
}
