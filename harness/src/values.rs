//! Values as people type them. Flags and files share one parser for each.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::VariantNames;

const MOST_LISTED: usize = 1000;

/// `EPOLL_LEVEL` is `epoll-level`.
pub fn canonical(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

/// Names the known words that begin with this one, or else the nearest, or all of them if none is near.
pub fn unknown(what: &str, word: &str, known: &[impl AsRef<str>]) -> String {
    let known = known.iter().map(AsRef::as_ref);
    let stem = canonical(word) + "-";
    let family = known.clone().filter(|it| canonical(it).starts_with(&stem));
    let family = family.map(|it| format!("`{it}`")).join(" or ");
    if !family.is_empty() {
        return format!("unknown {what} `{word}`; did you mean {family}?");
    }
    let nearness = |other: &str| strsim::jaro_winkler(&canonical(word), &canonical(other));
    let nearest = known.clone().min_by(|a, b| nearness(b).total_cmp(&nearness(a)));
    match nearest.filter(|nearest| nearness(nearest) > 0.7) {
        Some(nearest) => format!("unknown {what} `{word}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{word}`; expected one of: {}", { known }.join(", ")),
    }
}

fn decimal(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase().replace('_', "");
    // As an exponent, so that `1.1k` is exactly 1100.
    let text = match text.strip_suffix(['k', 'm']) {
        Some(digits) => format!("{}e{}", digits.trim(), if text.ends_with('k') { 3 } else { 6 }),
        None => text,
    };
    text.parse().ok().filter(|value: &f64| value.is_finite())
}

fn is_digits(text: &str, lengths: RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Much of the world writes ten thousand as `10.000`.
fn refuse_thousands_point(text: &str) -> Result<(), String> {
    let text = text.trim();
    let Some((first, rest)) = text.split_once('.') else { return Ok(()) };
    let is_grouped = is_digits(first, 1..=3) && rest.split('.').all(|it| is_digits(it, 3..=3));
    if !is_grouped || first.starts_with('0') {
        return Ok(());
    }
    let small = match text.parse::<f64>() {
        Ok(value) if value.to_string() == text => format!(" or {text}0"),
        Ok(value) => format!(" or {value}"),
        Err(_) => String::new(),
    };
    Err(format!("`{text}` is ambiguous; write {}{small}", text.replace('.', "")))
}

/// Finds two neighbours in a list that may be one number with a thousands comma, as in `12,500`.
///
/// They can be if they are the whole list, or if the list falls back to them, as `5k,12,500` does.
/// They are not if they look like steps of a sweep, as `10,100`, `16,256` and `50,200` do.
fn thousands_comma<'a>(items: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let is_sweep = |low: u32, high: u32| {
        let is_round = |it: u32| it.is_multiple_of(10) || it.is_multiple_of(25);
        let is_near = (is_round(low) || low.is_power_of_two()) && high <= 10 * low;
        high == 100 || high.is_power_of_two() || (is_near && is_round(high))
    };
    items.iter().tuple_windows().enumerate().find_map(|(index, (&first, &second))| {
        let first = first.trim_start();
        if !is_digits(first, 1..=3) || !is_digits(second, 3..=3) {
            return None;
        }
        let falls = index > 0 && decimal(items[index - 1]) > decimal(first);
        let is_doubtful = items.len() == 2 || falls;
        (is_doubtful && !is_sweep(first.parse().ok()?, second.parse().ok()?))
            .then_some((first, second))
    })
}

/// `10000`, `10_000` or `10k`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Whole<const LEAST: u64, const MOST: u64>(pub u64);

impl<const LEAST: u64, const MOST: u64> FromStr for Whole<LEAST, MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        refuse_thousands_point(text)?;
        let fits =
            |value: &f64| value.fract() == 0.0 && (LEAST as f64..=MOST as f64).contains(value);
        let value = decimal(text).filter(fits).map(|value| Self(value as u64));
        value.ok_or(format!("`{text}` is not a whole number from {LEAST} to {MOST}"))
    }
}

/// Requests a second: `0.5`, `200` or `12.5k`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        refuse_thousands_point(text)?;
        let rate = decimal(text.trim().trim_end_matches("/s"));
        let rate = rate.filter(|rate| (0.01..=1e8).contains(rate)).map(Self);
        rate.ok_or(format!("`{text}` is not a rate from 0.01 to 100M requests a second"))
    }
}

/// `64`, `1500B` or `64KiB`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size<const LEAST: u64>(pub u64);

impl<const LEAST: u64> FromStr for Size<LEAST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        refuse_thousands_point(text)?;
        let plain = text.trim().replace('_', "");
        let fractional = plain.parse::<f64>().is_ok_and(|bytes| bytes.fract() != 0.0);
        let bytes = plain.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
        let bytes = bytes.filter(|bytes| (LEAST..=64 << 20).contains(bytes) && !fractional);
        bytes.map(Self).ok_or(format!("`{text}` is not a size from {LEAST} B to 64 MiB"))
    }
}

/// `250ms` or `2m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_duration(&text.trim().to_lowercase().replace('_', ""));
        let allowed = Duration::from_micros(1)..=Duration::from_secs(24 * 3600);
        let time = time.ok().filter(|time| allowed.contains(time)).map(Self);
        time.ok_or(format!("`{text}` is not a time from 1us to 24h with its unit, such as 500ms"))
    }
}

/// `2.5%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(decimal);
        let percent = percent.filter(|&percent| percent > 0.0 && percent <= 100.0).map(Self);
        percent.ok_or(format!("`{text}` is not a percentage above 0% and up to 100%"))
    }
}

pub type Connections = Whole<1, 10_000_000>;

/// `all`, `10` or `5%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Active {
    Exactly(Connections),
    Share(Percent),
}

impl FromStr for Active {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match canonical(text).as_str() {
            "all" => Ok(Self::Share(Percent(100.0))),
            share if share.ends_with('%') => text.parse().map(Self::Share),
            _ => {
                text.parse().map(Self::Exactly).map_err(|error| error + ", a percentage, or `all`")
            }
        }
    }
}

/// A number, or `auto` for as many as the server's host has room for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workers {
    Exactly(Whole<1, 1024>),
    Auto,
}

impl FromStr for Workers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match canonical(text).as_str() {
            "auto" => Ok(Self::Auto),
            _ => text.parse().map(Self::Exactly).map_err(|error| error + ", or `auto`"),
        }
    }
}

/// One of an enum's names, in any letter case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Word<T>(pub T);

impl<T: FromStr + VariantNames> FromStr for Word<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        canonical(text).parse().map(Self).map_err(|_| unknown("value", text, T::VARIANTS))
    }
}

/// A value, with the text it came from so that it can be written back as a flag.
#[derive(Clone, Debug)]
pub struct Typed<T> {
    pub value: T,
    text: String,
}

impl<T: FromStr> FromStr for Typed<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        Ok(Self { value: text.parse()?, text: text.trim().to_owned() })
    }
}

impl<T> Display for Typed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<T> Serialize for Typed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Typed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        fn text(value: &toml::Value) -> String {
            match value {
                toml::Value::String(text) => text.clone(),
                toml::Value::Array(items) => {
                    let items = items.iter().map(text).collect_vec();
                    let is_ambiguous =
                        thousands_comma(&items.iter().map(String::as_str).collect_vec()).is_some();
                    items.join(if is_ambiguous { ", " } else { "," })
                }
                other => other.to_string(),
            }
        }
        text(&toml::Value::deserialize(deserializer)?).parse().map_err(D::Error::custom)
    }
}

/// Values with commas between them.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: Display>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spaced = text.trim().trim_end_matches(',').split(',').collect_vec();
        let items = spaced.iter().map(|item| item.trim()).collect_vec();
        if items == [""] {
            return Err("the list is empty; give at least one value, or leave it out".into());
        }
        let is_group = |item: &&str| is_digits(item, 3..=3) && item.starts_with('0');
        if items.iter().skip(1).any(is_group) {
            return Err("a comma separates values here; write ten thousand as 10k or 10000".into());
        }
        if let Some((first, second)) = thousands_comma(&spaced) {
            return Err(format!(
                "`{first},{second}` is ambiguous; write {first}{second} for one value, \
                 or '{first}, {second}' with a space for two"
            ));
        }
        if items.len() > MOST_LISTED {
            return Err(format!("a list may have at most {MOST_LISTED} values"));
        }
        items
            .iter()
            .map(|item| item.parse().map_err(|error| format!("{error}")))
            .try_collect()
            .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_may_be_typed_in_many_ways() {
        for text in ["1100", "1_100", "1.1k", " 1.1K ", "1.1e3", "0.0011M"] {
            assert_eq!(text.parse(), Ok(Whole::<1, 9999>(1100)), "{text}");
        }
        for text in ["0", "-1", "1.5", "10k", "nan", "inf", "", "k"] {
            assert!(text.parse::<Whole<1, 9999>>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_thousands_comma_is_explained() {
        assert!("10,000".parse::<List<Connections>>().unwrap_err().contains("10k"));
    }

    #[test]
    fn what_may_be_one_number_is_refused_and_sweeps_are_lists() {
        let parse = |text: &str| text.parse::<List<Connections>>().map(|list| list.0.len());
        let numbers = "12,500 1,500 2,500 62,500 1,250 8,192 16,384 65,535 5k,12,500 1,500,2,500 \
                       10.000 1.500 1.000.000 100,10.000";
        for text in numbers.split(' ') {
            assert!(parse(text).unwrap_err().contains("ambiguous"), "{text}");
        }
        let lists = "10,100 1,100 1,100,1k 16,256 1,128 64,512 50,200 100,500 250,750 500,100 \
                     1,10,500 1,500,1k 12,5000 1.500k,2k";
        for text in lists.split(' ').chain(["12, 500"]) {
            assert_eq!(parse(text), Ok(text.split(',').count()), "{text}");
        }
    }

    #[test]
    fn a_rate_may_be_a_fraction() {
        for (text, rate) in [("0.5", 0.5), ("0.125", 0.125), ("12.5k", 12_500.0), ("3/s", 3.0)] {
            assert_eq!(text.parse(), Ok(Rate(rate)));
        }
        assert!("12.500".parse::<Rate>().unwrap_err().ends_with("write 12500 or 12.5"));
        assert!(["0", "-1", "inf", "101M"].iter().all(|text| text.parse::<Rate>().is_err()));
    }

    #[test]
    fn a_bare_number_is_no_time() {
        assert!("5".parse::<Time>().unwrap_err().contains("unit"));
        assert_eq!("1.5 S".parse(), Ok(Time(Duration::from_millis(1500))));
    }
}
