//! `muxbench load`: the generator on its own, against any echo server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use muxbench_backends::Address;
use serde_json::json;

use super::{print, usage};
use crate::analysis::{echoes_per_s, flags, steady_echoes};
use crate::load::{Generator, Job, Pace, Phases, Spin, framing};
use crate::plan::cells::{check_churn, count_active};
use crate::plan::settings::{Depth, Rate};
use crate::plan::values::{Active, Connections, Size, Time, Word};
use crate::process::{SPARE_DESCRIPTORS, raise_descriptor_limit};
use crate::record::{
    Arrivals, Cell, Framing, Launch, Measured, Placement, Traffic, Transport, Workload,
};
use crate::report::wrapped;
use crate::units;

const LONGEST_RAMP: Duration = Duration::from_millis(100);
/// More would leave enough in TIME_WAIT to slow the next run.
const MOST_CLOSED_GENTLY: u64 = 1000;
/// Their due times take 8 bytes each.
const MOST_IN_FLIGHT: u64 = 100_000_000;

#[derive(Args)]
pub struct Load {
    /// HOST:PORT, unix:PATH or unix:@NAME
    address: Address,
    /// Open connections
    #[arg(long, value_name = "N", default_value = "100")]
    connections: Connections,
    /// How many of them send: all, N or N%
    #[arg(long, value_name = "N", default_value = "all")]
    active: Active,
    /// Bytes in a message
    #[arg(long, value_name = "BYTES", default_value = "64")]
    size: Size<1>,
    /// Messages in flight on a connection; those due together share a write
    #[arg(long, value_name = "N", default_value = "1")]
    depth: Depth,
    /// Requests a second, for open-loop load [default: closed loop]
    #[arg(long, value_name = "N")]
    rate: Option<Rate>,
    /// Open-loop spacing: even or poisson
    #[arg(long, value_name = "KIND", default_value = "even", requires = "rate")]
    arrivals: Word<Arrivals>,
    /// Make a new connection for every echo, and end it with a reset
    #[arg(long)]
    churn: bool,
    /// echo, or redis to send Redis's ECHO command
    #[arg(long, value_name = "KIND", default_value = "echo")]
    framing: Word<Framing>,
    /// The length of the measured window
    #[arg(long, value_name = "TIME", default_value = "5s")]
    duration: Time,
    /// How long the server may be silent, or take over its last replies
    #[arg(long, value_name = "TIME", default_value = "5s")]
    timeout: Time,
    /// Fixes the active connections and the bytes sent [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Load {
    fn traffic(&self) -> Result<Traffic> {
        let (connections, depth) = (self.connections.0, self.depth.0);
        let (active, active_percent) = count_active(self.active, connections)?;
        check_churn(self.churn, depth)?;
        ensure!(
            active * depth <= MOST_IN_FLIGHT,
            "active times depth may be at most {MOST_IN_FLIGHT}"
        );
        Ok(Traffic {
            connections,
            active,
            active_percent,
            size_bytes: self.size.0,
            depth,
            rate_per_s: self.rate.map(|rate| rate.0 as f64),
            arrivals: self.arrivals.0,
            churn: self.churn,
            transport: if matches!(self.address, Address::Unix(_)) {
                Transport::Unix
            } else {
                Transport::Tcp
            },
            workers: 1,
            generators: 1,
            slow: None,
        })
    }

    pub fn act(self) -> Result<()> {
        let traffic = usage(self.traffic())?;
        let (connections, limit) = (traffic.connections, raise_descriptor_limit()?);
        ensure!(
            connections + SPARE_DESCRIPTORS / 8 <= limit,
            "{connections} connections do not fit the hard RLIMIT_NOFILE of {limit}; raise it with \
             ulimit -Hn N, or use `muxbench run`, which shards over processes"
        );
        let has_other_cores =
            std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let job = Job {
            connections,
            active: traffic.active,
            size_bytes: traffic.size_bytes,
            depth: traffic.depth,
            churn: traffic.churn,
            slow_clients: 0,
            targets: vec![self.address.clone()],
            slow_target: None,
            first_connection: 0,
            framing: match self.framing.0 {
                Framing::Echo => framing::Framing::Echo,
                Framing::Redis => framing::Framing::Redis,
            },
            timeout: self.timeout.0,
            seed: self.seed.unwrap_or(fastrand::u64(..)),
            spin: if has_other_cores { Spin::BeforeSend } else { Spin::Never },
            reset_on_close: traffic.churn || connections > MOST_CLOSED_GENTLY,
            wire: None,
        };
        let started = Instant::now();
        let mut generator = Generator::new(job, None)?;
        generator.open(connections).with_context(|| self.address.to_string())?;
        let (connect_s, window) = (started.elapsed().as_secs_f64(), self.duration.0);
        let phases =
            Phases { ramp: LONGEST_RAMP.min(window / 20), window, sweeps: 1, ..Phases::default() };
        let pace = traffic.rate_per_s.map_or(Pace::Closed, |rate_per_s| Pace::Open {
            rate_per_s,
            arrivals: traffic.arrivals,
        });
        let seen = crate::agent::protocol::Seen::from(
            generator.slice(phases, pace).with_context(|| self.address.to_string())?,
        );
        let latencies = generator.take_latencies()?;
        let (echo, lag) = (latencies.echo.unpack()?, latencies.send_lag.unpack()?);
        let launch = Launch { slices: vec![seen.slice], totals: seen.totals, ..Launch::default() };
        let measured = Measured { launches: vec![launch], ..Measured::default() };
        let cell = Cell { placement: Placement::Split, workload: Workload::Echo(traffic.clone()) };
        let flags = flags::of_echoes(&cell, &traffic, &measured, &echo, &lag);

        let (rate, window_s) = (echoes_per_s(seen.slice), seen.slice.window_ns as f64 / 1e9);
        let client_cpu_us = seen.totals.client_cpu_ns as f64 / 1e3 / seen.slice.all_echoes as f64;
        let [p50, p90, p99, p999] =
            [0.5, 0.9, 0.99, 0.999].map(|quantile| echo.quantile_us(quantile));
        let [lag_p50, lag_p99] = [0.5, 0.99].map(|quantile| lag.quantile_us(quantile));
        let (echoes, unanswered) = (steady_echoes(seen.slice), seen.totals.unanswered);
        if self.json {
            return print(json!({
                "connections": connections, "active": traffic.active, "connect_s": connect_s,
                "echoes": echoes, "all_echoes": seen.slice.all_echoes, "window_s": window_s,
                "echoes_per_s": rate, "unanswered": unanswered, "samples": echo.samples(),
                "p50_us": p50, "p90_us": p90, "p99_us": p99, "p999_us": p999, "max_us": echo.max_us(),
                "send_lag_p50_us": lag_p50, "send_lag_p99_us": lag_p99,
                "client_cpu_us_per_echo": client_cpu_us, "flags": flags,
            }));
        }
        let known = |named: &[(&str, Option<f64>)]| {
            let shown = named
                .iter()
                .filter_map(|(name, us)| Some(format!("{name} {}", units::micros((*us)?))));
            shown.collect::<Vec<_>>().join(", ")
        };
        let latency = known(&[
            ("p50", p50),
            ("p90", p90),
            ("p99", p99),
            ("p99.9", p999),
            ("worst", echo.max_us()),
        ]);
        print(format_args!(
            "Connections  {connections} verified in {connect_s:.3} s, {} active",
            traffic.active
        ))?;
        print(format_args!(
            "Throughput   {} echoes/s: {echoes} in {window_s:.3} s, {unanswered} unanswered",
            units::count(rate)
        ))?;
        print(format_args!("Latency      {latency}"))?;
        if lag_p50.is_some() {
            print(format_args!("Send lag     {}", known(&[("p50", lag_p50), ("p99", lag_p99)])))?;
        }
        if client_cpu_us.is_finite() {
            print(format_args!("Client CPU   {} per echo", units::micros(client_cpu_us)))?;
        }
        flags
            .iter()
            .try_for_each(|flag| print(wrapped(&format!("{flag}: {}", flag.advice()), "- ")))
    }
}
