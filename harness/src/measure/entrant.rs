//! One contender's processes during one launch.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use muxbench_backends::Address;

use super::child::{Abort, Agent, PROMPTLY, ask_all, gather};
use super::hosts::Hosts;
use crate::agent::protocol::{HostCounters, Listening, Request, Seen, Snapshot};
use crate::load::{Job, Pace, Phases, Spin, framing};
use crate::plan::Site;
use crate::plan::capacity::Fit;
use crate::process::nanos;
use crate::record::{
    Cell, Framing, Kind, Latencies, Launch, Memory, Placement, Shape, Slice, Totals, Traffic,
    Transport, Workload,
};

/// With fewer connections, their memory is lost in the allocators' own steps.
pub const LEAST_TO_WEIGH: u64 = 1000;

pub struct Entrant<'a> {
    pub kind: &'a Kind,
    cell: &'a Cell,
    fit: Fit,
    timeout: Duration,
    servers: Vec<Agent>,
    listening: Vec<Listening>,
    /// Those with active connections come first.
    generators: Vec<Agent>,
    pub launch: Launch,
}

impl<'a> Entrant<'a> {
    pub fn new(
        kind: &'a Kind,
        cell: &'a Cell,
        mut fit: Fit,
        timeout: Duration,
        number: u64,
    ) -> Self {
        fit.generators.sort_by_key(|share| share.active == 0);
        let (servers, listening, generators) = Default::default();
        let launch = Launch { number, ..Launch::default() };
        Self { kind, cell, fit, timeout, servers, listening, generators, launch }
    }

    pub fn senders(&self) -> usize {
        self.fit.generators.iter().filter(|share| share.active > 0).count().max(1)
    }

    pub fn address(&self) -> Option<&Address> {
        Some(&self.listening.first()?.address)
    }

    fn server_cores(&self, site: &Site) -> Vec<usize> {
        match (&self.cell.workload, self.cell.placement) {
            (Workload::Echo(traffic), placement) => site.server_cores(placement, traffic.workers),
            (Workload::Ring(_), Placement::Shared) => site.server().cores[..1].to_vec(),
            (Workload::Ring(_), Placement::Split) => site.server().cores[..2].to_vec(),
        }
    }

    /// The cores on the server's host that this contender works on.
    fn watched_cores(&self, site: &Site) -> Vec<usize> {
        let mut cores = self.server_cores(site);
        if let Some(traffic) = self
            .cell
            .traffic()
            .filter(|_| site.is_one_host() && self.cell.placement == Placement::Split)
        {
            cores.extend(site.generator_cores(0, Placement::Split, traffic));
        }
        cores
    }

    pub fn shape(&self, site: &Site) -> Shape {
        let traffic = self.cell.traffic();
        let churn = traffic.is_some_and(|traffic| traffic.churn);
        let cores_on = |host| {
            let senders = self.fit.generators.iter().filter(|it| it.host == host && it.active > 0);
            let cores =
                traffic.map(|traffic| site.generator_cores(host, self.cell.placement, traffic));
            cores.map_or(0, |cores| cores.len().min(senders.count()))
        };
        let counts_syscalls = match self.kind {
            // Neither a slow request's calls nor those that start a thread are seen.
            Kind::Backend { name, thread_per_connection, .. } => {
                crate::catalogue::find(name).is_some_and(|it| it.info().counts_syscalls)
                    && self.cell.slow().is_none()
                    && !(churn && *thread_per_connection)
            }
            _ => false,
        };
        Shape {
            server_processes: self.fit.servers.max(1),
            server_cores: self.server_cores(site).len() as u64,
            generator_cores: site.load_hosts().map(cores_on).sum::<usize>() as u64,
            watched_cores: self.watched_cores(site).len() as u64,
            counts_syscalls,
            // Another program's threads take their counts with them when they exit.
            counts_switches: !(churn && matches!(self.kind, Kind::External(_))),
        }
    }

    pub fn start_servers(&mut self, hosts: &mut Hosts) -> Result<()> {
        let Some(traffic) = self.cell.traffic() else { return Ok(()) };
        for _ in 0..self.fit.servers {
            let (listen, cores) =
                (listen_address(traffic, &hosts.site), self.server_cores(&hosts.site));
            let request = match self.kind {
                Kind::Backend { name, topology, policy, .. } => Request::Serve {
                    backend: name.clone(),
                    options: traffic.options(*topology, *policy),
                    connections: traffic.connections.div_ceil(self.fit.servers),
                    listen,
                    cores,
                },
                Kind::External(external) => {
                    Request::Supervise { external: external.clone(), listen, cores }
                }
                Kind::HandOff(_) => bail!("a hand-off is no server"),
            };
            self.servers.push(hosts.start(0)?);
            self.listening.push(self.servers.last_mut().expect("just pushed").ask(&request)?);
        }
        Ok(())
    }

    /// All contenders of a launch get the same `seed`, and so the same active connections.
    pub fn connect(&mut self, hosts: &mut Hosts, seed: u64) -> Result<()> {
        let (traffic, started) = match (&self.cell.workload, self.kind) {
            (Workload::Echo(traffic), _) => (traffic, Instant::now()),
            (&Workload::Ring(ring), &Kind::HandOff(hand_off)) => {
                let cores = self.server_cores(&hosts.site);
                self.generators.push(hosts.start(0)?);
                let request = Request::BuildRing { hand_off, ring, cores };
                return ask_all::<()>(&mut self.generators, &request, 6 * PROMPTLY).map(drop);
            }
            _ => bail!("an echo server cannot run in a ring"),
        };
        for share in &self.fit.generators {
            self.generators.push(hosts.start(share.host)?);
        }
        let mut first_connection = 0;
        for index in 0..self.generators.len() {
            let request = self.job_request(&hosts.site, traffic, index, first_connection, seed);
            self.generators[index].send(&request);
            first_connection += self.fit.generators[index].connections;
        }
        gather::<()>(&mut self.generators, PROMPTLY)?;
        // The first connections also touch a server's fixed buffers, so only the rest are weighed.
        let each = traffic.connections / self.generators.len() as u64;
        let unweighed = self.open(traffic, (each * 3 / 5).min(LEAST_TO_WEIGH))?;
        let before = self.weigh(hosts, traffic)?;
        let weighed = (self.open(traffic, u64::MAX)? - unweighed).max(1);
        self.launch.connect_ns = nanos(started.elapsed());
        let for_all = |bytes: i64| bytes * traffic.connections as i64 / weighed as i64;
        self.launch.memory =
            before.zip(self.weigh(hosts, traffic)?).map(|(before, after)| Memory {
                user_bytes: for_all(after.user_bytes - before.user_bytes),
                kernel_bytes: for_all(after.kernel_bytes - before.kernel_bytes),
            });
        Ok(())
    }

    /// Has each generator open at most `most` connections. Returns how many are then open in all.
    fn open(&mut self, traffic: &Traffic, most: u64) -> Result<u64> {
        let bytes = traffic.connections * traffic.size_bytes;
        let patience = PROMPTLY
            + self.timeout
            + Duration::from_micros(traffic.connections * 2000 + bytes / 10);
        let opened = ask_all::<u64>(&mut self.generators, &Request::Open { most }, patience);
        Ok(opened.map_err(|error| self.blame_server(error))?.iter().sum())
    }

    fn job_request(
        &self,
        site: &Site,
        whole: &Traffic,
        index: usize,
        first_connection: u64,
        seed: u64,
    ) -> Request {
        let share = self.fit.generators[index];
        let mut cores = site.generator_cores(share.host, self.cell.placement, whole);
        let neighbours =
            self.fit.generators.iter().filter(|it| it.host == share.host && it.active > 0);
        let split = self.cell.placement == Placement::Split;
        // Hosts that are namespaces of one machine share cores without knowing it.
        let spin = match split && neighbours.count() <= cores.len() {
            true if site.is_one_host() => Spin::Always,
            true => Spin::BeforeSend,
            false => Spin::Never,
        };
        if split {
            cores = vec![cores[share.position % cores.len()]];
        }
        let job = Job {
            connections: share.connections,
            active: share.active,
            size_bytes: whole.size_bytes,
            depth: whole.depth,
            churn: whole.churn,
            slow_clients: whole.slow.filter(|_| index == 0).map_or(0, |slow| slow.clients),
            targets: self.listening.iter().map(|it| it.address.clone()).collect(),
            slow_target: self.listening[0].slow_address.clone(),
            first_connection,
            framing: match self.kind {
                Kind::External(it) if it.framing == Framing::Redis => framing::Framing::Redis,
                _ => framing::Framing::Echo,
            },
            timeout: self.timeout,
            seed: seed.wrapping_add(index as u64),
            spin,
            reset_on_close: true,
            wire: None,
        };
        Request::Generate { job: Box::new(job), cores }
    }

    fn weigh(&mut self, hosts: &mut Hosts, traffic: &Traffic) -> Result<Option<Memory>> {
        if traffic.connections < LEAST_TO_WEIGH || traffic.churn {
            return Ok(None);
        }
        let user: Vec<i64> = ask_all(&mut self.servers, &Request::UserMemory, PROMPTLY)?;
        let kernel_bytes = hosts.watcher.ask(&Request::KernelMemory { settled: false })?;
        Ok(Some(Memory { user_bytes: user.iter().sum(), kernel_bytes }))
    }

    fn snapshot(&mut self, quiet: bool) -> Result<Snapshot> {
        let each: Vec<Snapshot> =
            ask_all(&mut self.servers, &Request::Snapshot { quiet }, PROMPTLY)?;
        Ok(each.into_iter().sum())
    }

    /// A generator sees only a reset; the server's own agent may know why.
    fn blame_server(&mut self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<Abort>() {
            return error;
        }
        std::thread::sleep(Duration::from_millis(50));
        match self.snapshot(false) {
            Err(cause) if cause.is::<Abort>() => cause,
            Err(cause) => anyhow!("{error}; {cause}"),
            Ok(_) => error,
        }
    }

    pub fn slice(&mut self, hosts: &mut Hosts, phases: Phases) -> Result<(Slice, Totals)> {
        let counters = Request::Counters { cores: self.watched_cores(&hosts.site) };
        let server_before = self.snapshot(false)?;
        let host_before: HostCounters = hosts.watcher.ask(&counters)?;
        // The generator gives up by itself: once in each phase at worst.
        let patience = phases.ramp + phases.window * 2 + phases.tail + self.timeout * 3 + PROMPTLY;
        let senders = self.senders();
        for (generator, index) in self.generators[..senders].iter_mut().zip(0..) {
            let pace = self.cell.traffic().and_then(|whole| {
                let share = self.fit.generators[index].active as f64 / whole.active as f64;
                Some(Pace::Open { rate_per_s: whole.rate_per_s? * share, arrivals: whole.arrivals })
            });
            generator.send(&Request::Slice(phases, pace.unwrap_or(Pace::Closed)));
        }
        let seen = gather::<Seen>(&mut self.generators[..senders], patience);
        let seen = seen.map_err(|error| self.blame_server(error))?;
        let host = hosts.watcher.ask::<HostCounters>(&counters)? - host_before;
        // With requests unanswered, it may never fall quiet, and it is about to be retired.
        let is_done = seen.iter().all(|seen| seen.totals.unanswered == 0);
        let server = self.snapshot(is_done)? - server_before;
        ask_all::<()>(&mut self.generators[..senders], &Request::Settle, PROMPTLY)?;

        let mut slice: Slice = seen.iter().map(|seen| seen.slice).sum();
        let mut totals: Totals = seen.iter().map(|seen| seen.totals).sum();
        slice.window_ns /= senders as i64;
        totals.elapsed_ns /= senders as i64;
        slice.server_cpu_ns += server.usage.cpu_ns;
        totals.server += server.usage;
        totals.calls = server.calls;
        let Some(traffic) = self.cell.traffic() else { return Ok((slice, totals)) };

        let verified = slice.all_echoes * traffic.size_bytes as i64;
        ensure!(
            totals.unanswered > 0 || [0, verified].contains(&server.calls.bytes),
            "the generators verified {verified} bytes, but the server counted {}",
            server.calls.bytes
        );
        let one_host = hosts.site.is_one_host();
        let own = seen.iter().filter(|_| one_host).fold(server.usage, |sum, seen| sum + seen.usage);
        // Loopback counts each segment on its way out and again on its way in.
        totals.tcp_segments = host.segments_out + if one_host { 0 } else { host.segments_in };
        totals.stolen_ns += host.steal_ns;
        totals.outside_ns = host.user_ns + host.system_ns + host.interrupt_ns - own.cpu_ns;
        // Both are lower bounds: network work is interrupt time, and is in our own CPU time too.
        totals.foreign_ns = host.user_ns + host.system_ns + host.steal_ns - own.cpu_ns;
        totals.foreign_user_ns = host.user_ns + host.steal_ns - own.user_ns;
        Ok((slice, totals))
    }

    pub fn take_latencies(&mut self) -> Result<Latencies> {
        let each: Vec<Latencies> =
            ask_all(&mut self.generators, &Request::TakeLatencies, PROMPTLY)?;
        let mut merged = Latencies::default();
        each.iter().try_for_each(|latencies| merged.merge(latencies))?;
        Ok(merged)
    }

    /// Clients close first, with a reset, so that no TIME_WAIT is left.
    pub fn retire<'b>(
        entrants: impl IntoIterator<Item = Entrant<'b>>,
        hosts: &mut Hosts,
    ) -> Result<()> {
        let (mut generators, mut servers) = (Vec::new(), Vec::new());
        for entrant in entrants {
            let their_hosts = entrant.fit.generators.iter().map(|share| share.host);
            generators.extend(their_hosts.chain([0]).zip(entrant.generators));
            servers.extend(entrant.servers.into_iter().map(|server| (0, server)));
        }
        hosts.retire(generators)?;
        hosts.retire(servers)
    }
}

fn listen_address(traffic: &Traffic, site: &Site) -> Address {
    let loopback: IpAddr = match traffic.transport {
        Transport::Tcp => Ipv4Addr::LOCALHOST.into(),
        Transport::Tcp6 => Ipv6Addr::LOCALHOST.into(),
        Transport::Unix => return Address::Unix(format!("@muxbench-{:x}", fastrand::u64(..))),
    };
    Address::Tcp(SocketAddr::new(site.server_ip.unwrap_or(loopback), 0))
}
