//! The machine and the method, as the record has them.

use std::time::Duration;

use itertools::Itertools;
use statrs::statistics::{Data, Median};

use super::prose::{listed, range};
use super::table::Table;
use crate::analysis::{Grid, Row};
use crate::record::{Accounting, Host, Record};
use crate::units;
use crate::workload::{Route, Transport};

const CONGESTION_CONTROL: &str = "Congestion control";

/// A host's facts, in a fixed order. They tell hosts apart, so none changes from run to run.
pub fn facts(host: &Host) -> Vec<(&'static str, String)> {
    let yes_no = |yes| if yes { "yes" } else { "no" }.to_owned();
    vec![
        ("CPU", format!("{} ({})", host.cpu_model, host.architecture)),
        ("Physical cores allowed", host.cores.len().to_string()),
        ("SMT", yes_no(host.smt)),
        ("Virtual machine", yes_no(host.virtualised)),
        ("Frequency governor", host.governor.clone().unwrap_or("none visible".into())),
        ("Memory", units::bytes(host.memory_bytes as f64)),
        ("Kernel", format!("Linux {}", host.kernel)),
        ("CPU accounting", accounting(host.accounting)),
        (CONGESTION_CONTROL, host.congestion_control.clone()),
        ("Descriptors per process", host.limits.descriptors.to_string()),
    ]
}

fn accounting(Accounting { irq_time, tick, tick_hz }: Accounting) -> String {
    let interrupts = irq_time.map(|is_apart| match is_apart {
        true => "interrupts timed apart".into(),
        false => "interrupts billed to the running task".into(),
    });
    let known =
        [interrupts, tick.map(|it| format!("{it} tick")), tick_hz.map(|it| format!("{it} Hz"))];
    Some(known.into_iter().flatten().join(", "))
        .filter(|it| !it.is_empty())
        .unwrap_or("unknown".into())
}

pub fn host_role(index: usize, hosts: usize) -> String {
    match index {
        0 if hosts == 1 => "Server and generator".into(),
        0 => "Server".into(),
        index => format!("Load host {index}"),
    }
}

/// A sentence, if any host has a CPU quota.
pub fn quota(record: &Record) -> Option<String> {
    let hosts = &record.manifest.hosts;
    let quotas = hosts.iter().enumerate().filter_map(|(index, host)| {
        let whose =
            if index == 0 { "the server's host".into() } else { format!("load host {index}") };
        Some(format!("{whose} to {}", units::counted(host.cpu_quota?, "core")))
    });
    let quotas = Some(listed(quotas)).filter(|it| !it.is_empty())?;
    Some(format!("A cgroup's CPU quota limits {quotas}."))
}

/// Each host's facts, and then what this run used of the server's.
pub fn table(record: &Record, grids: &[Grid]) -> Table {
    let hosts = &record.manifest.hosts;
    let each = hosts.iter().map(facts).collect_vec();
    let fact = |index: usize| {
        let values = each.iter().map(|facts| facts[index].1.clone());
        [each[0][index].0.into()].into_iter().chain(values).collect_vec()
    };
    let mut rows = (0..each[0].len()).map(fact).collect_vec();
    // Format 1 left the hosts' own in force.
    if record.manifest.format > 1 {
        rows.retain(|row| row[0] != CONGESTION_CONTROL);
    }
    for (name, value) in used(record, grids).into_iter().filter(|it| !it.1.is_empty()) {
        rows.push(
            [name.into(), value]
                .into_iter()
                .pad_using(hosts.len() + 1, |_| String::new())
                .collect(),
        );
    }
    let roles = (0..hosts.len()).map(|index| host_role(index, hosts.len()));
    Table { header: ["Host".into()].into_iter().chain(roles).collect(), rows, figures: 0..0 }
}

fn used(record: &Record, grids: &[Grid]) -> [(&'static str, String); 5] {
    let rows = || grids.iter().flat_map(Grid::rows).filter(|row| row.is_measured());
    let cpus = rows().flat_map(|row| &row.shape().cpus).sorted().dedup();
    let route = |row: &Row| match row.cell.route {
        Route::Wire => "the wire",
        Route::OwnCores => "sockets, from other cores",
        Route::SharedCores => "sockets, from the server's cores",
    };
    let routes = rows().filter(|row| row.cell.traffic().is_some()).map(route).unique().join("; ");
    let over_tcp =
        rows().filter(|row| row.cell.traffic().is_some_and(|it| it.transport != Transport::Unix));
    let control = |row: &Row| match &row.shape().congestion_control {
        Some(own) => format!("{own} for {}", row.label()),
        None => "reno".into(),
    };
    let controls = over_tcp.filter(|_| record.manifest.format > 1).map(control).unique().join("; ");
    [
        ("CPUs used", listed(cpus)),
        ("Best cores", record.manifest.hosts[0].core_description.clone()),
        ("Round trip between cores", round_trip(record).unwrap_or_default()),
        ("Route of the load", routes),
        (CONGESTION_CONTROL, controls),
    ]
}

fn round_trip(record: &Record) -> Option<String> {
    let each =
        record.all().filter_map(|launch| Some(launch.round_trip_ns? as f64 / 1e3)).collect_vec();
    let (least, most) = each.iter().copied().minmax_by(f64::total_cmp).into_option()?;
    let range = range(units::micros(least), units::micros(most));
    Some(format!("{} at the median ({range})", units::micros(Data::new(each).median())))
}

/// Paragraphs that are true of this record, whatever its format.
pub fn method(record: &Record, grids: &[Grid]) -> Vec<String> {
    let rows = || grids.iter().flat_map(Grid::rows).filter(|row| row.is_measured());
    let order = match record.manifest.format {
        1 => {
            "Each workload was finished before the next began, so the machine's drift can bend a curve."
        }
        _ => {
            "The run makes several passes. Each gives a workload at most one launch, in random order within its experiment."
        }
    };
    let levelling = match record.all().any(|launch| launch.reference.is_some()) {
        true => {
            " Where an experiment has several closed-loop workloads, each launch also runs one fixed \
             reference workload, and absolute throughput and CPU are scaled by how that fared."
        }
        false => "",
    };
    let servers = || rows().filter(|row| row.cell.traffic().is_some());
    let by_core = "CPU is the time that the server's cores were busy, interrupts and kernel threads \
                   included, less what the generator or other programs took of them.";
    let cost = match servers().map(|row| row.shape().accounts_by_core).all_equal_value() {
        Ok(true) => by_core.into(),
        Ok(false) => "CPU is the time on the server processes' own clocks.".into(),
        Err(Some(_)) => {
            format!("{by_core} Where that could not be read, it is the processes' own time.")
        }
        Err(None) => String::new(),
    };
    let wall_ns: i64 = record.all().map(|launch| launch.wall_ns).sum();
    let retaken_ns: i64 = rows().map(|row| row.totals.retaken_ns).sum();
    let sliced_ns = retaken_ns + rows().map(|row| row.totals.elapsed_ns).sum::<i64>();
    let percent = |ns: i64| 100.0 * ns as f64 / wall_ns.max(1) as f64;
    let versions = rows().filter_map(|row| Some(format!("{}: {}", row.label(), row.version()?)));
    let versions = versions.unique().join("; ");
    let paragraphs = [
        format!(
            "In a launch, the servers run as fresh, pinned processes and take turns in short slices, \
             in random order, so that the machine's drift falls on all alike. Every reply is checked. \
             {order}{levelling}"
        ),
        "Brackets hold 95% intervals over launches; one in twenty will miss, so a lone small \
         difference among many rows may be chance. A server is called better or worse only if its \
         whole interval lies more than 2% from the baseline, and the same if it lies within 2%. \
         Ratios within a workload are paired, and are far steadier than absolute figures."
            .into(),
        cost,
        "Open-loop latency runs from the scheduled send. A percentile is left empty unless ten samples \
         lie beyond it. An echo server does little work of its own, so mechanisms differ more here \
         than in an application."
            .into(),
        format!(
            "Seed {}. Measuring took {}, {:.0}% of it inside slices. {:.1}% went on slices that were \
             taken again, as other tasks or the hypervisor disturbed them.",
            record.manifest.seed,
            units::rough(Duration::from_nanos(wall_ns as u64)),
            percent(sliced_ns),
            percent(retaken_ns)
        ),
        if versions.is_empty() { versions } else { format!("Versions: {versions}.") },
    ];
    paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect()
}
