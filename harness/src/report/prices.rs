//! The price list as a section: what each price is, what it includes, and why any is missing.

use itertools::Itertools;
use strum::VariantArray;

use super::document::Section;
use super::prose::listed;
use super::table::{Captioned, Table};
use crate::analysis::prices::{Item, Price};
use crate::analysis::{Grid, Unit};
use crate::units::{in_full, number_of};
use crate::workload::{Route, Transport};

/// Nothing if the run has the workloads for no price at all.
pub fn section(grids: &[Grid], has_load_hosts: bool) -> Option<Section> {
    let all = Item::VARIANTS.iter().map(|&item| (item, item.prices(grids))).collect_vec();
    let each = all.iter().flat_map(|(item, prices)| prices.iter().map(|price| (*item, price)));
    let (known, unresolved): (Vec<_>, Vec<_>) = each.partition(|it| it.1.is_resolved());
    if known.is_empty() && unresolved.is_empty() {
        return None;
    }
    let row = |&(item, price): &(Item, &Price)| {
        let figure = item.unit().show_estimate(price.estimate);
        vec![priced(item, price), figure, basis(item, price, has_load_hosts)]
    };
    let rows = known.iter().map(row).collect_vec();
    let table = |columns: usize| {
        let header = &["What", "Price", "How it was measured"][..columns];
        let rows = rows.iter().map(|row| row[..columns].to_vec()).collect();
        let table = Table { figures: 1..2, ..Table::of_text(header, rows) };
        let caption = "CPU time and memory, with 95% intervals".into();
        (!known.is_empty()).then_some(Captioned { caption, table })
    };

    let unresolved = unresolved.iter().map(|&(item, price)| {
        let what = priced(item, price);
        format!("No price for {what}: it could not be told from 0. Raise --time or --launches.")
    });
    let lacking = all.iter().filter(|it| it.1.is_empty()).map(|it| it.0).collect_vec();
    let lacking = (!lacking.is_empty()).then(|| {
        format!(
            "This run has no sound measurement for the price of {}. For that: muxbench run {}",
            listed(lacking.iter().map(|&item| noun(item))),
            lacking.iter().map(|&item| experiment(item)).unique().join(" ")
        )
    });
    let switch = known.iter().find(|it| it.0 == Item::Switch);
    Some(Section {
        title: "Price list".into(),
        question: "What does each step cost on this machine?".into(),
        answer: switch.iter().flat_map(|it| switch_sentences(it.1)).collect(),
        tables: table(3).into_iter().collect(),
        overview: table(2),
        caveats: unresolved.chain(lacking).collect(),
        ..Section::default()
    })
}

fn switch_sentences(price: &Price) -> [String; 2] {
    [
        format!(
            "The cost to quote for a context switch is {}.",
            Unit::Micros.show(price.estimate.value)
        ),
        "That covers waking a thread, the scheduler and the switch itself, on one core; it leaves \
         out the calls that cause it, a program's own cache misses, and the waking of an idle core."
            .into(),
    ]
}

fn noun(item: Item) -> &'static str {
    match item {
        Item::WatchedSocket => "a watched socket",
        Item::Rearm => "a re-arm",
        Item::EmptyRead => "a read that finds nothing",
        Item::Switch => "a context switch",
        Item::ThreadStart => "a thread's start",
        Item::ConnectionMemory => "an idle connection's memory",
        Item::ThreadMemory => "a thread's memory",
    }
}

/// A built-in experiment that has the workload.
fn experiment(item: Item) -> &'static str {
    match item {
        Item::WatchedSocket | Item::ConnectionMemory | Item::ThreadMemory => "idle",
        Item::Rearm | Item::EmptyRead => "triggers",
        Item::Switch => "switch-cost",
        Item::ThreadStart => "churn",
    }
}

fn priced(item: Item, price: &Price) -> String {
    match item {
        Item::WatchedSocket => format!("{}, in each {} call", noun(item), price.row.label()),
        _ => noun(item).into(),
    }
}

/// Who was set against whom, under what, and what the price therefore holds.
fn basis(item: Item, price: &Price, has_load_hosts: bool) -> String {
    let (cell, label) = (price.row.cell, price.row.label());
    let Some(traffic) = cell.traffic() else {
        let threads = number_of(cell.workload.population() as f64, "thread");
        return format!("{label}: {threads} on one core, less the same calls in one thread.");
    };
    let whom = price.against.map_or(label.into(), |it| format!("{label} less {}", it.label()));
    let mut load = number_of(traffic.connections as f64, "connection");
    if item.unit() == Unit::Micros && traffic.active < traffic.connections {
        load += &format!(" and {} active", in_full(traffic.active as f64));
    }
    if price.row.shape().server_processes > 1 {
        load += &format!(", {} in each process", in_full(price.sockets().round()));
    }
    if traffic.transport == Transport::Unix {
        load += ", on Unix sockets";
    }
    let holds = match item {
        Item::WatchedSocket if price.often_sleeps() => format!(
            " For one scan: {:.0}% of the calls slept, and so scanned twice.",
            100.0 * price.sleeping_share()
        ),
        Item::ThreadStart => " With its end, and the switches in its short life.".into(),
        Item::ConnectionMemory if cell.route == Route::Wire || has_load_hosts => {
            " User and kernel memory, at the server's end.".into()
        }
        Item::ConnectionMemory => " User and kernel memory, with both ends' sockets.".into(),
        Item::ThreadMemory => " The pages that it touched, and the kernel's.".into(),
        _ => String::new(),
    };
    format!("{whom}, with {load}.{holds}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up::{record, record_of, second};
    use crate::report::views::scan;

    #[test]
    fn a_price_is_given_or_else_withheld_with_what_to_run() {
        let report = |extra_us: [f64; 3]| {
            let file =
                "backends = 'poll,epoll-level'\nconnections = 1000\nactive = 10\nlaunches = 3";
            let record = record_of(file, |_, contender, pass| {
                let mut launch = second(10.0 + [extra_us[pass], 0.0][contender], false);
                launch.totals.calls.wait = launch.sum().echoes / 10;
                launch.shape.counts_syscalls = true;
                launch
            });
            let grids = Grid::all(&record).unwrap();
            (section(&grids, false).unwrap(), scan::sentence(&grids[0].cells[0]))
        };
        let (section, sentence) = report([9.9, 10.0, 10.1]);
        assert!(section.tables[0].table.rows[0][1].starts_with("100 ns (97.5 ns to "));
        assert_eq!(
            sentence.unwrap(),
            "Each call of poll spends 100 ns on every socket that it watches."
        );
        assert!(section.caveats[0].ends_with("muxbench run triggers switch-cost churn idle"));

        let (section, sentence) = report([-1.0, 3.0, 1.0]);
        assert!(section.tables.is_empty() && sentence.is_none());
        assert!(section.caveats[0].starts_with("No price for a watched socket, in each poll call"));
    }

    #[test]
    fn a_run_with_nothing_to_price_has_no_list() {
        let record = record(&[[[5.0; 3]; 2]], false);
        assert!(section(&Grid::all(&record).unwrap(), false).is_none());
    }
}
