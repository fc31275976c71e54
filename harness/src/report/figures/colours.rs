//! Each contender's colour, the same in every figure of a record.

use std::collections::HashMap;

use itertools::Itertools;

use crate::record::{Contender, Part};

/// As SVG writes it.
pub type Colour = &'static str;

// The HTML report's dark theme finds these four by value.
pub const PAPER: Colour = "#FFFFFF";
pub const INK: Colour = "#222222";
pub const FAINT_INK: Colour = "#666666";
pub const RULE: Colour = "#E4E4E4";

/// In the order of the built-in backends. Each can be read as text on white and on near-black.
/// Not every eye can tell twelve hues apart, so nothing is named by its colour alone.
const HUES: [Colour; 12] = [
    "#D55E00", "#C2559B", "#B8860B", "#1F77C4", "#009E73", "#7B68D9", "#7F8F1F", "#858585",
    "#96685A", "#1FA0B5", "#4C9A2A", "#D6334C",
];
/// Places in `HUES`, those that differ most from each other first.
const MOST_DISTINCT: [usize; 12] = [3, 0, 4, 1, 2, 5, 7, 11, 9, 8, 6, 10];

/// For what is no contender, such as a layer of a stacked bar.
pub fn nth(position: usize) -> Colour {
    HUES[MOST_DISTINCT[position % HUES.len()]]
}

pub struct Colours(HashMap<String, Colour>);

impl Colours {
    /// A built-in backend has its own. Any other contender takes the hue that is least used by
    /// those it appears beside, and then in the whole record.
    pub fn of(parts: &[Part]) -> Self {
        let contenders = || parts.iter().flat_map(|part| &part.contenders);
        let own = |contender: &Contender| {
            let backend = contender.kind.backend().filter(|it| it.name == contender.label)?;
            Some((backend.name.clone(), HUES[backend.position? % HUES.len()]))
        };
        let mut colours: HashMap<_, _> = contenders().filter_map(own).collect();
        for Contender { label, .. } in contenders() {
            let shared =
                parts.iter().filter(|it| it.contenders.iter().any(|it| it.label == *label));
            let beside = shared.flat_map(|part| &part.contenders);
            let taken = beside.filter_map(|it| colours.get(&it.label).copied()).counts();
            let anywhere = colours.values().copied().counts();
            let hue =
                (0..HUES.len()).map(nth).min_by_key(|hue| (taken.get(hue), anywhere.get(hue)));
            colours.entry(label.clone()).or_insert(hue.unwrap_or(INK));
        }
        Self(colours)
    }

    pub fn get(&self, label: &str) -> Colour {
        self.0.get(label).copied().unwrap_or(FAINT_INK)
    }
}
