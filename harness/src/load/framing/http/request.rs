//! The request to send, and what its replies must hold.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Made from `HttpOptions`, which checks each part.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub method: String,
    pub path: String,
    pub(super) headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
    /// Without one, any from 200 to 299.
    pub(super) expect_status: Option<u16>,
    pub(super) expect_body: Option<Vec<u8>>,
}

impl Http {
    /// The values of the headers with this name.
    pub(super) fn header(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.headers.iter().filter(move |header| header.0.eq_ignore_ascii_case(name));
        named.map(|header| header.1.as_str())
    }

    /// Adds a header, unless there is one of that name.
    pub fn set_default_header(&mut self, name: &str, value: &str) {
        if self.header(name).next().is_none() {
            self.headers.insert(0, (name.into(), value.into()));
        }
    }

    /// The bytes to send. `host` is used if no header names another.
    pub fn request(&self, host: &str) -> Vec<u8> {
        let mut http = self.clone();
        http.set_default_header("Host", host);
        // Servers refuse these methods without a length, even for an empty body.
        if self.body.is_some() || ["POST", "PUT", "PATCH"].contains(&self.method.as_str()) {
            let length = self.body.as_ref().map_or(0, Vec::len);
            http.headers.push(("Content-Length".into(), length.to_string()));
        }
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, self.path);
        head.extend(http.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        [head.as_bytes(), b"\r\n", self.body.as_deref().unwrap_or_default()].concat()
    }
}

/// Leaves out all that may hold a secret.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("method", &self.method).finish_non_exhaustive()
    }
}
