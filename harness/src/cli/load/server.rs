//! The server that `load` is pointed at: an address, or an `http://` URL.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use muxbench_backends::Address;

pub struct Server {
    /// In the order to try them.
    pub addresses: Vec<Address>,
    /// As HTTP's `Host` header gives it.
    pub host: Option<String>,
    pub is_url: bool,
    /// With the query, if the URL has more than `/`.
    pub path: Option<String>,
    /// The `Authorization` header for the URL's user and password.
    pub authorization: Option<String>,
}

impl Server {
    /// No error repeats the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            Some("http") => Self::from_url(text),
            Some("https") => bail!(
                "https is not supported, as muxbench has no TLS; give the server's plain http:// port"
            ),
            Some(_) if !text.starts_with("unix:") => bail!("a URL must start with http://"),
            _ => {
                let addresses = Address::resolve(text).map_err(anyhow::Error::msg)?;
                let host = matches!(addresses[0], Address::Tcp(_)).then(|| text.into());
                Ok(Self { addresses, host, is_url: false, path: None, authorization: None })
            }
        }
    }

    fn from_url(text: &str) -> Result<Self> {
        let url: http::Uri = text.parse().context("the URL is not valid")?;
        let authority = url.authority().context("the URL has no host")?.as_str();
        let (credentials, host) = match authority.rsplit_once('@') {
            Some((credentials, host)) => (Some(credentials), host),
            None => (None, authority),
        };
        let name = url.host().unwrap_or_default();
        ensure!(
            host == name || url.port().is_some(),
            "the URL's port is not a number up to 65535; in a password, write / as %2F"
        );
        let addresses = Address::resolve(&format!("{name}:{}", url.port_u16().unwrap_or(80)));
        let addresses = addresses.ok().filter(|found| matches!(found[0], Address::Tcp(_)));
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            addresses: addresses.ok_or(anyhow!("the URL's host has no address"))?,
            host: Some(host.into()),
            is_url: true,
            path: Some(url.path().to_owned() + &query).filter(|path| path != "/"),
            authorization: credentials.map(basic_authorization),
        })
    }
}

fn basic_authorization(credentials: &str) -> String {
    let mut pair: Vec<u8> = percent_encoding::percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        pair.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_address_host_path_and_credentials() {
        let server = Server::parse("HTTP://Aladdin:open%20sesame@[::1]:81?a=b#c").unwrap();
        assert_eq!(server.addresses, ["[::1]:81".parse().unwrap()]);
        assert_eq!(
            (server.host.unwrap(), server.path.unwrap()),
            ("[::1]:81".into(), "/?a=b".into())
        );
        assert_eq!(server.authorization.unwrap(), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");

        let server = Server::parse("http://127.0.0.1").unwrap();
        assert_eq!(server.addresses, ["127.0.0.1:80".parse().unwrap()]);
        assert_eq!((server.path, server.authorization), (None, None));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for (text, cause) in [
            ("https://me:secret@127.0.0.1", "TLS"),
            ("ftp://me:secret@127.0.0.1", "http://"),
            ("http://me:secret@127.0.0.1:99999", "port"),
            ("http://me:secret/x@127.0.0.1", "%2F"),
            ("http://me:secret@127.0.0.1/a b", "not valid"),
        ] {
            let error = format!("{:#}", Server::parse(text).err().unwrap());
            assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
