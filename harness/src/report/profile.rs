//! Where an echo's time goes: a section for each profiled cell, and a flame graph for each server.

use anyhow::Result;
use inferno::flamegraph::{self, Options};
use itertools::Itertools;
use strum::{EnumCount, VariantArray};

use super::conditions;
use super::document::{Link, Section};
use super::figures::{self, Caption, Panel, Stack};
use super::prose::{names, spoken};
use super::table::{Captioned, Table};
use crate::analysis::{Activity, Grid, Metric, Row, Unit};
use crate::output::Derived;
use crate::record::{Profile, Record, Stacks};
use crate::text::one_line;
use crate::workload::Route;

/// With fewer, a share could be wrong by five points.
const LEAST_SAMPLES: u64 = 400;
/// A smaller difference in cost is too near the samples' noise to be traced to an activity.
const LEAST_EXPLAINED: f64 = 1.2;

struct Breakdown<'a> {
    row: &'a Row<'a>,
    stacks: &'a Stacks,
    shares: [f64; Activity::COUNT],
    /// From the slices that were not sampled.
    cpu_us: f64,
}

impl<'a> Breakdown<'a> {
    /// Nothing if the row was not profiled; or why it has no breakdown.
    fn of(row: &'a Row<'a>) -> Option<Result<Self, &'a str>> {
        Some(match row.series.each().find_map(|launch| launch.profile.as_ref())? {
            Profile::Withheld(reason) => Err(reason),
            Profile::Sampled(stacks) if stacks.samples() < LEAST_SAMPLES => {
                Err("the server was too seldom busy; give it more active connections")
            }
            Profile::Sampled(stacks) => {
                let cpu_us = Metric::Cpu.value(row)?;
                Ok(Self { row, stacks, shares: Activity::shares(stacks), cpu_us })
            }
        })
    }

    fn us(&self, activity: Activity) -> f64 {
        self.shares[activity as usize] * self.cpu_us
    }
}

/// The sections, and the flame graphs that they link to.
pub fn sections(record: &Record, grids: &[Grid]) -> Result<(Vec<Section>, Vec<Derived>)> {
    let (mut sections, mut files) = (Vec::new(), Vec::new());
    let cells = grids.iter().flat_map(|grid| (0..grid.cells.len()).map(move |cell| (grid, cell)));
    for (grid, cell) in cells {
        let each = grid.cells[cell].iter().filter_map(|row| Some((row, Breakdown::of(row)?)));
        let (known, withheld): (Vec<_>, Vec<_>) =
            each.map(|(row, it)| it.map_err(|reason| (reason, row))).partition_result();
        let reasons = withheld.iter().map(|it| it.0).unique().map(|reason| {
            let whom = names(withheld.iter().filter(|it| it.0 == reason).map(|it| it.1));
            format!("There is no profile of {whom}: {reason}.")
        });
        let mut section = Section {
            title: format!("{}: profile", grid.part.title()),
            question: "Where does a request's time go?".into(),
            caveats: reasons.collect(),
            ..Section::default()
        };
        if known.is_empty() {
            // As the answer, it reaches the terminal.
            section.answer = std::mem::take(&mut section.caveats);
        } else {
            let (stem, conditions) =
                (format!("profile-{}", sections.len() + 1), conditions::of(grid, cell));
            fill(&mut section, &known, &conditions);
            section.pictures.push(chart(&known, &conditions, stem.clone(), record));
            for breakdown in &known {
                let file =
                    format!("figures/{stem}-flames-{}.svg", breakdown.row.series.contender + 1);
                files.push(Derived::new(&file, flame_graph(breakdown, &conditions)?));
                section
                    .links
                    .push(Link { text: format!("Flame graph of {}", breakdown.row.label()), file });
            }
        }
        sections.extend((!section.answer.is_empty()).then_some(section));
    }
    Ok((sections, files))
}

fn fill(section: &mut Section, known: &[Breakdown], conditions: &str) {
    let lead = lead(known);
    section.answer.push(format!("With {conditions}, {}.", largest_parts(lead)));
    section.answer.extend(difference(known).map(|it| it + "."));
    let fewest = known.iter().map(|it| it.stacks.samples()).min().unwrap_or(1);
    section.note = format!(
        "The shares come from stacks sampled in extra slices, and sampling alone leaves each within \
         {:.0} points. They divide the CPU time that was measured without sampling. Waiting is the \
         work of finding ready sockets, not time asleep.{}",
        (98.0 / (fewest as f64).sqrt()).ceil(),
        match lead.row.cell.route {
            Route::Wire => "",
            _ =>
                " On loopback a sender also does its peer's receiving, which counts here as receive.",
        }
    );
    let table = || {
        let titles = Activity::VARIANTS.iter().map(Activity::to_string);
        let header =
            ["Server".into(), "CPU per request".into()].into_iter().chain(titles).collect_vec();
        let row = |it: &Breakdown| {
            let shares = it.shares.map(|share| format!("{:.0}%", 100.0 * share));
            [it.row.label().into(), Unit::Micros.show(it.cpu_us)]
                .into_iter()
                .chain(shares)
                .collect()
        };
        let table =
            Table { figures: 1..header.len(), header, rows: known.iter().map(row).collect() };
        Captioned { caption: format!("With {conditions}"), table }
    };
    (section.tables, section.overview) = (vec![table()], Some(table()));
}

fn lead<'a>(known: &'a [Breakdown<'a>]) -> &'a Breakdown<'a> {
    known.iter().find(|it| it.row.is_baseline).unwrap_or(&known[0])
}

/// The activities, from the one with the most of `amount` down.
fn by_most(amount: impl Fn(Activity) -> f64) -> Vec<Activity> {
    Activity::VARIANTS.iter().copied().sorted_by(|&a, &b| amount(b).total_cmp(&amount(a))).collect()
}

/// As the object of "spends on".
fn phrase(activity: Activity) -> String {
    match activity {
        Activity::Waiting => "finding ready sockets".into(),
        Activity::Scheduler => "the scheduler and wake-ups".into(),
        Activity::Other => "other work in the kernel".into(),
        _ => activity.to_string(),
    }
}

fn largest_parts(it: &Breakdown) -> String {
    let activities = by_most(|activity| it.us(activity));
    let [first, second] = [0, 1].map(|rank| {
        let activity = activities[rank];
        (100.0 * it.shares[activity as usize], phrase(activity))
    });
    format!(
        "{} spends {:.0}% of its CPU time on {} and {:.0}% on {}",
        it.row.label(),
        first.0,
        first.1,
        second.0,
        second.1
    )
}

/// Where the dearest server's extra time goes, if it is clearly dearer than the baseline.
fn difference(known: &[Breakdown]) -> Option<String> {
    let base = known.iter().find(|it| it.row.is_baseline)?;
    let dearer = known.iter().filter(|it| {
        !it.row.has_other_protocol()
            && it.cpu_us >= LEAST_EXPLAINED * base.cpu_us
            && Metric::CpuRatio.of(it.row).is_some_and(|ratio| ratio.is_above(1.0))
    });
    let dearest = dearer.max_by(|a, b| a.cpu_us.total_cmp(&b.cpu_us))?;
    let extra = |activity| dearest.us(activity) - base.us(activity);
    let cause = by_most(extra)[0];
    Some(format!(
        "{} spends {} more per request than {} on {}",
        dearest.row.label(),
        spoken(Unit::Micros, extra(cause)),
        base.row.label(),
        phrase(cause)
    ))
}

fn chart(known: &[Breakdown], conditions: &str, file: String, record: &Record) -> figures::Picture {
    let caption = Caption {
        title: difference(known).unwrap_or_else(|| largest_parts(lead(known))),
        subtitle: format!("With {conditions}"),
        notes: Vec::new(),
        footer: figures::machine(&record.manifest),
    };
    let stack = |it: &Breakdown| Stack {
        name: it.row.label().into(),
        amounts: Ok(it.shares.map(|share| share * it.cpu_us).into()),
        remark: String::new(),
    };
    let layers = Activity::VARIANTS.iter().map(Activity::to_string).collect_vec();
    let layers = layers.iter().map(String::as_str).collect_vec();
    let panel = Panel { title: String::new(), items: known.iter().map(stack).collect() };
    figures::stacked_chart(file, caption, "Server CPU per request", Unit::Micros, &layers, &[panel])
}

fn flame_graph(it: &Breakdown, conditions: &str) -> Result<Vec<u8>> {
    let mut options = Options::default();
    options.title = one_line(it.row.label());
    options.subtitle = Some(one_line(&format!("With {conditions}")));
    (options.deterministic, options.image_width) = (true, Some(1200));
    let lines =
        it.stacks.each().map(|(frames, count)| one_line(&format!("{} {count}", frames.join(";"))));
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.collect_vec().iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up::{measured, record};
    use crate::record::Folded;

    fn sampled(stacks: &[(&str, u32)]) -> Profile {
        let folded: Folded = stacks.iter().map(|it| (format!("server;{}", it.0), it.1)).collect();
        Profile::Sampled((&folded).into())
    }

    /// epoll-level at 5 µs and poll at 20 µs.
    fn reported(label: &str, profiles: [Profile; 2]) -> (Section, Vec<Derived>) {
        let mut record = record(&[[[5.0; 3], [19.9, 20.0, 20.1]]], false);
        record.manifest.parts[0].contenders[1].label = label.into();
        for (contender, profile) in profiles.into_iter().enumerate() {
            measured(&mut record, 0, contender).next().unwrap().profile = Some(profile);
        }
        let (mut sections, files) = sections(&record, &Grid::all(&record).unwrap()).unwrap();
        (sections.remove(0), files)
    }

    #[test]
    fn shares_divide_the_measured_cost() {
        let level = sampled(&[("tcp_sendmsg_[k]", 600), ("tcp_recvmsg_[k]", 400)]);
        let poll = sampled(&[("do_sys_poll_[k]", 750), ("tcp_sendmsg_[k]", 150), ("main", 100)]);
        let (section, files) = reported("poll", [level, poll]);
        assert_eq!(section.tables[0].table.rows[1].join(" "), "poll 20 µs 75% 0% 15% 0% 0% 10% 0%");
        assert!(
            section.answer[0].ends_with("60% of its CPU time on TCP send and 40% on TCP receive.")
        );
        let why = "poll spends 15 µs more per request than epoll-level on finding ready sockets.";
        assert_eq!(section.answer[1], why);
        assert!(section.links.iter().map(|it| &it.file).eq(files.iter().map(|it| &it.name)));
    }

    #[test]
    fn a_refusal_or_too_few_samples_gives_the_reason_and_no_figure() {
        let profiles = [Profile::Withheld("run as root".into()), sampled(&[("main", 9)])];
        let (section, files) = reported("poll", profiles);
        assert_eq!(section.answer[0], "There is no profile of epoll-level: run as root.");
        assert!(section.answer[1].contains("too seldom busy"));
        assert!(files.is_empty() && section.pictures.is_empty() && section.tables.is_empty());
    }

    #[test]
    fn names_stay_text_in_a_flame_graph() {
        let name = "<b>&]]>\u{1b}\n\"";
        let (_, files) = reported(name, [(); 2].map(|()| sampled(&[(name, 500)])));
        let svg = std::str::from_utf8(&files[1].bytes).unwrap();
        assert!(svg.contains("&lt;b&gt;&amp;") && !svg.contains("<b>") && !svg.contains('\u{1b}'));
    }
}
