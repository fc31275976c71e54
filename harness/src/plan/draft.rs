//! Experiments, by name or from files, as a list of parts with their settings.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::settings::Settings;
use super::{builtin, file};
use crate::values::{canonical, unknown};

/// A part before its axes are crossed.
pub struct Draft {
    pub experiment: String,
    pub name: String,
    /// The built-in that it starts from, if any, and that one's settings.
    pub origin: Option<(String, Settings)>,
    /// What was set on top.
    pub changes: Settings,
}

/// With no names, the flags make an experiment of their own, or else tune `quick`.
pub fn drafts(names: &[String], flags: &Settings) -> Result<Vec<Draft>> {
    let mut drafts = match names {
        [] if flags.describe_a_workload() => return ad_hoc(flags),
        [] => of_builtin("quick")?,
        names => names.iter().map(|name| of_name(name)).flatten_ok().try_collect()?,
    };
    // With a rate given, there is none to search for.
    let searches =
        |draft: &Draft| draft.origin.as_ref().is_some_and(|it| it.1.axes.0.knee.is_some());
    if flags.axes.0.rate.is_some() && !drafts.iter().all(searches) {
        drafts.retain(|draft| !searches(draft));
    }
    for draft in &mut drafts {
        draft.changes = flags.or(&draft.changes);
    }
    Ok(drafts)
}

pub fn ad_hoc(flags: &Settings) -> Result<Vec<Draft>> {
    split("ad-hoc", flags)
}

fn of_name(name: &str) -> Result<Vec<Draft>> {
    let path = Path::new(name);
    let is_builtin = builtin::find(name.split('/').next().unwrap_or(name)).is_ok();
    if path.extension().is_none() && (is_builtin || !path.exists() && !name.contains('/')) {
        return of_builtin(name);
    }
    let settings = file::read(path)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name_inside = settings.name.as_deref().filter(|it| !it.trim().is_empty());
    split(name_inside.unwrap_or(&stem), &settings).with_context(|| name.to_owned())
}

/// `experiment`, or `experiment/part`.
fn of_builtin(reference: &str) -> Result<Vec<Draft>> {
    let (experiment, part) = reference.split_once('/').unwrap_or((reference, ""));
    let (experiment, text) = builtin::find(experiment)?;
    let mut drafts = split(experiment, &file::parse(text)?)?;
    for draft in drafts.iter_mut().filter(|draft| draft.origin.is_none()) {
        let title = [experiment, &draft.name].join("/").trim_end_matches('/').to_owned();
        draft.origin = Some((title, std::mem::take(&mut draft.changes)));
    }
    if !part.is_empty() {
        let names = drafts.iter().map(|draft| draft.name.clone()).collect_vec();
        drafts.retain(|draft| draft.name == canonical(part));
        ensure!(!drafts.is_empty(), unknown(&format!("part of {experiment}"), part, &names));
    }
    Ok(drafts)
}

/// A file's parts, each inheriting what it does not set.
fn split(experiment: &str, file: &Settings) -> Result<Vec<Draft>> {
    let common = Settings { name: None, part: None, ..file.clone() };
    let parts = file.part.clone().unwrap_or(vec![Settings::default()]);
    ensure!(!parts.is_empty(), "its list of parts is empty");
    let mut drafts = Vec::new();
    for (part, number) in parts.iter().zip(1..) {
        ensure!(part.part.is_none(), "a part cannot have parts of its own");
        let mut changes = part.or(&common);
        let Some(reference) = changes.from.clone() else {
            let number = if parts.len() > 1 { number.to_string() } else { String::new() };
            let name = part.name.clone().unwrap_or(number);
            drafts.push(Draft { experiment: experiment.into(), name, origin: None, changes });
            continue;
        };
        // A suite's own question is not that of the experiments in it.
        if file.part.is_some() {
            (changes.question, changes.note) = (part.question.clone(), part.note.clone());
        }
        for draft in of_builtin(&reference)? {
            let name = part.name.clone().unwrap_or(draft.name.clone());
            drafts.push(Draft { name, changes: changes.or(&draft.changes), ..draft });
        }
    }
    Ok(drafts)
}
