//! One suite over every backend in the registry, in every topology that it supports.
//!
//! Each server runs in a child process, which is this program again, so that its descriptors,
//! memory and wake-ups can be read from outside.

mod cases;
mod child;
mod costs;
mod fixture;
mod limits;
mod uring;

use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use muxbench_backends::{
    Backend, Options, REGISTRY, RequestWork, SlowPolicy, SlowRequests, Topology, Work,
};

use costs::{BRIEF, ENDLESS, REQUEST_BYTES};
use fixture::Subject;

fn subjects() -> Vec<Subject> {
    let mut subjects = Vec::new();
    let mut add = |name: String, backend: &'static dyn Backend, unix, options: Options| {
        if options.check(&backend.info(), unix).is_ok() {
            subjects.push(Subject { name, backend, unix, options });
        }
    };
    let plain = Options::default();
    for &backend in REGISTRY {
        let name = backend.info().name;
        add(name.into(), backend, false, plain);
        add(format!("{name}+unix"), backend, true, plain);
        use Topology::{Exclusive, Reuseport, SharedListener, SharedSet};
        for topology in [Reuseport, SharedListener, Exclusive, SharedSet] {
            add(
                format!("{name}+{topology}"),
                backend,
                false,
                Options { topology, workers: 3, ..plain },
            );
        }
        for topology in [Topology::Single, SharedSet] {
            let (name, plain) =
                (format!("{name}+{topology}"), Options { topology, workers: 2, ..plain });
            for policy in [SlowPolicy::Inline, SlowPolicy::Chunks, SlowPolicy::Pool] {
                for cost in [BRIEF, ENDLESS] {
                    let slow = Some(SlowRequests { cost, work: Work::Cpu, policy });
                    add(
                        format!("{name}+{policy}+{cost:?}"),
                        backend,
                        false,
                        Options { slow, ..plain },
                    );
                }
            }
            for cost in [Duration::from_micros(1), ENDLESS] {
                let request_bytes = (REQUEST_BYTES as u32).try_into().unwrap();
                let work = Some(RequestWork { cost, request_bytes });
                add(format!("{name}+work+{cost:?}"), backend, false, Options { work, ..plain });
            }
        }
    }
    add("io-uring+cramped".into(), &uring::CRAMPED, false, plain);
    subjects
}

fn main() {
    fixture::raise_descriptor_limit();
    let subjects = subjects();
    child::serve_if_child(&subjects);

    let mut trials = uring::trials();
    for subject in subjects {
        let absent = subject.backend.probe().err();
        let left_out = absent.filter(|_| std::env::var_os("MUXBENCH_TEST_ALL").is_none());
        if let Some(reason) = left_out.as_ref().filter(|_| !subject.name.contains('+')) {
            eprintln!("left out {}: {reason}", subject.name);
        }
        for (case, run) in cases::for_subject(&subject) {
            let (name, subject) = (format!("{}::{case}", subject.name), subject.clone());
            let trial = Trial::test(name, move || {
                run(&subject);
                Ok(())
            });
            trials.push(trial.with_ignored_flag(left_out.is_some()));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
