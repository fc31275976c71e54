//! Reads an experiment file, as people really save and type them.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde::Deserialize;
use strum::VariantArray;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::settings::Settings;
use crate::values::unknown;
use crate::workload::Axis;

const MOST_BYTES: u64 = 256 * 1024;
const STRAY_COMMA: &str = "a list needs brackets, as in [12, 500], and a number has no comma";

pub fn read(path: &Path) -> Result<Settings> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "{} is over the limit of 256 KiB", path.display());
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!damaged, "{} is not UTF-8 text; save it as UTF-8", path.display());
    ensure!(!text.trim().is_empty(), "{} is empty", path.display());
    let mut settings = parse(&text).with_context(|| path.display().to_string())?;
    settings.find_files_in(path.parent().unwrap_or(path));
    Ok(settings)
}

pub fn parse(text: &str) -> Result<Settings> {
    let text = quote_bare_words(text);
    let at = |span: Option<Range<usize>>, message: &str| {
        let line = text[..span.map_or(0, |span| span.start)].matches('\n').count() + 1;
        anyhow!("line {line}: {message}")
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let rest = error.span().and_then(|span| text.get(span.start..)).unwrap_or_default();
        let is_bare_list = rest.starts_with(',') && error.message().contains("newline");
        let line = rest.lines().next().unwrap_or_default();
        let message = match line.contains('\u{a0}') {
            true => "it has a no-break space, as text from a web page does; retype its spaces",
            false if is_bare_list => STRAY_COMMA,
            false => error.message(),
        };
        at(error.span(), message)
    })?;
    let span = table.span();
    let table = lower_keys(table.into_inner()).map_err(|span| at(Some(span), "duplicate key"))?;
    Settings::deserialize(Deserializer::from(Spanned::new(span, grouped(table)))).map_err(|error| {
        // serde's "unknown field `a`, expected one of `b`, `c`" holds the valid keys.
        let quoted = error.message().split('`').skip(1).step_by(2).collect_vec();
        match quoted.split_first().filter(|_| error.message().starts_with("unknown field")) {
            Some((key, known)) => at(error.span(), &unknown("key", key, &ungrouped(known))),
            None => at(error.span(), error.message()),
        }
    })
}

/// The keys that [`Settings`] keeps in structs of their own, by the name of that field.
fn groups() -> [(&'static str, Vec<String>); 2] {
    let axes = Axis::VARIANTS.iter().map(|axis| axis.to_string().replace('-', "_"));
    let http = ["method", "path", "header", "headers", "body", "expect_status", "expect_body"];
    [("axes", axes.collect()), ("http", http.map(String::from).into())]
}

/// Moves those keys into tables. serde's `flatten` would lose their line numbers.
fn grouped(mut table: DeTable) -> DeTable {
    if let Some(DeValue::Array(parts)) = table.get_mut("part").map(Spanned::get_mut) {
        for part in parts.iter_mut() {
            if let DeValue::Table(part) = part.get_mut() {
                *part = grouped(std::mem::take(part));
            }
        }
    }
    for (group, keys) in groups() {
        let members: DeTable =
            keys.iter().filter_map(|key| table.remove_entry(key.as_str())).collect();
        if !members.is_empty() {
            table.insert(
                Spanned::new(0..0, group.into()),
                Spanned::new(0..0, DeValue::Table(members)),
            );
        }
    }
    table
}

/// Valid keys as a file has them, given as serde knows them.
fn ungrouped(known: &[&str]) -> Vec<String> {
    let groups = groups();
    let is_settings = groups.iter().all(|(group, _)| known.contains(group));
    let keys = |key: &&str| match groups.iter().find(|(group, _)| is_settings && group == key) {
        Some((_, members)) => members.clone(),
        None => vec![key.to_string()],
    };
    known.iter().flat_map(keys).collect()
}

/// TOML wants quotes round `10k`, `250ms` and `epoll-level`; people leave them out.
fn quote_bare_words(text: &str) -> String {
    let in_word = |c: char| c.is_alphanumeric() || "_-.%:".contains(c);
    let (_, errors) = DeTable::parse_recoverable(text);
    let starts = errors.iter().filter_map(|error| text.get(..error.span()?.start));
    let (mut quoted, mut copied) = (String::new(), 0);
    for before in starts.map(|before| before.trim_end_matches(in_word)).sorted_by_key(|it| it.len())
    {
        let start = before.len();
        let end = text.len() - text[start..].trim_start_matches(in_word).len();
        if start >= copied && end > start && before.trim_end().ends_with(['=', '[', ',']) {
            quoted.extend([&text[copied..start], "\"", &text[start..end], "\""]);
            copied = end;
        }
    }
    quoted + &text[copied..]
}

/// Makes `Slow-Cost` into `slow_cost`. The error is the place of a key that then repeats.
fn lower_keys(table: DeTable) -> Result<DeTable, Range<usize>> {
    fn lower_within(value: &mut DeValue) -> Result<(), Range<usize>> {
        match value {
            DeValue::Table(table) => *table = lower_keys(std::mem::take(table))?,
            DeValue::Array(items) => {
                items.iter_mut().try_for_each(|it| lower_within(it.get_mut()))?
            }
            // As typed, or `10.000` would be 10 before anyone could doubt it.
            DeValue::Float(number) => *value = DeValue::String(number.as_str().to_owned().into()),
            _ => {}
        }
        Ok(())
    }
    let mut lowered = DeTable::new();
    for (mut key, mut value) in table {
        let span = key.span();
        *key.get_mut() = key.get_ref().to_lowercase().replace('-', "_").into();
        lower_within(value.get_mut())?;
        if lowered.insert(key, value).is_some() {
            return Err(span);
        }
    }
    Ok(lowered)
}
