//! Stops a build for another system here, before it drowns in errors about missing syscalls.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        println!("cargo::error=muxbench measures Linux system calls and builds only for Linux.");
    }
}
