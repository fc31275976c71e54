//! muxbench with yardsticks added: `cargo run --release --example floor -- ...`.
//!
//! It takes muxbench's own verbs, with the backends `bare`, `bare-large` and `handicapped`, and
//! the verb `client`.

mod bare_client;
mod bare_server;
mod handicapped;

use std::process::ExitCode;

use muxbench::backends::readiness::Readiness;

fn main() -> anyhow::Result<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|verb| verb == "client") {
        return bare_client::compare().map(|()| ExitCode::SUCCESS);
    }
    Ok(muxbench::main(&[
        &bare_server::Bare,
        &bare_server::BareLarge,
        &Readiness::<handicapped::Handicapped>::BACKEND,
    ]))
}
