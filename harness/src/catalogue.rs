//! The backends that this program knows: the registry's, and those its `main` added.

use std::sync::OnceLock;

use muxbench_backends::{Backend, REGISTRY};

static ADDED: OnceLock<&'static [&'static dyn Backend]> = OnceLock::new();

pub fn add(backends: &'static [&'static dyn Backend]) {
    ADDED.get_or_init(|| backends);
}

pub fn all() -> impl Iterator<Item = &'static dyn Backend> {
    REGISTRY.iter().chain(ADDED.get().copied().unwrap_or_default()).copied()
}

pub fn find(name: &str) -> Option<&'static dyn Backend> {
    all().find(|backend| backend.info().name == name)
}
