//! What a row of the table of axes holds, and the types that are made from the table.

use super::quantity::Quantity;

/// The cells in which an axis means something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Any,
    /// Those with sockets. A generator alone can act on it, so `load` has the flag too.
    Client,
    /// Those with sockets, and it concerns the server's side.
    Server,
    /// As `Client`, unless the rate is searched for.
    FixedLoad,
    /// As `Client`, with a rate or a search for one.
    OpenLoop,
    /// Those with a rate.
    FixedRate,
    /// Those with slow requests.
    Slow,
    Ring,
}

impl Scope {
    /// What a cell must have, for telling a user why a flag does nothing.
    pub fn needs(self) -> &'static str {
        match self {
            Self::Any | Self::Client | Self::Server => "servers as contenders, not hand-offs",
            Self::FixedLoad => "servers as contenders, and no --knee",
            Self::OpenLoop | Self::FixedRate => "a --rate",
            Self::Slow => "a --slow-cost",
            Self::Ring => "hand-offs as backends, such as futex-threads",
        }
    }
}

/// A row of the table. `P` is a cell's place on all the axes.
pub struct Spec<P> {
    pub scope: Scope,
    /// In `summary.csv`.
    pub column: &'static str,
    pub help: &'static str,
    /// As it would be typed. Without one, a cell lacks the axis unless it is set.
    pub default: Option<&'static str>,
    /// Under a figure, for an axis with numbers.
    pub title: &'static str,
    /// Its part of a cell's name, such as `10k connections`.
    pub phrase: fn(&Quantity, &P) -> String,
    /// Whether its default goes without saying.
    pub omits_default: bool,
}

impl<P> Spec<P> {
    pub const fn of(scope: Scope, column: &'static str) -> Self {
        let phrase = |value: &Quantity, _: &P| value.to_string();
        Self { scope, column, help: "", default: None, title: "", phrase, omits_default: false }
    }
}

/// Makes `Axis`, `Axes` and `Point` from rows of `Variant field: Typed => Stored = spec;`.
macro_rules! axes {
    ($($variant:ident $field:ident: $input:ty => $value:ty = $spec:expr;)*) => {
        use super::quantity::{Context, Input, Quantity};
        use crate::values::{List, Typed};

        crate::words::words! {
            /// What can vary between cells. Its name is its flag.
            pub enum Axis { $($variant,)* }
        }

        /// The values that an experiment lists for each axis.
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Axes {
            $(pub $field: Option<Typed<List<$input>>>,)*
        }

        /// A cell's value on each axis that it has. Run folders store cells in this form.
        #[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct Point {
            $(
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $field: Option<$value>,
            )*
        }

        impl Axis {
            pub fn spec(self) -> Spec<Point> {
                match self { $(Self::$variant => $spec,)* }
            }

            pub fn is_switch(self) -> bool {
                match self { $(Self::$variant => <$input>::IS_SWITCH,)* }
            }
        }

        impl Axes {
            /// An axis's list, as it was typed.
            pub fn text(&self, axis: Axis) -> Option<String> {
                match axis { $(Axis::$variant => self.$field.as_ref().map(ToString::to_string),)* }
            }

            pub fn set(&mut self, axis: Axis, text: &str) -> Result<(), String> {
                match axis { $(Axis::$variant => self.$field = Some(text.parse()?),)* }
                Ok(())
            }

            /// Drops the lists of the other axes.
            pub fn retain(&mut self, keeps: impl Fn(Axis) -> bool) {
                $(self.$field.take_if(|_| !keeps(Axis::$variant));)*
            }

            /// These lists, with the gaps filled from `fallback`.
            pub fn or(&self, fallback: &Self) -> Self {
                Self { $($field: self.$field.as_ref().or(fallback.$field.as_ref()).cloned(),)* }
            }

            /// For each value listed on `axis`: `point` with that value, or why it cannot have it.
            pub fn extend(
                &self,
                point: Point,
                axis: Axis,
                context: Context,
            ) -> Vec<Result<Vec<Point>, String>> {
                match axis { $(Axis::$variant => {
                    let with = |value| Point { $field: Some(value), ..point };
                    let listed = self.$field.iter().flat_map(|list| &list.value.0);
                    listed.map(|it| Ok(it.resolve(context)?.into_iter().map(with).collect())).collect()
                })* }
            }
        }

        impl Point {
            pub fn get(&self, axis: Axis) -> Option<Quantity> {
                match axis { $(Axis::$variant => self.$field.as_ref().map(<$input>::quantity),)* }
            }
        }
    };
}
pub(super) use axes;
