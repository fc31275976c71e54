//! Every figure that a row has: its column, its name, its unit, and how it is worked out.

use statrs::statistics::{Data, Median};
use strum::VariantArray;

use super::flags::Flag;
use super::row::Row;
use super::series::{
    Reading, Series, cpu_us_per_echo, echoes_per_s, extra_cpu_us, hand_off_us, knee_per_s, per_echo,
};
use super::stats::{Estimate, geometric_mean, mean};
use super::unit::Unit;
use crate::record::{HandOff, Kind, Measured, Memory};
use crate::workload::{Route, Transport, Workload};

/// With more in flight on a connection, servers also differ in how they copy.
pub(super) const SMALL_ECHO_BYTES: u64 = 4096;

macro_rules! metrics {
    ($($name:ident $column:literal $unit:ident $title:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
        pub enum Metric { $($name,)* }

        impl Metric {
            /// In `summary.csv`.
            pub fn column(self) -> &'static str {
                match self { $(Self::$name => $column,)* }
            }

            pub fn unit(self) -> Unit {
                match self { $(Self::$name => Unit::$unit,)* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$name => $title,)* }
            }
        }
    };
}

metrics! {
    Throughput "echoes_per_s" Count "Echoes/s",
    ThroughputRatio "throughput_ratio" Ratio "Throughput ratio",
    Cpu "server_cpu_us_per_echo" Micros "Server CPU per echo",
    CpuRatio "cpu_ratio" Ratio "CPU ratio",
    ClientCpu "client_cpu_us_per_echo" Micros "Client CPU per echo",
    Voluntary "voluntary_switches_per_echo" Plain "Voluntary",
    Involuntary "involuntary_switches_per_echo" Plain "Involuntary",
    Switches "switches_per_echo" Plain "Switches per echo",
    SwitchPrice "cpu_us_per_extra_switch" Micros "Extra CPU per extra switch",
    Syscalls "syscalls_per_echo" Plain "Syscalls per echo",
    WaitCalls "wait_calls_per_echo" Plain "wait",
    RecvCalls "recv_calls_per_echo" Plain "recv",
    SendCalls "send_calls_per_echo" Plain "send",
    ControlCalls "control_calls_per_echo" Plain "epoll_ctl",
    OpenCloseCalls "accept_close_calls_per_echo" Plain "accept and close",
    EventsPerWait "events_per_wait" Plain "Events per wait",
    EmptyAccepts "empty_accepts_per_echo" Plain "Empty accepts per echo",
    P50 "p50_us" Micros "p50",
    P90 "p90_us" Micros "p90",
    P99 "p99_us" Micros "p99",
    P999 "p999_us" Micros "p99.9",
    Max "max_us" Micros "Worst",
    LagP50 "send_lag_p50_us" Micros "Send lag p50",
    LagP99 "send_lag_p99_us" Micros "Send lag p99",
    Unanswered "unanswered" Count "Unanswered",
    SlowMean "slow_request_mean_us" Micros "Slow request's own time",
    SlowMax "slow_request_max_us" Micros "Slowest slow request",
    Bandwidth "bytes_per_s" Bytes "Bytes echoed per second",
    UserMemory "user_bytes_per_connection" Bytes "user memory",
    KernelMemory "kernel_bytes_per_connection" Bytes "kernel memory",
    Segments "tcp_segments_per_echo" Plain "TCP segments per echo",
    OutsideCpu "outside_cpu_us_per_echo" Micros "Outside CPU per echo",
    KernelShare "server_kernel_share" Plain "Share of CPU in the kernel",
    HandOff "hand_off_us" Micros "Time per hand-off",
    SwitchCost "switch_cost_us" Micros "Beyond the calls",
    ConnectTime "connect_s" Plain "Seconds to connect",
    Launches "launches" Count "Launches",
    ServerBusy "server_busy_share" Plain "Server busy",
    GeneratorBusy "generator_busy_share" Plain "Generator busy",
    P50Ratio "p50_ratio" Ratio "p50 ratio",
    P99Ratio "p99_ratio" Ratio "p99 ratio",
    Knee "knee_per_s" Count "Highest rate under the target",
    KneeRatio "knee_ratio" Ratio "Its ratio",
    Retransmissions "retransmissions" Count "Retransmissions",
    RoundTrip "core_round_trip_us" Micros "Round trip between cores",
    BeyondEventLoop "beyond_event_loop_us" Micros "Beyond the event loop",
}

impl Metric {
    /// Whether `summary.csv` gives its interval too.
    pub fn has_interval_columns(self) -> bool {
        self.shows_interval()
            || matches!(self, Self::Throughput | Self::Cpu | Self::P50 | Self::P99)
    }

    /// Whether its interval is the point of it, so that tables give that too.
    fn shows_interval(self) -> bool {
        self.unit() == Unit::Ratio
            || matches!(
                self,
                Self::SwitchPrice | Self::SwitchCost | Self::BeyondEventLoop | Self::Knee
            )
    }

    /// Whether it rests on timing the server's processes.
    fn needs_own_processes(self) -> bool {
        use Metric::*;
        matches!(
            self,
            Cpu | CpuRatio
                | Voluntary
                | Involuntary
                | Switches
                | UserMemory
                | OutsideCpu
                | KernelShare
                | ServerBusy
        )
    }

    /// Nothing where it is unknown or does not apply.
    pub fn of(self, row: &Row) -> Option<Estimate> {
        if !row.is_measured() || self.needs_own_processes() && row.has(Flag::CpuUnknown) {
            return None;
        }
        let (series, totals, shape) = (row.series, row.totals, row.shape());
        let (traffic, is_ring) =
            (row.cell.traffic(), matches!(row.cell.workload, Workload::Ring(_)));
        let point = |value: f64| value.is_finite().then_some(Estimate::point(value));
        let per_echo = |count: i64| point(count as f64 / row.sum.all_echoes as f64);
        let switches = |count| per_echo(count).filter(|_| shape.counts_switches && count >= 0);
        let calls = |count| per_echo(count).filter(|_| shape.counts_syscalls);
        let quantile = |wanted| point(row.latency.quantile_us(wanted)?);
        let unless_baseline = |own: Self, ratio: Option<Estimate>| match row.is_baseline {
            true => own.of(row).and(point(1.0)),
            false => ratio,
        };
        let ratio = |reading: Reading| match row.is_baseline {
            true => point(1.0),
            false => series.ratio(row.baseline?, reading),
        };
        let levelled = |reading| geometric_mean(&series.levelled(reading, row.usual));
        let busy = |cpu_ns, cores| traffic.and(point(row.busy_share(cpu_ns, cores).min(1.0)));
        let median = |each: Vec<f64>| point(Data::new(each).median());
        let memory = |bytes: fn(Memory) -> i64| {
            let each = series.each().filter_map(|launch| launch.memory);
            let connections = traffic?.connections as f64;
            median(each.map(|memory| bytes(memory) as f64 / connections).collect())
        };
        match self {
            // A low rate may leave a launch without a single echo.
            Self::Throughput if row.cell.workload.schedule().is_some() => {
                mean(&series.readings(echoes_per_s))
            }
            Self::Throughput => levelled(echoes_per_s),
            Self::ThroughputRatio => ratio(echoes_per_s),
            Self::Cpu => levelled(cpu_us_per_echo),
            Self::CpuRatio if row.baseline?.each().any(|it| it.shape.serves_elsewhere) => None,
            Self::CpuRatio => ratio(cpu_us_per_echo),
            Self::ClientCpu => per_echo(totals.client_cpu_ns / 1000).filter(|it| it.value > 0.0),
            Self::Voluntary => switches(totals.server.voluntary_switches),
            Self::Involuntary => switches(totals.server.involuntary_switches),
            Self::Switches => switches(totals.server.switches()),
            Self::SwitchPrice => switch_price(row),
            Self::Syscalls => calls(totals.calls.syscalls()),
            Self::WaitCalls => calls(totals.calls.wait),
            Self::RecvCalls => calls(totals.calls.recv),
            Self::SendCalls => calls(totals.calls.send),
            Self::ControlCalls => calls(totals.calls.control),
            Self::OpenCloseCalls => calls(totals.calls.accept + totals.calls.close),
            Self::EventsPerWait => {
                calls(0).and(point(totals.calls.events as f64 / totals.calls.wait as f64))
            }
            Self::EmptyAccepts => {
                calls(totals.calls.empty_accepts).filter(|_| totals.calls.accept > 0)
            }
            Self::P50 => row.latency.p50_us,
            Self::P90 => quantile(0.9),
            Self::P99 => row.latency.p99_us,
            Self::P999 => quantile(0.999),
            Self::Max => point(row.latency.max_us?),
            Self::LagP50 => point(row.latency.lag_p50_us?),
            Self::LagP99 => point(row.latency.lag_p99_us?),
            Self::Unanswered => traffic.and(point(totals.unanswered as f64)),
            Self::SlowMean => point(row.latency.slow_mean_us?),
            Self::SlowMax => point(row.latency.slow_max_us?),
            Self::Bandwidth => {
                let size = traffic?.size_bytes as f64;
                Some(Self::Throughput.of(row)?.map(|echoes| echoes * size))
            }
            Self::UserMemory => memory(|memory| memory.user_bytes),
            Self::KernelMemory => memory(|memory| memory.kernel_bytes),
            Self::Segments if traffic?.transport == Transport::Unix => None,
            Self::Segments => per_echo(totals.tcp_segments),
            Self::OutsideCpu if shape.accounts_by_core => {
                traffic.and(per_echo(totals.outside_ns / 1000))
            }
            Self::OutsideCpu | Self::KernelShare if row.cell.is_periodic() => None,
            Self::OutsideCpu => {
                // The host's counters move in 10 ms steps, too coarse for many short slices.
                let rounding_ns = 1e7 * (series.slice_count() as f64).sqrt();
                let is_resolved = rounding_ns < 0.04 * totals.elapsed_ns as f64;
                traffic.filter(|_| is_resolved).and(per_echo(totals.outside_ns.max(0) / 1000))
            }
            // The kernel samples the split at each tick.
            Self::KernelShare if totals.server.cpu_ns < 500_000_000 => None,
            Self::KernelShare => {
                point(1.0 - totals.server.user_ns.max(0) as f64 / totals.server.cpu_ns as f64)
            }
            Self::HandOff => mean(&series.readings(hand_off_us)).filter(|_| is_ring),
            Self::SwitchCost => {
                let beyond_calls = |launch: &Measured| {
                    let solo_ns =
                        launch.totals.solo_ns as f64 / launch.totals.solo_hand_offs as f64;
                    hand_off_us(launch.sum()) - solo_ns / 1e3
                };
                mean(&series.each().map(beyond_calls).collect::<Vec<_>>())
            }
            Self::BeyondEventLoop => beyond_event_loop(row),
            Self::ConnectTime => {
                traffic.and(median(series.each().map(|it| it.connect_ns as f64 / 1e9).collect()))
            }
            Self::Launches => point(series.each().count() as f64),
            Self::ServerBusy => busy(row.sum.server_cpu_ns, shape.server_cores),
            Self::GeneratorBusy => busy(totals.client_cpu_ns, shape.generator_cores),
            Self::P50Ratio => unless_baseline(Self::P50, row.latency.p50_ratio),
            Self::P99Ratio => unless_baseline(Self::P99, row.latency.p99_ratio),
            Self::Knee => mean(&series.each().filter_map(knee_per_s).collect::<Vec<_>>()),
            Self::KneeRatio => {
                let ratio = |(own, baseline)| Some(knee_per_s(own)? / knee_per_s(baseline)?);
                let ratios: Vec<_> = series.beside(row.baseline?).filter_map(ratio).collect();
                unless_baseline(Self::Knee, geometric_mean(&ratios))
            }
            Self::Retransmissions if row.cell.route != Route::Wire => None,
            Self::Retransmissions => point(totals.retransmissions as f64),
            Self::RoundTrip => {
                let each = series.launches.iter().filter_map(|launch| launch.round_trip_ns);
                median(each.map(|ns| ns as f64 / 1e3).collect())
            }
        }
    }

    pub fn value(self, row: &Row) -> Option<f64> {
        self.of(row).map(|estimate| estimate.value)
    }

    /// For a table; with the interval where that is the point of the figure.
    pub fn show(self, row: &Row) -> String {
        match self.of(row) {
            Some(_) if row.is_baseline && self.unit() == Unit::Ratio => "baseline".into(),
            Some(estimate) if self.shows_interval() => self.unit().show_estimate(estimate),
            Some(estimate) => self.unit().show(estimate.value),
            None => String::new(),
        }
    }
}

/// Extra CPU over extra switches, where switching is all that sets a server apart: a thread per
/// connection under small, plain echoes, against a baseline that switches much less.
fn switch_price(row: &Row) -> Option<Estimate> {
    let traffic = row.cell.traffic().filter(|it| it.size_bytes * it.depth <= SMALL_ECHO_BYTES)?;
    if !row.contender.kind.is_threaded() || traffic.churn || row.cell.workload.slow().is_some() {
        return None;
    }
    let price = |(own, baseline): (&Measured, &Measured)| {
        let switches = |it: &Measured| per_echo(it, it.totals.server.switches());
        let extra = switches(own) - switches(baseline);
        (extra >= 0.25).then(|| extra_cpu_us(own, baseline) / extra)
    };
    mean(&row.series.beside(row.baseline?).map(price).collect::<Option<Vec<_>>>()?)
}

/// A ring's hand-off less the event loop's, which reads the same working sets without a switch.
/// Cache misses that both pay cancel, as they do not in `SwitchCost`.
fn beyond_event_loop(row: &Row) -> Option<Estimate> {
    let mut kinds = row.part.contenders.iter().map(|contender| &contender.kind);
    let contender = kinds.position(|kind| *kind == Kind::HandOff(HandOff::EventLoop))?;
    let pairs = row.series.beside(Series { contender, ..row.series });
    let extra: Vec<_> =
        pairs.map(|(own, other)| hand_off_us(own.sum()) - hand_off_us(other.sum())).collect();
    mean(&extra).filter(|_| row.switches_tasks())
}
