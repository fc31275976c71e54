//! What each kind of figure measures, in a reader's words.

use crate::analysis::stats::Estimate;
use crate::analysis::{Aspect, Grid, Metric, Row};
use crate::record::Figure;
use crate::units;

pub struct Subject {
    pub metric: Metric,
    /// Of the value axis, and of the figure if no result can be stated.
    pub title: String,
    /// The verdict that speaks of it, if one does.
    pub aspect: Option<Aspect>,
    /// The metrics that add up to it, and their names, if it is drawn stacked.
    pub layers: &'static [(Metric, &'static str)],
}

const CALLS: &[(Metric, &str)] = &[
    (Metric::WaitCalls, "wait"),
    (Metric::RecvCalls, "recv"),
    (Metric::SendCalls, "send"),
    (Metric::ControlCalls, "epoll_ctl"),
    (Metric::OpenCloseCalls, "accept and close"),
];
const MEMORY: &[(Metric, &str)] =
    &[(Metric::KernelMemory, "in the kernel"), (Metric::UserMemory, "in the server")];

impl Subject {
    pub fn of(figure: Figure, grid: &Grid) -> Self {
        use Metric::*;
        let baseline = grid.baseline_label();
        let target = units::micros(grid.part.p99_target.as_secs_f64() * 1e6);
        let (metric, title): (_, &str) = match figure {
            Figure::Throughput => (Throughput, "Echoes per second"),
            Figure::ThroughputRatio => {
                (ThroughputRatio, &format!("Throughput relative to {baseline}"))
            }
            Figure::Bandwidth => (Bandwidth, "Bytes echoed per second"),
            Figure::Cpu => (Cpu, "Server CPU per echo"),
            Figure::CpuRatio => (CpuRatio, &format!("CPU per echo relative to {baseline}")),
            Figure::Switches => (Switches, "Context switches per echo"),
            Figure::SwitchPrice => (SwitchPrice, "Extra CPU per extra context switch"),
            Figure::Syscalls => (Syscalls, "System calls per echo"),
            Figure::Memory => (UserMemory, "Memory per idle connection"),
            Figure::P50 => (P50, "Median latency"),
            Figure::P99 => (P99, "99th-percentile latency"),
            Figure::Percentiles => (P99, "Latency by percentile"),
            Figure::Timeline => (P99, "Worst latency of the other requests"),
            Figure::SlowTime => (SlowMean, "Slow requests' reply time"),
            Figure::EmptyAccepts => (EmptyAccepts, "Failed accepts per connection"),
            Figure::HandOff => (HandOff, "Time per hand-off, calls included"),
            Figure::SwitchCost => (SwitchCost, "Time to switch to the next task"),
            Figure::Knee => {
                (Knee, &format!("Most requests per second with 99% answered within {target}"))
            }
        };
        let aspect = match metric {
            Throughput | ThroughputRatio | Bandwidth | Knee => Some(Aspect::Throughput),
            Cpu | CpuRatio => Some(Aspect::Cpu),
            P99 => Some(Aspect::P99),
            _ => None,
        };
        let layers = match figure {
            Figure::Syscalls => CALLS,
            Figure::Memory => MEMORY,
            _ => &[],
        };
        Self { metric, title: title.into(), aspect, layers }
    }

    /// Memory is read before the load starts.
    pub fn is_under_load(&self) -> bool {
        self.metric != Metric::UserMemory
    }

    /// Whether the row belongs in the figure, even if its value is unknown.
    pub fn applies_to(&self, row: &Row) -> bool {
        self.metric != Metric::SwitchPrice || row.contender.kind.is_threaded()
    }

    /// Each layer's amount. A measured difference below zero counts as none.
    pub fn amounts(&self, row: &Row) -> Option<Vec<f64>> {
        self.layers.iter().map(|(layer, _)| Some(layer.value(row)?.max(0.0))).collect()
    }

    /// What is drawn for the row.
    pub fn estimate(&self, row: &Row) -> Option<Estimate> {
        match self.layers {
            [] => self.metric.of(row),
            _ => Some(Estimate::point(self.amounts(row)?.iter().sum())),
        }
    }
}
