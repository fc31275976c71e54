//! What `load` measured, as text and as JSON.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::analysis::series::steady_echoes;
use crate::analysis::{Flag, Metric, Row};
use crate::load::SliceCounts;
use crate::measure::accounting::Account;
use crate::record::{Contender, Entry, External, Kind, Latencies, Launch, Measured, Part};
use crate::report::wrapped;
use crate::units;
use crate::workload::Cell;

/// A shorter gap in the generator's clock is the scheduler's usual work.
const NOTABLE_FREEZE_S: f64 = 0.1;

/// The fields are the keys of the JSON.
#[derive(Serialize)]
pub struct Outcome {
    connections: u64,
    active: u64,
    pub connect_s: f64,
    echoes: i64,
    all_echoes: i64,
    /// All that were answered, each connection's first included: what the server's log should show.
    pub requests: u64,
    /// The time that `echoes` took: the window, and `overrun_s`.
    window_s: f64,
    overrun_s: f64,
    echoes_per_s: Option<f64>,
    pub unanswered: i64,
    server_closes: i64,
    resent: i64,
    samples: u64,
    p50_us: Option<f64>,
    p90_us: Option<f64>,
    p99_us: Option<f64>,
    p999_us: Option<f64>,
    max_us: Option<f64>,
    send_lag_p50_us: Option<f64>,
    send_lag_p99_us: Option<f64>,
    client_cpu_us_per_echo: Option<f64>,
    frozen_s: f64,
    pub interrupted: bool,
    flags: Vec<Flag>,
}

impl Outcome {
    /// Leaves the public fields that the slice does not give for the caller to fill.
    /// The figures are those that `run` would give a launch of this one slice.
    pub fn new(cell: Cell, counts: SliceCounts, latencies: Latencies) -> Result<Self> {
        let Account { slice, totals, .. } = Account::of_generators(&[counts]);
        let measured = Measured { slices: vec![slice], totals, latencies, ..Measured::default() };
        let entry =
            Entry { contender: 0, outcome: crate::record::Outcome::Measured(Box::new(measured)) };
        let launches = [Launch { entries: vec![entry], ..Launch::default() }];
        let server = Contender { label: String::new(), kind: Kind::External(External::default()) };
        let part = Part { contenders: vec![server], ..Part::default() };
        let row = Row::all(&part, cell, &launches, None)?.remove(0);
        let value = |metric: Metric| metric.value(&row);
        Ok(Self {
            connections: cell.workload.population(),
            active: cell.traffic().map_or(0, |traffic| traffic.active),
            connect_s: 0.0,
            echoes: steady_echoes(slice),
            all_echoes: counts.all_echoes,
            requests: 0,
            window_s: (counts.window_ns + counts.overrun_ns) as f64 / 1e9,
            overrun_s: counts.overrun_ns as f64 / 1e9,
            echoes_per_s: value(Metric::Throughput),
            unanswered: counts.unanswered,
            server_closes: counts.server_closes,
            resent: counts.resent,
            samples: row.latency.samples,
            p50_us: value(Metric::P50),
            p90_us: value(Metric::P90),
            p99_us: value(Metric::P99),
            p999_us: value(Metric::P999),
            max_us: value(Metric::Max),
            send_lag_p50_us: value(Metric::LagP50),
            send_lag_p99_us: value(Metric::LagP99),
            client_cpu_us_per_echo: value(Metric::ClientCpu),
            frozen_s: counts.frozen_ns as f64 / 1e9,
            interrupted: false,
            flags: row.flags(),
        })
    }

    /// `one` and `many` name what was counted: echoes or requests.
    pub fn text(&self, one: &str, many: &str) -> String {
        let Self { connections, connect_s, active, echoes, window_s, unanswered, .. } = self;
        let throughput = if let Some(rate) = self.echoes_per_s.map(units::count) {
            format!("{rate} {many}/s: {echoes} in {window_s:.3} s, {unanswered} unanswered")
        } else {
            "unknown, as no reply came in the window".into()
        };
        let latency = times(&[
            ("p50", self.p50_us),
            ("p90", self.p90_us),
            ("p99", self.p99_us),
            ("p99.9", self.p999_us),
            ("worst", self.max_us),
        ]);
        let lag = times(&[("p50", self.send_lag_p50_us), ("p99", self.send_lag_p99_us)]);
        let cpu = self.client_cpu_us_per_echo;
        let closes = (self.server_closes > 0).then(|| {
            format!("{} by the server, {} requests sent again", self.server_closes, self.resent)
        });
        let frozen = (self.frozen_s >= NOTABLE_FREEZE_S).then(|| {
            let time = units::micros(self.frozen_s * 1e6);
            format!("muxbench itself did not run for {time}, and the figures include that")
        });
        let rows = [
            (
                "Connections",
                Some(format!("{connections} verified in {connect_s:.3} s, {active} active")),
            ),
            ("Throughput", Some(throughput)),
            ("Latency", latency),
            ("Send lag", lag),
            ("Client CPU", cpu.map(|us| format!("{} per {one}", units::micros(us)))),
            ("In all", Some(format!("{} {many}, with each connection's first", self.requests))),
            ("Closed", closes),
            ("Stalled", frozen),
            ("Interrupted", self.interrupted.then(|| "these are the figures so far".into())),
        ];
        let rows = rows.into_iter().filter_map(|(name, text)| Some(format!("{name:13}{}", text?)));
        let flags = self.flags.iter().map(|&it| wrapped(&format!("{it}: {}", advice(it)), "- "));
        rows.chain(flags).join("\n")
    }
}

/// Those that are known, if any is.
fn times(named_us: &[(&str, Option<f64>)]) -> Option<String> {
    let show = |(name, us): &(&str, Option<f64>)| Some(format!("{name} {}", units::micros((*us)?)));
    Some(named_us.iter().filter_map(show).join(", ")).filter(|text| !text.is_empty())
}

/// The usual advice names flags of `run`.
fn advice(flag: Flag) -> &'static str {
    match flag {
        Flag::ClientBound => {
            "The generator was the limit, or fell behind its schedule, so the server may be faster \
             than this. It has one thread: give it a core of its own with taskset, or run several \
             on different cores and add their rates."
        }
        Flag::Saturated => {
            "The server could not keep up, so latency grows with --duration. Lower --rate."
        }
        Flag::Unanswered => {
            "Some requests had no reply in time, and count at their age then. Check the server and \
             its listen backlog, or raise --timeout."
        }
        Flag::Inconsistent => {
            "Throughput times mean latency is not the number in flight (Little's law): some \
             requests waited far longer than others. Read the tail, and lengthen --duration."
        }
        other => other.advice(),
    }
}
