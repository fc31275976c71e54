//! Reasons to read a row with care, each worked out from the row's own counts.

use muxbench_backends::Topology;
use strum::VariantArray;

use super::row::Row;
use super::series::Series;
use crate::record::Kind;
use crate::words::words;
use crate::workload::{Route, Workload};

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
        DelayedAck,
        CpuUnknown,
    }
}

impl Flag {
    /// What it means, and what to do.
    pub fn advice(self) -> &'static str {
        match self {
            Self::ClientBound => {
                "The generator was the limit, or fell behind its schedule, so this is not the \
                 server's capacity. Let muxbench choose --network and --placement, or give the \
                 generator more cores with --generators or --load-host."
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
                "Other programs or the hypervisor took over 10% of the measured cores, even in \
                 slices that were taken again. Stop them, or choose other cores with taskset."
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
            Self::DelayedAck => {
                "Many replies took about 40 ms, which is TCP's delayed ACK. The server likely \
                 writes a reply in pieces without TCP_NODELAY: set that, or write it at once."
            }
            Self::CpuUnknown => {
                "CPU is left empty: a process that the command did not start was listening, as \
                 with `docker run`, and it could be neither pinned nor timed. Start the server \
                 itself, or run muxbench inside its container."
            }
        }
    }
}

/// Open loop: the rate that was achieved, as a share of the rate that was offered.
pub fn answered_share(series: Series) -> f64 {
    let sum = series.sum();
    // A request or two is in flight at each window's edge.
    let echoes = sum.echoes as f64 + 2.0 * series.slice_count() as f64;
    let stretch = (sum.window_ns + sum.overrun_ns) as f64 / sum.window_ns as f64;
    echoes / stretch / series.totals().offered.max(1) as f64
}

impl Row<'_> {
    pub fn flags(&self) -> Vec<Flag> {
        Flag::VARIANTS.iter().copied().filter(|&flag| self.has(flag)).collect()
    }

    pub fn has(&self, flag: Flag) -> bool {
        let (shape, workload) = (self.shape(), self.cell.workload);
        let workers = workload.traffic().map_or(1, |traffic| traffic.workers);
        self.is_measured()
            && match flag {
                Flag::ClientBound => self.generator_has_no_headroom() || self.generator_lags(),
                Flag::Saturated => {
                    workload.schedule().is_some() && answered_share(self.series) < 0.95
                }
                Flag::Unanswered => self.totals.unanswered > 0,
                Flag::Disturbed => self.is_disturbed(),
                Flag::Inconsistent => {
                    let in_flight = self.totals.latency_ns as f64 / self.sum.window_ns as f64;
                    matches!(workload, Workload::Closed(_))
                        && (in_flight / workload.sweep() as f64 - 1.0).abs() > 0.15
                }
                Flag::Imprecise => {
                    let reached = self.baseline.and_then(|it| self.series.uncertainty(it));
                    reached.zip(self.part.effort.precision).is_some_and(|(it, wanted)| it > wanted)
                }
                Flag::Sharded => shape.server_processes > 1,
                Flag::Oversubscribed => {
                    workers > shape.server_cores.max(1)
                        || workers > 1 && self.cell.route == Route::SharedCores
                }
                Flag::SwitchesMissing => {
                    matches!(workload, Workload::Ring(_))
                        && self.switches_tasks()
                        && self.totals.server.switches() * 10 < self.sum.all_echoes * 9
                }
                Flag::DelayedAck => {
                    let median_us = self.latency.quantile_us(0.5).unwrap_or_default();
                    matches!(self.contender.kind, Kind::External(_))
                        && (39e3..50e3).contains(&median_us)
                        && self.busy_share(self.sum.server_cpu_ns, 1) < 0.5
                }
                Flag::CpuUnknown => shape.serves_elsewhere,
            }
    }

    /// Whether the load kept the server busy, so that its throughput is its capacity.
    pub fn is_at_capacity(&self) -> bool {
        let spreads = self.contender.kind.backend().is_some_and(|backend| {
            backend.thread_per_connection || backend.topology != Topology::Single
        });
        let shares_cores = self.sum.generator_ns > 0;
        let busy_ns = self.sum.server_cpu_ns + i64::from(shares_cores) * self.totals.client_cpu_ns;
        self.busy_share(busy_ns, if spreads { self.shape().server_cores } else { 1 }) >= 0.85
    }

    fn generator_has_no_headroom(&self) -> bool {
        let client = self.busy_share(self.totals.client_cpu_ns, self.shape().generator_cores);
        let server = self.busy_share(self.sum.server_cpu_ns, self.shape().server_cores);
        // In a tie, too, the generator would hide a faster server. On a shared core it hides
        // nothing, as its time is taken out.
        self.sum.generator_ns == 0 && client >= (0.97 * server).max(0.9)
    }

    fn generator_lags(&self) -> bool {
        let lags = |lag_us: Option<f64>, quantile, least_us: f64, share: f64| {
            let both = lag_us.zip(self.latency.quantile_us(quantile));
            both.is_some_and(|(lag, latency)| lag > least_us.max(latency * share))
        };
        lags(self.latency.lag_p50_us, 0.5, 100.0, 0.25)
            || lags(self.latency.lag_p99_us, 0.99, 1000.0, 0.5)
    }

    fn is_disturbed(&self) -> bool {
        let (totals, shape) = (self.totals, self.shape());
        let allowed_ns = 0.1 * totals.elapsed_ns as f64 * shape.watched_cores as f64;
        // What the kernel samples moves in 10 ms steps, and each slice reads it twice.
        let rounding_ns =
            1e7 * (self.series.slice_count() as f64 * shape.watched_cores as f64).sqrt();
        let foreign_ns = totals.foreign_ns as f64;
        totals.foreign_user_ns as f64 > allowed_ns + rounding_ns
            || match shape.accounts_by_core {
                true => foreign_ns > allowed_ns,
                false => !self.cell.is_periodic() && foreign_ns > allowed_ns + rounding_ns,
            }
    }
}
