//! Reads findings back as a reader would, and checks each claim against the rows' numbers.

use itertools::Itertools;

use crate::analysis::{Aspect, Flag, Grid, Metric, Row, Verdict};

const JARGON: [&str; 8] =
    ["cell", "launch", "slice", "contender", "baseline", "client-bound", "unresolved", "NaN"];

/// A sentence's words, without their punctuation.
fn words(sentence: &str) -> Vec<&str> {
    sentence.split(' ').map(|word| word.trim_matches([',', ';', '.', ':', '(', ')'])).collect()
}

fn number(word: &str) -> Option<f64> {
    word.trim_end_matches('%').replace(',', "").parse().ok()
}

/// In microseconds or bytes.
fn unit(word: &str) -> Option<f64> {
    let units = [("ns", 1e-3), ("µs", 1.0), ("ms", 1e3), ("s", 1e6), ("B", 1.0), ("KiB", 1024.0)];
    units.into_iter().find(|it| it.0 == word).map(|it| it.1)
}

/// The ends of `3`, `3% to 5%` or `900 µs to 2 ms`, with which the words end.
fn range_before(words: &[&str]) -> (f64, f64) {
    let last = |words: &[&str], usual: f64| match words {
        [.., digits, name] if unit(name).is_some() => {
            (number(digits).unwrap(), unit(name).unwrap(), 2)
        }
        _ => (number(words[words.len() - 1]).unwrap(), usual, 1),
    };
    let (high, scale, length) = last(words, 1.0);
    match &words[..words.len() - length] {
        [before @ .., "to"] => {
            let (low, own_scale, _) = last(before, scale);
            (low * own_scale, high * scale)
        }
        _ => (high * scale, high * scale),
    }
}

/// Two digits are off by at most 5%, and "about" allows 3% more.
#[track_caller]
fn assert_about(value: f64, (low, high): (f64, f64), sentence: &str) {
    assert!((low * 0.92..=high * 1.085).contains(&value), "{value} in: {sentence}");
}

/// The rows that the words begin with, as in `poll, select and threads`.
fn named<'a>(words: &[&str], rows: &'a [Row<'a>]) -> Vec<&'a Row<'a>> {
    let row = |word: &&str| rows.iter().find(|row| row.label() == *word);
    words.iter().filter(|&&word| word != "and").map_while(row).collect()
}

/// The rows that the words end with.
fn named_last<'a>(words: &[&str], rows: &'a [Row<'a>]) -> Vec<&'a Row<'a>> {
    let mut named = named(&words.iter().copied().rev().collect_vec(), rows);
    let count = named.len();
    // The baseline may end the clause before.
    named.retain(|row| {
        count == 1 || !row.is_baseline || !words.contains(&"than") && !words.contains(&"of")
    });
    named
}

/// Checks a part's sentences, and counts the claims in them.
pub fn check(grid: &Grid, text: &str) -> usize {
    let (mut cell, mut claims) = (None, 0);
    for sentence in text.split_inclusive(". ") {
        let words = words(sentence.trim());
        assert!(!JARGON.iter().any(|word| sentence.contains(word)), "{sentence}");
        cell = place(grid, &words).or(cell);
        let Some(rows) = cell.map(|cell| &grid.cells[cell]) else { continue };
        if words[0] == "With" && rows.iter().any(|row| row.has(Flag::Sharded)) {
            assert!(sentence.contains("split over 2 server processes"), "{sentence}");
        }
        claims += rankings(&words, rows, sentence) + likenesses(&words, rows, sentence);
        claims += figures(&words, rows, sentence) + growth(&words, grid, rows, sentence);
    }
    claims
}

/// The cell that a sentence names. The tests' sweeps vary connections or the slow request.
fn place(grid: &Grid, words: &[&str]) -> Option<usize> {
    let mut cells = grid.part.cells.iter();
    if words.windows(2).contains(&&["no", "slow"][..]) {
        return cells.position(|it| it.slow_cost.is_some_and(|cost| cost.is_zero()));
    }
    if words.contains(&"computes") {
        return cells.position(|it| it.slow_cost.is_some_and(|cost| !cost.is_zero()));
    }
    let before = words.iter().position(|word| word.starts_with("connection"))?;
    let count = words[..before].iter().rev().take(2).find_map(|word| number(word))?;
    cells.position(|it| it.connections == Some(count as u64))
}

/// `poll is 5% slower but needs about 2 times less CPU`.
fn rankings(words: &[&str], rows: &[Row], sentence: &str) -> usize {
    let (mut subjects, mut claims) = (Vec::new(), 0);
    for at in 1..words.len() {
        let verbs = ["is", "are", "needs", "need", "has", "have", "sustains", "sustain"];
        if verbs.contains(&words[at]) && !["and", "but"].contains(&words[at - 1]) {
            subjects = named_last(&words[..at], rows);
        }
        let (aspect, rises) = match words[at..] {
            ["faster", ..] | ["more", "load", ..] => (Aspect::Throughput, true),
            ["slower", ..] | ["less", "load", ..] => (Aspect::Throughput, false),
            [way @ ("more" | "less"), "CPU", ..] => (Aspect::Cpu, way == "more"),
            [way @ ("higher" | "lower"), "p99", ..] => (Aspect::P99, way == "higher"),
            _ => continue,
        };
        let is_better = rises == (aspect == Aspect::Throughput);
        assert!(!subjects.is_empty(), "{sentence}");
        for row in &subjects {
            let verdict = if is_better { Verdict::Better } else { Verdict::Worse };
            assert_eq!(row.verdict(aspect, rows), Ok(verdict), "{}: {sentence}", row.label());
            let ratio = aspect.metric(&row.cell.workload).value(row).unwrap();
            if words[at - 1] == "times" {
                let factor = if rises { ratio } else { ratio.recip() };
                assert_about(factor, range_before(&words[..at - 1]), sentence);
            } else {
                let (low, high) = range_before(&words[..at]);
                let percent = 100.0 * if rises { ratio - 1.0 } else { 1.0 - ratio };
                assert!((low - 0.51..=high + 0.51).contains(&percent), "{percent}: {sentence}");
            }
            claims += 1;
        }
    }
    claims
}

/// `poll is within 3% of epoll-level in throughput and CPU`.
fn likenesses(words: &[&str], rows: &[Row], sentence: &str) -> usize {
    let mut claims = 0;
    for at in words.iter().positions(|&word| word == "within") {
        let most = 1.0 + number(words[at + 1]).unwrap() / 100.0 + 1e-9;
        let aspects =
            words[at + 5..].iter().filter(|&&word| word != "and").map_while(|&word| match word {
                "throughput" => Some(Aspect::Throughput),
                "CPU" => Some(Aspect::Cpu),
                "p99" => Some(Aspect::P99),
                _ => None,
            });
        for (aspect, row) in aspects.cartesian_product(named_last(&words[..at - 1], rows)) {
            let (low, high) = aspect.cost(row).unwrap().interval.unwrap();
            assert!(row.verdict(aspect, rows).is_ok(), "{sentence}");
            assert!(1.0 / low <= most && high <= most, "{}: {sentence}", row.label());
            claims += 1;
        }
    }
    claims
}

/// `40 ms with poll, and 1 to 2 ms with the others`.
fn figures(words: &[&str], rows: &[Row], sentence: &str) -> usize {
    let value = |row: &Row| match () {
        () if words.contains(&"idle") => {
            Some(Metric::UserMemory.value(row)? + Metric::KernelMemory.value(row)?)
        }
        () if words.contains(&"itself") => Metric::SlowMean.value(row),
        () => Metric::P99.value(row),
    };
    let mut said: Vec<&str> = Vec::new();
    for at in (1..words.len()).filter(|&at| words[at] == "with" && unit(words[at - 1]).is_some()) {
        let whom = match words[at + 1..] {
            ["every", "server", ..] | ["the", "others", ..] => {
                rows.iter().filter(|row| !said.contains(&row.label())).collect()
            }
            _ => named(&words[at + 1..], rows),
        };
        for row in whom {
            assert_about(value(row).unwrap(), range_before(&words[..at]), sentence);
            said.push(row.label());
        }
    }
    said.len()
}

/// `grows about 10 times for poll, and changes by at most 3% for the others`.
fn growth(words: &[&str], grid: &Grid, rows: &[Row], sentence: &str) -> usize {
    let mut said: Vec<&str> = Vec::new();
    for at in words.iter().positions(|&word| word == "for" && words[0] == "From") {
        let whom = match words[at + 1] {
            "every" | "the" => rows.iter().filter(|row| !said.contains(&row.label())).collect(),
            _ => named(&words[at + 1..], rows),
        };
        for row in whom {
            let first = grid.cells.iter().find(|rows| !rows.is_empty()).unwrap();
            let before = Metric::Cpu.value(&first[row.series.contender]).unwrap();
            let factor = Metric::Cpu.value(row).unwrap() / before;
            match number(words[at - 1]) {
                Some(most) => assert!(100.0 * (factor - 1.0).abs() <= most + 1e-6, "{sentence}"),
                None => assert_about(factor, range_before(&words[..at - 1]), sentence),
            }
            said.push(row.label());
        }
    }
    said.len()
}
