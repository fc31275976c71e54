//! Makes a backend of a selector.

use std::io;
use std::marker::PhantomData;

use super::epoll_oneshot::EpollOneshot;
use super::selector::Selector;
use super::{event_loop, shared_set};
use crate::backend::Backend;
use crate::counters::Counters;
use crate::info::Info;
use crate::options::Topology;
use crate::service::Service;

/// The backend made of the common loop and the selector `S`.
pub struct Readiness<S> {
    serve_shared_set: Option<fn(Service) -> io::Result<()>>,
    selector: PhantomData<fn() -> S>,
}

impl<S> Readiness<S> {
    /// The value to register.
    pub const BACKEND: Self = Self { serve_shared_set: None, selector: PhantomData };
}

impl Readiness<EpollOneshot> {
    pub(crate) const WITH_SHARED_SET: Self =
        Self { serve_shared_set: Some(shared_set::serve), ..Self::BACKEND };
}

impl<S: Selector + 'static> Backend for Readiness<S> {
    fn info(&self) -> Info {
        let shared_set = self.serve_shared_set.is_some();
        Info { shared_set, slow_requests: true, request_work: true, ..S::info() }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        match self.serve_shared_set {
            Some(serve) if service.options.topology == Topology::SharedSet => serve(service),
            _ => event_loop::serve::<S>(service),
        }
    }

    fn selector(&self) -> Option<io::Result<Box<dyn Selector>>> {
        Some(S::new(&Counters::default()).map(|selector| Box::new(selector) as _))
    }
}
