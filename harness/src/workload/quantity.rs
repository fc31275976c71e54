//! An axis's value, from the form that users type to the forms that are stored and shown.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units;
use crate::values::{Active, Percent, Rate, Size, Time, Whole, Word, Workers};

/// A value with its unit. It displays as people read it.
#[derive(Clone, Debug, PartialEq)]
pub enum Quantity {
    Count(f64),
    Bytes(f64),
    Micros(f64),
    Switch(bool),
    Word(String),
}

impl Quantity {
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Count(number) | Self::Bytes(number) | Self::Micros(number) => Some(number),
            Self::Switch(_) | Self::Word(_) => None,
        }
    }

    /// Another number in the same unit.
    pub fn with_number(&self, number: f64) -> Self {
        match self {
            Self::Bytes(_) => Self::Bytes(number),
            Self::Micros(_) => Self::Micros(number),
            _ => Self::Count(number),
        }
    }

    /// Without its unit, as a CSV holds it.
    pub fn bare(&self) -> String {
        self.number().map_or_else(|| self.to_string(), |number| number.to_string())
    }

    pub fn counted(&self, noun: &str) -> String {
        units::counted(self.number().unwrap_or_default(), noun)
    }

    pub fn either(&self, on: &str, off: &str) -> String {
        if *self == Self::Switch(true) { on } else { off }.into()
    }
}

impl Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => units::exact_count(*count).fmt(f),
            Self::Bytes(bytes) => units::exact_bytes(*bytes).fmt(f),
            Self::Micros(micros) => units::micros(*micros).fmt(f),
            Self::Switch(is_on) => is_on.fmt(f),
            Self::Word(word) => word.fmt(f),
        }
    }
}

/// What the meaning of a typed value can depend on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub connections: u64,
    /// What `--workers auto` stands for on these hosts.
    pub automatic_workers: &'a [u64],
}

/// A type that an axis's values are typed in.
pub trait Input {
    /// What a cell holds.
    type Value;
    /// Whether the flag may stand alone, meaning `true`.
    const IS_SWITCH: bool = false;

    /// The values that it stands for, or why it makes no sense here.
    fn resolve(&self, context: Context) -> Result<Vec<Self::Value>, String>;

    fn quantity(value: &Self::Value) -> Quantity;
}

/// For the types that mean one value, whatever the context.
macro_rules! plain_input {
    ($([$($generics:tt)*] $input:ty => $value:ty, $get:expr, $quantity:expr;)*) => {$(
        impl<$($generics)*> Input for $input {
            type Value = $value;

            fn resolve(&self, _: Context) -> Result<Vec<$value>, String> {
                let get: fn(&Self) -> $value = $get;
                Ok(vec![get(self)])
            }

            fn quantity(value: &$value) -> Quantity {
                let quantity: fn($value) -> Quantity = $quantity;
                quantity(*value)
            }
        }
    )*};
}

fn micros(time: Duration) -> Quantity {
    Quantity::Micros(time.as_nanos() as f64 / 1e3)
}

plain_input! {
    [const A: u64, const B: u64] Whole<A, B> => u64, |it| it.0, |it| Quantity::Count(it as f64);
    [const A: u64] Size<A> => u64, |it| it.0, |it| Quantity::Bytes(it as f64);
    [T: Copy + Display] Word<T> => T, |it| it.0, |it| Quantity::Word(it.to_string());
    [] Rate => f64, |it| it.0, Quantity::Count;
    [const A: u64] TimeOrZero<A> => Duration, |it| it.0, micros;
}

/// A time that may be a bare `0`, up to a number of seconds.
#[derive(Clone, Copy, Debug)]
pub struct TimeOrZero<const MOST_S: u64>(Duration);

impl<const MOST_S: u64> std::str::FromStr for TimeOrZero<MOST_S> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().trim_end_matches(char::is_alphabetic).trim().parse() == Ok(0.0) {
            return Ok(Self(Duration::ZERO));
        }
        let Time(time) = text.parse()?;
        let fits = time <= Duration::from_secs(MOST_S);
        fits.then_some(Self(time)).ok_or(format!("`{text}` is over the limit of {MOST_S}s"))
    }
}

impl Input for bool {
    type Value = bool;
    const IS_SWITCH: bool = true;

    fn resolve(&self, _: Context) -> Result<Vec<bool>, String> {
        Ok(vec![*self])
    }

    fn quantity(value: &bool) -> Quantity {
        Quantity::Switch(*value)
    }
}

/// How many connections send.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Senders {
    pub count: u64,
    /// Set if it was given as a share of the open ones.
    pub percent: Option<f64>,
}

impl Input for Active {
    type Value = Senders;

    fn resolve(&self, Context { connections, .. }: Context) -> Result<Vec<Senders>, String> {
        let (count, percent) = match *self {
            Self::Share(Percent(percent)) => {
                (((connections as f64 * percent / 100.0).round() as u64).max(1), Some(percent))
            }
            Self::Exactly(Whole(count)) if count <= connections => (count, None),
            Self::Exactly(Whole(count)) => {
                return Err(format!("{count} active is more than the {connections} open"));
            }
        };
        Ok(vec![Senders { count, percent }])
    }

    fn quantity(value: &Senders) -> Quantity {
        Quantity::Count(value.count as f64)
    }
}

impl Input for Workers {
    type Value = u64;

    fn resolve(&self, context: Context) -> Result<Vec<u64>, String> {
        Ok(match self {
            Self::Exactly(count) => vec![count.0],
            Self::Auto => context.automatic_workers.to_vec(),
        })
    }

    fn quantity(value: &u64) -> Quantity {
        Quantity::Count(*value as f64)
    }
}
