//! Turns experiment names, files and flags into parts and cells, and sizes them to the hosts.

pub mod builtin;
pub mod capacity;
pub mod contender;
mod draft;
mod external;
pub mod file;
mod hosts;
pub mod pacing;
mod part;
mod resolve;
mod routes;
pub mod settings;
#[cfg(test)]
pub mod tests;

pub use draft::{ad_hoc, drafts};
pub use hosts::{Cores, Hosts};
pub use part::Part;
pub use resolve::resolve;
