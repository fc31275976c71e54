//! A figure as plain data, before it has a size.

use super::colours::Colour;
use super::scale::Scale;
use crate::analysis::stats::Estimate;

/// More go into a further figure.
pub const MOST_PANELS: usize = 6;

/// The words around a plot.
#[derive(Clone, Default)]
pub struct Caption {
    /// The result, if one can be stated.
    pub title: String,
    /// The conditions.
    pub subtitle: String,
    /// How to read it.
    pub notes: Vec<String>,
    /// The machine.
    pub footer: String,
}

pub struct Chart {
    pub caption: Caption,
    pub plot: Plot,
}

pub enum Plot {
    Curves(Curves),
    Bars(Bars),
}

/// One of several small plots on the same scales. A lone one needs no title.
pub struct Panel<T> {
    pub title: String,
    pub items: Vec<T>,
}

pub struct Curves {
    pub x: Scale,
    pub y: Scale,
    pub panels: Vec<Panel<Line>>,
    pub upright: Option<Guide>,
    pub level: Option<Guide>,
}

/// A dashed line across the plot, at a value that matters.
pub struct Guide {
    pub at: f64,
    pub label: String,
}

pub struct Line {
    /// Written at its end. Several contenders may share a line.
    pub names: Vec<(String, Colour)>,
    pub colour: Colour,
    /// The line breaks where a point is missing.
    pub points: Vec<Option<Point>>,
}

#[derive(Clone)]
pub struct Point {
    pub x: f64,
    pub y: Estimate,
    pub symbols: Vec<Symbol>,
}

/// Set on a value that a note has something to say about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symbol {
    Square,
    Circle,
    Triangle,
    Diamond,
}

impl Symbol {
    pub fn character(self) -> char {
        match self {
            Self::Square => '□',
            Self::Circle => '○',
            Self::Triangle => '△',
            Self::Diamond => '◇',
        }
    }
}

pub struct Bars {
    pub x: Scale,
    /// Where each bar starts.
    pub origin: f64,
    /// What the colours mean, if the bars are stacked.
    pub key: Vec<(String, Colour)>,
    pub panels: Vec<Panel<Bar>>,
}

pub struct Bar {
    pub name: String,
    /// Where each layer ends. Empty if there is no value.
    pub layers: Vec<(f64, Colour)>,
    pub interval: Option<(f64, f64)>,
    /// The value as it is written, or the words that stand in for it.
    pub text: String,
}
