//! Numbers as people read them.

/// Three significant digits, and no zeros after the point's last digit.
pub fn number(value: f64) -> String {
    let text = fixed(value);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// Three significant digits, or all the whole ones.
pub fn fixed(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let magnitude = if rounded == 0.0 { 2.0 } else { rounded.abs().log10().floor() };
    format!("{value:.*}", (2.0 - magnitude).clamp(0.0, 6.0) as usize)
}

fn scaled(value: f64, step: f64, suffixes: &[&str]) -> String {
    let (mut value, mut index) = (value, 0);
    while value.abs() >= step - 0.5 && index + 1 < suffixes.len() {
        (value, index) = (value / step, index + 1);
    }
    number(value) + suffixes[index]
}

/// `12.3k`.
pub fn count(value: f64) -> String {
    scaled(value, 1e3, &["", "k", "M", "G"])
}

/// `10k` if that is exact, and `33333` if not.
pub fn exact_count(value: f64) -> String {
    let is_short = format!("{value:.2e}").parse() == Ok(value);
    if is_short { count(value) } else { value.to_string() }
}

/// `4.52 µs`.
pub fn micros(value: f64) -> String {
    if value == 0.0 { "0".into() } else { scaled(value * 1e3, 1e3, &[" ns", " µs", " ms", " s"]) }
}

/// `1.5 KiB`.
pub fn bytes(value: f64) -> String {
    scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// `64 KiB` if that is exact, and `65537 B` if not.
pub fn exact_bytes(value: f64) -> String {
    let is_short = value % 1048576.0 == 0.0 || (value % 1024.0 == 0.0 && value < 1048576.0);
    if is_short { bytes(value) } else { format!("{value} B") }
}

/// `1m 5s`, for times that are only estimates.
pub fn rough(duration: std::time::Duration) -> String {
    humantime::format_duration(std::time::Duration::from_secs(duration.as_secs().max(1)))
        .to_string()
}

/// `1 core`, `2 cores`.
pub fn counted(value: f64, noun: &str) -> String {
    format!("{} {noun}{}", exact_count(value), if value == 1.0 { "" } else { "s" })
}

/// Rounded to two significant digits.
pub fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

/// `12,500`, for a sentence.
pub fn in_full(value: f64) -> String {
    match value.round() as u64 {
        whole @ 1000.. => format!("{},{:03}", in_full((whole / 1000) as f64), whole % 1000),
        _ => number(value),
    }
}

/// `1 connection`, `5,000 connections`.
pub fn number_of(value: f64, noun: &str) -> String {
    format!("{} {noun}{}", in_full(value), if value == 1.0 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [count(999.7), count(10_000.0), micros(999.9), micros(0.25), bytes(1536.0)],
            ["1k", "10k", "1 ms", "250 ns", "1.5 KiB"]
        );
    }

    #[test]
    fn a_sentence_gets_whole_numbers_in_groups() {
        let numbers = [0.5, 999.0, 5000.0, 1_002_030.0, two_digits(19_960.0)];
        assert_eq!(numbers.map(in_full), ["0.5", "999", "5,000", "1,002,030", "20,000"]);
    }

    #[test]
    fn neighbouring_settings_keep_different_labels() {
        assert_eq!([exact_count(33_333.0), exact_count(33_300.0)], ["33333", "33.3k"]);
        assert_eq!([exact_bytes(65_537.0), exact_bytes(65_536.0)], ["65537 B", "64 KiB"]);
    }
}
