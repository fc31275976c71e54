//! What panels of every kind share: their place on the page, and the horizontal axis.

use super::canvas::{Anchor, Canvas, Stroke};
use crate::report::figures::colours::{FAINT_INK, INK, PAPER};
use crate::report::figures::font::Font;
use crate::report::figures::scale::Scale;

/// The room for a panel, which takes the height that it needs.
#[derive(Clone, Copy)]
pub struct Frame {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub font: Font,
}

impl Frame {
    pub fn right(self) -> f64 {
        self.left + self.width
    }
}

/// A scale laid from left to right.
pub struct Horizontal<'a> {
    pub scale: &'a Scale,
    pub left: f64,
    pub right: f64,
}

impl Horizontal<'_> {
    pub fn at(&self, value: f64) -> f64 {
        self.left + self.scale.fraction(value) * (self.right - self.left)
    }

    /// Draws the axis at `y`, with its labels and title. Returns where they end.
    pub fn draw(&self, canvas: &mut Canvas, y: f64, frame: Frame) -> f64 {
        let (font, stroke) = (frame.font, Stroke::solid(FAINT_INK, 1.0));
        canvas.stroke(&[(self.left, y), (self.right, y)], stroke);
        for &(value, _) in &self.scale.ticks {
            canvas.stroke(&[(self.at(value), y), (self.at(value), y + 4.0)], stroke);
        }
        if let Some(fraction) = self.scale.break_at() {
            let x = self.left + fraction * (self.right - self.left);
            canvas.rectangle((x - 2.0, y - 2.0), (x + 2.0, y + 2.0), PAPER);
            for x in [x - 2.0, x + 2.0] {
                canvas.stroke(&[(x - 2.0, y + 4.0), (x + 2.0, y - 4.0)], stroke);
            }
        }
        for (x, label) in self.labels(frame) {
            canvas.text(label, (x, y + 6.0 + font.line_height() / 2.0), Anchor::Middle, font, INK);
        }
        let title = font.wrap(&self.scale.title(), frame.width);
        let x = centred((self.left + self.right) / 2.0, font.widest(&title), frame);
        canvas.lines(&title, (x, y + 9.0 + font.line_height()), Anchor::Middle, font, FAINT_INK)
    }

    /// As many as have room: in even steps on a linear axis, and else the ends before the others.
    fn labels(&self, frame: Frame) -> Vec<(f64, &str)> {
        let (font, ticks) = (frame.font, &self.scale.ticks);
        let all = ticks.iter().map(|it| (centred(self.at(it.0), font.width(&it.1), frame), &*it.1));
        let all: Vec<_> = all.collect();
        let are_apart = |a: &(f64, &str), b: &(f64, &str)| {
            (a.0 - b.0).abs() > (font.width(a.1) + font.width(b.1) + font.size) / 2.0
        };
        if !self.scale.is_log {
            let every = |step| all.iter().copied().step_by(step).collect::<Vec<_>>();
            let fits = |labels: &Vec<_>| labels.windows(2).all(|it| are_apart(&it[0], &it[1]));
            return (1..=all.len()).map(every).find(fits).unwrap_or_default();
        }
        let mut kept = Vec::new();
        for label in all.first().into_iter().chain(all.last()).chain(&all) {
            if kept.iter().all(|other| are_apart(label, other)) {
                kept.push(*label);
            }
        }
        kept
    }
}

/// The middle of a text that should be at `x`, but must stay in the frame.
pub fn centred(x: f64, width: f64, frame: Frame) -> f64 {
    x.min(frame.right() - width / 2.0).max(frame.left + width / 2.0)
}
