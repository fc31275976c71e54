//! `summary.csv`: a row for each contender and cell. An unknown value is empty.

use anyhow::Result;
use itertools::Itertools;
use strum::VariantArray;

use super::metric::Metric;
use super::row::{Grid, Row};

/// A spreadsheet would run text that starts like a formula.
fn text(value: &str) -> String {
    let is_formula =
        value.trim_start().starts_with(['=', '+', '-', '@']) || value.starts_with(['\t', '\r']);
    if is_formula { format!("'{value}") } else { value.into() }
}

fn known(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Six significant digits, or all the whole ones.
fn rounded(value: Option<f64>) -> String {
    known(
        value.and_then(
            |it| if it < 1e5 { format!("{it:.5e}").parse().ok() } else { Some(it.round()) },
        ),
    )
}

type Column = (&'static str, fn(&Row) -> String);

const SETTINGS: &[Column] = &[
    ("experiment", |row| text(&row.part.experiment)),
    ("part", |row| text(&row.part.name)),
    ("backend", |row| text(row.label())),
    ("baseline", |row| text(&row.part.contenders[row.part.baseline].label)),
    ("connections", |row| known(row.cell.traffic().map(|it| it.connections))),
    ("active", |row| known(row.cell.traffic().map(|it| it.active))),
    ("size_bytes", |row| known(row.cell.traffic().map(|it| it.size_bytes))),
    ("depth", |row| known(row.cell.traffic().map(|it| it.depth))),
    ("rate_per_s", |row| known(row.cell.rate_per_s())),
    ("arrivals", |row| known(row.cell.rate_per_s().and(row.cell.traffic()).map(|it| it.arrivals))),
    ("churn", |row| known(row.cell.traffic().map(|it| it.churn))),
    ("transport", |row| known(row.cell.traffic().map(|it| it.transport))),
    ("placement", |row| row.cell.placement.to_string()),
    ("workers", |row| known(row.cell.traffic().map(|it| it.workers))),
    ("slow_cost_us", |row| known(row.cell.slow().map(|it| it.cost.as_micros()))),
    ("slow_work", |row| known(row.cell.slow().map(|it| it.work))),
    ("slow_clients", |row| known(row.cell.slow().map(|it| it.clients))),
    ("tasks", |row| known(row.cell.ring().map(|it| it.tasks))),
    ("working_set_bytes", |row| known(row.cell.ring().map(|it| it.working_set_bytes))),
    ("server_processes", |row| {
        known(row.cell.traffic().and(row.measured()).map(|it| it.shape.server_processes))
    }),
    ("server_cores", |row| known(row.measured().map(|it| it.shape.server_cores))),
    ("version", |row| known(row.measured().and_then(|it| it.version.as_deref()).map(text))),
    ("outcome", |row| row.verdict().0.into()),
    ("reason", |row| text(row.verdict().1)),
    ("flags", |row| row.flags.iter().join(" ")),
];

pub fn render(grids: &[Grid]) -> Result<Vec<u8>> {
    let suffixes = |metric: &Metric| {
        &["", "_low", "_high"][..if metric.has_interval_columns() { 3 } else { 1 }]
    };
    let names = Metric::VARIANTS.iter().flat_map(|metric| {
        suffixes(metric).iter().map(|suffix| format!("{}{suffix}", metric.column()))
    });
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(SETTINGS.iter().map(|column| column.0.to_owned()).chain(names))?;
    for row in grids.iter().flat_map(Grid::rows) {
        let values = Metric::VARIANTS.iter().flat_map(|metric| {
            let estimate = metric.of(row);
            let (low, high) = estimate.and_then(|it| it.interval).unzip();
            [estimate.map(|it| it.value), low, high].into_iter().take(suffixes(metric).len())
        });
        writer
            .write_record(SETTINGS.iter().map(|column| column.1(row)).chain(values.map(rounded)))?;
    }
    Ok(writer.into_inner()?)
}
