//! What every echo server must do.

use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use muxbench_backends::{BUFFER_BYTES, Topology};
use nix::sys::signal::Signal;
use socket2::{MsgHdr, Socket};

use crate::costs::*;
use crate::fixture::*;
use crate::limits::*;

type Case = (&'static str, fn(&Subject));

macro_rules! cases {
    ($($case:ident),*) => { [$((stringify!($case), $case as fn(&Subject))),*].to_vec() };
}

pub fn for_subject(subject: &Subject) -> Vec<Case> {
    match (subject.options.work, subject.options.slow) {
        (Some(work), _) if work.cost == ENDLESS => return cases![work_comes_before_the_reply],
        (Some(_), _) => return cases![work_is_done_once_for_each_request],
        (_, Some(slow)) if slow.cost == ENDLESS => {
            return cases![slow_requests_follow_their_policy];
        }
        (_, Some(_)) => {
            return cases![
                a_slow_request_is_answered_after_its_work,
                a_reset_during_a_job_harms_nobody,
                a_lack_of_threads_is_an_error
            ];
        }
        (None, None) => {}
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
    cases.extend(if subject.unix {
        cases![bytes_around_a_passed_descriptor_are_echoed]
    } else {
        cases![
            urgent_data_is_echoed_in_its_place,
            a_lack_of_threads_is_an_error,
            a_lack_of_address_space_is_an_error
        ]
    });
    if subject.name == subject.backend.info().name {
        cases.extend(cases![calls_per_echo_are_as_documented]);
    }
    cases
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
    server.pause();
    let clients: Vec<_> =
        (0..700).map(|seed| (server.connect(), random_bytes(seed, 300))).collect();
    for _ in 0..2 {
        server.pause();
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
        server.pause();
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
    let server = subject.try_start(Limit::Descriptors, 64).unwrap();
    server.wait_until_asleep();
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
        server.pause();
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
    let before = server.counts();
    for seed in 0..ECHOES {
        round_trip(&client, seed as usize);
        server.wait_until_asleep();
    }
    let after = server.counts();
    assert_eq!(after.bytes - before.bytes, ECHOES * 64);

    let info = subject.backend.info();
    assert_eq!(info.calls_per_echo.is_some(), info.counts_syscalls);
    if let Some(documented) = info.calls_per_echo {
        assert_eq!(after.syscalls - before.syscalls, ECHOES * u64::from(documented));
    }
}

/// A read stops short at `mark`, with more input behind it and no further event to come.
fn check_input_behind(subject: &Subject, stalls: bool, mark: impl Fn(&Socket)) {
    let server = subject.start();
    let client = server.connect();
    round_trip(&client, 0);
    server.wait_until_asleep();
    // Or Nagle's algorithm would hold back the later parts. A Unix socket has none, and refuses.
    let _ = client.set_tcp_nodelay(true);
    server.pause();
    send(&client, b"before");
    mark(&client);
    send(&client, b"after");
    server.signal(Signal::SIGCONT);
    if stalls {
        server.wait_until_asleep();
        client.shutdown(Shutdown::Write).unwrap();
    }
    expect(&client, b"before!after");
}

fn urgent_data_is_echoed_in_its_place(subject: &Subject) {
    let mark = |client: &Socket| assert_eq!(client.send_out_of_band(b"!").unwrap(), 1);
    check_input_behind(subject, subject.backend.info().stalls_at_urgent_data, mark);
}

fn bytes_around_a_passed_descriptor_are_echoed(subject: &Subject) {
    check_input_behind(subject, subject.backend.info().stalls_at_passed_descriptor, |client| {
        let passed = File::open("/dev/null").unwrap();
        // A `cmsghdr` is its length, then its level and type. The descriptor follows.
        let fields = [libc::SOL_SOCKET, libc::SCM_RIGHTS, passed.as_raw_fd()];
        let mut control = (size_of::<usize>() + size_of_val(&fields)).to_ne_bytes().to_vec();
        control.extend(fields.map(i32::to_ne_bytes).as_flattened());
        let data = [IoSlice::new(b"!")];
        client.sendmsg(&MsgHdr::new().with_buffers(&data).with_control(&control), 0).unwrap();
    });
}
