//! A finished figure, and its files.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use resvg::usvg::fontdb::Database;
use resvg::{tiny_skia, usvg};

use super::chart::Chart;
use super::{draw, font};
use crate::output::Derived;

/// A PNG's pixels for each of the SVG's.
const PNG_SCALE: f32 = 2.0;

pub struct Picture {
    /// Without folder or extension.
    pub file: String,
    pub title: String,
    pub svg: String,
    /// The same figure, laid out for a phone.
    pub narrow_svg: String,
}

impl Picture {
    pub(super) fn new(file: String, chart: &Chart) -> Self {
        Self {
            file,
            title: font::legible(&chart.caption.title),
            svg: draw::svg(chart, draw::WIDE),
            narrow_svg: draw::svg(chart, draw::NARROW),
        }
    }

    /// The SVG and the PNG. `prefix` is their folder, with its slash, or nothing.
    pub fn files(&self, prefix: &str) -> Result<[Derived; 2]> {
        Ok([
            Derived::new(format!("{prefix}{}.svg", self.file), &*self.svg),
            Derived::new(format!("{prefix}{}.png", self.file), to_png(&self.svg)?),
        ])
    }
}

fn embedded_fonts() -> Database {
    let mut fonts = Database::new();
    font::files().into_iter().for_each(|file| fonts.load_font_data(file.to_vec()));
    fonts
}

/// The system's fonts are read only for text that the embedded one lacks, so that every other
/// figure is the same on any machine.
pub(super) fn parse(svg: &str) -> Result<usvg::Tree> {
    static EMBEDDED: LazyLock<Arc<Database>> = LazyLock::new(|| Arc::new(embedded_fonts()));
    static ALL: LazyLock<Arc<Database>> = LazyLock::new(|| {
        let mut fonts = embedded_fonts();
        fonts.load_system_fonts();
        Arc::new(fonts)
    });
    let fonts = Arc::clone(if font::covers(svg) { &EMBEDDED } else { &ALL });
    let font = usvg::FontdbResolver::new(|| fonts);
    let resolvers = usvg::Resolvers { font: &font, ..Default::default() };
    Ok(usvg::Tree::from_str(svg, &usvg::Options::default(), &resolvers)?)
}

fn to_png(svg: &str) -> Result<Vec<u8>> {
    let tree = parse(svg)?;
    let size = tree.size().to_int_size().scale_by(PNG_SCALE);
    let pixels = size.and_then(|size| tiny_skia::Pixmap::new(size.width(), size.height()));
    let mut pixels = pixels.context("the figure is too large")?;
    let transform = tiny_skia::Transform::from_scale(PNG_SCALE, PNG_SCALE);
    resvg::render(&tree, transform, &mut pixels.as_mut());
    Ok(pixels.encode_png()?)
}
