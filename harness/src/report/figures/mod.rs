//! Figures. `content` decides what each shows and says, as a `Chart`; `draw` lays that out as SVG.

mod bars;
mod chart;
mod colours;
mod content;
mod draw;
mod font;
mod picture;
mod scale;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use itertools::Itertools;

pub use bars::{Stack, Value};
pub use chart::{Caption, MOST_PANELS, Panel};
pub use colours::Colours;
pub use content::machine;
pub use picture::Picture;

use crate::analysis::{Grid, Unit};
use crate::record::{Figure, Part, Record};
use chart::Chart;

/// For each grid, the figures that its part asks for and has values for.
pub fn draw(record: &Record, grids: &[Grid]) -> Vec<Vec<Picture>> {
    let colours = Colours::of(&record.manifest.parts);
    let footer = machine(&record.manifest);
    let mut taken = HashSet::new();
    let of_grid = |grid: &Grid| {
        let mut pictures = Vec::new();
        for &figure in &grid.part.figures {
            for mut chart in content::charts(grid, figure, &colours) {
                chart.caption.footer.clone_from(&footer);
                pictures.push(Picture::new(file_name(grid.part, figure, &mut taken), &chart));
            }
        }
        pictures
    };
    grids.iter().map(of_grid).collect()
}

/// A bar for each value, with its interval: from 0, or from 1 if `unit` is a ratio.
pub fn bar_chart(
    file: String,
    caption: Caption,
    axis_title: &str,
    unit: Unit,
    panels: &[Panel<Value>],
) -> Picture {
    Picture::new(file, &Chart { caption, plot: bars::values(axis_title, unit, panels) })
}

/// A stacked bar for each item, with a key that names the layers.
pub fn stacked_chart(
    file: String,
    caption: Caption,
    axis_title: &str,
    unit: Unit,
    layers: &[&str],
    panels: &[Panel<Stack>],
) -> Picture {
    Picture::new(file, &Chart { caption, plot: bars::stacks(axis_title, unit, layers, panels) })
}

/// Short, safe in any file system, and not yet taken.
fn file_name(part: &Part, figure: Figure, taken: &mut HashSet<String>) -> String {
    let title = part.title().to_lowercase();
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words = words.take(8).map(|word| &word[..word.len().min(20)]);
    let stem = words.chain([figure.into()]).join("-");
    let mut names = [stem.clone()].into_iter().chain((2..).map(|it| format!("{stem}-{it}")));
    names.find(|name| taken.insert(name.clone())).expect("the numbers never end")
}
