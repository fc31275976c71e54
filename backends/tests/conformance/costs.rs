//! Requests that cost something: work on the main listener, and slow requests on the second.

use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::time::{Duration, Instant};

use muxbench_backends::{SlowPolicy, Topology};
use socket2::Socket;

use crate::fixture::*;

pub const REQUEST_BYTES: usize = 100;
/// A cost that the test waits for.
pub const BRIEF: Duration = Duration::from_millis(20);
/// A cost that outlasts the test, which can so look at a server in mid-request with no race.
pub const ENDLESS: Duration = Duration::from_secs(3600);

fn is_unanswered(client: &Socket) -> bool {
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    client.recv_with_flags(&mut [MaybeUninit::uninit()], flags).is_err()
}

pub fn work_is_done_once_for_each_request(subject: &Subject) {
    let mut server = subject.start();
    let (clients, mut sent) = ([server.connect(), server.connect()], [0; 2]);
    // Whole, pipelined, split, and larger than any read. The two clients' parts must not add up.
    for length in [REQUEST_BYTES, 16 * REQUEST_BYTES, 60, 39, 1, 250, 1_000_001, 49] {
        for (index, client) in clients.iter().enumerate() {
            stream_through(client, &random_bytes(index, length));
            sent[index] += length;
            let whole: usize = sent.iter().map(|bytes| bytes / REQUEST_BYTES).sum();
            assert_eq!(server.counts().requests, whole as u64);
        }
    }
}

pub fn work_comes_before_the_reply(subject: &Subject) {
    let server = subject.start();
    let client = server.connect();
    stream_through(&client, &[7; REQUEST_BYTES - 1]);
    send(&client, &[7]);
    server.wait_until_it_has_computed();
    assert!(is_unanswered(&client));
    server.kill();
}

pub fn a_slow_request_is_answered_after_its_work(subject: &Subject) {
    let server = subject.start();
    let (slow, started) = (connect(&server.slow_address, None), Instant::now());
    round_trip(&slow, 0);
    assert!(started.elapsed() >= BRIEF, "the work was not done");
    server.wait_until_asleep();
}

pub fn slow_requests_follow_their_policy(subject: &Subject) {
    let server = subject.start();
    let (fast, slow) = (server.connect(), connect(&server.slow_address, None));
    round_trip(&fast, 0);
    send(&slow, b"slow");
    server.wait_until_it_has_computed();

    let inline = subject.options.slow.is_some_and(|slow| slow.policy == SlowPolicy::Inline);
    if !inline || subject.backend.info().thread_per_connection {
        round_trip(&fast, 1);
    } else if subject.options.topology == Topology::Single {
        send(&fast, b"held up");
        server.wait_until_it_has_computed();
        assert!(is_unanswered(&fast), "the work was not done inline");
    }
    assert!(is_unanswered(&slow));
    server.kill();
}

pub fn a_reset_during_a_job_harms_nobody(subject: &Subject) {
    let server = subject.start();
    let idle = server.descriptors();
    let (slow, before) = (connect(&server.slow_address, None), server.cpu_time());
    send(&slow, b"never collected");
    eventually("the job has begun", || server.cpu_time() > before + BRIEF / 10);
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
