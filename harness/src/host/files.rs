//! Reads the small text files of /proc and /sys, any of which a kernel or container may lack.

use std::path::Path;

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The number in a given column of a file. A cgroup's `max` and `-1` are no numbers.
pub fn column(path: impl AsRef<Path>, index: usize) -> Option<u64> {
    read(path)?.split_whitespace().nth(index)?.parse().ok()
}

/// The number on the line that begins with `key`.
pub fn keyed(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    read(path)?.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

pub fn sysctl(name: &str, index: usize) -> Option<u64> {
    column(Path::new("/proc/sys").join(name.replace('.', "/")), index)
}

/// A list such as `0-3,8`.
pub fn cpu_list(path: impl AsRef<Path>) -> Option<Vec<usize>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Vec<_> = read(path)?.split(',').map(range).collect::<Option<_>>()?;
    Some(ranges.into_iter().flatten().collect())
}
