//! Who is compared: backends with their options, external servers, or a ring's hand-offs.

use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use muxbench_backends::{BASELINE, Backend, SlowPolicy, Topology};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::VariantNames;

use super::settings::{Settings, one};
use super::values::{Typed, Word, canonical, unknown};
use crate::catalogue;
use crate::record::{Contender, External, Framing, HandOff, Kind};

const MOST_CONTENDERS: usize = 64;

/// `NAME[:TOPOLOGY][:POLICY]`.
#[derive(Clone, Debug)]
pub struct Spec(pub Contender);

impl Spec {
    fn backend(backend: &dyn Backend, options: &[&str]) -> Result<Contender, String> {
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
        let kind = Kind::Backend {
            name: info.name.into(),
            topology: topology.unwrap_or_default(),
            policy: policy.unwrap_or_default(),
            thread_per_connection: info.thread_per_connection,
        };
        Ok(Contender { label: [&[info.name], options].concat().join(":"), kind })
    }
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let label = canonical(text);
        if let Ok(hand_off) = label.parse() {
            return Ok(Self(Contender { label, kind: Kind::HandOff(hand_off) }));
        }
        let words = label.split(':').collect_vec();
        let backend = catalogue::find(words[0]).ok_or_else(|| {
            let backends = catalogue::all().map(|backend| backend.info().name);
            let known = backends.chain(HandOff::VARIANTS.iter().copied()).collect_vec();
            unknown("backend", words[0], &known)
        })?;
        Self::backend(backend, &words[1..]).map(Self)
    }
}

/// `NAME=COMMAND`, with `NAME:redis` for Redis's framing; or, in a file, a table.
#[derive(Clone, Debug)]
pub struct ExternalSpec {
    name: String,
    external: External,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExternalTable {
    name: String,
    command: String,
    #[serde(default)]
    version: String,
    framing: Option<Typed<Word<Framing>>>,
    #[serde(default)]
    loopback_only: bool,
    port: Option<std::num::NonZeroU16>,
}

impl TryFrom<ExternalTable> for ExternalSpec {
    type Error = String;

    fn try_from(table: ExternalTable) -> Result<Self, String> {
        let name = table.name.trim().to_owned();
        if !(1..=40).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err("an external server needs a name of 1 to 40 printable characters".into());
        }
        if table.port.is_none() && !table.command.contains("{port}") {
            return Err(format!(
                "the command of {name} must say where its port goes, with {{port}}"
            ));
        }
        let words =
            |text| shlex::split(text).ok_or(format!("the command of {name} has an open quote"));
        let external = External {
            command: words(&table.command)?,
            version: words(&table.version)?,
            framing: one(&table.framing).map_or(Framing::Echo, |word| word.0),
            loopback_only: table.loopback_only,
            port: table.port.map(u16::from),
        };
        Ok(Self { name, external })
    }
}

impl FromStr for ExternalSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, command) = text.split_once('=').ok_or("expected NAME=COMMAND")?;
        let framed =
            name.rsplit_once(':').and_then(|(name, word)| Some((name, word.parse().ok()?)));
        Self::try_from(ExternalTable {
            name: framed.as_ref().map_or(name, |framed| framed.0).into(),
            command: command.into(),
            version: String::new(),
            framing: framed.map(|framed| framed.1),
            loopback_only: false,
            port: None,
        })
    }
}

impl Serialize for ExternalSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let framing = if self.external.framing == Framing::Echo { "" } else { ":redis" };
        let command = shell_words(&self.external.command);
        serializer.collect_str(&format_args!("{}{framing}={command}", self.name))
    }
}

impl<'de> Deserialize<'de> for ExternalSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrTable;
        impl<'de> Visitor<'de> for TextOrTable {
            type Value = ExternalSpec;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("\"NAME=COMMAND\", or a table with `name` and `command`")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<ExternalSpec, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<ExternalSpec, M::Error> {
                let table = ExternalTable::deserialize(MapAccessDeserializer::new(map))?;
                table.try_into().map_err(M::Error::custom)
            }
        }
        deserializer.deserialize_any(TextOrTable)
    }
}

/// Words as a shell would read them back. Commas and placeholders need no quotes.
pub fn shell_words(words: &[String]) -> String {
    let plain = |word: &str| {
        let harmless = |c: char| c.is_ascii_alphanumeric() || ",.:/=%_-".contains(c);
        let rest = word.replace("{port}", "0").replace("{host}", "0");
        !word.is_empty() && rest.chars().all(harmless)
    };
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word| quoter.quote(word).expect("only a nul is refused");
    words.iter().map(|word| if plain(word) { word.into() } else { quote(word) }).join(" ")
}

/// The contenders, with unique labels, and the baseline's index.
pub fn resolve(settings: &Settings) -> Result<(Vec<Contender>, usize)> {
    let plain = |backend| Spec::backend(backend, &[]).expect("no options, no mistakes");
    let externals = settings.external.iter().flatten().cloned();
    let mut contenders = match one(&settings.backends) {
        Some(specs) => specs.0.into_iter().map(|spec| spec.0).collect(),
        None if settings.external.is_some() => vec![plain(BASELINE)],
        None => catalogue::all().map(plain).collect_vec(),
    };
    contenders.extend(
        externals.map(|it| Contender { label: it.name, kind: Kind::External(it.external) }),
    );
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
    let baseline = match one(&settings.baseline) {
        Some(name) => {
            position(&name).ok_or_else(|| anyhow!(unknown("baseline", &name, &labels)))?
        }
        None => position(BASELINE.info().name).unwrap_or(0),
    };
    Ok((contenders, baseline))
}
