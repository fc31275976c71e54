//! The experiments that ship in the binary, in the format that users write.

use anyhow::{Result, anyhow};
use itertools::Itertools;

use crate::values::{canonical, unknown};

macro_rules! embedded {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../experiments/", $name, ".toml")))),*]
    };
}

/// Each one's name and text.
pub const ALL: &[(&str, &str)] = embedded![
    "quick",
    "write-up",
    "full",
    "noise",
    "idle",
    "busy",
    "activity",
    "triggers",
    "payload",
    "churn",
    "handler",
    "latency",
    "switch-cost",
    "real-world",
    "head-of-line",
    "workers",
    "million"
];

pub fn find(name: &str) -> Result<(&'static str, &'static str)> {
    let found = ALL.iter().find(|(known, _)| *known == canonical(name)).copied();
    found.ok_or_else(|| {
        anyhow!(unknown("experiment", name, &ALL.iter().map(|it| it.0).collect_vec()))
    })
}
