//! One contender in one cell, over all its launches.

use std::sync::LazyLock;

use anyhow::Result;

use super::latency::Latency;
use super::series::{Series, State};
use super::verdict::Aspect;
use crate::record::{Contender, HandOff, Kind, Launch, Part, Shape, Slice, Totals};
use crate::workload::Cell;

pub struct Row<'a> {
    pub part: &'a Part,
    pub cell: Cell,
    pub contender: &'a Contender,
    pub state: State<'a>,
    pub series: Series<'a>,
    pub is_baseline: bool,
    /// If the baseline was measured in this cell.
    pub baseline: Option<Series<'a>>,
    /// The reference workload's slices in the whole part: see [`Series::levelled`].
    pub usual: Option<Slice>,
    pub sum: Slice,
    pub totals: Totals,
    pub latency: Latency,
    /// If a second run has been asked: the aspects in which it gave the same verdict.
    pub confirmed: Option<Vec<Aspect>>,
}

impl<'a> Row<'a> {
    /// A row for each of the part's contenders, given a cell's launches.
    pub fn all(
        part: &'a Part,
        cell: Cell,
        launches: &'a [Launch],
        usual: Option<Slice>,
    ) -> Result<Vec<Self>> {
        let of = |contender| Series { launches, contender };
        let baseline = Some(of(part.baseline)).filter(|it| it.state() == State::Measured);
        let row = |(index, contender)| {
            let (state, is_baseline) = (of(index).state(), index == part.baseline);
            let sound = if state == State::Measured { launches } else { &[] };
            let series = Series { launches: sound, contender: index };
            let latency = Latency::of(series, baseline.filter(|_| !is_baseline))?;
            let (sum, totals) = (series.sum(), series.totals());
            Ok(Self {
                part,
                cell,
                contender,
                state,
                series,
                is_baseline,
                baseline,
                usual,
                sum,
                totals,
                latency,
                confirmed: None,
            })
        };
        part.contenders.iter().enumerate().map(row).collect()
    }

    pub fn is_measured(&self) -> bool {
        self.state == State::Measured
    }

    pub fn label(&self) -> &'a str {
        &self.contender.label
    }

    /// As in its last launch; all zero if it had none.
    pub fn shape(&self) -> &'a Shape {
        static NONE: LazyLock<Shape> = LazyLock::new(Shape::default);
        self.series.each().last().map_or(&NONE, |measured| &measured.shape)
    }

    pub fn version(&self) -> Option<&'a str> {
        self.series.each().next()?.version.as_deref()
    }

    /// Whether it gets other requests than the baseline.
    pub fn has_other_protocol(&self) -> bool {
        let baseline = &self.part.contenders[self.part.baseline];
        self.contender.kind.conversation() != baseline.kind.conversation()
    }

    pub fn switches_tasks(&self) -> bool {
        self.contender.kind != Kind::HandOff(HandOff::EventLoop)
    }

    /// The share of its slices for which `cores` were kept busy by this much CPU time.
    pub fn busy_share(&self, cpu_ns: i64, cores: u64) -> f64 {
        cpu_ns as f64 / (self.totals.elapsed_ns as f64 * cores.max(1) as f64)
    }
}
