//! The document as a page and as Markdown.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::document::Document;
use super::table::Table;

impl Document {
    pub fn to_markdown(&self) -> Result<String> {
        Ok(Markdown { document: self }.render()?)
    }

    pub fn to_html(&self) -> Result<String> {
        Ok(Html { document: self }.render()?)
    }
}

/// What GitHub names a heading's anchor.
fn anchor(title: &str) -> String {
    let kept = title.trim().chars().filter(|&c| c.is_alphanumeric() || "-_ ".contains(c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[derive(Template)]
#[template(path = "report.md", escape = "none")]
struct Markdown<'a> {
    document: &'a Document,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    document: &'a Document,
}

/// Text that Markdown shows as it is, even at the start of a line or in a table.
pub fn plain(text: &str) -> String {
    let text = text.trim();
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let list_mark = [". ", ") "]
        .iter()
        .any(|it| after_digits.starts_with(it))
        .then(|| text.len() - after_digits.len());
    let mut escaped = String::new();
    for (offset, c) in text.char_indices() {
        let starts_block = offset == 0 && "#+=".contains(c)
            || offset == 0 && c == '-' && !text[1..].starts_with(char::is_numeric);
        let starts_link = c == ':' && text[offset..].starts_with("://")
            || c == '.' && text[..offset].ends_with("www");
        if "\\`*_[]<>|~&$@".contains(c) || starts_block || starts_link || list_mark == Some(offset)
        {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// A fence that no line of the text can close.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}sh\n{text}\n{fence}")
}

impl Table {
    pub fn to_markdown(&self) -> String {
        let line = |cells: &Vec<String>| {
            format!("| {} |", cells.iter().map(|cell| plain(cell)).join(" | "))
        };
        let rule =
            (0..self.header.len()).map(|it| if self.figures.contains(&it) { "--:" } else { "---" });
        let rule = format!("|{}|", { rule }.join("|"));
        [line(&self.header), rule].into_iter().chain(self.rows.iter().map(line)).join("\n")
    }
}
