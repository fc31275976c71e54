//! What the verbs share: exit statuses, printing, and where results go.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use crate::text::printable;

pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const UNDECIDED: u8 = 3;
pub const INTERRUPTED: u8 = 130;

/// A mistake in what the user asked for.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Usage(anyhow::Error);

pub fn usage<T>(result: Result<T>) -> Result<T> {
    result.map_err(|error| Usage(error).into())
}

/// A reader that has left is no error: the work is done, or is still worth finishing.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", printable(&text.to_string())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// A folder under `results/` that does not exist yet.
pub fn fresh_folder(prefix: &str) -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let name = format!("results/{prefix}{}", now.replace([':', 'Z'], "").replace('T', "-"));
    let names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    names.map(PathBuf::from).find(|folder| !folder.exists()).expect("it is endless")
}
