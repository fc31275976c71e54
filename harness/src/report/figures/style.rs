//! Each contender's colour and marker, the same in every figure.

use std::collections::HashMap;
use std::f64::consts::TAU;

use crate::record::Part;

/// From the palettes of Okabe and Ito and of Paul Tol. Twelve hues cannot all be told apart by
/// every eye, so each has a marker of its own too.
const COLOURS: [u32; 12] = [
    0xD55E00, 0xCC79A7, 0xE69F00, 0x0072B2, 0x009E73, 0x56B4E9, 0x999933, 0x888888, 0xAA4499,
    0x44AA99, 0xA0522D, 0x6A5ACD,
];
/// Corners, the first corner's angle in turns, and how far every other corner is pulled in.
const MARKERS: [(u32, f64, f64); 12] = [
    (4, 0.125, 1.0),
    (3, 0.25, 1.0),
    (3, 0.75, 1.0),
    (16, 0.0, 1.0),
    (4, 0.0, 1.0),
    (5, 0.75, 1.0),
    (3, 0.0, 1.0),
    (3, 0.5, 1.0),
    (10, 0.75, 0.45),
    (6, 0.0, 1.0),
    (8, 0.0, 0.4),
    (12, 0.25, 0.55),
];
/// The places in the palette that differ most from each other, first.
const MOST_DISTINCT: [usize; 12] = [3, 0, 4, 2, 8, 5, 7, 10, 1, 6, 9, 11];

#[derive(Clone, Copy, PartialEq)]
pub struct Style {
    index: usize,
    /// Backends are hollow; variants and other servers borrow a colour and are filled.
    pub filled: bool,
}

impl Style {
    /// For what is no contender, such as a kind of syscall.
    pub fn nth(position: usize) -> Self {
        Self { index: MOST_DISTINCT[position % MOST_DISTINCT.len()], filled: true }
    }

    pub fn rgb(self) -> [u8; 3] {
        let [_, rgb @ ..] = COLOURS[self.index].to_be_bytes();
        rgb
    }

    /// The marker's corners around the origin, in pixels.
    pub fn outline(self, radius: f64) -> Vec<(i32, i32)> {
        let (corners, first, pull) = MARKERS[self.index];
        let radius = radius * if corners <= 4 || pull < 1.0 { 1.25 } else { 1.0 };
        let corner = |corner: u32| {
            let (sin, cos) = (TAU * (first + f64::from(corner) / f64::from(corners))).sin_cos();
            let reach = radius * if corner % 2 == 1 { pull } else { 1.0 };
            ((reach * cos).round() as i32, (reach * sin).round() as i32)
        };
        (0..corners).map(corner).collect()
    }
}

pub struct Styles(HashMap<String, Style>);

impl Styles {
    pub fn of(parts: &[Part]) -> Self {
        let backends = parts.iter().flat_map(|part| &part.contenders).filter_map(|contender| {
            let backend = contender.kind.backend().filter(|it| it.name == contender.label)?;
            Some((
                backend.name.clone(),
                Style { index: backend.position? % COLOURS.len(), filled: false },
            ))
        });
        let mut styles: HashMap<_, _> = backends.collect();
        for part in parts {
            for (position, contender) in part.contenders.iter().enumerate() {
                let neighbours = part.contenders.iter().filter_map(|it| styles.get(&it.label));
                let taken: Vec<_> = neighbours.map(|style| style.index).collect();
                let free = (0..COLOURS.len()).map(Style::nth).find(|it| !taken.contains(&it.index));
                styles
                    .entry(contender.label.clone())
                    .or_insert(free.unwrap_or(Style::nth(position)));
            }
        }
        Self(styles)
    }

    pub fn get(&self, label: &str) -> Style {
        self.0.get(label).copied().unwrap_or(Style::nth(0))
    }
}
