//! Text from outside, such as a name or a server's output, made safe for a terminal.

/// With a space for each control character.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The same, but with its lines and tabs.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ")
}
