//! muxbench with yardsticks added: `cargo run --release --example floor -- ...`.
//!
//! It takes muxbench's own verbs, with the bare and the burdened servers as further backends, and
//! the verb `client`.

mod bare_client;
mod bare_server;
mod burdened;

use std::process::ExitCode;

use burdened::{Burdened, Handicapped, Pays, Stalls};
use muxbench::backends::readiness::Readiness;

fn main() -> anyhow::Result<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|verb| verb == "client") {
        return bare_client::compare().map(|()| ExitCode::SUCCESS);
    }
    Ok(muxbench::main(&[
        &bare_server::Bare,
        &bare_server::BareLarge,
        &Readiness::<Burdened<Handicapped>>::BACKEND,
        &Readiness::<Burdened<Pays<0>>>::BACKEND,
        &Readiness::<Burdened<Pays<100>>>::BACKEND,
        &Readiness::<Burdened<Pays<1000>>>::BACKEND,
        &Readiness::<Burdened<Stalls>>::BACKEND,
    ]))
}
