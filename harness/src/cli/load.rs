//! `muxbench load`: the generator on its own, against any server.

mod interrupt;
mod outcome;
mod server;

use std::io::PipeReader;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use muxbench_backends::Address;

use super::{FAILED, INTERRUPTED, print, tell, usage};
use crate::agent::protocol::Seen;
use crate::analysis::flags::{self, Flag};
use crate::load::framing::{Framing, HttpOptions};
use crate::load::{Generator, Job, Latencies, Pace, Phases, SliceCounts, Spin, whole_gaps};
use crate::plan::cells::{check_churn, count_active};
use crate::plan::settings::Depth;
use crate::plan::values::{Active, Connections, Rate, Size, Time, Word};
use crate::process::{SPARE_DESCRIPTORS, raise_descriptor_limit};
use crate::record::{
    Arrivals, Cell, Histogram, Launch, Measured, Placement, Traffic, Transport, Workload,
};
use outcome::Outcome;
use server::Server;

const DEFAULT_SIZE: u64 = 64;
const LONGEST_RAMP: Duration = Duration::from_millis(100);
/// More would leave enough in TIME_WAIT to slow the next run.
const MOST_CLOSED_GENTLY: u64 = 1000;
/// Their due times take 16 bytes each.
const MOST_IN_FLIGHT: u64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
enum Protocol {
    Echo,
    Line,
    Redis,
    Http,
}

#[derive(Args)]
pub struct Load {
    /// HOST:PORT, unix:PATH, unix:@NAME or http://HOST:PORT/PATH
    address: String,
    /// Open connections
    #[arg(long, value_name = "N", default_value = "100")]
    connections: Connections,
    /// How many of them send: all, N or N%
    #[arg(long, value_name = "N", default_value = "all")]
    active: Active,
    /// Bytes in a message, unless it is HTTP [default: 64]
    #[arg(long, value_name = "BYTES")]
    size: Option<Size<1>>,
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
    /// echo, line (echo, a line at a time), redis (its ECHO command) or http [default: echo, or
    /// http for a URL]
    #[arg(long, value_name = "KIND")]
    framing: Option<Word<Protocol>>,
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
    #[command(flatten)]
    http: HttpOptions,
}

impl Load {
    pub fn act(self) -> Result<u8> {
        let server = usage(Server::parse(&self.address))?;
        let job = usage(self.job(&server))?;
        let (connections, limit) = (job.connections, raise_descriptor_limit()?);
        ensure!(
            connections + SPARE_DESCRIPTORS / 8 <= limit,
            "{connections} connections do not fit the hard RLIMIT_NOFILE of {limit}; raise it with \
             ulimit -Hn N, or use `muxbench run`, which shards over processes"
        );
        let (lifeline, started) = (interrupt::closed_by_ctrl_c()?, Instant::now());
        let (mut generator, address) = reach(&job, &server.addresses, &lifeline)?;
        let opened = generator.open(connections).with_context(|| address.to_string());
        if generator.is_stopped() {
            tell("interrupted while connecting, so nothing was measured");
            return Ok(INTERRUPTED);
        }
        opened?;
        let connect_s = started.elapsed().as_secs_f64();
        let mut outcome =
            self.measure(&job, &mut generator).with_context(|| address.to_string())?;
        outcome.connect_s = connect_s;

        print(match job.framing {
            _ if self.json => serde_json::to_string(&outcome)?,
            Framing::Http(_) => outcome.text("request", "requests"),
            _ => outcome.text("echo", "echoes"),
        })?;
        if outcome.interrupted {
            return Ok(INTERRUPTED);
        } else if outcome.unanswered > 0 {
            tell(format_args!("error: {} of the requests had no reply", outcome.unanswered));
            return Ok(FAILED);
        }
        Ok(0)
    }

    /// Without its target, which is whichever address answers.
    fn job(&self, server: &Server) -> Result<Job> {
        let (connections, depth) = (self.connections.0, self.depth.0);
        let (active, _) = count_active(self.active, connections)?;
        check_churn(self.churn, depth)?;
        ensure!(
            active * depth <= MOST_IN_FLIGHT,
            "active times depth may be at most {MOST_IN_FLIGHT}"
        );
        let has_other_cores =
            std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Ok(Job {
            connections,
            active,
            size_bytes: self.size.map_or(DEFAULT_SIZE, |size| size.0),
            depth,
            churn: self.churn,
            slow_clients: 0,
            targets: Vec::new(),
            slow_target: None,
            first_connection: 0,
            framing: self.framing(server)?,
            timeout: self.timeout.0,
            seed: self.seed.unwrap_or(fastrand::u64(..)),
            spin: if has_other_cores { Spin::BeforeSend } else { Spin::Never },
            reset_on_close: self.churn || connections > MOST_CLOSED_GENTLY,
            wire: None,
        })
    }

    fn framing(&self, server: &Server) -> Result<Framing> {
        let usual = if server.is_url { Protocol::Http } else { Protocol::Echo };
        let framing = match self.framing.map_or(usual, |word| word.0) {
            Protocol::Echo => Framing::Echo,
            Protocol::Line => Framing::Line,
            Protocol::Redis => Framing::Redis,
            Protocol::Http => return self.http_framing(server),
        };
        ensure!(!server.is_url, "a URL means --framing http; for another framing, give HOST:PORT");
        ensure!(self.http.is_empty(), "the HTTP options need --framing http, or an http:// URL");
        Ok(framing)
    }

    fn http_framing(&self, server: &Server) -> Result<Framing> {
        ensure!(self.size.is_none(), "--size does not apply to HTTP; give a --body");
        ensure!(
            self.http.path.is_none() || server.path.is_none(),
            "give the path in the URL or with --path, not both"
        );
        let path = self.http.path.clone().or(server.path.clone());
        let mut http = HttpOptions { path, ..self.http.clone() }.to_http(Path::new(""))?;
        for (name, value) in [("Authorization", &server.authorization), ("Host", &server.host)] {
            if let Some(value) = value {
                http.set_default_header(name, value);
            }
        }
        Ok(Framing::Http(http))
    }

    fn measure(&self, job: &Job, generator: &mut Generator) -> Result<Outcome> {
        let duration = self.duration.0;
        let (pace, window) = match self.rate {
            Some(Rate(rate_per_s)) => (
                Pace::Open { rate_per_s, arrivals: self.arrivals.0 },
                whole_gaps(duration, rate_per_s),
            ),
            None => (Pace::Closed, duration),
        };
        let ramp = LONGEST_RAMP.min(duration / 20);
        let most_overtime = Some(duration / 10);
        let phases = Phases { ramp, window, sweeps: 1, most_overtime, ..Phases::default() };
        let counts = generator.slice(phases, pace)?;
        let (requests, interrupted) = (generator.requests_answered(), generator.is_stopped());
        let Latencies { echo, send_lag, .. } = generator.take_latencies()?;
        let (echo, lag) = (echo.unpack()?, send_lag.unpack()?);
        let mut outcome = Outcome::new(job, &counts, &echo, &lag);
        (outcome.requests, outcome.interrupted) = (requests, interrupted);
        outcome.flags = self.flags(job, counts, &echo, &lag);
        Ok(outcome)
    }

    fn flags(
        &self,
        job: &Job,
        counts: SliceCounts,
        echo: &Histogram,
        lag: &Histogram,
    ) -> Vec<Flag> {
        let traffic = Traffic {
            connections: job.connections,
            active: job.active,
            active_percent: None,
            size_bytes: job.size_bytes,
            depth: job.depth,
            rate_per_s: self.rate.map(|rate| rate.0),
            arrivals: self.arrivals.0,
            churn: job.churn,
            transport: Transport::Tcp,
            workers: 1,
            generators: 1,
            slow: None,
        };
        let seen = Seen::from(counts);
        let launch = Launch { slices: vec![seen.slice], totals: seen.totals, ..Launch::default() };
        let measured = Measured { launches: vec![launch], ..Measured::default() };
        let cell = Cell { placement: Placement::Split, workload: Workload::Echo(traffic.clone()) };
        flags::of_echoes(&cell, &traffic, &measured, echo, lag)
    }
}

/// A generator for the first of the addresses that answers a request, unless it is stopped first.
fn reach<'a>(
    job: &Job,
    addresses: &'a [Address],
    lifeline: &PipeReader,
) -> Result<(Generator, &'a Address)> {
    let mut errors = Vec::new();
    for address in addresses {
        let job = Job { targets: vec![address.clone()], ..job.clone() };
        let mut generator = Generator::new(job, Some(lifeline.as_fd()))?;
        match generator.open(1) {
            Err(error) if !generator.is_stopped() => errors.push(format!("{address}: {error:#}")),
            _ => return Ok((generator, address)),
        }
    }
    bail!("{}", errors.join("; and "))
}
