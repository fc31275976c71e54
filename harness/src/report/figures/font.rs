//! The embedded font: how wide text is in it, and which characters it lacks.

use std::sync::LazyLock;

use skrifa::instance::{LocationRef, Size};
use skrifa::{FontRef, MetadataProvider};

/// For viewers of the SVG. Verdana's letters are about as wide.
pub const FAMILY: &str = "DejaVu Sans, Verdana, sans-serif";

const NO_BREAK: char = '\u{a0}';

/// Regular, then bold.
pub fn files() -> [&'static [u8]; 2] {
    [dejavu::sans::regular(), dejavu::sans::bold()]
}

static FACES: LazyLock<[FontRef; 2]> =
    LazyLock::new(|| files().map(|file| FontRef::new(file).expect("the embedded font is sound")));

pub fn covers(text: &str) -> bool {
    let charmaps = FACES.each_ref().map(FontRef::charmap);
    text.chars().all(|c| c.is_ascii() || charmaps.iter().all(|it| it.map(c).is_some()))
}

/// XML has no way to write most control characters, and those that set the direction of writing
/// would reorder the words around a name.
pub fn legible(text: &str) -> String {
    let is_unfit = |c: char| {
        c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unfit, " ")
}

#[derive(Clone, Copy)]
pub struct Font {
    pub size: f64,
    pub is_bold: bool,
}

impl Font {
    pub fn regular(size: f64) -> Self {
        Self { size, is_bold: false }
    }

    pub fn bold(size: f64) -> Self {
        Self { size, is_bold: true }
    }

    pub fn line_height(self) -> f64 {
        self.size * 1.3
    }

    /// A character that the font lacks counts as a square, as those of East Asian scripts are.
    pub fn width(self, text: &str) -> f64 {
        let face = &FACES[usize::from(self.is_bold)];
        let metrics = face.glyph_metrics(Size::new(self.size as f32), LocationRef::default());
        let charmap = face.charmap();
        let advance = |c| metrics.advance_width(charmap.map(c)?).map(f64::from);
        text.chars().map(|c| advance(c).unwrap_or(self.size)).sum()
    }

    pub fn widest<'a>(self, lines: impl IntoIterator<Item = &'a String>) -> f64 {
        lines.into_iter().map(|line| self.width(line)).fold(0.0, f64::max)
    }

    /// Breaks between words; in a word too long for a line, after a colon, a hyphen or anything.
    pub fn wrap(self, text: &str, room: f64) -> Vec<String> {
        // A number stays with its unit.
        let mut text = legible(text);
        for digit in '0'..='9' {
            text = text.replace(&format!("{digit} "), &format!("{digit}{NO_BREAK}"));
        }
        let fits = |text: &str| self.width(text.trim_end()) <= room;
        let breaks: [fn(char) -> bool; 4] =
            [|c| c == ' ', |c| c == ':', |c| c == '-' || c == NO_BREAK, |_| true];
        let mut pieces = vec![text.trim()];
        for is_break in breaks {
            let split = |piece| match fits(piece) {
                true => vec![piece],
                false => str::split_inclusive(piece, is_break).collect(),
            };
            pieces = pieces.into_iter().flat_map(split).collect();
        }
        let mut lines: Vec<String> = Vec::new();
        for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
            match lines.last_mut() {
                Some(line) if fits(&format!("{line}{piece}")) => line.push_str(piece),
                _ => lines.push(piece.into()),
            }
        }
        lines.iter().map(|line| line.trim().replace(NO_BREAK, " ")).collect()
    }
}
