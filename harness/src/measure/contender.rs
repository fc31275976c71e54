//! One contender's processes during one launch: starting, connecting and ending them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use muxbench_backends::Address;

use super::admission::Admitted;
use super::agents::Agents;
use super::child::{Agent, REPLY_TIMEOUT, ask_all, gather};
use super::habits::{Habits, QUIET_TIMEOUT};
use super::interrupt::{self, Abort};
use crate::agent::protocol::{Listening, Pinning, Request, Snapshot};
use crate::host::neighbours::ServerAgent;
use crate::host::network::SERVER_ADDRESS;
use crate::load::framing::Framing;
use crate::load::{Job, Spin};
use crate::plan::capacity::Fit;
use crate::plan::contender::Kind;
use crate::plan::{Cores, Hosts};
use crate::process::nanos;
use crate::record::{Effort, Latencies, Measured, Memory, Shape};
use crate::workload::{Cell, Route, Traffic, Transport, Workload};

/// With fewer connections, their memory is lost in the allocators' own steps.
pub const LEAST_TO_WEIGH: u64 = 1000;
/// How many connections are opened between two reports of progress: a second or two's worth.
const OPENED_PER_REPORT: u64 = 50_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct LiveContender<'a> {
    pub kind: &'a Kind,
    pub cell: Cell,
    pub fit: Fit,
    pub cores: Cores,
    pub effort: &'a Effort,
    pub habits: Habits,
    pub clocks_omit_interrupts: bool,
    /// A ring is one server, and has no generator.
    pub servers: Vec<Agent>,
    /// Those with active connections come first.
    pub generators: Vec<Agent>,
    pub last_snapshot: Snapshot,
    /// How many more disturbed slices may be taken again.
    pub retakes_left: u32,
    /// How much longer it may wait for other programs to finish.
    pub waiting_left: Duration,
    pub measured: Measured,
    server_pids: Vec<i32>,
    listening: Vec<Listening>,
}

impl<'a> LiveContender<'a> {
    pub fn new(
        kind: &'a Kind,
        cell: Cell,
        Admitted { mut fit, version }: Admitted,
        habits: Habits,
        effort: &'a Effort,
        hosts: &Hosts,
    ) -> Self {
        fit.generators.sort_by_key(|share| share.active == 0);
        let cores = hosts.cores(&cell);
        let shape = shape(kind, &cell, &fit, &cores);
        Self {
            kind,
            cell,
            fit,
            cores,
            effort,
            habits,
            clocks_omit_interrupts: hosts.server().accounting.irq_time == Some(true),
            servers: Vec::new(),
            generators: Vec::new(),
            last_snapshot: Snapshot::default(),
            retakes_left: 3,
            waiting_left: Duration::from_millis(500),
            measured: Measured { version, shape, ..Measured::default() },
            server_pids: Vec::new(),
            listening: Vec::new(),
        }
    }

    pub fn senders(&self) -> usize {
        self.fit.generators.iter().filter(|share| share.active > 0).count().max(1)
    }

    pub fn address(&self) -> Option<&Address> {
        Some(&self.listening.first()?.address)
    }

    pub fn server_agents(&self, is_measured: bool) -> impl Iterator<Item = ServerAgent> {
        let has_many_threads = self.kind.is_threaded() || matches!(self.kind, Kind::HandOff(_));
        self.server_pids.iter().map(move |&pid| ServerAgent { pid, is_measured, has_many_threads })
    }

    fn pinning(&self, cores: Vec<usize>) -> Pinning {
        // Under a schedule, a request must not wait for the generator's turn to end.
        let takes_turns = self.cell.route == Route::SharedCores
            && matches!(self.cell.workload, Workload::Closed(_));
        Pinning { cores, takes_turns, housekeeping_core: self.cores.housekeeping }
    }

    pub fn start_servers(&mut self, agents: &mut Agents) -> Result<()> {
        for _ in 0..self.fit.servers.max(1) {
            let request = self.server_request(&agents.hosts)?;
            self.servers.push(agents.start(0, self.cell.route)?);
            let server = self.servers.last_mut().expect("just pushed");
            server.send(&request);
            let timeout = self.effort.start_timeout + 6 * REPLY_TIMEOUT;
            if let Request::BuildRing { .. } = request {
                self.server_pids.push(server.receive(timeout)?);
                continue;
            }
            let listening: Listening = server.receive(timeout)?;
            self.measured.shape.serves_elsewhere |= listening.is_elsewhere;
            self.server_pids.push(listening.pid);
            self.listening.push(listening);
        }
        Ok(())
    }

    fn server_request(&self, hosts: &Hosts) -> Result<Request> {
        let pinning = self.pinning(self.cores.server.clone());
        Ok(match (self.kind, self.cell.workload) {
            (Kind::Backend(backend), workload) => Request::Serve {
                backend: backend.name.clone(),
                options: self.cell.options(backend.topology, backend.policy),
                connections: workload.population().div_ceil(self.fit.servers),
                listen: self.listen_address(hosts),
                pinning,
            },
            (Kind::External(external), _) => Request::Supervise {
                command: external.command.clone(),
                listen: self.listen_address(hosts),
                timeout: self.effort.start_timeout,
                pinning,
            },
            (&Kind::HandOff(hand_off), Workload::Ring(ring)) => {
                Request::BuildRing { hand_off, ring, cores: pinning.cores }
            }
            (Kind::HandOff(_), _) => bail!("a hand-off is no server"),
        })
    }

    fn listen_address(&self, hosts: &Hosts) -> Address {
        let usual: IpAddr = match self.cell.point.transport {
            Some(Transport::Unix) => {
                return Address::Unix(format!("@muxbench-{:x}", fastrand::u64(..)));
            }
            Some(Transport::Tcp6) => Ipv6Addr::LOCALHOST.into(),
            _ if self.cell.route == Route::Wire => SERVER_ADDRESS.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        Address::Tcp(SocketAddr::new(hosts.server_ip.unwrap_or(usual), 0))
    }

    /// All contenders of a launch get the same `seed`, and so the same active connections.
    /// `report` hears how many are open, if opening them takes long.
    pub fn connect(
        &mut self,
        agents: &mut Agents,
        seed: u64,
        mut report: impl FnMut(u64),
    ) -> Result<()> {
        let (Some(&traffic), started) = (self.cell.traffic(), Instant::now()) else {
            return Ok(());
        };
        let odd: Vec<Option<String>> =
            ask_all(&mut self.servers, &Request::AlignCongestionControl, REPLY_TIMEOUT)?;
        self.measured.shape.congestion_control = odd.into_iter().flatten().next();
        self.start_generators(agents, &traffic, seed)?;
        // A daemon's proxy, such as Docker's, hangs up until the server behind it listens.
        while self.measured.shape.serves_elsewhere
            && started.elapsed() < self.effort.start_timeout
            && !self.open_first()?
        {
            let their_hosts = self.fit.generators.iter().map(|share| share.host);
            agents.retire(their_hosts.zip(self.generators.drain(..)).collect())?;
            interrupt::sleep(RETRY_INTERVAL)?;
            self.start_generators(agents, &traffic, seed)?;
        }
        // The first connections also touch a server's fixed buffers, so only the rest are weighed.
        let each = traffic.connections / self.generators.len() as u64;
        let unweighed = self.open(&traffic, (each * 3 / 5).min(LEAST_TO_WEIGH))?;
        let before = self.weigh(agents, &traffic)?;
        let step = OPENED_PER_REPORT.div_ceil(self.generators.len() as u64);
        for most in (step..each).step_by(step as usize) {
            report(self.open(&traffic, most)?);
        }
        let weighed = (self.open(&traffic, u64::MAX)? - unweighed).max(1);
        self.measured.connect_ns = nanos(started.elapsed());
        let for_all = |bytes: i64| bytes * traffic.connections as i64 / weighed as i64;
        self.measured.memory =
            before.zip(self.weigh(agents, &traffic)?).map(|(before, after)| Memory {
                user_bytes: for_all(after.user_bytes - before.user_bytes),
                kernel_bytes: for_all(after.kernel_bytes - before.kernel_bytes),
            });
        ask_all::<()>(&mut self.generators, &Request::Settle, REPLY_TIMEOUT).map(drop)
    }

    fn start_generators(
        &mut self,
        agents: &mut Agents,
        traffic: &Traffic,
        seed: u64,
    ) -> Result<()> {
        for index in 0..self.fit.generators.len() {
            let request = self.generator_request(agents, traffic, index, seed)?;
            self.generators.push(agents.start(self.fit.generators[index].host, self.cell.route)?);
            self.generators[index].send(&request);
        }
        gather::<()>(&mut self.generators, REPLY_TIMEOUT).map(drop)
    }

    /// False if the server hung up.
    fn open_first(&mut self) -> Result<bool> {
        self.generators[0].send(&Request::OpenFirst);
        let answered = self.generators[0].receive(REPLY_TIMEOUT + self.effort.timeout);
        answered.map_err(|error| self.blame_server(error))
    }

    /// Has each generator open at most `most` connections. Returns how many are then open in all.
    fn open(&mut self, traffic: &Traffic, most: u64) -> Result<u64> {
        let each = traffic.work + Duration::from_micros(20_000 + traffic.size_bytes / 10);
        let timeout = REPLY_TIMEOUT + self.effort.timeout + each * traffic.connections as u32;
        let opened = ask_all::<u64>(&mut self.generators, &Request::Open { most }, timeout);
        Ok(opened.map_err(|error| self.blame_server(error))?.iter().sum())
    }

    fn generator_request(
        &self,
        agents: &mut Agents,
        traffic: &Traffic,
        index: usize,
        seed: u64,
    ) -> Result<Request> {
        let (shares, route) = (&self.fit.generators, self.cell.route);
        let (share, shares_cores) = (shares[index], route == Route::SharedCores);
        let cores = &self.cores.generators[share.host];
        let neighbours = shares.iter().filter(|it| it.host == share.host && it.active > 0).count();
        // Hosts that are namespaces of one machine share cores without knowing it.
        let spin = match !shares_cores && neighbours <= cores.len() {
            true if agents.hosts.is_one_host() => Spin::Always,
            true => Spin::BeforeSend,
            false => Spin::Never,
        };
        let job = Job {
            connections: share.connections,
            active: share.active,
            size_bytes: traffic.size_bytes,
            depth: traffic.depth,
            churn: traffic.churn,
            slow_clients: self
                .cell
                .workload
                .slow()
                .filter(|_| index == 0)
                .map_or(0, |slow| slow.clients),
            targets: self.listening.iter().map(|it| it.address.clone()).collect(),
            slow_target: self.listening[0].slow_address.clone(),
            first_connection: shares[..index].iter().map(|it| it.connections).sum(),
            framing: self
                .kind
                .external()
                .map_or(Framing::Echo, |external| external.framing.clone()),
            timeout: self.effort.timeout,
            seed: seed.wrapping_add(index as u64),
            spin,
            reset_on_close: true,
            wire: (route == Route::Wire)
                .then(|| agents.take_link(&self.cores.server))
                .transpose()?,
        };
        let cores =
            if shares_cores { cores.clone() } else { vec![cores[share.position % cores.len()]] };
        Ok(Request::Generate { job: Box::new(job), pinning: self.pinning(cores) })
    }

    fn weigh(&mut self, agents: &mut Agents, traffic: &Traffic) -> Result<Option<Memory>> {
        if traffic.connections < LEAST_TO_WEIGH || traffic.churn {
            return Ok(None);
        }
        let user: Vec<i64> = ask_all(&mut self.servers, &Request::UserMemory, REPLY_TIMEOUT)?;
        let kernel_bytes = agents.watcher.ask(&Request::KernelMemory { settled: false })?;
        Ok(Some(Memory { user_bytes: user.iter().sum(), kernel_bytes }))
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let servers = &mut self.servers[..self.listening.len()];
        self.last_snapshot =
            ask_all::<Snapshot>(servers, &Request::Snapshot, REPLY_TIMEOUT)?.into_iter().sum();
        Ok(self.last_snapshot)
    }

    pub fn pause(&mut self) -> Result<()> {
        ask_all::<()>(&mut self.servers, &Request::Pause, REPLY_TIMEOUT).map(drop)
    }

    /// Lets it run and, unless it spins, waits until it has done the work that fell due meanwhile.
    pub fn catch_up(&mut self) -> Result<()> {
        let timeout = if self.habits.spins { Duration::ZERO } else { QUIET_TIMEOUT };
        let slept: Vec<bool> =
            ask_all(&mut self.servers, &Request::Resume(timeout), REPLY_TIMEOUT)?;
        self.habits.spins |= slept.contains(&false);
        Ok(())
    }

    /// A generator sees only a reset; the server's own agent may know why.
    pub fn blame_server(&mut self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<Abort>() {
            return error;
        }
        std::thread::sleep(Duration::from_millis(50));
        match self.snapshot() {
            Err(cause) if cause.is::<Abort>() => cause,
            Err(cause) => anyhow!("{error}; {cause}"),
            Ok(_) => error,
        }
    }

    pub fn take_latencies(&mut self) -> Result<Latencies> {
        let each: Vec<Latencies> =
            ask_all(&mut self.generators, &Request::TakeLatencies, REPLY_TIMEOUT)?;
        let mut merged = Latencies::default();
        each.iter().try_for_each(|latencies| merged.merge(latencies))?;
        Ok(merged)
    }

    /// Clients close first, with a reset, so that no TIME_WAIT is left.
    pub fn retire<'b>(
        contenders: impl IntoIterator<Item = LiveContender<'b>>,
        agents: &mut Agents,
    ) -> Result<()> {
        let (mut generators, mut servers) = (Vec::new(), Vec::new());
        for contender in contenders {
            let their_hosts = contender.fit.generators.iter().map(|share| share.host);
            generators.extend(their_hosts.zip(contender.generators));
            servers.extend(contender.servers.into_iter().map(|server| (0, server)));
        }
        agents.retire(generators)?;
        agents.retire(servers)
    }
}

fn shape(kind: &Kind, cell: &Cell, fit: &Fit, cores: &Cores) -> Shape {
    let churn = cell.traffic().is_some_and(|traffic| traffic.churn);
    let in_use = |(host, cores): (usize, &Vec<usize>)| {
        cores.len().min(fit.generators.iter().filter(|it| it.host == host && it.active > 0).count())
    };
    let counts_syscalls = match kind {
        // Neither a slow request's calls nor those that start a thread are seen.
        Kind::Backend(backend) => {
            crate::catalogue::find(&backend.name).is_some_and(|it| it.info().counts_syscalls)
                && cell.workload.slow().is_none()
                && !(churn && backend.thread_per_connection)
        }
        _ => false,
    };
    let cpus = cores.server.iter().chain(&cores.generators[0]).copied().unique().collect_vec();
    Shape {
        server_processes: fit.servers.max(1),
        server_cores: cores.server.len() as u64,
        generator_cores: cores.generators.iter().enumerate().map(in_use).sum::<usize>() as u64,
        watched_cores: cpus.len() as u64,
        cpus,
        counts_syscalls,
        // Another program's threads take their counts with them when they exit.
        counts_switches: !(churn && kind.external().is_some()),
        accounts_by_core: true,
        ..Shape::default()
    }
}
