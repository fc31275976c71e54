//! `summary.csv`, and the same as JSON: a row for each contender and cell.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value};
use strum::VariantArray;

use crate::analysis::{Aspect, Grid, Metric, NoVerdict, Row};
use crate::workload::{Axis, Quantity};

/// Six significant digits, or all the whole ones.
fn number(value: f64) -> Value {
    let rounded =
        if value < 1e5 { format!("{value:.5e}").parse().unwrap_or(value) } else { value.round() };
    exact(rounded)
}

fn exact(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 1e15 { (value as i64).into() } else { value.into() }
}

/// Each column's name, and its value if there is a row. `rows` are those of its cell.
fn columns(row: Option<(&Row, &[Row])>) -> Vec<(String, Value)> {
    let mut columns = Vec::new();
    let mut add = |name: String, value: &dyn Fn(&Row, &[Row]) -> Value| {
        columns.push((name, row.map_or(Value::Null, |(row, rows)| value(row, rows))));
    };
    add("experiment".into(), &|row, _| row.part.experiment.as_str().into());
    add("part".into(), &|row, _| row.part.name.as_str().into());
    add("backend".into(), &|row, _| row.label().into());
    add("baseline".into(), &|row, rows| rows[row.part.baseline].label().into());
    for &axis in Axis::VARIANTS {
        add(axis.spec().column.into(), &|row, _| match row.cell.point.get(axis) {
            Some(Quantity::Switch(is_on)) => is_on.into(),
            Some(Quantity::Word(word)) => word.into(),
            other => other.and_then(|it| it.number()).map(exact).into(),
        });
    }
    let served = |row: &Row| row.cell.traffic().filter(|_| row.is_measured()).is_some();
    add("framing".into(), &|row, _| {
        row.cell.traffic().map(|_| row.contender.kind.conversation().0.to_string()).into()
    });
    add("server_processes".into(), &|row, _| {
        served(row).then(|| row.shape().server_processes).into()
    });
    add("server_cores".into(), &|row, _| {
        row.is_measured().then(|| row.shape().server_cores).into()
    });
    add("version".into(), &|row, _| row.version().into());
    add("outcome".into(), &|row, _| row.state.word().into());
    add("reason".into(), &|row, _| row.state.reason().into());
    add("flags".into(), &|row, _| row.flags().iter().join(" ").into());
    for &metric in Metric::VARIANTS {
        add(metric.column().into(), &|row, _| metric.value(row).map(number).into());
        if metric.has_interval_columns() {
            let interval = |row: &Row| metric.of(row)?.interval;
            add(format!("{}_low", metric.column()), &|row, _| {
                interval(row).map(|it| number(it.0)).into()
            });
            add(format!("{}_high", metric.column()), &|row, _| {
                interval(row).map(|it| number(it.1)).into()
            });
        }
    }
    for &aspect in Aspect::VARIANTS {
        add(format!("{aspect}_verdict"), &|row, rows| {
            row.verdict(aspect, rows).ok().map(|it| it.to_string()).into()
        });
    }
    add("no_verdict".into(), &|row, rows| {
        let causes = Aspect::VARIANTS.iter().filter_map(|&aspect| row.verdict(aspect, rows).err());
        causes.filter(|&cause| cause != NoVerdict::NoRatio).unique().join(" ").into()
    });
    columns
}

fn each_row<'a>(grids: &'a [Grid]) -> impl Iterator<Item = Vec<(String, Value)>> + 'a {
    let cells = grids.iter().flat_map(|grid| &grid.cells);
    cells.flat_map(|rows| rows.iter().map(move |row| columns(Some((row, rows)))))
}

pub fn json(grids: &[Grid]) -> Vec<Map<String, Value>> {
    each_row(grids).map(Map::from_iter).collect()
}

/// An unknown value is empty.
pub fn csv(grids: &[Grid]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns(None).iter().map(|column| &column.0))?;
    for row in each_row(grids) {
        writer.write_record(row.into_iter().map(|(_, value)| field(value)))?;
    }
    Ok(writer.into_inner()?)
}

fn field(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run text that starts like a formula.
        Value::String(text)
            if text.trim_start().starts_with(['=', '+', '-', '@'])
                || text.starts_with(['\t', '\r']) =>
        {
            format!("'{text}")
        }
        Value::String(text) => text,
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
