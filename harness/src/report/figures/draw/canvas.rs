//! Text and shapes, written as SVG. Only this file knows the SVG library.

use itertools::Itertools;
use svg::Node;
use svg::node::element::{Group, Polygon, Polyline, Rectangle, Text, Title};

use crate::report::figures::colours::{Colour, PAPER};
use crate::report::figures::font::{FAMILY, Font, legible};

/// In pixels, from the top left.
pub type Position = (f64, f64);

/// Which part of a text lies at its position.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Anchor {
    Start,
    Middle,
    End,
}

#[derive(Clone, Copy)]
pub struct Stroke {
    colour: Colour,
    width: f64,
    dashes: Option<&'static str>,
}

impl Stroke {
    pub fn solid(colour: Colour, width: f64) -> Self {
        Self { colour, width, dashes: None }
    }

    pub fn dashed(colour: Colour, width: f64) -> Self {
        Self { colour, width, dashes: Some("5 4") }
    }

    pub fn dotted(colour: Colour, width: f64) -> Self {
        Self { colour, width, dashes: Some("1 3") }
    }
}

#[derive(Default)]
pub struct Canvas(Group);

fn rounded(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}

fn listed(points: &[Position]) -> String {
    points.iter().map(|&(x, y)| format!("{},{}", rounded(x), rounded(y))).join(" ")
}

impl Canvas {
    /// `y` is the middle of the line.
    pub fn text(&mut self, text: &str, (x, y): Position, anchor: Anchor, font: Font, ink: Colour) {
        let mut text = Text::new(legible(text))
            .set("x", rounded(x))
            .set("y", rounded(y + 0.35 * font.size))
            .set("font-size", font.size)
            .set("text-anchor", <&str>::from(anchor))
            .set("fill", ink);
        if font.is_bold {
            text.assign("font-weight", "bold");
        }
        self.0.append(text);
    }

    /// Lines from `top` down. Returns where they end.
    pub fn lines(
        &mut self,
        lines: &[String],
        (x, top): Position,
        anchor: Anchor,
        font: Font,
        ink: Colour,
    ) -> f64 {
        let below = |lines: f64| top + lines * font.line_height();
        for (index, line) in lines.iter().enumerate() {
            self.text(line, (x, below(index as f64 + 0.5)), anchor, font, ink);
        }
        below(lines.len() as f64)
    }

    pub fn stroke(&mut self, points: &[Position], stroke: Stroke) {
        let mut line = Polyline::new()
            .set("points", listed(points))
            .set("fill", "none")
            .set("stroke", stroke.colour)
            .set("stroke-width", stroke.width);
        if let Some(dashes) = stroke.dashes {
            line.assign("stroke-dasharray", dashes);
        }
        self.0.append(line);
    }

    pub fn fill(&mut self, corners: &[Position], colour: Colour, opacity: f64) {
        let shape = Polygon::new().set("points", listed(corners)).set("fill", colour);
        self.0.append(shape.set("fill-opacity", opacity));
    }

    pub fn rectangle(&mut self, (left, top): Position, (right, bottom): Position, colour: Colour) {
        self.fill(&[(left, top), (right, top), (right, bottom), (left, bottom)], colour, 1.0);
    }

    /// A shape that hides what lies under it.
    pub fn outline(&mut self, corners: &[Position], colour: Colour) {
        let shape = Polygon::new().set("points", listed(corners)).set("fill", PAPER);
        self.0.append(shape.set("stroke", colour).set("stroke-width", 1.5));
    }

    pub fn dot(&mut self, (x, y): Position, radius: f64, fill: Colour, rim: Colour) {
        let dot = svg::node::element::Circle::new().set("cx", rounded(x)).set("cy", rounded(y));
        self.0.append(
            dot.set("r", radius).set("fill", fill).set("stroke", rim).set("stroke-width", 1.5),
        );
    }

    pub fn finish(self, title: &str, width: f64, height: f64) -> String {
        let height = height.ceil();
        let paper = Rectangle::new().set("width", width).set("height", height).set("fill", PAPER);
        svg::Document::new()
            .set("width", width)
            .set("height", height)
            .set("viewBox", (0.0, 0.0, width, height))
            .set("font-family", FAMILY)
            .set("stroke-linejoin", "round")
            .add(Title::new(legible(title)))
            .add(paper)
            .add(self.0)
            .to_string()
    }
}
