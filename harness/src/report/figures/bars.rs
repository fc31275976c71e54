//! Bar plots from plain values: one value each with its interval, or layers stacked.

use itertools::Itertools;

use super::chart::{Bar, Bars, Panel, Plot};
use super::colours::{self, Colour};
use super::scale::Scale;
use crate::analysis::Unit;
use crate::analysis::stats::Estimate;

/// One bar of one colour.
pub struct Value {
    pub name: String,
    pub colour: Colour,
    /// Or the words that stand in for it.
    pub estimate: Result<Estimate, &'static str>,
    /// Written after the number.
    pub remark: String,
}

/// One bar of several layers.
pub struct Stack {
    pub name: String,
    /// One for each layer, or the words that stand in for them.
    pub amounts: Result<Vec<f64>, &'static str>,
    /// Written after the total.
    pub remark: String,
}

/// Bars from 0, or from 1 if they are ratios.
pub fn values(axis_title: &str, unit: Unit, panels: &[Panel<Value>]) -> Plot {
    let all = panels.iter().flat_map(|panel| &panel.items);
    let x = Scale::for_bars(axis_title, unit, &all.flat_map(|it| it.estimate).collect_vec());
    let bar = |Value { name, colour, estimate, remark }: &Value| Bar {
        name: name.clone(),
        layers: estimate.iter().map(|it| (it.value, *colour)).collect(),
        interval: estimate.ok().and_then(|it| it.interval),
        text: text(unit, estimate.map(|it| it.value), remark),
    };
    let origin = if unit == Unit::Ratio { 1.0 } else { 0.0 };
    Plot::Bars(Bars { x, origin, key: Vec::new(), panels: map_items(panels, bar) })
}

pub fn stacks(axis_title: &str, unit: Unit, layers: &[&str], panels: &[Panel<Stack>]) -> Plot {
    let all = || panels.iter().flat_map(|panel| &panel.items).flat_map(|stack| &stack.amounts);
    // A measured difference can come out a little below zero, which a stack cannot show.
    let total = |amounts: &[f64]| amounts.iter().map(|it| it.max(0.0)).sum::<f64>();
    let totals = all().map(|amounts| Estimate::point(total(amounts))).collect_vec();
    let is_used = |&layer: &usize| all().any(|it| it.get(layer).is_some_and(|&it| it > 0.0));
    let key = (0..layers.len()).filter(is_used).map(|it| (layers[it].into(), colours::nth(it)));
    let bar = |Stack { name, amounts, remark }: &Stack| {
        let known = amounts.as_deref().unwrap_or_default();
        Bar {
            name: name.clone(),
            layers: (0..known.len()).map(|it| (total(&known[..=it]), colours::nth(it))).collect(),
            interval: None,
            text: text(unit, amounts.as_deref().map(total).map_err(|words| *words), remark),
        }
    };
    let x = Scale::for_bars(axis_title, unit, &totals);
    Plot::Bars(Bars { x, origin: 0.0, key: key.collect(), panels: map_items(panels, bar) })
}

fn text(unit: Unit, value: Result<f64, &str>, remark: &str) -> String {
    value.map_or_else(String::from, |it| format!("{} {remark}", unit.show(it)).trim_end().into())
}

fn map_items<T>(panels: &[Panel<T>], bar: impl Fn(&T) -> Bar) -> Vec<Panel<Bar>> {
    let panel = |it: &Panel<T>| Panel {
        title: it.title.clone(),
        items: it.items.iter().map(&bar).collect(),
    };
    panels.iter().map(panel).collect()
}
