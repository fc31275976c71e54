//! Lays a chart out on a page of a given width: the caption around its panels.

mod bars;
mod canvas;
mod curves;
mod frame;

use super::chart::{Chart, Panel, Plot};
use super::colours::{Colour, FAINT_INK, INK};
use super::font::Font;
use canvas::{Anchor, Canvas};
use frame::Frame;

/// In pixels.
#[derive(Clone, Copy)]
pub struct Page {
    width: f64,
    margin: f64,
    title_size: f64,
    text_size: f64,
    most_columns: usize,
}

pub const WIDE: Page =
    Page { width: 800.0, margin: 20.0, title_size: 19.0, text_size: 13.0, most_columns: 2 };
/// What is left of a phone's 390 pixels between a page's margins.
pub const NARROW: Page =
    Page { width: 358.0, margin: 2.0, title_size: 15.0, text_size: 12.0, most_columns: 1 };

const GUTTER: f64 = 24.0;

pub fn svg(Chart { caption, plot }: &Chart, page: Page) -> String {
    let mut canvas = Canvas::default();
    let (left, width) = (page.margin, page.width - 2.0 * page.margin);
    let (font, small) = (Font::regular(page.text_size), Font::regular(page.text_size - 1.5));
    let write = |canvas: &mut Canvas, text: &str, top, font: Font, ink| {
        canvas.lines(&font.wrap(text, width), (left, top), Anchor::Start, font, ink)
    };
    let top = write(&mut canvas, &caption.title, page.margin, Font::bold(page.title_size), INK);
    let top = write(&mut canvas, &caption.subtitle, top + 4.0, font, FAINT_INK) + 14.0;
    let frame = Frame { left, top, width, font };
    let mut top = match plot {
        Plot::Curves(plot) => {
            // Curves need the width for their names, so two go one above the other.
            let columns = if plot.panels.len() > 2 { page.most_columns } else { 1 };
            panels(&mut canvas, frame, columns, &plot.panels, |canvas, frame, lines| {
                curves::draw(canvas, frame, plot, lines)
            })
        }
        Plot::Bars(plot) => {
            let frame = Frame { top: key(&mut canvas, frame, &plot.key), ..frame };
            let columns = plot.panels.len().clamp(1, page.most_columns);
            panels(&mut canvas, frame, columns, &plot.panels, |canvas, frame, items| {
                bars::draw(canvas, frame, plot, items)
            })
        }
    };
    for note in &caption.notes {
        top = write(&mut canvas, note, top, small, FAINT_INK);
    }
    let bottom = write(&mut canvas, &caption.footer, top + 6.0, small, FAINT_INK);
    canvas.finish(&caption.title, page.width, bottom + page.margin)
}

/// Draws each panel under its title, in rows. Returns where they end.
fn panels<T>(
    canvas: &mut Canvas,
    whole: Frame,
    columns: usize,
    panels: &[Panel<T>],
    draw: impl Fn(&mut Canvas, Frame, &[T]) -> f64,
) -> f64 {
    let width = (whole.width + GUTTER) / columns as f64 - GUTTER;
    let font = if columns > 1 { Font::regular(whole.font.size - 1.0) } else { whole.font };
    let bold = Font::bold(whole.font.size);
    let mut top = whole.top;
    for row in panels.chunks(columns) {
        let left = |column: usize| whole.left + column as f64 * (width + GUTTER);
        let title = |(column, panel): (usize, &Panel<T>)| {
            let lines = bold.wrap(&panel.title, width);
            canvas.lines(&lines, (left(column), top), Anchor::Start, bold, INK)
        };
        let below_titles = row.iter().enumerate().map(title).fold(top, f64::max) + 2.0;
        let plot = |(column, panel): (usize, &Panel<T>)| {
            draw(canvas, Frame { left: left(column), top: below_titles, width, font }, &panel.items)
        };
        top = row.iter().enumerate().map(plot).fold(top, f64::max) + 14.0;
    }
    top
}

/// Names the layers of stacked bars. Returns where it ends.
fn key(canvas: &mut Canvas, frame: Frame, key: &[(String, Colour)]) -> f64 {
    let (font, step) = (frame.font, frame.font.line_height() + 2.0);
    let (mut x, mut y) = (frame.left, frame.top + step / 2.0);
    for (name, colour) in key {
        let width = 16.0 + font.width(name);
        if x > frame.left && x + width > frame.right() {
            (x, y) = (frame.left, y + step);
        }
        canvas.rectangle((x, y - 5.5), (x + 11.0, y + 5.5), colour);
        canvas.text(name, (x + 16.0, y), Anchor::Start, font, INK);
        x += width + 16.0;
    }
    if key.is_empty() { frame.top } else { y + step }
}
