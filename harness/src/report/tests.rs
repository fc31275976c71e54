//! Reports of made-up records.

use super::Selection;
use super::document::Document;
use crate::analysis::made_up::{measured, record, record_of, second};
use crate::analysis::{Flag, Grid, Metric, Row};
use crate::record::{Outcome, Record};
use crate::workload::Arrivals;

const CHEAP: [f64; 3] = [5.0, 5.05, 4.95];
const DEAR: [f64; 3] = [10.0; 3];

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
        !super::write(&record, &Grid::all(&record).unwrap(), None, folder.path())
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

fn terminal(record: &Record) -> String {
    let grids = Grid::all(record).unwrap();
    super::terminal::text(&Document::new(record, &grids, vec![Vec::new()]))
}

#[test]
fn many_contenders_are_split_to_fit_the_terminal() {
    let file = "backends = 'threads,select,poll,epoll-level,epoll-edge,epoll-oneshot,epoll-edge-drain,\
                polling,mio,tokio'\nconnections = [10, 100]\nlaunches = 3";
    let record = record_of(file, |_, it, pass| second((1 + it * it * 50 + pass) as f64, false));
    let text = terminal(&record);
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    let headers: Vec<_> = text.lines().filter(|line| line.starts_with("  connections  ")).collect();
    let names = headers.iter().flat_map(|line| line.split_whitespace().skip(1));
    assert_eq!((headers.len(), names.count()), (2, 10), "{text}");
}

#[test]
fn the_terminal_tells_of_failures_a_quota_and_an_unfinished_run() {
    let mut record = record(&[[CHEAP, DEAR], [CHEAP, DEAR]], false);
    assert!(!terminal(&record).contains("incomplete") && !terminal(&record).contains("quota"));
    record.manifest.hosts[0].cpu_quota = Some(0.5);
    record.of_cell_mut(0, 0)[0].entries[1].outcome = Outcome::Failed("it crashed".into());
    record.of_cell_mut(0, 1).pop();
    let text = terminal(&record);
    for words in ["poll failed at 100 connections: it crashed", "to 0.5 cores", "incomplete"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_selection_keeps_each_contenders_own_counts() {
    let file = "backends = 'threads,poll,epoll-level'\nlaunches = 3";
    let record = record_of(file, |_, contender, _| second([20.0, 10.0, 5.0][contender], false));
    let ratios = |baseline: Option<&str>, only: &[&str]| {
        let only = only.iter().map(|&it| it.into()).collect();
        let selected = Selection { baseline: baseline.map(String::from), only }.of(&record)?;
        let ratio =
            |row| format!("{} {:.2}", Row::label(row), Metric::CpuRatio.value(row).unwrap());
        anyhow::Ok(Grid::all(&selected)?[0].rows().map(ratio).collect::<Vec<_>>().join(", "))
    };
    assert_eq!(ratios(Some("poll"), &[]).unwrap(), "threads 2.00, poll 1.00, epoll-level 0.50");
    assert_eq!(
        ratios(Some("threads"), &["epoll-level"]).unwrap(),
        "threads 1.00, epoll-level 0.25"
    );
    assert_eq!(ratios(None, &["poll", "threads"]).unwrap(), "threads 2.00, poll 1.00");
    assert!(ratios(None, &["pol"]).unwrap_err().to_string().contains("did you mean `poll`"));
}
