//! Reads and writes a run folder's two source files.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::format1;
use super::launch::Launch;
use super::manifest::{FORMAT, Manifest};
use crate::workload::Cell;

const MANIFEST: &str = "manifest.json";
const TRIALS: &str = "trials.jsonl";

pub struct Record {
    pub manifest: Manifest,
    /// By part and cell, in the order that they ran.
    launches: BTreeMap<(usize, usize), Vec<Launch>>,
    /// The length of a last line that was only partly written.
    pub torn_bytes: u64,
}

impl Record {
    pub fn new(manifest: Manifest) -> Self {
        Self { manifest, launches: BTreeMap::new(), torn_bytes: 0 }
    }

    pub fn of_cell(&self, part: usize, cell: usize) -> &[Launch] {
        self.launches.get(&(part, cell)).map_or(&[], Vec::as_slice)
    }

    #[cfg(test)]
    pub fn of_cell_mut(&mut self, part: usize, cell: usize) -> &mut Vec<Launch> {
        self.launches.entry((part, cell)).or_default()
    }

    pub fn of_part(&self, part: usize) -> impl Iterator<Item = &Launch> + Clone {
        self.launches.range((part, 0)..(part + 1, 0)).flat_map(|(_, launches)| launches)
    }

    pub fn all(&self) -> impl Iterator<Item = &Launch> {
        self.launches.values().flatten()
    }

    pub fn add(&mut self, launch: Launch) {
        self.launches.entry((launch.part, launch.cell)).or_default().push(launch);
    }

    pub fn exists(folder: &Path) -> bool {
        let has_trials = fs::metadata(folder.join(TRIALS)).is_ok_and(|trials| trials.len() > 0);
        has_trials || folder.join(MANIFEST).exists()
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let manifest = read_text(&path)
            .and_then(|text| parse_manifest(&text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let mut record = Self::new(manifest);
        let path = folder.join(TRIALS);
        read_text(&path)
            .and_then(|text| record.add_lines(&text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(record)
    }

    fn add_lines(&mut self, text: &str) -> Result<()> {
        let mut seen = HashSet::new();
        for (line, number) in text.split_inclusive('\n').zip(1..) {
            let launches = match self.manifest.format {
                1 => format1::launches(line),
                _ => serde_json::from_str(line).map(|launch| vec![launch]),
            };
            let launches = match launches {
                Ok(launches) => launches,
                Err(_) if line.trim().is_empty() => continue,
                Err(_) if !line.ends_with('\n') => {
                    self.torn_bytes = line.len() as u64;
                    continue;
                }
                Err(error) => bail!("line {number} is damaged: {error}"),
            };
            for launch in launches {
                let contenders: Vec<_> = launch.entries.iter().map(|it| it.contender).collect();
                let fits = self.manifest.parts.get(launch.part).is_some_and(|part| {
                    launch.cell < part.cells.len()
                        && contenders.iter().all(|&index| index < part.contenders.len())
                });
                ensure!(fits, "line {number} does not belong to the plan in {MANIFEST}");
                let is_new = seen.insert((launch.part, launch.cell, launch.pass, contenders));
                ensure!(is_new, "line {number} repeats a launch");
                self.add(launch);
            }
        }
        Ok(())
    }
}

fn read_text(path: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned())
}

fn parse_manifest(text: &str) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let stored: Value = serde_json::from_str(text)?;
    let Versioned { format } = Versioned::deserialize(&stored)?;
    ensure!(
        format <= FORMAT,
        "it has format version {format}, and this muxbench reads up to {FORMAT}; upgrade muxbench"
    );
    let manifest =
        if format == 1 { format1::manifest(stored) } else { Manifest::deserialize(stored) }?;
    ensure!(!manifest.hosts.is_empty(), "it names no host");
    for part in &manifest.parts {
        let has_cells =
            !part.cells.is_empty() && part.cells.iter().all(|&it| Cell::at(it).is_some());
        let whole = part.baseline < part.contenders.len() && has_cells;
        ensure!(whole, "{} lacks its baseline or its cells", part.title());
    }
    Ok(manifest)
}

/// Appends to a run folder, which it holds locked.
pub struct Recorder {
    pub record: Record,
    file: File,
    path: PathBuf,
}

impl Recorder {
    pub fn create(folder: &Path, manifest: Manifest) -> Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let (file, path) = lock(folder)?;
        let manifest_path = folder.join(MANIFEST);
        let text = serde_json::to_string_pretty(&manifest)? + "\n";
        File::create_new(&manifest_path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .inspect_err(|error| {
                if error.kind() != ErrorKind::AlreadyExists {
                    // Half a manifest would make the folder neither free nor resumable.
                    let _ = fs::remove_file(&manifest_path);
                }
            })
            .with_context(|| format!("cannot write {}", manifest_path.display()))?;
        Ok(Self { record: Record::new(manifest), file, path })
    }

    pub fn resume(folder: &Path) -> Result<Self> {
        let (mut file, path) = lock(folder)?;
        let mut record = Record::open(folder)?;
        let bytes = fs::read(&path)?;
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        if std::mem::take(&mut record.torn_bytes) > 0 {
            file.set_len(whole as u64)?;
        } else if whole < bytes.len() {
            file.write_all(b"\n")?;
        }
        Ok(Self { record, file, path })
    }

    pub fn append(&mut self, launch: Launch) -> Result<()> {
        let line = serde_json::to_string(&launch)? + "\n";
        let written = self.file.write_all(line.as_bytes()).and_then(|()| self.file.sync_data());
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.record.add(launch);
        Ok(())
    }
}

fn lock(folder: &Path) -> Result<(File, PathBuf)> {
    let path = folder.join(TRIALS);
    // A folder may come from somebody else, and its link could point at any of the user's files.
    let file = File::options().append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(&path);
    ensure!(!path.is_symlink(), "{} is a link; put the file itself there", path.display());
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    let busy = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    ensure!(!busy, "another run is writing to {}", folder.display());
    Ok((file, path))
}
