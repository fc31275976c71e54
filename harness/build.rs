//! Records the commit being built, so that a run folder can name it.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    // A packaged crate may be unpacked inside some other repository.
    let commit = git(&["ls-files", "--error-unmatch", "build.rs"]).and_then(|_| {
        for path in [git(&["rev-parse", "--git-path", "logs/HEAD"])?, "../backends/src".into()] {
            println!("cargo::rerun-if-changed={path}");
        }
        let changes = git(&["status", "--porcelain", "--", "src", "experiments", "../backends"])?;
        let suffix = if changes.is_empty() { "" } else { "-modified" };
        Some(git(&["rev-parse", "--short=10", "HEAD"])? + suffix)
    });
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=experiments");
    println!("cargo::rustc-env=MUXBENCH_COMMIT={}", commit.unwrap_or_default());
}
