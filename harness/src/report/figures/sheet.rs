//! A figure as plain data, and its drawing as SVG. Only this file knows the plotting library.

use anyhow::Result;
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::scale::Scale;
use super::style::Style;

const WIDTH: i32 = 1600;
const MARGIN: i32 = 36;
const TEXT: i32 = 23;
const LINE: i32 = 34;
/// A character's width at that size, a little above the font's mean.
const CHARACTER: f64 = 13.2;
const ROW: i32 = 38;
// The HTML report's dark theme finds these four by value.
const PAPER: RGBColor = WHITE;
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const FAINT_INK: RGBColor = RGBColor(0x66, 0x66, 0x66);
const GRID: RGBColor = RGBColor(0xE4, 0xE4, 0xE4);

pub type Point = (f64, f64);

pub struct Sheet {
    pub title: String,
    pub subtitle: String,
    pub legend: Vec<(String, Style)>,
    pub panels: Vec<Panel>,
    pub notes: Vec<String>,
}

pub struct Panel {
    pub title: String,
    pub x: Scale,
    pub y: Scale,
    pub marks: Vec<Mark>,
    /// Text for a column on the right, if `y` is rows.
    pub row_values: Vec<String>,
}

pub enum Mark {
    /// `nudge` runs from -1 to 1 over the series, so that coinciding markers sit side by side.
    Curve {
        points: Vec<Point>,
        style: Style,
        nudge: f64,
    },
    Marker {
        at: Point,
        style: Style,
        nudge: f64,
    },
    Whisker {
        from: Point,
        to: Point,
        style: Style,
        nudge: f64,
    },
    /// Where a contender has no value.
    Stop {
        at: Point,
        style: Style,
        nudge: f64,
    },
    Bar {
        row: f64,
        from: f64,
        to: f64,
        style: Style,
    },
    Upright {
        x: f64,
        label: String,
    },
    Level {
        y: f64,
        label: String,
    },
}

impl Ranged for Scale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.fraction(*value).clamp(0.0, 1.0) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let wanted = !hint.weight().allow_light_points();
        self.ticks.iter().filter(|_| wanted).map(|tick| tick.0).collect()
    }

    fn range(&self) -> std::ops::Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Scale {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|tick| tick.0 == *value)
            .map_or(String::new(), |tick| legible(&tick.1))
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// XML has no way to write most control characters.
fn legible(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

fn font(size: i32, ink: RGBColor, bold: bool) -> TextStyle<'static> {
    let family = FontFamily::Name("DejaVu Sans, Verdana, sans-serif");
    let weight = if bold { FontStyle::Bold } else { FontStyle::Normal };
    // plotters takes a line's height, and divides by this to get the font's size.
    FontDesc::new(family, f64::from(size) * 1.24, weight).color(&ink)
}

fn width_of(text: &str) -> i32 {
    (textwrap::core::display_width(text) as f64 * CHARACTER) as i32
}

fn wrapped(text: &str, width: i32, size: i32) -> Vec<String> {
    let columns = f64::from(width * TEXT / size) / CHARACTER;
    let lines = textwrap::wrap(text, columns as usize).into_iter().filter(|line| !line.is_empty());
    lines.map(|line| legible(&line)).collect()
}

fn colour(style: Style) -> RGBColor {
    let [red, green, blue] = style.rgb();
    RGBColor(red, green, blue)
}

fn draw_marker(area: &Area, (x, y): (i32, i32), style: Style) -> Result<()> {
    let corners = style.outline(8.5).into_iter().map(|(dx, dy)| (x + dx, y + dy)).collect_vec();
    let fill = if style.filled { colour(style) } else { PAPER };
    area.draw(&Polygon::new(corners.clone(), fill.filled()))?;
    let closed = [&corners[..], &corners[..2]].concat();
    Ok(area.draw(&PathElement::new(closed, colour(style).stroke_width(3)))?)
}

impl Panel {
    fn label_width(&self) -> i32 {
        let widest = self.y.ticks.iter().map(|tick| width_of(&tick.1)).max().unwrap_or(0);
        widest.min(560) + if self.y.title.is_empty() { 28 } else { 70 }
    }

    fn value_width(&self) -> i32 {
        self.row_values.iter().map(|value| width_of(value) + 24).max().unwrap_or(0)
    }

    fn height(&self, plot_height: i32) -> i32 {
        let rows = self.row_values.len() as i32;
        (if rows > 0 { rows * ROW + 8 } else { plot_height })
            + if self.title.is_empty() { 122 } else { 162 }
    }

    /// `sides` is the room for labels on the left and right, equal in all of a sheet's panels.
    fn draw(&self, root: &Area, area: &Area, (left, right): (i32, i32)) -> Result<()> {
        let plot_width = area.dim_in_pixel().0 as i32 - left - right - 30;
        let title_size = TEXT
            .min(TEXT * (area.dim_in_pixel().0 as i32 - 30) * 6 / 7 / width_of(&self.title).max(1));
        let overhang = (width_of(&self.title) * 7 / 6 - plot_width - right).clamp(0, left);
        area.draw_text(&legible(&self.title), &font(title_size, INK, true), (left - overhang, 14))?;
        let mut chart = ChartBuilder::on(area)
            .margin_top(if self.title.is_empty() { 14 } else { 54 })
            .margin_bottom(22)
            .margin_right(right + 30)
            .x_label_area_size(86)
            .y_label_area_size(left)
            .build_cartesian_2d(
                self.x.clone().thinned(f64::from(plot_width) / CHARACTER),
                self.y.clone(),
            )?;
        chart
            .configure_mesh()
            .bold_line_style(GRID.stroke_width(2))
            .axis_style(FAINT_INK.stroke_width(2))
            .set_all_tick_mark_size(7)
            .label_style(font(TEXT - 1, INK, false))
            .axis_desc_style(font(TEXT, INK, false))
            .x_desc(legible(&self.x.title))
            .y_desc(legible(&self.y.title))
            .draw()?;

        let pixel = |point: &Point, nudge: f64| {
            let (x, y) = chart.backend_coord(point);
            (x + (nudge * f64::from(plot_width) / 60.0).round() as i32, y)
        };
        let line =
            |points: Vec<(i32, i32)>, pen: ShapeStyle| root.draw(&PathElement::new(points, pen));
        let guide = |from: Point, to: Point| {
            let ends = vec![pixel(&from, 0.0), pixel(&to, 0.0)];
            root.draw(&plotters::element::DashedPathElement::new(
                ends,
                8,
                7,
                FAINT_INK.stroke_width(2),
            ))
        };
        let caption = |h_pos| font(TEXT - 4, FAINT_INK, false).pos(Pos::new(h_pos, VPos::Center));
        let mut captions = 0;
        for mark in &self.marks {
            match *mark {
                Mark::Curve { ref points, style, nudge } => {
                    line(
                        points.iter().map(|it| pixel(it, nudge)).collect(),
                        colour(style).stroke_width(3),
                    )?;
                }
                Mark::Marker { at, style, nudge } => draw_marker(root, pixel(&at, nudge), style)?,
                Mark::Whisker { from, to, style, nudge } => {
                    let (pen, ends) =
                        (colour(style).stroke_width(2), [pixel(&from, nudge), pixel(&to, nudge)]);
                    let (dx, dy) = if from.0 == to.0 { (5, 0) } else { (0, 7) };
                    line(ends.into(), pen)?;
                    // An end that runs off the plot gets no cap.
                    let is_inside = |scale: &Scale, it| (0.0..=1.0).contains(&scale.fraction(it));
                    for ((x, y), end) in ends.into_iter().zip([from, to]) {
                        if is_inside(&self.x, end.0) && is_inside(&self.y, end.1) {
                            line(vec![(x - dx, y - dy), (x + dx, y + dy)], pen)?;
                        }
                    }
                }
                Mark::Stop { at, style, nudge } => {
                    root.draw(&Cross::new(pixel(&at, nudge), 9, colour(style).stroke_width(4)))?;
                }
                Mark::Bar { row, from, to, style } => {
                    let corners = [pixel(&(from, row - 0.35), 0.0), pixel(&(to, row + 0.35), 0.0)];
                    root.draw(&Rectangle::new(corners, colour(style).filled()))?;
                }
                Mark::Upright { x, ref label } => {
                    guide((x, self.y.low), (x, self.y.high))?;
                    let (x, top) = pixel(&(x, self.y.high), 0.0);
                    // Above the plot where the title leaves room; else inside, one below another.
                    let y = if self.title.is_empty() { top - 12 } else { top + 12 + 24 * captions };
                    root.draw_text(label, &caption(HPos::Right), (x - 6, y))?;
                    captions += 1;
                }
                Mark::Level { y, ref label } => {
                    guide((self.x.low, y), (self.x.high, y))?;
                    let (x, y) = pixel(&(self.x.high, y), 0.0);
                    root.draw_text(label, &caption(HPos::Right), (x - 8, y + 18))?;
                }
            }
        }
        for (value, row) in self.row_values.iter().zip(0..) {
            let (x, y) = pixel(&(self.x.high, f64::from(row)), 0.0);
            let style = font(TEXT - 1, INK, false).pos(Pos::new(HPos::Left, VPos::Center));
            root.draw_text(&legible(value), &style, (x + 20, y))?;
        }
        Ok(())
    }
}

impl Sheet {
    /// Each key's offset and line.
    fn legend_places(&self) -> Vec<(i32, i32)> {
        let (mut x, mut line) = (0, 0);
        let place = |(label, _): &(String, Style)| {
            let width = width_of(label) + 76;
            if x > 0 && x + width > WIDTH - 2 * MARGIN {
                (x, line) = (0, line + 1);
            }
            x += width;
            (x - width, line)
        };
        self.legend.iter().map(place).collect()
    }

    pub fn to_svg(&self) -> Result<String> {
        let room = WIDTH - 2 * MARGIN;
        let widest = |side: fn(&Panel) -> i32| self.panels.iter().map(side).max().unwrap_or(0);
        let sides = (widest(Panel::label_width), widest(Panel::value_width));
        let columns =
            if self.panels.len() > 1 && sides.0 + sides.1 < room / 2 - 380 { 2 } else { 1 };
        let plot_height = if self.panels.len() == 1 {
            640
        } else if columns == 2 {
            420
        } else {
            360
        };
        let tallest =
            |panels: &[Panel]| panels.iter().map(|it| it.height(plot_height)).max().unwrap_or(0);
        let heights = self.panels.chunks(columns).map(tallest).collect_vec();
        let (title, subtitle) =
            (wrapped(&self.title, room, 36), wrapped(&self.subtitle, room, TEXT));
        // Running text is narrower than labels are.
        let notes = self
            .notes
            .iter()
            .flat_map(|note| wrapped(note, room * 11 / 10, TEXT - 3))
            .collect_vec();
        let legend = self.legend_places();
        let legend_lines = legend.last().map_or(0, |place| place.1 + 1);
        let head =
            MARGIN + 44 * title.len() as i32 + LINE * (subtitle.len() as i32 + legend_lines) + 30;
        let height = head + heights.iter().sum::<i32>() + (LINE - 5) * notes.len() as i32 + MARGIN;

        let mut svg = String::new();
        let root =
            SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
        root.fill(&PAPER)?;
        let write = |lines: &[String], style: TextStyle, top: i32, step: i32| -> Result<i32> {
            for (line, number) in lines.iter().zip(0..) {
                root.draw_text(line, &style, (MARGIN, top + number * step))?;
            }
            Ok(top + step * lines.len() as i32)
        };
        let top = write(&title, font(30, INK, true), MARGIN, 44)?;
        let top = write(&subtitle, font(TEXT, FAINT_INK, false), top, LINE)? + 20;
        let are_bars =
            self.panels.iter().flat_map(|it| &it.marks).any(|it| matches!(it, Mark::Bar { .. }));
        for ((label, style), (offset, line)) in self.legend.iter().zip(legend) {
            let (x, y) = (MARGIN + offset, top + line * LINE);
            if are_bars {
                root.draw(&Rectangle::new(
                    [(x + 14, y - 11), (x + 38, y + 11)],
                    colour(*style).filled(),
                ))?;
            } else {
                root.draw(&PathElement::new(
                    [(x, y), (x + 40, y)],
                    colour(*style).stroke_width(3),
                ))?;
                draw_marker(&root, (x + 20, y), *style)?;
            }
            let style = font(TEXT, INK, false).pos(Pos::new(HPos::Left, VPos::Center));
            root.draw_text(&legible(label), &style, (x + 48, y))?;
        }
        let (mut top, width) = (head, room / columns as i32);
        for (panels, height) in self.panels.chunks(columns).zip(heights) {
            for (panel, column) in panels.iter().zip(0..) {
                let area = root
                    .clone()
                    .shrink((MARGIN + column * width, top), (width, panel.height(plot_height)));
                panel.draw(&root, &area, sides)?;
            }
            top += height;
        }
        write(&notes, font(TEXT - 3, FAINT_INK, false), top + 8, LINE - 5)?;
        root.present()?;
        drop(root);
        Ok(svg)
    }
}
