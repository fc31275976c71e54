//! The HTTP framing as flags and experiment files give it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};

use super::request::Http;

const LARGEST_BODY: u64 = 64 << 20;

/// The values stay text until `to_http`, whose errors, unlike a parser's, never repeat a secret.
#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpOptions {
    /// The request's method [default: GET, or POST with a body]
    #[arg(long, value_name = "METHOD", help_heading = "HTTP")]
    pub method: Option<String>,
    /// Its path, with any query [default: /]
    #[arg(long, value_name = "PATH", help_heading = "HTTP")]
    pub path: Option<String>,
    /// A header to send; may be repeated
    #[arg(long = "header", value_name = "NAME: VALUE", help_heading = "HTTP")]
    #[serde(alias = "header")]
    pub headers: Vec<String>,
    /// Its body: text, or @FILE (@@ for a leading @)
    #[arg(long, value_name = "TEXT", help_heading = "HTTP")]
    pub body: Option<String>,
    /// The status that every reply must have [default: any from 200 to 299]
    #[arg(long, value_name = "CODE", help_heading = "HTTP")]
    pub expect_status: Option<u16>,
    /// The whole body that every reply must have: text, or @FILE [default: any]
    #[arg(long, value_name = "TEXT", help_heading = "HTTP")]
    pub expect_body: Option<String>,
}

impl HttpOptions {
    /// Whether none was given.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These options, with the gaps filled from `fallback`.
    pub fn or(&self, fallback: &Self) -> Self {
        let (own, other) = (self.clone(), fallback.clone());
        Self {
            method: own.method.or(other.method),
            path: own.path.or(other.path),
            headers: if own.headers.is_empty() { other.headers } else { own.headers },
            body: own.body.or(other.body),
            expect_status: own.expect_status.or(other.expect_status),
            expect_body: own.expect_body.or(other.expect_body),
        }
    }

    /// Checks the options and reads their files.
    pub fn to_http(&self) -> Result<Http> {
        let usual = if self.body.is_some() { "POST" } else { "GET" };
        let method = self.method.as_deref().unwrap_or(usual).trim().to_ascii_uppercase();
        ensure!(method.parse::<Method>().is_ok(), "{method:?} is not an HTTP method");
        ensure!(method != "CONNECT", "CONNECT opens a tunnel, so it has no replies to count");
        let path = self.path.clone().unwrap_or("/".into());
        ensure!(path.starts_with('/'), "the path must start with /");
        ensure!(
            path.bytes().all(|byte| byte.is_ascii_graphic()),
            "the path must be ASCII without spaces; escape the rest, such as %20 for a space"
        );
        ensure!(
            self.expect_status.is_none_or(|status| (200..600).contains(&status)),
            "the expected status must be from 200 to 599"
        );
        let headers = self.headers.iter().zip(1..).map(|(text, position)| {
            parse_header(text).with_context(|| format!("header number {position}"))
        });
        let read = |text: &Option<String>| text.as_deref().map(text_or_file);
        let expect_body = read(&self.expect_body).transpose()?;
        ensure!(
            method != "HEAD" || expect_body.as_ref().is_none_or(Vec::is_empty),
            "a reply to HEAD has no body to expect"
        );
        Ok(Http {
            method,
            path,
            headers: headers.collect::<Result<_>>()?,
            body: read(&self.body).transpose()?,
            expect_status: self.expect_status,
            expect_body,
        })
    }
}

fn parse_header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once(':').context("expected `NAME: VALUE`")?;
    let (name, value) = (name.trim(), value.trim());
    let known = name.parse::<HeaderName>().ok().context("its name is not a single word")?;
    ensure!(value.parse::<HeaderValue>().is_ok(), "its value has a control character");
    ensure!(
        known != http::header::CONTENT_LENGTH && known != http::header::TRANSFER_ENCODING,
        "{name} follows from the body; leave it out"
    );
    Ok((name.into(), value.into()))
}

/// The text itself, or the contents of the file if it is `@FILE`. `@@` stands for a leading `@`.
pub fn text_or_file(text: &str) -> Result<Vec<u8>> {
    let path = match text.strip_prefix('@') {
        Some(name) if !name.starts_with('@') => Path::new(name),
        escaped => return Ok(escaped.unwrap_or(text).into()),
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_BODY + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= LARGEST_BODY, "{} is larger than 64 MiB", path.display());
    Ok(bytes)
}
