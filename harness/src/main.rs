//! The `muxbench` command.

fn main() -> std::process::ExitCode {
    muxbench::main(&[])
}
