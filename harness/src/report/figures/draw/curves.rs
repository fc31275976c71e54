//! A panel of lines with their bands, each named at its end.

use itertools::Itertools;

use super::canvas::{Anchor, Canvas, Position, Stroke};
use super::frame::{Frame, Horizontal, centred};
use crate::report::figures::chart::{Curves, Line, Point, Symbol};
use crate::report::figures::colours::{Colour, FAINT_INK, INK, PAPER, RULE};

/// Between the plot and the names, for the lines that join them.
const LEADER: f64 = 20.0;
const BETWEEN_LABELS: f64 = 3.0;
/// On a line with more points than this, dots would merge.
const MOST_DOTS: usize = 24;

/// The names of one line, and where that line ends.
struct Label {
    rows: Vec<(String, Colour)>,
    end: Position,
    colour: Colour,
}

/// Returns where it ends.
pub fn draw(canvas: &mut Canvas, frame: Frame, plot: &Curves, lines: &[Line]) -> f64 {
    let font = frame.font;
    let rows = |names: &[(String, Colour)]| {
        let wrap = |(name, colour): &(String, Colour)| {
            font.wrap(name, frame.width * 0.27).into_iter().map(|row| (row, *colour)).collect_vec()
        };
        names.iter().flat_map(wrap).collect_vec()
    };
    let level_name = Vec::from_iter(plot.level.iter().map(|it| (it.label.clone(), FAINT_INK)));
    let names_of = |lines: &[Line]| {
        lines.iter().flat_map(|line| rows(&line.names)).chain(rows(&level_name)).collect_vec()
    };
    // Measured over all the panels, so that they come out alike.
    let names = plot.panels.iter().map(|panel| names_of(&panel.items)).collect_vec();
    let names_width = font.widest(names.iter().flatten().map(|row| &row.0));
    let most_rows = names.iter().map(Vec::len).max().unwrap_or(0);
    let usual = (frame.width * if plot.panels.len() > 1 { 0.3 } else { 0.44 }).max(190.0);
    let height = usual.max(most_rows as f64 * (font.line_height() + BETWEEN_LABELS));

    let title = font.wrap(&plot.y.title(), frame.width);
    let top = canvas.lines(&title, (frame.left, frame.top), Anchor::Start, font, FAINT_INK);
    let top = top + font.line_height() * if plot.upright.is_some() { 1.5 } else { 0.9 };
    let bottom = top + height;
    let edge = frame.left + font.widest(plot.y.ticks.iter().map(|tick| &tick.1)) + 6.0;
    let right = frame.right() - names_width - LEADER;
    let x = Horizontal { scale: &plot.x, left: edge + 8.0, right };
    let y = |value| bottom - plot.y.fraction(value) * height;

    for (value, label) in &plot.y.ticks {
        canvas.stroke(&[(edge, y(*value)), (right, y(*value))], Stroke::solid(RULE, 1.0));
        canvas.text(label, (edge - 6.0, y(*value)), Anchor::End, font, INK);
    }
    let end = x.draw(canvas, bottom + 4.0, frame);
    let (guide, mut labels) = (Stroke::dashed(FAINT_INK, 1.0), Vec::new());
    if let Some(upright) = &plot.upright {
        let at = x.at(upright.at);
        canvas.stroke(&[(at, top), (at, bottom)], guide);
        let middle = centred(at, font.width(&upright.label), frame);
        let above = top - font.line_height();
        canvas.text(&upright.label, (middle, above), Anchor::Middle, font, FAINT_INK);
    }
    if let Some(level) = &plot.level {
        canvas.stroke(&[(edge, y(level.at)), (right, y(level.at))], guide);
        labels.push(Label {
            rows: rows(&level_name),
            end: (right, y(level.at)),
            colour: FAINT_INK,
        });
    }
    let place = |point: &Point, value| (x.at(point.x), y(value));
    lines.iter().for_each(|line| band(canvas, line, place));
    lines.iter().for_each(|line| curve(canvas, line, plot.x.break_at().is_some(), place));
    for line in lines.iter().filter(|line| !line.names.is_empty()) {
        labels.extend(line.points.iter().flatten().next_back().map(|last| Label {
            rows: rows(&line.names),
            end: place(last, last.y.value),
            colour: line.colour,
        }));
    }
    write_labels(canvas, frame, labels, right, (top - font.size / 2.0, bottom + 4.0));
    end
}

/// The runs of points between those that are missing.
fn runs(line: &Line) -> impl Iterator<Item = Vec<&Point>> {
    line.points.split(Option::is_none).map(|run| run.iter().flatten().collect())
}

fn band(canvas: &mut Canvas, line: &Line, place: impl Fn(&Point, f64) -> Position) {
    for run in runs(line) {
        let ends = |point: &&Point| {
            point.y.interval.map(|(low, high)| (place(point, low), place(point, high)))
        };
        for known in run.iter().map(ends).collect_vec().split(Option::is_none) {
            let (lows, highs): (Vec<_>, Vec<_>) = known.iter().flatten().copied().unzip();
            let corners = match (&lows[..], &highs[..]) {
                ([], _) => continue,
                // A lone point's band would have no width.
                (&[(x, low)], &[(_, high)]) => {
                    vec![(x - 4.0, low), (x + 4.0, low), (x + 4.0, high), (x - 4.0, high)]
                }
                _ => lows.into_iter().chain(highs.into_iter().rev()).collect(),
            };
            canvas.fill(&corners, line.colour, 0.15);
        }
    }
}

fn curve(
    canvas: &mut Canvas,
    line: &Line,
    is_broken: bool,
    place: impl Fn(&Point, f64) -> Position,
) {
    for run in runs(line).filter(|run| !run.is_empty()) {
        let positions = run.iter().map(|point| place(point, point.y.value)).collect_vec();
        // Across a break in the axis, a line's slope means nothing.
        let start = usize::from(is_broken && run[0].x == 0.0 && run.len() > 1);
        if start > 0 {
            canvas.stroke(&positions[..2], Stroke::dashed(line.colour, 2.0));
        }
        canvas.stroke(&positions[start..], Stroke::solid(line.colour, 2.0));
        for (point, &at) in run.iter().zip(&positions) {
            if line.points.len() <= MOST_DOTS {
                canvas.dot(at, 2.0, line.colour, line.colour);
            }
            point.symbols.iter().for_each(|&it| symbol(canvas, it, at, line.colour));
        }
    }
}

fn symbol(canvas: &mut Canvas, symbol: Symbol, (x, y): Position, colour: Colour) {
    let corners: &[Position] = match symbol {
        Symbol::Circle => return canvas.dot((x, y), 4.0, PAPER, colour),
        Symbol::Square => &[(-4.0, -4.0), (4.0, -4.0), (4.0, 4.0), (-4.0, 4.0)],
        Symbol::Triangle => &[(0.0, -5.5), (5.0, 3.5), (-5.0, 3.5)],
        Symbol::Diamond => &[(0.0, -5.5), (5.5, 0.0), (0.0, 5.5), (-5.5, 0.0)],
    };
    canvas.outline(&corners.iter().map(|(dx, dy)| (x + dx, y + dy)).collect_vec(), colour);
}

/// In a column beyond `right`, each as near to its line's end as the others allow.
fn write_labels(
    canvas: &mut Canvas,
    frame: Frame,
    mut labels: Vec<Label>,
    right: f64,
    limits: (f64, f64),
) {
    let step = frame.font.line_height();
    labels.sort_by(|a, b| a.end.1.total_cmp(&b.end.1));
    let height = |label: &Label| label.rows.len() as f64 * step + BETWEEN_LABELS;
    let wanted = labels.iter().map(|label| (label.end.1, height(label))).collect_vec();
    for (label, middle) in labels.iter().zip(spread(&wanted, limits)) {
        let (x, y) = label.end;
        if x < right - 1.0 {
            canvas.stroke(&[(x + 6.0, y), (right + 6.0, y)], Stroke::dotted(label.colour, 1.0));
        }
        let (stroke, column) = (Stroke::solid(label.colour, 0.8), right + LEADER);
        canvas.stroke(&[(right + 6.0, y), (column - 4.0, middle)], stroke);
        let half = label.rows.len() as f64 * step / 2.0;
        if label.rows.len() > 1 {
            let ends = [middle - half + 3.0, middle + half - 3.0];
            canvas.stroke(&ends.map(|y| (column - 4.0, y)), stroke);
        }
        for (index, (row, colour)) in label.rows.iter().enumerate() {
            let y = middle - half + (index as f64 + 0.5) * step;
            canvas.text(row, (column, y), Anchor::Start, frame.font, colour);
        }
    }
}

/// Given boxes' wanted middles, from the top down, and their heights: middles at which none
/// overlap. Boxes that would touch move as one block, centred on where its members want to be.
fn spread(boxes: &[(f64, f64)], (top, bottom): (f64, f64)) -> Vec<f64> {
    let stacked = |block: &[(f64, f64)]| {
        let mut height = 0.0;
        let offset = |&(_, own): &(f64, f64)| {
            height += own;
            height - own / 2.0
        };
        let offsets = block.iter().map(offset).collect_vec();
        let wanted: f64 = block.iter().zip(&offsets).map(|(it, offset)| it.0 - offset).sum();
        let start = (wanted / block.len() as f64).min(bottom - height).max(top);
        (start, start + height, offsets.into_iter().map(move |offset| start + offset))
    };
    let mut blocks: Vec<std::ops::Range<usize>> = Vec::new();
    for index in 0..boxes.len() {
        let mut block = index..index + 1;
        while let Some(above) = blocks
            .pop_if(|above| stacked(&boxes[above.clone()]).1 > stacked(&boxes[block.clone()]).0)
        {
            block.start = above.start;
        }
        blocks.push(block);
    }
    blocks.into_iter().flat_map(|block| stacked(&boxes[block]).2).collect()
}
