//! A record cut down to some of its contenders, or set against another baseline.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::record::{Entry, Launch, Manifest, Part, Record};
use crate::values::unknown;

/// Labels of contenders.
pub struct Selection {
    /// An experiment that lacks it keeps its own, or else takes the first of `only` that it has.
    pub baseline: Option<String>,
    /// Those to keep beside the baseline; all if it is empty.
    pub only: Vec<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.baseline.is_none() && self.only.is_empty()
    }

    /// Experiments that are left without a contender go.
    pub fn of(&self, record: &Record) -> Result<Record> {
        let parts = &record.manifest.parts;
        let known =
            parts.iter().flat_map(|it| &it.contenders).map(|it| &it.label).unique().collect_vec();
        if let Some(name) = self.baseline.iter().chain(&self.only).find(|it| !known.contains(it)) {
            bail!(unknown("contender", name, &known));
        }
        let mut selected = Record::new(Manifest { parts: Vec::new(), ..record.manifest.clone() });
        selected.torn_bytes = record.torn_bytes;
        for (index, part) in parts.iter().enumerate() {
            let Some((part, kept)) = self.of_part(part) else { continue };
            let entry = |entry: &Entry| {
                let contender = kept.iter().position(|&old| old == entry.contender)?;
                Some(Entry { contender, ..entry.clone() })
            };
            for launch in record.of_part(index) {
                let entries = launch.entries.iter().filter_map(entry).collect();
                selected.add(Launch {
                    part: selected.manifest.parts.len(),
                    entries,
                    ..launch.clone()
                });
            }
            selected.manifest.parts.push(part);
        }
        Ok(selected)
    }

    /// The part as selected, and the old index of each of its contenders.
    fn of_part(&self, part: &Part) -> Option<(Part, Vec<usize>)> {
        let is_kept = |label: &String| {
            self.only.is_empty()
                || self.only.contains(label)
                || self.baseline.as_ref() == Some(label)
        };
        let kept = part.contenders.iter().positions(|it| is_kept(&it.label)).collect_vec();
        let contenders = kept.iter().map(|&index| part.contenders[index].clone()).collect_vec();
        let own = &part.contenders[part.baseline].label;
        let mut choices = self.baseline.iter().chain([own]).chain(&self.only);
        let baseline =
            choices.find_map(|label| contenders.iter().position(|it| it.label == *label))?;
        Some((Part { contenders, baseline, ..part.clone() }, kept))
    }
}
