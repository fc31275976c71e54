//! A panel of horizontal bars, with names on the left and values on the right.

use super::canvas::{Anchor, Canvas, Stroke};
use super::frame::{Frame, Horizontal};
use crate::report::figures::chart::{Bar, Bars};
use crate::report::figures::colours::{FAINT_INK, INK, PAPER, RULE};

const PADDING: f64 = 8.0;

/// Returns where it ends.
pub fn draw(canvas: &mut Canvas, frame: Frame, plot: &Bars, bars: &[Bar]) -> f64 {
    let font = frame.font;
    let name = |bar: &Bar| font.wrap(&bar.name, frame.width * 0.36);
    // Measured over all the panels, so that equal values get equal bars.
    let all = || plot.panels.iter().flat_map(|panel| &panel.items);
    let names_width = all().map(|bar| font.widest(&name(bar))).fold(0.0, f64::max);
    let values_width = font.widest(all().map(|bar| &bar.text));
    let (left, right) =
        (frame.left + names_width + PADDING, frame.right() - values_width - PADDING);
    let x = Horizontal { scale: &plot.x, left, right };
    let height = |bar: &Bar| name(bar).len().max(1) as f64 * font.line_height() + font.size * 0.8;
    let bottom = frame.top + bars.iter().map(height).sum::<f64>() + 2.0;
    let upright = |value| [(x.at(value), frame.top), (x.at(value), bottom)];
    for &(value, _) in &plot.x.ticks {
        canvas.stroke(&upright(value), Stroke::solid(RULE, 1.0));
    }
    let mut top = frame.top;
    for bar in bars {
        let (y, half, lines) = (top + height(bar) / 2.0, font.size * 0.68, name(bar));
        let name_top = y - lines.len() as f64 * font.line_height() / 2.0;
        canvas.lines(&lines, (left - PADDING, name_top), Anchor::End, font, INK);
        let mut from = x.at(plot.origin);
        for &(end, colour) in &bar.layers {
            canvas.rectangle((from, y - half), (x.at(end), y + half), colour);
            // Sets the layers apart in grey print too.
            if from > x.at(plot.origin) && x.at(end) > from + 2.0 {
                canvas.stroke(&[(from, y - half), (from, y + half)], Stroke::solid(PAPER, 1.0));
            }
            from = x.at(end);
        }
        if let Some((low, high)) = bar.interval {
            let stroke = Stroke::solid(INK, 1.2);
            canvas.stroke(&[(x.at(low), y), (x.at(high), y)], stroke);
            // An end that runs off the plot gets no cap.
            for end in [low, high].into_iter().filter(|&end| plot.x.holds(end)) {
                canvas.stroke(&[(x.at(end), y - 4.0), (x.at(end), y + 4.0)], stroke);
            }
        }
        let ink = if bar.layers.is_empty() { FAINT_INK } else { INK };
        canvas.text(&bar.text, (right + PADDING, y), Anchor::Start, font, ink);
        top += height(bar);
    }
    canvas.stroke(&upright(plot.origin), Stroke::solid(FAINT_INK, 1.0));
    x.draw(canvas, bottom, frame)
}
