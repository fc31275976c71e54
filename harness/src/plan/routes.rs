//! Chooses how load reaches the servers, so that throughput is the server's and not the generator's.
//!
//! Cells that were given the same transport, network and placement get one route, so that no curve
//! changes route along its length. What the user chose is never changed.

use itertools::Itertools;

use super::contender::Contender;
use super::hosts::Hosts;
use crate::workload::{Cell, Network, Placement, Point, Route, Transport, Workload};

/// With fewer requests in flight, no route keeps a server busy, and sharing a core gains nothing.
const LEAST_IN_FLIGHT_TO_SHARE: u64 = 2;

/// Gives each point its network and placement, and says which routes were taken and why.
pub fn choose(points: &[Point], contenders: &[Contender], hosts: &Hosts) -> (Vec<Cell>, String) {
    let given = |point: &Point| (point.transport, point.network, point.placement);
    let (mut cells, mut notes) = (Vec::new(), Vec::new());
    for key in points.iter().map(given).unique() {
        let group = points.iter().filter(|point| given(point) == key);
        let workloads = group.clone().filter_map(Workload::at).collect_vec();
        let (network, placement, note) = best(key.1, key.2, &workloads, contenders, hosts);
        cells.extend(
            group.filter_map(|&it| Cell::at(Point { network, placement: Some(placement), ..it })),
        );
        notes.extend(note);
    }
    let cells = cells.into_iter().unique_by(|cell| cell.point.key()).collect();
    (cells, notes.into_iter().unique().join(" "))
}

fn best(
    network: Option<Network>,
    placement: Option<Placement>,
    workloads: &[Workload],
    contenders: &[Contender],
    hosts: &Hosts,
) -> (Option<Network>, Placement, Option<String>) {
    let has_one_core = hosts.usable_cores(0).len() == 1;
    let Some(workers) = workloads.iter().filter_map(Workload::traffic).map(|it| it.workers).max()
    else {
        let possible = if has_one_core { Placement::Shared } else { Placement::Split };
        return (None, placement.unwrap_or(possible), None);
    };
    let against_wire = match (network, placement) {
        (Some(Network::Wire), _) => None,
        (Some(Network::Loopback), _) => Some("--network loopback was given".into()),
        (_, Some(Placement::Shared)) => Some("--placement shared was given".into()),
        _ => workloads
            .iter()
            .find_map(|it| wire_obstacle(it, hosts))
            .or_else(|| wire_drawback(workloads, contenders)),
    };
    let Some(reason) = against_wire else {
        let note = "Load takes the wire: the generator speaks TCP on a private link, and the \
                    server's cores do the server's receiving.";
        return (Some(Network::Wire), placement.unwrap_or(Placement::Split), Some(note.into()));
    };
    let outruns_a_core =
        |it: &Workload| matches!(it, Workload::Closed(_)) && it.sweep() >= LEAST_IN_FLIGHT_TO_SHARE;
    let is_short_of_cores = hosts.spare_cores(workers) < 2 * workers;
    let shares = has_one_core || is_short_of_cores && workloads.iter().any(outruns_a_core);
    let placement = placement.unwrap_or(if shares && hosts.is_one_host() {
        Placement::Shared
    } else {
        Placement::Split
    });
    let route = match placement {
        _ if !hosts.is_one_host() => return (Some(Network::Loopback), placement, None),
        Placement::Split => "Load takes sockets, with generators on cores of their own.",
        Placement::Shared => {
            "Load takes sockets, on the server's cores: the two sides take turns in batches, and \
             the generator's time is taken out of closed-loop throughput."
        }
    };
    (Some(Network::Loopback), placement, Some(format!("{route} Not the wire, as {reason}.")))
}

/// Why the wire cannot carry this workload on these hosts.
fn wire_obstacle(workload: &Workload, hosts: &Hosts) -> Option<String> {
    let traffic = workload.traffic()?;
    if !hosts.is_one_host() || hosts.server_ip.is_some() {
        return Some("it cannot reach another host or address".into());
    }
    if traffic.transport != Transport::Tcp {
        return Some("it carries only TCP over IPv4".into());
    }
    if hosts.spare_cores(traffic.workers) < traffic.generators.unwrap_or(1) {
        return Some(format!("each generator needs a core of its own, and {}", core_count(hosts)));
    }
    hosts.wire.clone().err()
}

/// Why the wire is not the default, though it could be asked for.
fn wire_drawback(workloads: &[Workload], contenders: &[Contender]) -> Option<String> {
    if let Some(contender) = contenders.iter().find(|it| it.needs_host_network()) {
        let name = &contender.label;
        return Some(format!(
            "{name} may need the host's network; if it does not, add --network wire"
        ));
    }
    let mut traffic = workloads.iter().filter_map(Workload::traffic);
    let is_heavy = traffic.any(|it| !crate::load::wire_suits(it.size_bytes, it.depth));
    is_heavy.then(|| "its generator would not outrun a server with messages this large".into())
}

fn core_count(hosts: &Hosts) -> String {
    let (usable, host) = (hosts.usable_cores(0).len(), hosts.server());
    match host.cpu_quota.filter(|_| usable < host.cores.len()) {
        Some(quota) => format!("the cgroup's CPU quota allows {quota} cores in all"),
        None => format!("this host allows {usable} in all"),
    }
}

/// Why these hosts cannot give a cell the route that was asked for it.
pub fn check(cell: &Cell, hosts: &Hosts) -> Result<(), String> {
    let is_local = hosts.is_one_host() || cell.traffic().is_none();
    let refusal = match cell.route {
        Route::Wire if cell.point.placement == Some(Placement::Shared) => {
            Some("the wire needs split placement".into())
        }
        Route::Wire => {
            wire_obstacle(&cell.workload, hosts).map(|it| format!("the wire cannot be used: {it}"))
        }
        Route::OwnCores if is_local && hosts.usable_cores(0).len() == 1 => {
            Some(format!("split placement needs two cores, and {}", core_count(hosts)))
        }
        Route::SharedCores if !is_local => Some("shared placement needs one host".into()),
        _ => None,
    };
    refusal.map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::planned;

    fn routes(file: &str, hosts: &Hosts) -> Vec<(Route, u64)> {
        let cells = planned(file, hosts).unwrap().cells;
        cells.iter().map(|cell| (cell.route, hosts.generators(cell))).dedup().collect()
    }

    #[test]
    fn the_best_route_follows_from_the_host() {
        let (file, many) = ("connections = [1, 100]", [2, 3, 4, 5, 6, 7, 1, 0]);
        assert_eq!(routes(file, &Hosts::made_up(&[0, 1], Ok(()))), [(Route::Wire, 1)]);
        assert_eq!(routes(file, &Hosts::made_up(&many, Err("denied"))), [(Route::OwnCores, 2)]);
        assert_eq!(
            routes(file, &Hosts::made_up(&[0, 1], Err("denied"))),
            [(Route::SharedCores, 1)]
        );
        assert_eq!(routes(file, &Hosts::made_up(&[0], Ok(()))), [(Route::SharedCores, 1)]);
        assert_eq!(
            routes("rate = 10", &Hosts::made_up(&[0, 1], Err("no"))),
            [(Route::OwnCores, 1)]
        );
    }

    #[test]
    fn a_quota_counts_as_fewer_cores() {
        let mut hosts = Hosts::made_up(&[0, 1, 2, 3, 4, 5, 6, 7], Ok(()));
        hosts.all[0].cpu_quota = Some(1.5);
        let part = planned("workers = 'auto'", &hosts).unwrap();
        assert!(part.stored.route_note.contains("quota"), "{}", part.stored.route_note);
        assert_eq!(part.cells.len(), 2);
        assert!(part.cells.iter().all(|cell| hosts.cores(cell).server == [0]));
    }

    #[test]
    fn servers_get_the_first_cores_and_generators_the_next() {
        let hosts = Hosts::made_up(&[2, 3, 4, 5, 6, 7, 1, 0], Err("denied"));
        let cores = hosts.cores(&planned("workers = 2", &hosts).unwrap().cells[0]);
        assert_eq!((cores.server, cores.housekeeping), (vec![2, 3], 0));
        assert_eq!(cores.generators, [[4, 5, 6, 7]]);
    }

    #[test]
    fn a_users_server_takes_the_wire_only_when_asked() {
        let (hosts, file) = (Hosts::made_up(&[0, 1], Ok(())), "external = ['own=x {host} {port}']");
        assert_eq!(routes(file, &hosts), [(Route::SharedCores, 1)]);
        assert_eq!(routes(&format!("{file}\nnetwork = 'wire'"), &hosts), [(Route::Wire, 1)]);
    }

    #[test]
    fn an_explicit_route_is_obeyed_or_refused() {
        let refusal = |file, hosts| format!("{:#}", planned(file, &hosts).err().unwrap());
        assert!(
            refusal("network = 'wire'", Hosts::made_up(&[0, 1], Err("AppArmor")))
                .contains("AppArmor")
        );
        assert!(refusal("placement = 'split'", Hosts::made_up(&[0], Ok(()))).contains("two cores"));
        let all = "network = 'wire,loopback'\nplacement = 'split,shared'";
        assert_eq!(
            routes(all, &Hosts::made_up(&[0, 1], Ok(()))),
            [(Route::Wire, 1), (Route::OwnCores, 1), (Route::SharedCores, 1)]
        );
    }
}
