//! Ticks, and where text lands when the SVG is rendered.

use itertools::Itertools;
use resvg::usvg::{Group, Node, Rect};

use super::{against_flat, chart, random_record};
use crate::analysis::stats::Estimate;
use crate::analysis::{Grid, Unit};
use crate::record::Figure;
use crate::report::figures::picture::parse;
use crate::report::figures::scale::{Scale, exact};
use crate::report::figures::{Picture, draw, font};

fn read_back(label: &str) -> f64 {
    let suffix = label.trim_start_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    let size = match suffix.trim() {
        "" | "×" | "µs" | "B" => 1.0,
        "ns" => 1e-3,
        "k" | "ms" => 1e3,
        "M" | "s" => 1e6,
        "KiB" => 1024.0,
        "MiB" => 1024f64.powi(2),
        "GiB" => 1024f64.powi(3),
        other => panic!("unit {other}"),
    };
    size * label[..label.len() - suffix.len()].parse::<f64>().unwrap()
}

#[test]
fn ticks_are_exact_and_enclose_the_data() {
    assert_eq!([exact(Unit::Ratio, 1.005), exact(Unit::Micros, 1234.0)], ["1.005×", "1234 µs"]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let units = [Unit::Plain, Unit::Count, Unit::Micros, Unit::Bytes, Unit::Ratio];
        let unit = random.choice(units).unwrap();
        let least = 10f64.powf(random.f64() * 9.0 - 3.0);
        let most = least * (1.0 + 10f64.powf(random.f64() * 9.0 - 4.0));
        let least = if unit == Unit::Ratio {
            least
        } else {
            random.choice([least, least, 0.0, -least]).unwrap()
        };
        let values = [least, most].map(Estimate::point);
        for scale in [Scale::for_lines("", unit, &values), Scale::for_bars("", unit, &values)] {
            let ticks = &scale.ticks;
            assert!(scale.holds(least) && scale.holds(most), "{least} to {most}: {ticks:?}");
            assert!((2..=9).contains(&ticks.len()), "{ticks:?}");
            assert!(
                ticks.iter().all(|it| (read_back(&it.1) - it.0).abs() <= 1e-12 * it.0.abs()),
                "{ticks:?}"
            );
        }
    }
}

fn texts(group: &Group) -> Vec<Rect> {
    let boxes = |node: &Node| match node {
        Node::Group(group) => texts(group),
        Node::Text(_) => vec![node.abs_bounding_box().unwrap()],
        _ => Vec::new(),
    };
    group.children().iter().flat_map(boxes).collect()
}

fn assert_legible(picture: &Picture) {
    for svg in [&picture.svg, &picture.narrow_svg] {
        let tree = parse(svg).unwrap();
        let (texts, size) = (texts(tree.root()), tree.size());
        assert!(texts.len() > 3);
        for it in &texts {
            let fits =
                it.left() >= 0.0 && it.right() <= size.width() && it.bottom() <= size.height();
            assert!(fits, "{it:?} leaves the page of {svg}");
        }
        for (a, b) in texts.iter().tuple_combinations() {
            let meets = a.left() < b.right()
                && b.left() < a.right()
                && a.top() < b.bottom()
                && b.top() < a.bottom();
            assert!(!meets, "{a:?} overlaps {b:?} in {svg}");
        }
    }
}

#[test]
fn no_text_overlaps_another_or_leaves_the_page() {
    for seed in 0..24 {
        let mut record = random_record(seed);
        if seed % 3 == 0 {
            record.manifest.parts[0].contenders[1].label =
                "a-long-name:".repeat(3) + &"W".repeat(30);
        }
        let figure = if seed % 2 == 0 { Figure::Cpu } else { Figure::ThroughputRatio };
        chart(&record, figure)
            .iter()
            .for_each(|it| assert_legible(&Picture::new(String::new(), it)));
    }
}

#[test]
fn any_name_is_drawn_as_text() {
    let svg_with = |label: &str| {
        let mut record = against_flat([8.0, 20.0, 80.0]);
        record.manifest.parts[0].figures = vec![Figure::Cpu];
        record.manifest.parts[0].contenders[1].label = label.into();
        let picture = draw(&record, &Grid::all(&record).unwrap()).remove(0).remove(0);
        picture.files("").unwrap();
        picture.svg
    };
    let escaped = svg_with("<b>&\u{1b}[2J\u{202e}");
    assert!(escaped.contains("&lt;b&gt;&amp; [2J") && !escaped.contains(['\u{1b}', '\u{202e}']));
    assert!(font::covers(&escaped) && font::covers("□○△◇†µ×"), "these need no system font");
    assert!(!font::covers(&svg_with("서버")));
}
