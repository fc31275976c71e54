//! Memory per idle connection, for the experiments that ask for that figure.

use crate::analysis::{Grid, Metric, Row, Unit};
use crate::record::Figure;
use crate::report::conditions;
use crate::report::prose::with_each;
use crate::report::table::{Captioned, Table};
use crate::units::number_of;
use crate::workload::Route;

/// In user space and in the kernel.
fn bytes(row: &Row) -> Option<[f64; 2]> {
    Some([Metric::UserMemory.value(row)?, Metric::KernelMemory.value(row)?])
}

/// The rows whose memory is shown, and words for their conditions.
fn weighed<'a>(grid: &'a Grid) -> Option<(&'a [Row<'a>], String)> {
    let cell = grid.weighed_cell()?;
    let rows = &grid.cells[cell];
    let open = number_of(rows[0].cell.traffic()?.connections as f64, "connection");
    let conditions = format!("With {open} open{}", conditions::caveats(grid, &[cell]));
    grid.part.figures.contains(&Figure::Memory).then_some((rows, conditions))
}

/// The wire's clients have no sockets. Others' sockets on the same host are counted too.
fn kernel_share(row: &Row) -> &'static str {
    match row.cell.route {
        Route::Wire => "kernel memory included",
        _ => "kernel memory included (on one host, that of the client's socket too)",
    }
}

pub fn sentence(grid: &Grid) -> Option<String> {
    let (rows, conditions) = weighed(grid)?;
    let totals = rows.iter().filter_map(|row| Some((row, bytes(row)?.iter().sum::<f64>())));
    let each = with_each(Unit::Bytes, totals.filter(|it| it.1 > 0.0).collect())?;
    Some(format!("{conditions}, an idle one takes {each}, {}.", kernel_share(&rows[0])))
}

pub fn table(grid: &Grid) -> Option<Captioned> {
    let (rows, conditions) = weighed(grid)?;
    let line = |row: &Row| {
        let [user, kernel] = bytes(row)?;
        let figures = [user, kernel, user + kernel].map(|bytes| Unit::Bytes.show(bytes));
        Some([row.label().into()].into_iter().chain(figures).collect())
    };
    let header = ["Server", "User space", "Kernel", "In all"];
    Some(Captioned {
        caption: format!("{conditions}: what an idle one takes, {}.", kernel_share(&rows[0])),
        table: Table {
            figures: 1..4,
            ..Table::of_text(&header, rows.iter().filter_map(line).collect())
        },
    })
}
