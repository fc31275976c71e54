//! Crosses the axes' lists into points, and names a point's place on an axis.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use strum::VariantArray;

use super::axes::{Axes, Axis, Point};
use super::quantity::Context;
use super::table::Scope;

pub const MOST_CELLS: usize = 10_000;

static DEFAULTS: LazyLock<Axes> = LazyLock::new(|| {
    let mut defaults = Axes::default();
    for &axis in Axis::VARIANTS {
        if let Some(text) = axis.spec().default {
            defaults.set(axis, text).expect("the table's defaults are valid");
        }
    }
    defaults
});

/// What a part's contenders are, which decides the axes that its cells have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Servers,
    HandOffs,
}

impl Axes {
    /// Every combination that makes sense. A value that makes sense in none is an error.
    pub fn cross(&self, family: Family, automatic_workers: &[u64]) -> Result<Vec<Point>> {
        let (axes, mut points) = (self.or(&DEFAULTS), vec![Point::default()]);
        for &axis in Axis::VARIANTS.iter().filter(|&&axis| axes.text(axis).is_some()) {
            let (mut extended, mut outcomes) = (Vec::new(), Vec::new());
            for point in points {
                if !point.is_in(axis.spec().scope, family) {
                    extended.push(point);
                    continue;
                }
                let connections = point.connections.unwrap_or_default();
                let each = axes.extend(point, axis, Context { connections, automatic_workers });
                if let Some(Err(reason)) = each.first().filter(|_| each.iter().all(Result::is_err))
                {
                    return Err(anyhow!(reason.clone()));
                }
                outcomes.resize(each.len(), Err(String::new()));
                for (outcome, points) in outcomes.iter_mut().zip(each) {
                    *outcome = points
                        .map(|points| extended.extend(points))
                        .or_else(|reason| if outcome.is_ok() { Ok(()) } else { Err(reason) });
                }
                ensure!(
                    extended.len() <= MOST_CELLS,
                    "its axes cross into more than {MOST_CELLS} cells"
                );
            }
            outcomes.into_iter().collect::<Result<(), _>>().map_err(anyhow::Error::msg)?;
            points = extended;
        }
        let pipelines = |point: &Point| point.churn == Some(true) && point.depth > Some(1);
        ensure!(
            !points.iter().any(pipelines),
            "churn sends one message on each connection, so depth must be 1"
        );
        Ok(points)
    }

    /// The axes that have a list.
    pub fn listed(&self) -> impl Iterator<Item = Axis> {
        Axis::VARIANTS.iter().copied().filter(|&axis| self.text(axis).is_some())
    }
}

impl Point {
    fn is_in(&self, scope: Scope, family: Family) -> bool {
        let (has_sockets, is_search) = (family == Family::Servers, self.knee == Some(true));
        match scope {
            Scope::Any => true,
            Scope::Client | Scope::Server => has_sockets,
            Scope::FixedLoad => has_sockets && !is_search,
            Scope::OpenLoop => self.rate.is_some() || is_search,
            Scope::FixedRate => self.rate.is_some(),
            Scope::Slow => self.slow_cost.is_some(),
            Scope::Ring => !has_sockets,
        }
    }

    /// Its place on an axis that has numbers.
    pub fn position(&self, axis: Axis) -> Option<f64> {
        self.get(axis)?.number()
    }

    /// Such as `10k connections`; nothing if it has no such axis.
    pub fn phrase(&self, axis: Axis) -> Option<String> {
        Some((axis.spec().phrase)(&self.get(axis)?, self))
    }

    /// Whether its value on this axis goes without saying.
    pub fn is_ordinary(&self, axis: Axis) -> bool {
        let spec = axis.spec();
        spec.omits_default && self.get(axis).map(|value| value.bare()).as_deref() == spec.default
    }

    /// Equal for points with the same values, however those were typed.
    pub fn key(&self) -> Vec<Option<String>> {
        Axis::VARIANTS.iter().map(|&axis| self.get(axis).map(|value| value.bare())).collect()
    }
}
