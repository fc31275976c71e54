//! The server's side: this program again, run as `serve-subject NAME LIMIT AMOUNT`.

use std::io::{self, stdin};

use muxbench_backends::{Backend, Count, Info, Server, Service};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Uid, setuid};

use crate::fixture::{Limit, Subject};

const SYSCALLS: [Count; 6] =
    [Count::Wait, Count::Recv, Count::Send, Count::Control, Count::Accept, Count::Close];

/// Prints its addresses, then its bytes, syscalls and requests for each line of input, until that
/// ends. An error is printed in place of either, and ends it with status 1.
pub fn serve_if_child(subjects: &[Subject]) {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, verb, name, limit, amount] = &arguments[..] else { return };
    if verb != "serve-subject" {
        return;
    }
    let subject = subjects.iter().find(|subject| subject.name == *name).unwrap();
    let outcome = serve(subject, limit.parse().unwrap(), amount.parse().unwrap());
    std::process::exit(outcome.inspect_err(|error| println!("{error}")).is_err().into());
}

fn serve(subject: &Subject, limit: Limit, amount: u64) -> io::Result<()> {
    let mut backend = subject.backend;
    match limit {
        Limit::None => {}
        Limit::Descriptors => setrlimit(Resource::RLIMIT_NOFILE, amount, amount)?,
        Limit::AddressSpace => {
            let used = procfs::process::Process::myself().unwrap().stat().unwrap().vsize;
            setrlimit(Resource::RLIMIT_AS, used + amount, used + amount)?;
        }
        Limit::NoThreads => forbid_threads()?,
        Limit::OnlyFirstThread => backend = Box::leak(Box::new(WithoutThreads(backend))),
    }
    let unix = format!("unix:@muxbench-test-{}", std::process::id());
    let address = if subject.unix { &unix } else { "127.0.0.1:0" }.parse().unwrap();
    let server = Server::start(backend, &address, subject.options)?;
    println!("{} {}", server.address(), server.slow_address().unwrap_or(server.address()));
    for _ in stdin().lines() {
        let counts = server.counts();
        let syscalls: u64 = SYSCALLS.iter().map(|&it| counts[it]).sum();
        println!("{} {syscalls} {}", counts[Count::Bytes], counts[Count::Requests]);
    }
    server.stop()
}

fn forbid_threads() -> io::Result<()> {
    const NOBODY: Uid = Uid::from_raw(65534);
    // Root is exempt from the limit. Anyone else is refused here, and has no need.
    let _ = setuid(NOBODY);
    Ok(setrlimit(Resource::RLIMIT_NPROC, 0, 0)?)
}

/// A backend that can start no thread beyond the one it is given.
struct WithoutThreads(&'static dyn Backend);

impl Backend for WithoutThreads {
    fn info(&self) -> Info {
        self.0.info()
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        forbid_threads().and_then(|()| self.0.serve(service))
    }
}
