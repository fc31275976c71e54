//! Reports of made-up records.

use crate::analysis::made_up::{measured, record};
use crate::analysis::{Flag, Grid, Metric};
use crate::record::{Outcome, Record};
use crate::workload::Arrivals;

#[track_caller]
fn assert_found(record: &Record, words: &str) {
    let findings = super::findings::of(&Grid::all(record).unwrap()[0]).join("\n");
    assert!(findings.contains(words), "{findings}");
}

const CHEAP: [f64; 3] = [5.0, 5.05, 4.95];
const DEAR: [f64; 3] = [10.0; 3];

#[test]
fn swapping_two_backends_swaps_the_sentence() {
    assert_found(&record(&[[DEAR, CHEAP]], false), "poll is 2.00× (1.95–2.05) faster");
    assert_found(&record(&[[CHEAP, DEAR]], false), "poll is 2.00× (1.95–2.05) slower");
}

#[test]
fn a_difference_within_its_interval_is_unresolved() {
    let noisy = record(&[[DEAR, [10.0, 14.0, 12.0]]], false);
    assert_found(&noisy, "against epoll-level, the difference is unresolved for poll.");
}

#[test]
fn a_cheaper_server_with_less_throughput_is_called_both() {
    let mut record = record(&[[DEAR, CHEAP]], true);
    measured(&mut record, 0, 1).for_each(|launch| launch.slices[0].window_ns *= 2);
    assert_found(&record, "cheaper; yet poll has 0.500× (0.500–0.500) the throughput.");
}

#[test]
fn a_client_bound_cell_is_judged_by_cpu() {
    let tied = record(&[[CHEAP, DEAR]], true);
    assert_found(&tied, "as the generator was the limit, poll is 2.00× (1.95–2.05) costlier");
}

#[test]
fn a_tie_in_throughput_does_not_hide_a_difference_in_cpu() {
    let mut tied = record(&[[CHEAP, DEAR]], true);
    for contender in 0..2 {
        measured(&mut tied, 0, contender).for_each(|launch| launch.totals.client_cpu_ns /= 2);
    }
    assert_found(
        &tied,
        "poll is 2.00× (1.95–2.05) costlier in CPU per echo, with throughput unresolved",
    );
}

#[test]
fn a_crossing_is_placed_between_its_cells() {
    let (below, above) = ([DEAR, CHEAP], [CHEAP, DEAR]);
    let rising = record(&[below, below, above], false);
    assert_found(&rising, "poll rises above that of epoll-level between 1k connections and 10k");
    let falling = record(&[above, below, below], false);
    assert_found(&falling, "poll falls below that of epoll-level between 100 connections and 1k");
}

#[test]
fn a_comparison_ignores_drift_and_catches_a_changed_ratio() {
    let folder = tempfile::tempdir().unwrap();
    let regressions = |second| {
        let (first, second) = (record(&[[CHEAP, DEAR]], false), record(&[second], false));
        super::compare::write(&first, &second, Some(0.05), folder.path()).unwrap().regressions.len()
    };
    assert_eq!(regressions([CHEAP, DEAR].map(|costs| costs.map(|us| us * 1.5))), 0);
    assert_eq!(regressions([CHEAP, [12.0; 3]]), 1);
    assert_eq!(regressions([CHEAP, [8.0; 3]]), 0);
}

#[test]
fn lost_requests_lead_the_findings_and_fail_a_comparison() {
    let (sound, mut lossy) = (record(&[[CHEAP, DEAR]], false), record(&[[CHEAP, DEAR]], false));
    measured(&mut lossy, 0, 1).next().unwrap().totals.unanswered = 1;
    assert_found(&lossy, "poll left requests unanswered.\nAt ");
    let folder = tempfile::tempdir().unwrap();
    let comparison = super::compare::write(&sound, &lossy, Some(0.05), folder.path()).unwrap();
    assert!(comparison.regressions.concat().contains("unanswered"));
}

#[test]
fn names_stay_text_in_every_file() {
    let hostile = "=1+1 <script>&[a](b)|\u{1b}[2J";
    let mut record = record(&[[CHEAP, DEAR], [CHEAP, DEAR]], false);
    let part = &mut record.manifest.parts[0];
    part.experiment = "../../up".into();
    for text in [&mut part.contenders[1].label, &mut part.name, &mut part.question, &mut part.note]
    {
        *text = hostile.into();
    }
    record.of_cell_mut(0, 1)[0].entries[1].outcome = Outcome::Failed(hostile.into());
    let folder = tempfile::tempdir().unwrap();
    assert!(
        !super::write(&record, &Grid::all(&record).unwrap(), folder.path())
            .unwrap()
            .contains('\u{1b}')
    );
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    for name in ["report.html", "figures/up-1-1-script-a-b-2j-cpu.svg"] {
        assert!(read(name).contains("script") && !read(name).contains("<script"), "{name}");
    }
    assert!(read("report.md").contains(r"| \=1+1 \<script\>\&\[a\](b)\| "));
    assert!(read("summary.csv").contains(",'=1+1") && !read("summary.csv").contains(",=1+1"));
}

#[test]
fn wide_ratios_do_not_cut_a_name_in_the_terminal() {
    let record = record(&[[[0.005; 3], [2e3, 4e3, 6e3]], [DEAR, [10.0, 10.01, 10.02]]], false);
    let table = super::table::Table::of_part(&Grid::all(&record).unwrap()[0], true);
    let text = table.for_terminal_in_groups();
    assert_eq!(text.matches("epoll-level").count(), 2, "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
}

#[test]
fn sampled_kernel_time_is_not_trusted_under_even_arrivals() {
    for (arrivals, is_trusted) in [(Arrivals::Poisson, true), (Arrivals::Even, false)] {
        let mut record = record(&[[DEAR, DEAR]], false);
        let point = &mut record.manifest.parts[0].cells[0];
        (point.rate, point.arrivals) = (Some(1e5), Some(arrivals));
        for launch in measured(&mut record, 0, 0) {
            (launch.shape.accounts_by_core, launch.totals.foreign_ns) = (false, 400_000_000);
        }
        let row = &Grid::all(&record).unwrap()[0].cells[0][0];
        assert_eq!(row.has(Flag::Disturbed), is_trusted);
        assert_eq!(Metric::OutsideCpu.value(row).is_some(), is_trusted);
    }
}
