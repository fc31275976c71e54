//! This process's cgroups, and their quota of CPU time.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use procfs::process::Process;

use super::files::{column, keyed};

/// This process's cgroup and its ancestors, in both versions of the hierarchy.
pub fn folders(controller: &str) -> Vec<PathBuf> {
    let groups = Process::myself().and_then(|process| process.cgroups());
    let mut folders = Vec::new();
    for group in groups.into_iter().flatten() {
        let root = match &group.controllers {
            all if all.is_empty() => PathBuf::from("/sys/fs/cgroup"),
            some if some.iter().any(|it| it == controller) => {
                Path::new("/sys/fs/cgroup").join(controller)
            }
            _ => continue,
        };
        let own = Path::new(group.pathname.trim_start_matches('/'));
        folders.extend(own.ancestors().map(|ancestor| root.join(ancestor)));
    }
    folders
}

/// A cgroup that has used up its quota stands still until the period ends.
#[derive(Debug, PartialEq)]
pub struct CpuQuota {
    pub cores: f64,
    pub period_us: u64,
}

impl CpuQuota {
    /// The tightest that applies to this process.
    pub fn find() -> Option<Self> {
        folders("cpu")
            .iter()
            .filter_map(|it| Self::of(it))
            .min_by(|a, b| a.cores.total_cmp(&b.cores))
    }

    fn of(folder: &Path) -> Option<Self> {
        let number = |file, index| column(folder.join(file), index);
        let (time_us, period_us) =
            (number("cpu.max", 0).zip(number("cpu.max", 1)))
                .or(number("cpu.cfs_quota_us", 0).zip(number("cpu.cfs_period_us", 0)))?;
        Some(Self { cores: time_us as f64 / period_us.max(1) as f64, period_us })
    }
}

/// How long quotas have held this process's cgroups back, summed over CPUs. A pause is counted
/// when it ends. It reads one file for each quota, and so usually none.
pub fn throttled_ns() -> i64 {
    static LIMITED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        folders("cpu").into_iter().filter(|folder| CpuQuota::of(folder).is_some()).collect()
    });
    LIMITED.iter().filter_map(|folder| throttled_ns_of(folder)).sum::<u64>() as i64
}

fn throttled_ns_of(folder: &Path) -> Option<u64> {
    let of = |key| keyed(folder.join("cpu.stat"), key);
    of("throttled_usec").map(|micros| micros * 1000).or_else(|| of("throttled_time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> (Option<CpuQuota>, Option<u64>) {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        (CpuQuota::of(folder.path()), throttled_ns_of(folder.path()))
    }

    #[test]
    fn both_versions_give_the_same_quota_and_throttled_time() {
        let expected = (Some(CpuQuota { cores: 0.5, period_us: 100_000 }), Some(7000));
        let stat = ("cpu.stat", "usage_usec 9\nnr_throttled 1\nthrottled_usec 7\n");
        assert_eq!(read(&[("cpu.max", "50000 100000\n"), stat]), expected);
        let (period, stat) = (("cpu.cfs_period_us", "100000"), ("cpu.stat", "throttled_time 7000"));
        assert_eq!(read(&[("cpu.cfs_quota_us", "50000"), period, stat]), expected);
        assert_eq!(read(&[("cpu.max", "max 100000"), ("cpu.cfs_quota_us", "-1"), period]).0, None);
    }
}
