//! The trait that every server implements.

use std::io;

use crate::info::Info;
use crate::readiness::selector::Selector;
use crate::service::Service;

/// One way of serving the echo protocol.
pub trait Backend: Sync {
    /// What this backend is and can do.
    fn info(&self) -> Info;

    /// Whether it runs on this host: the version of a library it loads, or why it cannot run.
    fn probe(&self) -> Result<Option<String>, String> {
        Ok(None)
    }

    /// Echoes on the service's listener until its stop descriptor is readable.
    fn serve(&self, service: Service) -> io::Result<()>;

    /// The bare mechanism, if it reports readiness, for benchmarks of single calls.
    fn selector(&self) -> Option<io::Result<Box<dyn Selector>>> {
        None
    }
}
