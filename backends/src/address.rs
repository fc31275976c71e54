//! Where a server listens: a TCP address or a Unix socket.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use socket2::SockAddr;

/// `HOST:PORT`, `unix:PATH`, or `unix:@NAME` for a Unix socket that leaves no file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    /// TCP over IPv4 or IPv6.
    Tcp(SocketAddr),
    /// A path, or `@` and an abstract name.
    Unix(String),
}

impl Address {
    /// Every address that the text stands for, and at least one. A client should try each.
    pub fn resolve(text: &str) -> Result<Vec<Self>, String> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(vec![Self::Unix(path.to_owned())]);
        }
        let mut found: Vec<_> = text
            .to_socket_addrs()
            .map_err(|error| format!("expected HOST:PORT or unix:PATH ({error})"))?
            .collect();
        if found.is_empty() {
            return Err("the host has no address".into());
        }
        // `localhost` often resolves to ::1 first, while most servers listen on IPv4.
        found.sort_by_key(SocketAddr::is_ipv6);
        found.dedup();
        Ok(found.into_iter().map(Self::Tcp).collect())
    }

    /// The form that `bind` and `connect` take.
    pub fn to_sockaddr(&self) -> io::Result<SockAddr> {
        match self {
            Self::Tcp(address) => Ok((*address).into()),
            Self::Unix(path) => match path.strip_prefix('@') {
                Some(name) => SockAddr::unix(format!("\0{name}")),
                None => SockAddr::unix(path),
            },
        }
    }

    /// Another place to listen on the same interface.
    pub(crate) fn sibling(&self) -> Self {
        match self {
            Self::Tcp(address) => Self::Tcp(SocketAddr::new(address.ip(), 0)),
            Self::Unix(path) => Self::Unix(format!("{path}-slow")),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::resolve(text)?.remove(0))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}
