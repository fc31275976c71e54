//! Works out beforehand what the hosts can hold: shards, groups of contenders, and what must be skipped.

use muxbench_backends::most_threads;

use super::contender::Kind;
use super::hosts::Hosts;
use super::routes;
use crate::catalogue;
use crate::load::CONNECTIONS_PER_SOURCE;
use crate::process::SPARE_DESCRIPTORS;
use crate::record::{Backend, HandOff, Limit};
use crate::units;
use crate::workload::{Cell, Ring, Route, Traffic, Transport, Workload};

/// Of whatever is free; the rest of the machine has to go on working.
pub const OUR_SHARE: f64 = 0.75;
const SOCKET_BYTES: u64 = 5 * 1024;
const WIRE_CONNECTION_BYTES: u64 = 256;
const QUEUED_REQUEST_BYTES: u64 = 16;
const THREAD_BYTES: u64 = 48 * 1024;
const PROCESS_BYTES: u64 = 4 << 20;
/// What one connection's socket buffers hold, at both ends together.
const MOST_BUFFERED: u64 = 8 << 20;
/// More would measure the scheduler.
const MOST_SHARDS: u64 = 256;

#[derive(Clone, Copy, Default, derive_more::Add)]
struct Need {
    tasks: u64,
    memory_bytes: u64,
    files: u64,
    /// Entries in a firewall's table of connections.
    tracked: u64,
}

/// One generator process's share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub host: usize,
    /// Its position among the host's generators.
    pub position: usize,
    pub connections: u64,
    pub active: u64,
}

/// How one contender runs in one cell.
#[derive(Clone)]
pub struct Fit {
    pub servers: u64,
    pub generators: Vec<Share>,
    /// On each host.
    needs: Vec<Need>,
}

/// The error is the reason to skip.
pub fn fit(kind: &Kind, cell: &Cell, hosts: &Hosts) -> Result<Fit, String> {
    routes::check(cell, hosts)?;
    let fit = match (cell.workload, cell.traffic(), kind) {
        (Workload::Ring(ring), _, Kind::HandOff(hand_off)) => fit_ring(*hand_off, ring, hosts)?,
        (_, Some(traffic), _) => fit_server(kind, cell, traffic, hosts)?,
        _ => return Err("a server cannot run in a ring".into()),
    };
    within_limits(&fit.needs, hosts).map(|()| fit)
}

/// Why a backend's options make no sense under this traffic, if they do not.
pub fn check_options(backend: &Backend, cell: &Cell) -> Result<(), String> {
    let Backend { name, topology, policy, .. } = backend;
    let backend = catalogue::find(name).ok_or(format!("this muxbench has no backend {name}"))?;
    cell.options(*topology, *policy)
        .check(&backend.info(), cell.point.transport == Some(Transport::Unix))
}

fn check_reach(kind: &Kind, cell: &Cell, traffic: &Traffic, hosts: &Hosts) -> Result<(), String> {
    let external = kind.external().map(|external| &external.stored);
    let takes_host =
        external.is_none_or(|it| it.command.iter().any(|word| word.contains("{host}")));
    let refusal = match (traffic.transport, hosts.server_ip) {
        (Transport::Unix, _) if !hosts.is_one_host() => "a Unix socket cannot reach another host",
        (Transport::Unix, _) if external.is_some() => "an external server is reached by TCP only",
        (Transport::Tcp6, Some(ip)) if ip.is_ipv4() => "--server-address is not an IPv6 address",
        (Transport::Tcp6, None) if !hosts.server().ipv6_loopback => {
            "this host has no IPv6 loopback"
        }
        (Transport::Tcp6, _) | (_, Some(_)) if !takes_host => {
            "its command does not say where its address goes, with {host}"
        }
        (_, Some(ip)) if !ip.is_loopback() && external.is_some_and(|it| it.loopback_only) => {
            "it has no access control, so it runs on loopback only"
        }
        _ if external.is_some() && cell.workload.slow().is_some() => {
            "it has no listener for slow requests"
        }
        _ if external.is_some() && !traffic.work.is_zero() => {
            "only a built-in backend can be given --work"
        }
        _ => return Ok(()),
    };
    Err(refusal.into())
}

fn descriptors_per_process(hosts: &Hosts, host: usize) -> Result<u64, String> {
    let limit = hosts.all[host].limits.descriptors;
    (limit >= 2 * SPARE_DESCRIPTORS)
        .then(|| limit - SPARE_DESCRIPTORS)
        .ok_or_else(|| too_few_descriptors(limit))
}

fn too_few_descriptors(limit: u64) -> String {
    format!(
        "the hard RLIMIT_NOFILE is {limit}; raise it with ulimit -Hn N or systemd's LimitNOFILE"
    )
}

/// The most connections in one server process.
pub fn server_capacity(kind: &Kind, hosts: &Hosts) -> Result<u64, String> {
    let descriptors = descriptors_per_process(hosts, 0)?;
    Ok(match kind {
        _ if kind.is_threaded() => {
            let threads = most_threads(hosts.server().limits.max_map_count);
            descriptors.min(threads.saturating_sub(SPARE_DESCRIPTORS).max(1))
        }
        _ => descriptors,
    })
}

fn fit_server(kind: &Kind, cell: &Cell, traffic: &Traffic, hosts: &Hosts) -> Result<Fit, String> {
    if let Kind::Backend(backend) = kind {
        check_options(backend, cell)?;
    }
    check_reach(kind, cell, traffic, hosts)?;
    let generators = share_out(cell, traffic, hosts)?;
    let has_sockets = cell.route != Route::Wire;
    // Workers and pools have descriptors of their own.
    let capacity = server_capacity(kind, hosts)?.saturating_sub(4 * (traffic.workers - 1)).max(1);
    let mut servers = traffic.connections.div_ceil(capacity);
    // Only IPv4 loopback has spare source addresses; elsewhere each port takes one range of ports.
    if traffic.transport == Transport::Tcp6 || hosts.server_ip.is_some_and(|ip| !ip.is_loopback()) {
        for host in hosts.load_hosts() {
            let from_host = traffic.connections.div_ceil(hosts.load_hosts().len() as u64);
            servers = servers
                .max(from_host.div_ceil((hosts.all[host].limits.ephemeral_ports * 4 / 5).max(1)));
        }
    }

    let buffered = traffic.active * (traffic.size_bytes * traffic.depth).clamp(4096, MOST_BUFFERED);
    if traffic.transport != Transport::Unix {
        afford(
            buffered,
            &hosts.server().limits.tcp_memory_bytes,
            "of socket buffers",
            units::bytes,
        )?;
    }
    let threads = if kind.is_threaded() { traffic.connections } else { traffic.workers };
    let buffer_bytes = match kind {
        Kind::Backend(it) => {
            catalogue::find(&it.name).map_or(0, |it| it.info().resident_buffer_bytes)
        }
        _ => 0,
    };
    let mut needs = vec![Need::default(); hosts.all.len()];
    needs[0] = Need {
        tasks: servers + threads,
        memory_bytes: servers * (PROCESS_BYTES + traffic.workers * buffer_bytes)
            + threads * THREAD_BYTES
            + traffic.connections * SOCKET_BYTES
            + buffered,
        files: traffic.connections,
        tracked: tracked(traffic, hosts) * u64::from(has_sockets),
    };
    for share in &generators {
        let queued = share.active * traffic.depth * QUEUED_REQUEST_BYTES;
        let each_bytes = if has_sockets { SOCKET_BYTES } else { WIRE_CONNECTION_BYTES };
        let memory_bytes = PROCESS_BYTES + share.connections * each_bytes + queued;
        let files = share.connections * u64::from(has_sockets);
        let tracked = if share.host == 0 { 0 } else { needs[0].tracked / generators.len() as u64 };
        needs[share.host] = needs[share.host] + Need { tasks: 1, memory_bytes, files, tracked };
    }
    within_limits(&needs, hosts)?;
    if servers > 1 && kind.external().is_some_and(|external| external.stored.port.is_some()) {
        return Err(format!("it would take {servers} server processes, and its port is fixed"));
    }
    if servers > MOST_SHARDS {
        let limit = too_few_descriptors(hosts.server().limits.descriptors);
        return Err(format!("it would take {servers} server processes, as {limit}"));
    }
    Ok(Fit { servers, generators, needs })
}

/// A closed connection stays in a firewall's table for some seconds, so churn fills it with every
/// pair of ports that it can use.
fn tracked(traffic: &Traffic, hosts: &Hosts) -> u64 {
    let sources = traffic.connections.div_ceil(CONNECTIONS_PER_SOURCE);
    let churned = sources * hosts.server().limits.ephemeral_ports * u64::from(traffic.churn);
    (traffic.connections + churned) * u64::from(traffic.transport != Transport::Unix)
}

/// For a client alone on this host: whether a firewall has room to track its connections.
pub fn check_tracking(traffic: &Traffic, hosts: &Hosts) -> Result<(), String> {
    within_limits(&[Need { tracked: tracked(traffic, hosts), ..Need::default() }], hosts)
}

impl Fit {
    /// The entries that it takes in the table of connections of the server's host.
    pub fn tracked(&self) -> u64 {
        self.needs[0].tracked
    }
}

/// The `index`-th of `parts` near-equal parts, the larger ones first.
fn portion(total: u64, parts: u64, index: u64) -> u64 {
    total / parts + u64::from(index < total % parts)
}

/// Hosts share evenly. On each, the active connections go to as few processes as will hold them,
/// so that generators on one core do not switch back and forth.
fn share_out(cell: &Cell, traffic: &Traffic, hosts: &Hosts) -> Result<Vec<Share>, String> {
    let mut shares = Vec::new();
    for (index, host) in hosts.load_hosts().enumerate() {
        let [connections, active] = [traffic.connections, traffic.active]
            .map(|total| portion(total, hosts.load_hosts().len() as u64, index as u64));
        let needed = match cell.route {
            Route::Wire => 1,
            _ => connections.div_ceil(descriptors_per_process(hosts, host)?),
        };
        let processes = needed.max(hosts.generators(cell).min(active));
        let held = |count| (0..count).map(|it| portion(connections, processes, it)).sum::<u64>();
        let least = hosts.generators(cell).min(active).max(1);
        let senders = (least..processes).find(|&count| held(count) >= active).unwrap_or(processes);
        shares.extend((0..processes).map(|position| Share {
            host,
            position: position as usize,
            connections: portion(connections, processes, position),
            active: if position < senders { portion(active, senders, position) } else { 0 },
        }));
    }
    Ok(shares)
}

fn fit_ring(hand_off: HandOff, ring: Ring, hosts: &Hosts) -> Result<Fit, String> {
    let limits = &hosts.server().limits;
    let files = match hand_off {
        HandOff::FutexThreads | HandOff::FutexProcesses => 0,
        HandOff::PipeThreads | HandOff::PipeProcesses => 2 * ring.tasks,
        _ => ring.tasks,
    };
    if files > descriptors_per_process(hosts, 0)? {
        return Err(format!(
            "it needs {files} descriptors, and {}",
            too_few_descriptors(limits.descriptors)
        ));
    }
    let tasks = if hand_off == HandOff::EventLoop { 1 } else { ring.tasks };
    // A large working set is a mapping of its own.
    if !hand_off.forks() && tasks > most_threads(limits.max_map_count) * 4 / 5 {
        let limit = limits.max_map_count;
        return Err(format!(
            "vm.max_map_count is {limit}; raise it with sysctl -w vm.max_map_count=N"
        ));
    }
    // Each fork copies the table of descriptors.
    let per_task = if hand_off.forks() { PROCESS_BYTES / 16 + files * 8 } else { THREAD_BYTES };
    let memory_bytes = tasks * per_task + ring.tasks * ring.working_set_bytes;
    Ok(Fit {
        servers: 0,
        generators: Vec::new(),
        needs: vec![Need { tasks, memory_bytes, files, tracked: 0 }],
    })
}

fn afford(need: u64, limit: &Limit, what: &str, show: fn(f64) -> String) -> Result<(), String> {
    let room = limit.free as f64 * OUR_SHARE;
    if need as f64 <= room {
        return Ok(());
    }
    let [need, value, room] = [need as f64, limit.value as f64, room].map(show);
    let Limit { name, remedy, .. } = limit;
    Err(format!(
        "needs {need} {what}; {name} is {value}, leaving {room} to use (raise it: {remedy})"
    ))
}

fn within_limits(needs: &[Need], hosts: &Hosts) -> Result<(), String> {
    let whole = |count: f64| format!("{count:.0}");
    needs.iter().zip(&hosts.all).try_for_each(|(need, host)| {
        afford(need.tasks, &host.limits.tasks, "threads", whole)?;
        afford(need.memory_bytes, &host.limits.memory_bytes, "of memory", units::bytes)?;
        if let Some(tracking) = &host.limits.connection_tracking {
            afford(need.tracked, &tracking.entries, "tracked connections", whole)?;
        }
        afford(need.files, &host.limits.files, "sockets", whole)
    })
}

/// Groups of contenders that can be resident together. Each holds the baseline if it can.
pub fn groups(fits: &[Option<Fit>], baseline: usize, hosts: &Hosts) -> Vec<Vec<usize>> {
    // Every contender's sockets lengthen the kernel's hash chains for all the others.
    const MOST_FILES: u64 = 1_000_000;
    let hold = |members: &[usize]| {
        let members = members.iter().filter_map(|&member| fits[member].as_ref());
        let on_host = |host| {
            let needs = members.clone().filter_map(|fit| fit.needs.get(host).copied());
            needs.fold(Need::default(), |sum, need| sum + need)
        };
        let needs: Vec<_> = (0..hosts.all.len()).map(on_host).collect();
        within_limits(&needs, hosts).is_ok()
            && (members.count() <= 2 || needs[0].files <= MOST_FILES)
    };
    let first: Vec<_> = fits[baseline].iter().map(|_| baseline).collect();
    let mut groups = vec![first.clone()];
    for contender in (0..fits.len()).filter(|&it| it != baseline && fits[it].is_some()) {
        let with = |group: &Vec<usize>| [group.as_slice(), &[contender]].concat();
        match groups.iter_mut().find(|group| hold(&with(group))) {
            Some(group) => group.push(contender),
            None if hold(&with(&first)) => groups.push(with(&first)),
            None => groups.push(vec![contender]),
        }
    }
    groups.retain(|group| !group.is_empty());
    groups
}
