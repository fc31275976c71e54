//! Reads and writes a run folder's two source files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{FORMAT, Manifest, Trial};

const MANIFEST: &str = "manifest.json";
const TRIALS: &str = "trials.jsonl";

pub struct Record {
    pub manifest: Manifest,
    /// By part and cell.
    pub trials: BTreeMap<(usize, usize), Trial>,
    /// The length of a last line that was only partly written.
    pub torn_bytes: u64,
}

impl Record {
    pub fn exists(folder: &Path) -> bool {
        let has_trials = fs::metadata(folder.join(TRIALS)).is_ok_and(|trials| trials.len() > 0);
        has_trials || folder.join(MANIFEST).exists()
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let manifest = read_text(&path)
            .and_then(|text| parse_manifest(&text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let mut record = Self { manifest, trials: BTreeMap::new(), torn_bytes: 0 };
        let path = folder.join(TRIALS);
        read_text(&path)
            .and_then(|text| record.add_lines(&text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(record)
    }

    fn add_lines(&mut self, text: &str) -> Result<()> {
        for (line, number) in text.split_inclusive('\n').zip(1..) {
            let trial: Trial = match serde_json::from_str(line) {
                Ok(trial) => trial,
                Err(_) if line.trim().is_empty() => continue,
                Err(_) if !line.ends_with('\n') => {
                    self.torn_bytes = line.len() as u64;
                    continue;
                }
                Err(error) => bail!("line {number} is damaged: {error}"),
            };
            let fits = self.manifest.parts.get(trial.part).is_some_and(|part| {
                trial.cell < part.cells.len() && trial.outcomes.len() == part.contenders.len()
            });
            ensure!(fits, "line {number} does not belong to the plan in {MANIFEST}");
            let earlier = self.trials.insert((trial.part, trial.cell), trial);
            ensure!(earlier.is_none(), "line {number} repeats a cell");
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
    let Versioned { format } = serde_json::from_str(text)?;
    ensure!(
        format <= FORMAT,
        "it has format version {format}, and this muxbench reads up to {FORMAT}; upgrade muxbench"
    );
    let manifest: Manifest = serde_json::from_str(text)?;
    ensure!(!manifest.hosts.is_empty(), "it names no host");
    for part in &manifest.parts {
        let whole = part.baseline < part.contenders.len() && !part.cells.is_empty();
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
        Ok(Self { record: Record { manifest, trials: BTreeMap::new(), torn_bytes: 0 }, file, path })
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

    pub fn append(&mut self, trial: Trial) -> Result<()> {
        let line = serde_json::to_string(&trial)? + "\n";
        let written = self.file.write_all(line.as_bytes()).and_then(|()| self.file.sync_data());
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.record.trials.insert((trial.part, trial.cell), trial);
        Ok(())
    }
}

fn lock(folder: &Path) -> Result<(File, PathBuf)> {
    let path = folder.join(TRIALS);
    let file = File::options().append(true).create(true).open(&path);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    let busy = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    ensure!(!busy, "another run is writing to {}", folder.display());
    Ok((file, path))
}
