//! Short of threads or address space, a server runs or says why not. It never panics or aborts.

use std::io::Read;

use muxbench_backends::{SlowPolicy, Topology};
use socket2::Socket;

use crate::fixture::*;

pub fn a_lack_of_threads_is_an_error(subject: &Subject) {
    let refusal = subject.try_start(Limit::NoThreads, 0).err().unwrap();
    assert!(refusal.contains("RLIMIT_NPROC"), "{refusal}");

    let needs_more = subject.backend.info().thread_per_connection
        || subject.options.topology == Topology::SharedSet
        || subject.options.slow.is_some_and(|slow| slow.policy == SlowPolicy::Pool);
    let server = subject.try_start(Limit::OnlyFirstThread, 0).unwrap();
    if needs_more {
        let refusal = server.finish().unwrap_err();
        assert!(refusal.contains("RLIMIT_NPROC"), "{refusal}");
    } else {
        round_trip(&server.connect(), 0);
    }
}

pub fn a_lack_of_address_space_is_an_error(subject: &Subject) {
    let outcomes = [1, 3, 19, 22, 30, 80, 150].map(|spare_mib| {
        let server = subject.try_start(Limit::AddressSpace, spare_mib << 20)?;
        // More than a thread each can serve. Those that are refused or shed get no reply.
        let clients: Vec<_> = (0..200).flat_map(|_| try_connect(&server.address, None)).collect();
        let echo = |mut client| Socket::send(client, b"x").and_then(|_| client.read(&mut [0]));
        let served: usize = clients.iter().take(5).flat_map(echo).sum();
        drop(clients);
        server.finish().map(|()| served)
    });
    for refusal in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        assert!(refusal.contains("RLIMIT_AS"), "{refusal}");
    }
    assert!(matches!(outcomes, [Err(_), .., Ok(5)]), "{outcomes:?}");
}
