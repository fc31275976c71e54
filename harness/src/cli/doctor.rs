//! `muxbench doctor`: what this host can hold, and what will add noise.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::terminal::print;
use crate::host::network::PrivateNetwork;
use crate::plan::contender::Kind;
use crate::plan::settings::Settings;
use crate::plan::{self, Hosts, capacity};
use crate::record::{Build, Host, Limit};
use crate::report::{Table, facts, wrapped};
use crate::workload::{Cell, Point, Senders};
use crate::{catalogue, units};

#[derive(Args)]
pub struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The most idle connections that a run would admit, and why it would refuse more.
fn most_connections(kind: &Kind, cell: &Cell, hosts: &Hosts) -> (u64, String) {
    let fit = |connections| {
        let active = Some(Senders { count: 1, percent: None });
        let cell = Cell::at(Point { connections: Some(connections), active, ..cell.point });
        capacity::fit(kind, &cell.expect("it has the same axes"), hosts)
    };
    let bits = (0..24).rev().map(|bit| 1 << bit);
    let most = bits.fold(0, |most, bit| if fit(most + bit).is_ok() { most + bit } else { most });
    (most, fit(most + 1).err().unwrap_or_default())
}

/// Each source of noise, and how to change it.
fn noise(host: &Host) -> Vec<(String, &'static str)> {
    let governor = host.governor.as_deref().unwrap_or("performance");
    let all = [
        (!Build::current().optimised, "This build is unoptimised".into(), "build with --release"),
        (
            host.cores.len() < 2,
            "There is one physical core, so placement is always shared".into(),
            "allow more cores, or use --load-host",
        ),
        (
            governor != "performance",
            format!("The frequency governor is {governor}"),
            "cpupower frequency-set -g performance",
        ),
        (
            host.smt,
            "SMT is on, so other programs can share the measured cores".into(),
            "echo off > /sys/devices/system/cpu/smt/control",
        ),
        (
            host.virtualised,
            "This is a virtual machine: speed drifts, and waking another core is dear".into(),
            "trust the ratios; use bare metal for absolute figures",
        ),
        (
            host.load_average > 0.5,
            format!("The load average is {}", host.load_average),
            "stop other work, or choose idle cores with taskset",
        ),
        (
            host.cpu_quota.is_some_and(|cores| cores < 2.0),
            "A cgroup allows less than two cores of CPU time, so both sides share one core".into(),
            "raise systemd's CPUQuota, or docker --cpus",
        ),
        (
            host.limits.somaxconn < 512,
            format!("net.core.somaxconn is {}, so connecting will stall", host.limits.somaxconn),
            "sysctl -w net.core.somaxconn=4096",
        ),
    ];
    all.into_iter()
        .filter_map(|(applies, what, remedy)| applies.then_some((what, remedy)))
        .collect()
}

fn limits(host: &Host) -> Vec<Vec<String>> {
    let limits = &host.limits;
    let whole = |count: f64| format!("{count:.0}");
    let of = |what: &str, limit: &Limit, show: fn(f64) -> String| {
        vec![format!("{what} ({})", limit.name), show(limit.value as f64), limit.remedy.clone()]
    };
    let plain =
        |what: &str, value: u64, remedy: &str| vec![what.into(), value.to_string(), remedy.into()];
    let tracking =
        limits.connection_tracking.iter().map(|it| of("Tracked connections", &it.entries, whole));
    let always = [
        plain(
            "Descriptors per process",
            limits.descriptors,
            "ulimit -Hn N, or systemd's LimitNOFILE",
        ),
        plain("Mappings per process", limits.max_map_count, "sysctl -w vm.max_map_count=N"),
        plain(
            "Ephemeral ports",
            limits.ephemeral_ports,
            "sysctl -w net.ipv4.ip_local_port_range='LOW HIGH'",
        ),
        of("Threads", &limits.tasks, whole),
        of("Sockets", &limits.files, whole),
        of("Memory", &limits.memory_bytes, units::bytes),
        of("Socket buffers", &limits.tcp_memory_bytes, units::bytes),
    ];
    always.into_iter().chain(tracking).collect()
}

impl Doctor {
    pub fn act(self) -> Result<()> {
        let wire = PrivateNetwork::create().map(drop).map_err(|denied| denied.to_string());
        let hosts = Hosts { wire, ..Hosts::here()? };
        let part = plan::resolve(&plan::ad_hoc(&Settings::default())?, &hosts, &[])?.remove(0);
        let backends = catalogue::all().zip(&part.contenders).map(|(backend, contender)| {
            let (most, limit) = match backend.probe() {
                Ok(_) => most_connections(&contender.kind, &part.cells[0], &hosts),
                Err(reason) => (0, reason),
            };
            (
                &contender.label,
                capacity::server_capacity(&contender.kind, &hosts).unwrap_or(0).min(most),
                most,
                limit,
            )
        });
        let (host, noise) = (hosts.server(), noise(hosts.server()));
        if self.json {
            let backends = backends.map(|(name, in_one, most, limit)| {
                json!({ "name": name, "connections_per_process": in_one, "most_connections": most, "limit": limit })
            });
            let noise =
                noise.iter().map(|(what, remedy)| json!({ "what": what, "remedy": remedy }));
            return print(
                json!({ "host": host, "route": part.stored.route_note, "wire_allowed": hosts.wire.is_ok(), "backends": backends.collect_vec(), "noise": noise.collect_vec() }),
            );
        }
        let alike = backends.chunk_by(|(_, in_one, most, limit)| (*in_one, *most, limit.clone()));
        let backends = alike.into_iter().map(|((in_one, most, limit), group)| {
            vec![group.map(|it| it.0).join(", "), in_one.to_string(), most.to_string(), limit]
        });
        let tables = [
            Table::of_text(
                &["HOST", ""],
                facts(host).into_iter().map(|(name, value)| vec![name.into(), value]).collect(),
            ),
            Table {
                figures: 1..2,
                ..Table::of_text(&["LIMIT", "VALUE", "TO RAISE IT"], limits(host))
            },
            Table {
                figures: 1..3,
                ..Table::of_text(
                    &["MOST CONNECTIONS", "UNSHARDED", "IN ALL", "ONE MORE"],
                    backends.collect(),
                )
            },
            Table::of_text(
                &["NOISE", "TO CHANGE IT"],
                noise.into_iter().map(|(what, remedy)| vec![what, remedy.into()]).collect(),
            ),
        ];
        print(
            tables
                .iter()
                .filter(|table| !table.rows.is_empty())
                .map(Table::for_terminal)
                .join("\n\n"),
        )?;
        print(format_args!("\n{}", wrapped(&part.stored.route_note, "")))?;
        print("\n`muxbench run noise` measures the smallest difference that this host can resolve.")
    }
}
