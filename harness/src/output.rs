//! Writes the files that are derived from a record, and replaces only those that muxbench wrote.
//!
//! A ledger in the folder holds the checksum of each file written there. The folder itself may be
//! a link, since the user named it. A link inside it is never followed, since a run folder may
//! come from anyone.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::record::Record;

/// The names that a report takes in its folder.
pub const REPORT: [&str; 4] = ["report.md", "report.html", "summary.csv", "figures"];
const LEDGER: &str = ".muxbench-files";
/// A file has this name until it is whole.
const PARTIAL: &str = ".muxbench-partial";

/// A file to write.
pub struct Derived {
    /// Within the folder, and at most one level down.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Derived {
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }
}

/// Something of the user's has a name that muxbench needs.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} is in the way: muxbench did not write it, or it was changed since; \
     move it, or choose another --out",
    .0.display()
)]
pub struct Occupied(PathBuf);

/// Fails if any of these files or folders is there and is not muxbench's. It changes nothing, so
/// it can come before a long run.
pub fn check(folder: &Path, names: &[&str]) -> Result<(), Occupied> {
    let mut ledger = Ledger::read(folder);
    names.iter().try_for_each(|name| ledger.claim(name))
}

/// Writes all the files, or none if something is in the way of one.
pub fn write(folder: &Path, files: &[Derived]) -> Result<()> {
    let subfolders: BTreeSet<_> =
        files.iter().filter_map(|file| Some(file.name.split_once('/')?.0)).collect();
    let mut ledger = Ledger::read(folder);
    for name in subfolders.iter().copied().chain(files.iter().map(|file| &*file.name)) {
        ledger.claim(name)?;
    }
    let cannot_make = |path: &Path| format!("cannot make {}", path.display());
    fs::create_dir_all(folder).with_context(|| cannot_make(folder))?;

    // The ledger lists both versions meanwhile, so that a write that is cut short can be repeated.
    let new: BTreeSet<_> = files.iter().map(|it| (it.name.clone(), checksum(&it.bytes))).collect();
    ledger.entries.extend(new.iter().cloned());
    ledger.save()?;
    for path in subfolders.iter().map(|name| folder.join(name)) {
        let unlinked = if path.is_symlink() { fs::remove_file(&path) } else { Ok(()) };
        unlinked.and_then(|()| fs::create_dir_all(&path)).with_context(|| cannot_make(&path))?;
    }
    files.iter().try_for_each(|file| replace(folder, &file.name, &file.bytes))?;
    ledger.entries.retain(|(name, _)| files.iter().all(|file| file.name != *name));
    ledger.entries.extend(new);
    ledger.save()
}

/// What muxbench has written in one folder.
struct Ledger<'a> {
    folder: &'a Path,
    /// Names and checksums.
    entries: BTreeSet<(String, String)>,
    holds_a_run: bool,
    /// A run folder of format 1 has no ledger, and a copy of a later one may have lost it.
    is_missing: bool,
}

impl<'a> Ledger<'a> {
    fn read(folder: &'a Path) -> Self {
        let text = read_plain_file(&folder.join(LEDGER)).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let entries = text.lines().filter_map(|line| line.split_once(' '));
        Self {
            folder,
            entries: entries.map(|(sum, name)| (name.into(), sum.into())).collect(),
            holds_a_run: Record::exists(folder),
            is_missing: text.is_empty(),
        }
    }

    /// Succeeds if the name is free or muxbench's.
    fn claim(&mut self, name: &str) -> Result<(), Occupied> {
        let path = self.folder.join(name);
        let is_behind_a_link =
            name.split_once('/').is_some_and(|(parent, _)| self.folder.join(parent).is_symlink());
        let is_ours = match path.symlink_metadata() {
            _ if is_behind_a_link => true,
            Err(_) => true,
            Ok(found) if found.is_symlink() => self.holds_a_run,
            Ok(found) if found.is_dir() => {
                let within = format!("{name}/");
                self.holds_a_run || self.entries.iter().any(|entry| entry.0.starts_with(&within))
            }
            Ok(_) => read_plain_file(&path).is_some_and(|bytes| {
                let entry = (name.to_owned(), checksum(&bytes));
                if self.holds_a_run && self.is_missing && looks_derived(name, &bytes) {
                    self.entries.insert(entry.clone());
                }
                self.entries.contains(&entry)
            }),
        };
        if is_ours { Ok(()) } else { Err(Occupied(path)) }
    }

    fn save(&self) -> Result<()> {
        let lines = self.entries.iter().map(|(name, sum)| format!("{sum} {name}\n"));
        replace(self.folder, LEDGER, lines.collect::<String>().as_bytes())
    }
}

/// Knows a run folder's report by how its files begin, where no ledger can say.
fn looks_derived(name: &str, bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]);
    match name {
        "report.md" => start.starts_with("# muxbench"),
        "report.html" => start.contains("<title>muxbench"),
        "summary.csv" => start.lines().next().is_some_and(|it| it.contains(",echoes_per_s,")),
        _ => name.starts_with("figures/"),
    }
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}

/// Reads no link, pipe or device.
fn read_plain_file(path: &Path) -> Option<Vec<u8>> {
    path.symlink_metadata().ok()?.is_file().then(|| fs::read(path).ok())?
}

/// Renaming replaces a link instead of following it, and never leaves half a file.
fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let (partial, path) = (folder.join(PARTIAL), folder.join(name));
    let write = || -> io::Result<()> {
        let _ = fs::remove_file(&partial);
        File::create_new(&partial)?.write_all(bytes)?;
        fs::rename(&partial, &path)
    };
    let written = write().inspect_err(|_| _ = fs::remove_file(&partial));
    written.with_context(|| format!("cannot write {}", path.display()))
}
