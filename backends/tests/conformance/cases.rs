//! What every echo server must do.

use std::io::{ErrorKind, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use muxbench_backends::{BUFFER_BYTES, SlowPolicy, Topology};
use nix::sys::signal::Signal;
use socket2::Socket;

use crate::fixture::*;

pub const SLOW_COST: Duration = Duration::from_millis(100);

type Case = (&'static str, fn(&Subject));

macro_rules! cases {
    ($($case:ident),*) => { [$((stringify!($case), $case as fn(&Subject))),*].to_vec() };
}

pub fn for_subject(subject: &Subject) -> Vec<Case> {
    if subject.options.slow.is_some() {
        return cases![slow_requests_follow_their_policy, a_reset_during_a_job_harms_nobody];
    }
    let mut cases = cases![every_size_comes_back, a_burst_on_many_connections_comes_back];
    // These only repeat the single loop, which the rest of the suite covers.
    use Topology::{Exclusive, Reuseport, SharedListener};
    if matches!(subject.options.topology, Reuseport | SharedListener | Exclusive) {
        return cases;
    }
    cases.extend(cases![
        megabytes_pass_through_tiny_buffers,
        data_with_fin_is_echoed_then_closed,
        a_client_that_never_reads_is_contained,
        a_flood_starves_nobody,
        a_reset_with_output_owed_harms_nobody,
        running_out_of_descriptors_is_survived,
        descriptors_above_1023_are_served,
        churn_leaks_nothing,
        stop_and_continue_is_survived,
        no_traffic_means_no_wakeups
    ]);
    if subject.name == subject.backend.info().name {
        cases.extend(cases![calls_per_echo_are_as_documented]);
    }
    cases
}

fn stream_through(client: &Socket, bytes: &[u8]) {
    scope(|scope| {
        scope.spawn(|| send(client, bytes));
        expect(client, bytes);
    });
}

/// Sends until the server has stopped taking input, and says how much it took.
fn flood(server: &Running, client: &Socket, bytes: &[u8]) -> usize {
    let mut sent = 0;
    loop {
        let before = sent;
        while let Ok(more) = client.send_with_flags(&bytes[sent..], libc::MSG_DONTWAIT) {
            sent += more;
            assert!(sent < bytes.len(), "the server never pushed back");
        }
        if sent == before {
            return sent;
        }
        server.wait_until_asleep();
    }
}

fn every_size_comes_back(subject: &Subject) {
    let server = subject.start();
    let client = server.connect();
    for size in [1, BUFFER_BYTES - 1, BUFFER_BYTES, BUFFER_BYTES + 1, 4 * BUFFER_BYTES, 1 << 20] {
        stream_through(&client, &random_bytes(size, size));
    }
}

fn megabytes_pass_through_tiny_buffers(subject: &Subject) {
    let server = subject.start();
    stream_through(&connect(&server.address, Some(8192)), &random_bytes(0, 8 << 20));
}

fn a_burst_on_many_connections_comes_back(subject: &Subject) {
    let server = subject.start();
    server.signal(Signal::SIGSTOP);
    let clients: Vec<_> =
        (0..700).map(|seed| (server.connect(), random_bytes(seed, 300))).collect();
    for _ in 0..2 {
        server.signal(Signal::SIGSTOP);
        clients.iter().for_each(|(client, bytes)| send(client, bytes));
        server.signal(Signal::SIGCONT);
        clients.iter().for_each(|(client, bytes)| expect(client, bytes));
    }
}

fn data_with_fin_is_echoed_then_closed(subject: &Subject) {
    let server = subject.start();
    let idle = server.descriptors();
    for already_accepted in [false, true] {
        let early = already_accepted.then(|| server.connect()).inspect(|it| round_trip(it, 0));
        server.signal(Signal::SIGSTOP);
        let client = early.unwrap_or_else(|| server.connect());
        send(&client, b"last words");
        client.shutdown(Shutdown::Write).unwrap();
        server.signal(Signal::SIGCONT);
        expect(&client, b"last words");
        expect_end(&client);
    }
    eventually("the descriptors are closed", || server.descriptors() == idle);
}

fn a_client_that_never_reads_is_contained(subject: &Subject) {
    let server = subject.start();
    let (client, bytes) = (server.connect(), random_bytes(1, 1 << 20).repeat(128));
    let before = server.resident_kib();
    let sent = flood(&server, &client, &bytes);
    client.shutdown(Shutdown::Write).unwrap();
    server.wait_until_asleep();
    assert!(server.resident_kib() < before + 64 * 1024);
    round_trip(&server.connect(), 2);
    expect(&client, &bytes[..sent]);
    expect_end(&client);
}

fn a_flood_starves_nobody(subject: &Subject) {
    let server = subject.start();
    let (flooder, neighbour, done) = (server.connect(), server.connect(), AtomicBool::new(false));
    let bytes = vec![7; 1 << 20];
    scope(|scope| {
        scope.spawn(|| {
            let started = Instant::now();
            while !done.load(Relaxed) && started.elapsed().as_secs() < 40 {
                send(&flooder, &bytes);
            }
            flooder.shutdown(Shutdown::Write).unwrap();
        });
        expect(&flooder, &bytes);
        scope.spawn(|| std::io::copy(&mut &flooder, &mut std::io::sink()).unwrap());
        for seed in 0..10 {
            round_trip(&neighbour, seed);
            round_trip(&server.connect(), seed);
        }
        done.store(true, Relaxed);
    });
}

fn a_reset_with_output_owed_harms_nobody(subject: &Subject) {
    let server = subject.start();
    let idle = server.descriptors();
    let client = server.connect();
    flood(&server, &client, &vec![7; 128 << 20]);
    reset(client);
    eventually("the descriptor is free for reuse", || server.descriptors() == idle);
    let successor = server.connect();
    round_trip(&successor, 1);
    successor.shutdown(Shutdown::Write).unwrap();
    expect_end(&successor);
}

fn running_out_of_descriptors_is_survived(subject: &Subject) {
    let server = subject.start_with_descriptors("64");
    let clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    server.wait_until_asleep();
    let mut served = 0;
    for mut client in clients {
        // A server may shed a client that it has no descriptor for, but not leave it hanging.
        match client.send(b"x").and_then(|_| client.read(&mut [0])) {
            Ok(echoed) => served += echoed,
            Err(error) => assert_ne!(error.kind(), ErrorKind::WouldBlock),
        }
    }
    assert!(served >= 40, "only {served} were served");
    server.wait_until_asleep();
    round_trip(&server.connect(), 0);
}

fn descriptors_above_1023_are_served(subject: &Subject) {
    let server = subject.start();
    let clients: Vec<_> = (0..1100).map(|_| server.connect()).collect();
    clients.iter().enumerate().for_each(|(seed, client)| round_trip(client, seed));
    assert!(server.descriptors() > 1100);
}

fn churn_leaks_nothing(subject: &Subject) {
    let server = subject.start();
    let idle = server.descriptors();
    let churn = || {
        for seed in 0..1200 {
            let client = server.connect();
            round_trip(&client, seed);
            // Half of them leave with a request unanswered.
            if seed % 2 == 0 {
                send(&client, b"abandoned");
            }
            reset(client);
        }
        eventually("the descriptors are closed", || server.descriptors() == idle);
        server.resident_kib()
    };
    let (warm, later) = (churn(), churn());
    assert!(later < warm + 2048, "grew from {warm} to {later} KiB");
}

fn stop_and_continue_is_survived(subject: &Subject) {
    let server = subject.start();
    let client = server.connect();
    for seed in 0..3 {
        round_trip(&client, seed);
        server.signal(Signal::SIGSTOP);
        eventually("it stops", || server.process().stat().unwrap().state == 'T');
        server.signal(Signal::SIGCONT);
        server.wait_until_asleep();
    }
    round_trip(&client, 3);
}

fn no_traffic_means_no_wakeups(subject: &Subject) {
    let server = subject.start();
    let client = server.connect();
    round_trip(&client, 0);
    server.wait_until_asleep();
    let before = server.switches_if_asleep();
    sleep(Duration::from_millis(300));
    assert_eq!(server.switches_if_asleep(), before);
}

fn calls_per_echo_are_as_documented(subject: &Subject) {
    const ECHOES: u64 = 20;
    let mut server = subject.start();
    let client = server.connect();
    round_trip(&client, 0);
    server.wait_until_asleep();
    let before = server.bytes_and_syscalls();
    for seed in 0..ECHOES {
        round_trip(&client, seed as usize);
        server.wait_until_asleep();
    }
    let after = server.bytes_and_syscalls();
    assert_eq!(after.0 - before.0, ECHOES * 64);

    let info = subject.backend.info();
    let documented = match info.name {
        "threads" | "io-uring" => 2,
        "select" | "poll" | "epoll-level" | "epoll-edge" => 3,
        "epoll-oneshot" | "epoll-edge-drain" | "mio" => 4,
        _ => return assert!(!info.counts_syscalls, "pin this backend's count here"),
    };
    assert_eq!(after.1 - before.1, ECHOES * documented);
}

fn slow_requests_follow_their_policy(subject: &Subject) {
    let server = subject.start();
    let (fast, slow) = (server.connect(), connect(&server.slow_address, None));
    round_trip(&fast, 0);
    server.wait_until_asleep();
    let started = Instant::now();
    send(&slow, b"slow");
    sleep(SLOW_COST / 5);
    round_trip(&fast, 1);
    let unanswered = || {
        slow.recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_PEEK | libc::MSG_DONTWAIT)
            .is_err()
    };
    let mut overtook = 0;
    while unanswered() {
        round_trip(&fast, overtook);
        overtook += 1;
    }
    expect(&slow, b"slow");
    assert!(started.elapsed() >= SLOW_COST, "the work was not done");

    let inline = subject.options.slow.is_some_and(|slow| slow.policy == SlowPolicy::Inline);
    if !inline || subject.backend.info().thread_per_connection {
        assert!(overtook > 0, "the fast client was held up");
    } else if subject.options.topology == Topology::Single {
        assert_eq!(overtook, 0, "the work was not done inline");
    }
    server.wait_until_asleep();
}

fn a_reset_during_a_job_harms_nobody(subject: &Subject) {
    let server = subject.start();
    let idle = server.descriptors();
    let slow = connect(&server.slow_address, None);
    send(&slow, b"never collected");
    sleep(SLOW_COST / 5);
    reset(slow);
    let successors = [server.connect(), connect(&server.slow_address, None)];
    for successor in successors.iter().rev() {
        round_trip(successor, 1);
    }
    for successor in &successors {
        successor.shutdown(Shutdown::Write).unwrap();
        expect_end(successor);
    }
    eventually("the descriptors are closed", || server.descriptors() == idle);
}
