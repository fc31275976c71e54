//! HTTP/1.1: one request, sent over and over, and the checking of its replies.

mod options;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub use options::{HttpOptions, text_or_file};
pub use reply::HttpChecker;
pub use request::Http;
