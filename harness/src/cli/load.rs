//! `muxbench load`: the generator on its own, against any server.

mod interrupt;
mod outcome;
mod server;

use std::io::PipeReader;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use muxbench_backends::Address;

use super::terminal::{FAILED, INTERRUPTED, print, tell, usage};
use crate::load::framing::{Framing, HttpOptions};
use crate::load::{Generator, Job, Pace, Phases, Spin, whole_gaps};
use crate::plan::settings::DEFAULT_TIMEOUT;
use crate::plan::{Hosts, capacity};
use crate::process::{SPARE_DESCRIPTORS, raise_descriptor_limit};
use crate::record::Protocol;
use crate::values::{Time, Word};
use crate::workload::{Cell, ClientAxes, Family, Placement, Point, Traffic, Transport};
use outcome::Outcome;
use server::Server;

const LONGEST_RAMP: Duration = Duration::from_millis(100);
/// More would leave enough in TIME_WAIT to slow the next run.
const MOST_CLOSED_GENTLY: u64 = 1000;
/// Their due times take 16 bytes each.
const MOST_IN_FLIGHT: u64 = 100_000_000;

#[derive(Args)]
pub struct Load {
    /// HOST:PORT, unix:PATH, unix:@NAME or http://HOST:PORT/PATH
    address: String,
    /// echo, line (echo, a line at a time), redis (its ECHO command) or http [default: echo, or
    /// http for a URL]
    #[arg(long, value_name = "KIND")]
    framing: Option<Word<Protocol>>,
    /// The length of the measured window
    #[arg(long, value_name = "TIME", default_value = "5s")]
    duration: Time,
    /// How long the server may be silent, or take over its last replies
    #[arg(long, value_name = "TIME", default_value = DEFAULT_TIMEOUT)]
    timeout: Time,
    /// Fixes the active connections and the bytes sent [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    axes: ClientAxes,
    #[command(flatten)]
    http: HttpOptions,
}

impl Load {
    pub fn act(self) -> Result<u8> {
        let server = usage(Server::parse(&self.address))?;
        let (cell, traffic) = usage(self.cell(&server))?;
        let job = usage(self.job(&traffic, &server))?;
        capacity::check_tracking(&traffic, &Hosts::here()?).map_err(anyhow::Error::msg)?;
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
            self.measure(cell, &mut generator).with_context(|| address.to_string())?;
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

    fn cell(&self, server: &Server) -> Result<(Cell, Traffic)> {
        let [point] = self.axes.0.cross(Family::Servers, &[])?[..] else {
            bail!("load takes one value for each flag; `muxbench run` takes lists");
        };
        if let Some(axis) = self.axes.0.listed().find(|&axis| point.get(axis).is_none()) {
            bail!("--{axis} does not apply here: it needs {}", axis.spec().scope.needs());
        }
        let transport = if let Address::Unix(_) = server.addresses[0] {
            Transport::Unix
        } else {
            Transport::Tcp
        };
        let cell = Cell::at(Point {
            placement: Some(Placement::Split),
            transport: Some(transport),
            ..point
        });
        cell.and_then(|cell| Some((cell, *cell.traffic()?)))
            .context("the axes' defaults make a cell")
    }

    /// Without its target, which is whichever address answers.
    fn job(&self, traffic: &Traffic, server: &Server) -> Result<Job> {
        let Traffic { connections, active, size_bytes, depth, churn, .. } = *traffic;
        ensure!(
            active * depth <= MOST_IN_FLIGHT,
            "active times depth may be at most {MOST_IN_FLIGHT}"
        );
        let has_other_cores =
            std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Ok(Job {
            connections,
            active,
            size_bytes,
            depth,
            churn,
            slow_clients: 0,
            targets: Vec::new(),
            slow_target: None,
            first_connection: 0,
            framing: self.framing(server)?,
            timeout: self.timeout.0,
            seed: self.seed.unwrap_or(fastrand::u64(..)),
            spin: if has_other_cores { Spin::BeforeSend } else { Spin::Never },
            reset_on_close: churn || connections > MOST_CLOSED_GENTLY,
            wire: None,
        })
    }

    fn framing(&self, server: &Server) -> Result<Framing> {
        let usual = if server.is_url { Protocol::Http } else { Protocol::Echo };
        let framing = match self.framing.map_or(usual, |word| word.0) {
            Protocol::Echo => Framing::Echo,
            Protocol::Line => Framing::Line,
            Protocol::Redis => Framing::Redis,
            Protocol::Fixed => {
                bail!("a fixed request and reply need an experiment file, and `muxbench run`")
            }
            Protocol::Http => return self.http_framing(server),
        };
        ensure!(!server.is_url, "a URL means --framing http; for another framing, give HOST:PORT");
        ensure!(self.http.is_empty(), "the HTTP options need --framing http, or an http:// URL");
        Ok(framing)
    }

    fn http_framing(&self, server: &Server) -> Result<Framing> {
        ensure!(self.axes.0.size.is_none(), "--size does not apply to HTTP; give a --body");
        ensure!(
            self.http.path.is_none() || server.path.is_none(),
            "give the path in the URL or with --path, not both"
        );
        let path = self.http.path.clone().or(server.path.clone());
        let mut http = HttpOptions { path, ..self.http.clone() }.to_http()?;
        for (name, value) in [("Authorization", &server.authorization), ("Host", &server.host)] {
            if let Some(value) = value {
                http.set_default_header(name, value);
            }
        }
        Ok(Framing::Http(http))
    }

    fn measure(&self, cell: Cell, generator: &mut Generator) -> Result<Outcome> {
        let (duration, schedule) = (self.duration.0, cell.workload.schedule());
        let window = schedule.map_or(duration, |it| whole_gaps(duration, it.rate_per_s));
        let ramp = LONGEST_RAMP.min(duration / 20);
        let most_overtime = Some(duration / 10);
        let phases = Phases { ramp, window, sweeps: 1, most_overtime, ..Phases::default() };
        let counts = generator.slice(phases, Pace::from(schedule))?;
        let (requests, interrupted) = (generator.requests_answered(), generator.is_stopped());
        let mut outcome = Outcome::new(cell, counts, generator.take_latencies()?)?;
        (outcome.requests, outcome.interrupted) = (requests, interrupted);
        Ok(outcome)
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
