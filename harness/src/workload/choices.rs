//! The axes' values that are words.

use crate::words::words;

words! {
    /// What carries the packets.
    pub enum Network {
        /// A private link, on which the generator speaks TCP itself and has no sockets.
        Wire,
        /// Ordinary sockets: loopback, or the real network to another host.
        Loopback,
    }
}

words! {
    pub enum Placement {
        /// Server and generator on different physical cores.
        Split,
        /// Both on the same cores.
        Shared,
    }
}

words! {
    pub enum Transport { Tcp, Tcp6, Unix }
}

words! {
    pub enum Arrivals { Even, Poisson }
}

/// How load reaches a server: a network and a placement together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    Wire,
    /// Sockets, with generators on cores or hosts of their own.
    OwnCores,
    /// Sockets, with both sides taking turns on the server's cores.
    SharedCores,
}
