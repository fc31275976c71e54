//! Somebody else's server, as a flag or an experiment file describes it.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::agent::protocol::ExternalCommand;
use crate::load::framing::{Framing, HttpOptions, text_or_file};
use crate::privacy::scrub;
use crate::record::{self, Protocol};
use crate::values::{Typed, Whole, Word};

/// What stands in a run folder for a header's value, a body or a password.
const WITHHELD: &str = "...";
/// Anything shorter turns up in errors by chance.
const SHORTEST_SECRET: usize = 4;
/// No error holds more of a server's text in one piece.
const LONGEST_QUOTE: usize = 4096;

/// An `[[external]]` table. A flag gives one as `NAME[:FRAMING]=COMMAND`, or inline in braces.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct ExternalSpec {
    pub name: String,
    command: String,
    version: Option<String>,
    framing: Option<Typed<Word<Protocol>>>,
    port: Option<Typed<Whole<1, 65_535>>>,
    loopback_only: Option<bool>,
    /// Whether it needs nothing of the host's network, and so takes the wire by default.
    wire: Option<bool>,
    /// Whether it is skipped, rather than failed, where it is not installed.
    optional: Option<bool>,
    request: Option<String>,
    reply: Option<String>,
    http: Option<HttpOptions>,
}

/// An external server that is ready to be started. This may hold secrets, and is never stored.
#[derive(Clone, Debug)]
pub struct External {
    pub command: ExternalCommand,
    pub framing: Framing,
    pub takes_wire: bool,
    pub is_optional: bool,
    pub stored: record::External,
    secrets: Vec<String>,
}

impl External {
    /// A server's own words may quote its command or a request, perhaps cut short.
    pub fn withhold_secrets(&self, text: &mut String) {
        for secret in &self.secrets {
            let ends = secret.char_indices().map(|(start, c)| start + c.len_utf8());
            let least = secret.len().clamp(SHORTEST_SECRET, 2 * SHORTEST_SECRET);
            for end in ends.rev().filter(|&end| end >= least && end <= LONGEST_QUOTE) {
                *text = text.replace(&secret[..end], WITHHELD);
            }
        }
    }
}

impl ExternalSpec {
    fn checked(mut self) -> Result<Self, String> {
        self.name = self.name.trim().to_owned();
        let name = &self.name;
        if !(1..=40).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err("an external server needs a name of 1 to 40 printable characters".into());
        }
        if self.port.is_none() && !self.command.contains("{port}") {
            return Err(format!(
                "the command of {name} must say where its port goes, with {{port}}; if the port \
                 is fixed, write '{{name = \"{name}\", command = \"...\", port = 8080}}'"
            ));
        }
        let commands = self.version.iter().chain([&self.command]);
        let is_whole = commands.map(|it| shlex::split(it)).all(|words| words.is_some());
        match is_whole {
            true => Ok(self),
            false => Err(format!("the command of {name} has an open quote")),
        }
    }

    /// The values that may be an `@FILE`.
    pub fn texts_or_files(&mut self) -> impl Iterator<Item = &mut String> {
        let of_http = self.http.iter_mut().flat_map(|http| [&mut http.body, &mut http.expect_body]);
        [&mut self.request, &mut self.reply].into_iter().chain(of_http).flatten()
    }

    pub fn protocol(&self) -> Protocol {
        match &self.framing {
            Some(framing) => framing.value.0,
            None if self.request.is_some() || self.reply.is_some() => Protocol::Fixed,
            None if self.http.is_some() => Protocol::Http,
            None => Protocol::Echo,
        }
    }

    /// `http` holds the part's options, which fill the gaps in its own.
    pub fn resolve(&self, http: &HttpOptions) -> Result<External> {
        let protocol = self.protocol();
        ensure!(
            self.http.is_none() || protocol == Protocol::Http,
            "its `http` table needs the http framing"
        );
        let mut secrets = Vec::new();
        let quotable = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_QUOTE)]).into_owned()
        };
        let (framing, request) = match (protocol, &self.request, &self.reply) {
            (Protocol::Fixed, Some(request), Some(reply)) => {
                let [request, reply] = [request, reply].map(|it| text_or_file(it));
                let (request, reply) = (request?, reply?);
                ensure!(!request.is_empty() && !reply.is_empty(), "its request or reply is empty");
                secrets.push(quotable(&request));
                let summary = format!("{} bytes, answered by {}", request.len(), reply.len());
                (Framing::Fixed { request, reply }, summary)
            }
            (Protocol::Fixed, ..) => bail!("the fixed framing needs both `request` and `reply`"),
            (_, Some(_), _) | (_, _, Some(_)) => {
                bail!("`request` and `reply` need the fixed framing")
            }
            (Protocol::Http, ..) => {
                let options = self.http.clone().unwrap_or_default().or(http);
                let http = options.to_http()?;
                let values = options.headers.iter().filter_map(|it| it.split_once(':'));
                let values = values.chain(http.path.split_once('?')).map(|it| it.1.trim().into());
                secrets.extend(values.chain(http.body.as_deref().map(quotable)));
                let summary = format!("{} {}", http.method, without_query(&http.path));
                (Framing::Http(http), scrub(&summary))
            }
            (Protocol::Echo, ..) => (Framing::Echo, String::new()),
            (Protocol::Redis, ..) => (Framing::Redis, String::new()),
            (Protocol::Line, ..) => (Framing::Line, String::new()),
        };
        let words = |text: &str| shlex::split(text).context("its command has an open quote");
        let (command, version) =
            (words(&self.command)?, words(self.version.as_deref().unwrap_or(""))?);
        let stored = record::External {
            command: shareable_words(&command),
            version: shareable_words(&version),
            framing: protocol,
            request,
            loopback_only: self.loopback_only == Some(true),
            port: self.port.as_ref().map(|port| port.value.0 as u16),
        };
        secrets.extend(command.iter().zip(&stored.command).filter_map(|(word, shared)| {
            let (before, after) = shared.split_once(WITHHELD)?;
            let secret = word.strip_prefix(before)?;
            Some(secret.strip_suffix(after).unwrap_or(secret).to_owned())
        }));
        Ok(External {
            command: ExternalCommand { command, version, port: stored.port },
            framing,
            takes_wire: self.wire == Some(true),
            is_optional: self.optional == Some(true),
            stored,
            secrets,
        })
    }

    /// The value of `--external` that would describe it, without private names or secrets.
    fn shareable_flag(&self) -> String {
        let shared =
            |text: &str| shell_words(&shareable_words(&shlex::split(text).unwrap_or_default()));
        let spec = Self {
            command: shared(&self.command),
            version: self.version.as_deref().map(shared),
            request: self.request.as_deref().map(file_name_only),
            reply: self.reply.as_deref().map(file_name_only),
            http: self.http.as_ref().map(shareable_http),
            ..self.clone()
        };
        let mut table = String::new();
        Self::serialize(&spec, toml::ser::ValueSerializer::new(&mut table))
            .expect("it is plain text");
        let keys = toml::Value::from_str(&table).ok().and_then(|it| Some(it.as_table()?.len()));
        match (keys, &spec.framing) {
            _ if spec.name.contains([':', '=', '{']) => table,
            (Some(2), None) => format!("{}={}", spec.name, spec.command),
            (Some(3), Some(framing)) => format!("{}:{framing}={}", spec.name, spec.command),
            _ => table,
        }
    }
}

fn without_query(path: &str) -> String {
    path.split_once('?').map_or(path.into(), |(path, _)| format!("{path}?{WITHHELD}"))
}

fn file_name_only(text: &str) -> String {
    if text.starts_with('@') && !text.starts_with("@@") { scrub(text) } else { WITHHELD.into() }
}

/// Without header values, bodies or a query, any of which may hold a password.
pub fn shareable_http(http: &HttpOptions) -> HttpOptions {
    let name_only =
        |header: &String| format!("{}: {WITHHELD}", header.split_once(':').unwrap_or_default().0);
    HttpOptions {
        path: http.path.as_deref().map(|path| scrub(&without_query(path))),
        headers: http.headers.iter().map(name_only).collect(),
        body: http.body.as_deref().map(file_name_only),
        expect_body: http.expect_body.as_deref().map(file_name_only),
        ..http.clone()
    }
}

/// A command without private names, and without what its words mark as passwords.
fn shareable_words(words: &[String]) -> Vec<String> {
    let names_a_secret = |name: &str| {
        let name = name.to_lowercase();
        ["pass", "secret", "token", "auth", "apikey", "api-key", "api_key"]
            .iter()
            .any(|it| name.contains(it))
    };
    let shareable = |(index, word): (usize, &String)| {
        let flag = index.checked_sub(1).map(|before| &words[before]);
        let follows_flag =
            flag.is_some_and(|it| it.starts_with('-') && !it.contains('=') && names_a_secret(it));
        let in_url = word
            .split_once("://")
            .and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)));
        match (word.split_once('='), in_url) {
            _ if word.contains("{port}") && in_url.is_none() => scrub(word),
            _ if follows_flag && !word.starts_with('-') => WITHHELD.into(),
            (Some((name, _)), _) if names_a_secret(name) => format!("{name}={WITHHELD}"),
            (_, Some((scheme, rest))) => scrub(&format!("{scheme}://{WITHHELD}@{rest}")),
            _ => scrub(word),
        }
    };
    words.iter().enumerate().map(shareable).collect()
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

impl FromStr for ExternalSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim_start().starts_with('{') {
            let table = toml::de::ValueDeserializer::parse(text.trim());
            let spec = table.and_then(Self::deserialize);
            return spec.map_err(|error| error.message().to_owned())?.checked();
        }
        // In `./server --port={port}`, what comes before the `=` is no name.
        let is_name =
            |(name, command): &(&str, &str)| !name.contains(" -") && !command.starts_with("{port}");
        let (name, command) = text
            .split_once('=')
            .filter(is_name)
            .ok_or("the server needs a name: write NAME=COMMAND, as in 'mine=./server {port}'")?;
        let (name, framing) = match name.rsplit_once(':') {
            Some((name, framing)) => {
                let framing = framing
                    .parse()
                    .map_err(|it: String| it.replace("unknown value", "unknown framing"));
                (name, Some(framing?))
            }
            None => (name, None),
        };
        Self { name: name.into(), command: command.into(), framing, ..Self::default() }.checked()
    }
}

impl Serialize for ExternalSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.shareable_flag())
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
                let spec = ExternalSpec::deserialize(MapAccessDeserializer::new(map))?;
                spec.checked().map_err(M::Error::custom)
            }
        }
        deserializer.deserialize_any(TextOrTable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeated(text: &str) -> String {
        let flag = text.parse::<ExternalSpec>().unwrap().shareable_flag();
        assert_eq!(flag.parse::<ExternalSpec>().unwrap().shareable_flag(), flag);
        flag
    }

    #[test]
    fn the_flag_that_repeats_a_server_keeps_all_its_keys() {
        assert_eq!(repeated("own:redis=x  {port}"), "own:redis=x {port}");
        let flag = repeated("{name='own', command='x {port}', version='x -v', loopback_only=true}");
        assert!(
            flag.contains("version = \"x -v\"") && flag.contains("loopback_only = true"),
            "{flag}"
        );
    }

    #[test]
    fn passwords_are_taken_out_of_a_servers_words() {
        let spec = "{name='a', command='x {port} --token swordfish', \
                    http={headers=['Key: 1', 'Cookie: a-long-session']}}";
        let external = spec.parse::<ExternalSpec>().unwrap().resolve(&Default::default()).unwrap();
        let mut text = "line 1: bad token swordfish, bad cookie a-long-ses".to_owned();
        external.withhold_secrets(&mut text);
        assert_eq!(text, "line 1: bad token ..., bad cookie ...");
    }

    #[test]
    fn a_body_or_request_from_a_file_is_taken_out_too() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "password=swordfish").unwrap();
        let name = file.path().display();
        for keys in [format!("http={{body='@{name}'}}"), format!("request='@{name}', reply='ok'")] {
            let spec: ExternalSpec =
                format!("{{name='a', command='x {{port}}', {keys}}}").parse().unwrap();
            let mut text = "cannot parse password=swordfish".to_owned();
            spec.resolve(&Default::default()).unwrap().withhold_secrets(&mut text);
            assert_eq!(text, "cannot parse ...", "{keys}");
        }
    }

    #[test]
    fn passwords_are_not_repeated() {
        let flag = repeated(
            "{name='a', command='DB_PASSWORD=hunter2 x {port} --requirepass hunter2 --db pg://u:hunter2@db', \
             http={path='/in?key=hunter2', headers=['Cookie: hunter2'], body='hunter2'}}",
        );
        assert!(
            !flag.contains("hunter2") && flag.contains("Cookie") && flag.contains("/in"),
            "{flag}"
        );
    }
}
