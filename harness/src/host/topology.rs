//! Orders the physical cores so that the first ones suit a measurement.
//!
//! A server and its generator should run on cores of one kind under one last-level cache: a core of
//! another kind has another speed, and one under another cache is far dearer to wake and to share
//! data with. CPU 0 is avoided, as it tends to take the most interrupts.

use std::cmp::Reverse;
use std::path::Path;

use itertools::Itertools;

use super::files::{column, cpu_list, read};
use crate::units;

/// A core under this share of the next faster one's speed is of another kind. Like cores differ
/// too, by a few percent, in how far they may boost.
const LIKE_SPEED: f64 = 0.85;

#[derive(Debug, PartialEq)]
pub struct Topology {
    /// One allowed logical CPU of each physical core, the best first.
    pub cores: Vec<usize>,
    /// How many of the first cores are of one kind, in one package and under one cache.
    pub alike: usize,
    /// Of those cores.
    pub description: String,
}

struct Core {
    cpu: usize,
    /// Its logical CPUs, allowed or not.
    siblings: Vec<usize>,
    group: Group,
}

/// What like cores have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Group {
    /// 0 for the fastest kind of core, and so on.
    kind: usize,
    package: Option<u64>,
    cache: Option<Cache>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Cache {
    level: u64,
    bytes: Option<u64>,
    cpus: Vec<usize>,
}

impl Topology {
    /// `sysfs` is `/sys`, or a tree like it. Where it says nothing, CPUs count as like cores.
    pub fn of(sysfs: &Path, allowed: &[usize]) -> Self {
        let kinds = Kinds::of(sysfs, allowed);
        let cores = allowed.iter().sorted().map(|&cpu| {
            let folder = cpu_folder(sysfs, cpu);
            let siblings = cpu_list(folder.join("topology/thread_siblings_list"));
            let package = column(folder.join("topology/physical_package_id"), 0);
            let group = Group { kind: kinds.rank(cpu), package, cache: last_level_cache(&folder) };
            Core { cpu, siblings: siblings.unwrap_or(vec![cpu]), group }
        });
        let mut cores = cores.unique_by(|core| core.siblings.clone()).collect_vec();
        cores.sort_by_key(|core| core.siblings.contains(&0));
        let groups = cores.iter().into_group_map_by(|core| &core.group);
        let mut groups = groups.into_values().collect_vec();

        // A pair of like cores matters most, then their speed, and then how many there are.
        let merit = |group: &Vec<&Core>| {
            let usable = group.iter().filter(|core| !core.siblings.contains(&0)).count();
            (
                group.len() < 2,
                group[0].group.kind,
                Reverse(usable),
                usable < group.len(),
                group[0].cpu,
            )
        };
        groups.sort_by_key(merit);
        let Some(best) = groups.first().cloned() else {
            return Self { cores: Vec::new(), alike: 0, description: String::new() };
        };
        let leading = &best[0].group;
        groups.sort_by_key(|cores| {
            let group = &cores[0].group;
            (group.kind != leading.kind, group.kind, group.package != leading.package)
        });
        Self {
            cores: groups.iter().flatten().map(|core| core.cpu).collect(),
            alike: best.len(),
            description: describe(leading, best.len(), kinds.name(leading.kind)),
        }
    }
}

fn cpu_folder(sysfs: &Path, cpu: usize) -> std::path::PathBuf {
    sysfs.join(format!("devices/system/cpu/cpu{cpu}"))
}

fn last_level_cache(cpu_folder: &Path) -> Option<Cache> {
    let folders = (0..).map(|index| cpu_folder.join(format!("cache/index{index}")));
    let caches = folders.take_while(|folder| folder.exists()).filter_map(|folder| {
        let kib = read(folder.join("size")).and_then(|it| it.strip_suffix('K')?.parse().ok());
        Some(Cache {
            level: column(folder.join("level"), 0)?,
            bytes: kib.map(|kib: u64| kib * 1024),
            cpus: cpu_list(folder.join("shared_cpu_list"))?,
        })
    });
    // Some virtual machines show only each core's own caches, which say nothing of its neighbours.
    let siblings = cpu_list(cpu_folder.join("topology/thread_siblings_list"));
    caches
        .max_by_key(|cache| cache.level)
        .filter(|it| it.level >= 3 || Some(&it.cpus) != siblings.as_ref())
}

/// The CPUs of each kind of core, the fastest kind first.
struct Kinds(Vec<Vec<usize>>);

impl Kinds {
    /// Intel's hybrid processors list their kinds. Elsewhere the scheduler's capacities tell them
    /// apart, or failing that the highest frequencies.
    fn of(sysfs: &Path, allowed: &[usize]) -> Self {
        let listed = ["cpu_core", "cpu_atom", "cpu_lowpower"]
            .map(|kind| cpu_list(sysfs.join(format!("devices/{kind}/cpus"))));
        let listed = listed.into_iter().flatten().collect_vec();
        if listed.len() > 1 {
            return Self(listed);
        }
        // All CPUs, so that a cpuset of slow cores is still described as such.
        let all = cpu_list(sysfs.join("devices/system/cpu/online")).unwrap_or(allowed.to_vec());
        let by_speed = |file| {
            let speed = |&cpu| Some((column(cpu_folder(sysfs, cpu).join(file), 0)? as f64, cpu));
            let mut speeds: Vec<_> = all.iter().map(speed).collect::<Option<_>>()?;
            speeds.sort_by(|a, b| b.0.total_cmp(&a.0));
            let kinds = speeds.chunk_by(|faster, slower| slower.0 >= faster.0 * LIKE_SPEED);
            let kinds = kinds.map(|kind| kind.iter().map(|it| it.1).collect()).collect_vec();
            (kinds.len() > 1).then_some(kinds)
        };
        Self(
            by_speed("cpu_capacity")
                .or_else(|| by_speed("cpufreq/cpuinfo_max_freq"))
                .unwrap_or_default(),
        )
    }

    fn rank(&self, cpu: usize) -> usize {
        self.0.iter().position(|cpus| cpus.contains(&cpu)).unwrap_or(self.0.len())
    }

    fn name(&self, rank: usize) -> &'static str {
        match rank {
            _ if self.0.is_empty() => "core",
            0 => "performance core",
            _ => "efficiency core",
        }
    }
}

fn describe(group: &Group, count: usize, kind: &str) -> String {
    let package = group.package.map(|package| format!(" of package {package}"));
    let cache = group.cache.as_ref().map(|cache| {
        let size = cache.bytes.map(|bytes| units::bytes(bytes as f64) + " ");
        format!(", under one {}L{} cache", size.unwrap_or_default(), cache.level)
    });
    units::counted(count as f64, kind) + &package.unwrap_or_default() + &cache.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A written-out sysfs.
    struct Machine(tempfile::TempDir);

    impl Machine {
        /// Each of `cores` lists a core's CPUs, and each of `caches` is a package and an L3's CPUs.
        fn new(cores: impl IntoIterator<Item = Vec<usize>>, caches: &[(u64, &str)]) -> Self {
            let machine = Self(tempfile::tempdir().unwrap());
            let cores = cores.into_iter().collect_vec();
            let last = cores.iter().flatten().max().unwrap();
            machine.write("system/cpu/online", format!("0-{last}"));
            for core in &cores {
                let siblings = core.iter().join(",");
                machine.set(&siblings, "topology/thread_siblings_list", &siblings);
                machine.set(&siblings, "cache/index0/shared_cpu_list", &siblings);
                machine.set(&siblings, "cache/index0/level", 2);
            }
            for (package, cpus) in caches {
                machine.set(cpus, "topology/physical_package_id", package);
                machine.set(cpus, "cache/index1/shared_cpu_list", cpus);
                machine.set(cpus, "cache/index1/level", 3);
                machine.set(cpus, "cache/index1/size", "32768K");
            }
            machine
        }

        fn write(&self, name: &str, value: impl ToString) {
            let path = self.0.path().join("devices").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value.to_string() + "\n").unwrap();
        }

        fn cpus(&self, list: &str) -> Vec<usize> {
            self.write("list", list);
            cpu_list(self.0.path().join("devices/list")).unwrap()
        }

        fn set(&self, cpus: &str, file: &str, value: impl ToString) {
            for cpu in self.cpus(cpus) {
                self.write(&format!("system/cpu/cpu{cpu}/{file}"), value.to_string());
            }
        }

        /// Asserts the order of the cores, as the like ones and the rest; returns the description.
        #[track_caller]
        fn orders(&self, allowed: &str, alike: &[usize], rest: &[usize]) -> String {
            let topology = Topology::of(self.0.path(), &self.cpus(allowed));
            assert_eq!(topology.cores.split_at(topology.alike), (alike, rest));
            topology.description
        }
    }

    fn without_smt(cpus: std::ops::Range<usize>) -> impl Iterator<Item = Vec<usize>> {
        cpus.map(|cpu| vec![cpu])
    }

    fn two_sockets() -> Machine {
        Machine::new((0..8).map(|it| vec![it, it + 8]), &[(0, "0-3,8-11"), (1, "4-7,12-15")])
    }

    #[test]
    fn a_laptop_gives_one_thread_of_each_core_and_cpu_0_last() {
        let laptop = Machine::new((0..4).map(|it| vec![it, it + 4]), &[(0, "0-7")]);
        let described = laptop.orders("0-7", &[1, 2, 3, 0], &[]);
        assert_eq!(described, "4 cores of package 0, under one 32 MiB L3 cache");
        laptop.orders("4-6", &[5, 6, 4], &[]);
        laptop.orders("0,4", &[0], &[]);
    }

    #[test]
    fn performance_cores_come_first_unless_there_is_only_one() {
        let cores = [vec![0, 1], vec![2, 3]].into_iter().chain(without_smt(4..8));
        let hybrid = Machine::new(cores, &[(0, "0-7")]);
        hybrid.write("cpu_core/cpus", "0-3");
        hybrid.write("cpu_atom/cpus", "4-7");
        assert!(hybrid.orders("0-7", &[2, 0], &[4, 5, 6, 7]).starts_with("2 performance cores"));
        assert!(hybrid.orders("2-5", &[4, 5], &[2]).starts_with("2 efficiency cores"));
        assert!(hybrid.orders("2,7", &[2], &[7]).starts_with("1 performance core "));
    }

    #[test]
    fn speeds_tell_kinds_apart_but_a_little_more_boost_does_not() {
        for file in ["cpu_capacity", "cpufreq/cpuinfo_max_freq"] {
            let machine = Machine::new(without_smt(0..6), &[(0, "0-5")]);
            machine.set("0-5", "cpu_capacity", 1024);
            machine.set("0-2", file, 450);
            machine.set("3-4", file, 980);
            machine.set("5", file, 1024);
            machine.orders("0-5", &[3, 4, 5], &[1, 2, 0]);
        }
    }

    #[test]
    fn the_cache_without_cpu_0_comes_first() {
        let desktop = Machine::new(without_smt(0..8), &[(0, "0-3"), (0, "4-7")]);
        desktop.orders("0-7", &[4, 5, 6, 7], &[1, 2, 3, 0]);
    }

    #[test]
    fn one_socket_is_used_up_before_the_other() {
        let described = two_sockets().orders("0-15", &[4, 5, 6, 7], &[1, 2, 3, 0]);
        assert!(described.contains("package 1"));
        let caches = [(0, "0-1"), (0, "2-3"), (1, "4-5"), (1, "6-7")];
        Machine::new(without_smt(0..8), &caches).orders("0-7", &[2, 3], &[1, 0, 4, 5, 6, 7]);
    }

    #[test]
    fn a_cpuset_gives_its_largest_group() {
        two_sockets().orders("2-3,7,9-10", &[2, 3, 9], &[7]);
        two_sockets().orders("0-1,5", &[1, 0], &[5]);
    }

    #[test]
    fn cores_are_alike_where_sysfs_says_little() {
        assert_eq!(Machine::new(without_smt(0..3), &[]).orders("0-2", &[1, 2, 0], &[]), "3 cores");
        let hidden = Topology::of(Path::new("/nonexistent"), &[0, 1]);
        assert_eq!((hidden.cores, hidden.alike), (vec![1, 0], 2));
    }
}
