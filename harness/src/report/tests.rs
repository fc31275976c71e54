//! Reports of made-up records.

use crate::analysis::made_up::{measured, record};
use crate::analysis::{Flag, Grid, Metric};
use crate::record::Outcome;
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
