//! Who is compared: backends with their options, external servers, or a ring's hand-offs.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use muxbench_backends::{BASELINE, Backend, REGISTRY, SlowPolicy, Topology};
use strum::VariantNames;

use super::external::{External, ExternalSpec};
use crate::catalogue;
use crate::load::framing::HttpOptions;
use crate::record::{self, HandOff, Protocol};
use crate::values::{canonical, unknown};

const MOST_CONTENDERS: usize = 64;

/// As text: `NAME[:TOPOLOGY][:POLICY]`, or a hand-off's name.
#[derive(Clone, Debug)]
pub struct Contender {
    /// Unique within its part.
    pub label: String,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Backend(record::Backend),
    External(Box<External>),
    HandOff(HandOff),
}

impl Kind {
    pub fn external(&self) -> Option<&External> {
        if let Self::External(external) = self { Some(external) } else { None }
    }

    pub fn is_threaded(&self) -> bool {
        matches!(self, Self::Backend(backend) if backend.thread_per_connection)
    }
}

impl Contender {
    pub fn needs_host_network(&self) -> bool {
        self.kind.external().is_some_and(|external| !external.takes_wire)
    }

    pub fn stored(&self) -> record::Contender {
        let kind = match &self.kind {
            Kind::Backend(backend) => record::Kind::Backend(backend.clone()),
            Kind::External(external) => record::Kind::External(external.stored.clone()),
            Kind::HandOff(hand_off) => record::Kind::HandOff(*hand_off),
        };
        record::Contender { label: self.label.clone(), kind }
    }

    /// Nothing for an external server: no command is ever taken from a run folder.
    pub fn restored(stored: &record::Contender) -> Option<Self> {
        let kind = match &stored.kind {
            record::Kind::Backend(backend) => Kind::Backend(backend.clone()),
            record::Kind::HandOff(hand_off) => Kind::HandOff(*hand_off),
            record::Kind::External(_) => return None,
        };
        Some(Self { label: stored.label.clone(), kind })
    }

    /// A backend without options.
    pub fn plain(backend: &dyn Backend) -> Self {
        Self::backend(backend, &[]).expect("no options, no mistakes")
    }

    fn backend(backend: &dyn Backend, options: &[&str]) -> Result<Self, String> {
        let info = backend.info();
        let (mut topology, mut policy) = (None::<Topology>, None::<SlowPolicy>);
        for option in options {
            let repeated = match (option.parse(), option.parse()) {
                (Ok(chosen), _) => topology.replace(chosen).is_some(),
                (_, Ok(chosen)) => policy.replace(chosen).is_some(),
                _ => {
                    let known = [Topology::VARIANTS, SlowPolicy::VARIANTS].concat();
                    return Err(unknown("topology or policy", option, &known));
                }
            };
            if repeated {
                return Err(format!("{} can have only one topology and one policy", info.name));
            }
        }
        let kind = Kind::Backend(record::Backend {
            name: info.name.into(),
            topology: topology.unwrap_or_default(),
            policy: policy.unwrap_or_default(),
            thread_per_connection: info.thread_per_connection,
            classically_limited: info.classically_limited,
            notification: info.notification,
            position: REGISTRY.iter().position(|it| it.info().name == info.name),
        });
        Ok(Self { label: [&[info.name], options].concat().join(":"), kind })
    }
}

impl FromStr for Contender {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let label = canonical(text);
        if let Ok(hand_off) = label.parse() {
            return Ok(Self { label, kind: Kind::HandOff(hand_off) });
        }
        let words = label.split(':').collect_vec();
        let backend = catalogue::find(words[0]).ok_or_else(|| {
            let backends = catalogue::all().map(|backend| backend.info().name);
            let known = backends.chain(HandOff::VARIANTS.iter().copied()).collect_vec();
            unknown("backend", words[0], &known)
        })?;
        Self::backend(backend, &words[1..])
    }
}

/// The contenders, with unique labels, and the baseline's index.
pub fn resolve(
    backends: Option<Vec<Contender>>,
    externals: &[ExternalSpec],
    http: &HttpOptions,
    baseline: Option<&str>,
) -> Result<(Vec<Contender>, usize)> {
    let is_named =
        |it: &ExternalSpec| baseline.is_some_and(|name| canonical(name) == canonical(&it.name));
    let echoes = |it: &ExternalSpec| matches!(it.protocol(), Protocol::Echo | Protocol::Redis);
    let mut contenders = match backends {
        Some(backends) => backends,
        None if externals.is_empty() => catalogue::all().map(Contender::plain).collect(),
        None if externals.iter().any(is_named) || !externals.iter().any(echoes) => Vec::new(),
        None => vec![Contender::plain(BASELINE)],
    };
    for spec in externals {
        let external = spec.resolve(http).with_context(|| spec.name.clone())?;
        contenders
            .push(Contender { label: spec.name.clone(), kind: Kind::External(Box::new(external)) });
    }
    ensure!(
        contenders.len() <= MOST_CONTENDERS,
        "at most {MOST_CONTENDERS} contenders fit in a part"
    );
    ensure!(
        contenders.iter().map(|it| matches!(it.kind, Kind::HandOff(_))).all_equal(),
        "hand-offs and echo servers cannot be compared with each other"
    );
    let mut labels = Vec::new();
    for contender in &mut contenders {
        let numbered = (2..).map(|number| format!("{}#{number}", contender.label));
        let mut choices = [contender.label.clone()].into_iter().chain(numbered);
        contender.label = choices.find(|label| !labels.contains(label)).expect("it is endless");
        labels.push(contender.label.clone());
    }
    let position = |name: &str| labels.iter().position(|label| canonical(label) == canonical(name));
    let baseline = match baseline {
        Some(name) => position(name).ok_or_else(|| anyhow!(unknown("baseline", name, &labels)))?,
        None => position(BASELINE.info().name).unwrap_or(0),
    };
    Ok((contenders, baseline))
}
