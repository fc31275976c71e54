//! The wire against the kernel's TCP, with real backends and with servers that misbehave.

mod support;

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use muxbench_backends::{BASELINE, Count, Options, REGISTRY, Server, SlowRequests, Topology};

use crate::host::network::{Link, SERVER_ADDRESS};
use crate::load::{Generator, Job, Pace, Phases, SliceCounts};
use crate::workload::Arrivals;
use support::*;

fn baseline() -> Server {
    Server::start(BASELINE, &any_port(), Options::default()).unwrap()
}

fn phases() -> Phases {
    Phases { window: Duration::from_millis(20), sweeps: 2, ..Phases::default() }
}

fn open_and_load(generator: &mut Generator, pace: Pace) -> SliceCounts {
    generator.open(u64::MAX).unwrap();
    let counts = generator.slice(phases(), pace).unwrap();
    generator.settle().unwrap();
    assert!(counts.all_echoes > 0 && counts.unanswered == 0, "{counts:?}");
    counts
}

#[track_caller]
fn assert_same_bytes(generator: &Generator, job: &Job, servers: &[Server]) {
    let served = || servers.iter().map(|server| server.counts()[Count::Bytes]).sum::<u64>();
    let verified = generator.requests_answered() * job.size_bytes;
    eventually("the server counted all that was verified", || served() >= verified);
    assert_eq!(served(), verified, "{job:?}");
}

/// Loads the servers, and checks that nothing is pending afterwards, nor left at the end.
fn check(job: Job, pace: Pace, servers: &[Server]) -> SliceCounts {
    let mut generator = Generator::new(job.clone(), None).unwrap();
    let counts = open_and_load(&mut generator, pace);
    assert_same_bytes(&generator, &job, servers);
    eventually("all is acknowledged", || unacknowledged_bytes().iter().all(|&bytes| bytes == 0));
    drop(generator);
    eventually("the server has no connection", || unacknowledged_bytes().is_empty());
    counts
}

fn failure(job: Job) -> String {
    let mut generator = Generator::new(job, None).unwrap();
    let outcome = generator.open(u64::MAX).and_then(|_| generator.slice(phases(), Pace::Closed));
    format!("{:#}", outcome.unwrap_err())
}

fn echo(stream: TcpStream) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = (&stream).read(&mut buffer) {
        _ = (&stream).write_all(&buffer[..length]);
    }
}

fn serve(connection: Handler) -> muxbench_backends::Address {
    serve_with(1024, Duration::ZERO, connection)
}

fn read_request(mut stream: &TcpStream) -> [u8; 64] {
    let mut request = [0; 64];
    stream.read_exact(&mut request).unwrap();
    request
}

fn stay_silent(_stream: TcpStream) {
    thread::sleep(PATIENCE);
}

#[test]
fn a_child_is_the_same_user_in_another_network() {
    let Some(mut network) = network_for("a_child_is_the_same_user_in_another_network") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "id -u; readlink /proc/self/ns/net; : > made"]).current_dir(&folder);
    network.enter(&mut command);
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let ([user, net], own) =
        (output.lines().collect::<Vec<_>>()[..].try_into().unwrap(), nix::unistd::geteuid());
    assert_eq!(user, own.to_string());
    assert_ne!(net, fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap());
    assert_eq!(folder.path().join("made").metadata().unwrap().uid(), own.as_raw());
    assert!(TcpListener::bind((SERVER_ADDRESS, 0)).is_err(), "the address shows outside");

    let [first, second, again] = [1, 2, 1].map(|slot| network.link(slot, &[]).unwrap());
    assert!(first == again && first.clients != second.clients);
}

wire_test! {
    fn loopback_works_inside_too(link) {
        let control = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control");
        assert_eq!(control.unwrap(), "reno\n");
        let server = Server::start(BASELINE, &"127.0.0.1:0".parse().unwrap(), Options::default());
        let servers = [server.unwrap()];
        let job = job(link, servers[0].address(), 10);
        let refusal = Generator::new(job.clone(), None).err().unwrap().to_string();
        assert!(refusal.contains("leads only to"), "{refusal}");
        check(Job { wire: None, ..job }, Pace::Closed, &servers);
    }
}

wire_test! {
    fn every_backend_counts_the_bytes_that_were_verified(link) {
        for &backend in REGISTRY.iter().filter(|backend| backend.probe().is_ok()) {
            let servers = [Server::start(backend, &any_port(), Options::default()).unwrap()];
            check(Job { active: 50, ..job(link, servers[0].address(), 200) }, Pace::Closed, &servers);
            servers.into_iter().for_each(|server| server.stop().unwrap());
        }
    }
}

wire_test! {
    fn all_sizes_and_depths_are_echoed(link) {
        let shapes = [(1, 1, 3), (64, 16, 20), (513, 3, 9), (65_496, 2, 4), (1 << 20, 16, 2), (64 << 20, 1, 1)];
        for (size_bytes, depth, connections) in shapes {
            let servers = [baseline()];
            let job = Job { size_bytes, depth, ..job(link, servers[0].address(), connections) };
            check(job, Pace::Closed, &servers);
        }
    }
}

wire_test! {
    fn churn_makes_a_connection_for_each_echo(link) {
        let servers = [baseline()];
        let job = Job { churn: true, ..job(link, servers[0].address(), 30) };
        let counts = check(job, Pace::Closed, &servers);
        assert!(servers[0].counts()[Count::Accept] >= 30 + counts.all_echoes as u64);
    }
}

wire_test! {
    fn shards_and_workers_share_the_load(link) {
        let options = Options { topology: Topology::Reuseport, workers: 2, ..Options::default() };
        let servers = [(); 3].map(|()| Server::start(BASELINE, &any_port(), options).unwrap());
        let targets = servers.iter().map(|server| server.address().clone()).collect();
        check(Job { targets, ..job(link, &any_port(), 600) }, Pace::Closed, &servers);
        assert!(servers.iter().all(|server| server.counts()[Count::Bytes] >= 200 * 64));
    }
}

wire_test! {
    fn an_open_loop_has_all_its_requests_answered_beside_slow_ones(link) {
        let (cost, (work, policy)) = (Duration::from_millis(5), Default::default());
        let options = Options { slow: Some(SlowRequests { cost, work, policy }), ..Options::default() };
        let server = Server::start(BASELINE, &any_port(), options).unwrap();
        let slow_target = server.slow_address().cloned();
        let job = Job { slow_clients: 2, slow_target, ..job(link, server.address(), 20) };
        let mut generator = Generator::new(job, None).unwrap();
        let pace = Pace::Open { rate_per_s: 10_000.0, arrivals: Arrivals::Poisson };
        let counts = open_and_load(&mut generator, pace);
        assert_eq!(counts.all_echoes, counts.offered);
        assert_eq!(generator.requests_answered() as i64, 22 + counts.offered + 2);
    }
}

wire_test! {
    fn nothing_is_sent_twice_in_a_slice_or_between_two(link) {
        // A stall of the whole machine does cause retransmissions, so one clean run suffices.
        let is_clean = |(size_bytes, depth, connections, churn)| {
            let (server, before) = (baseline(), kernel_retransmissions());
            let job = Job { size_bytes, depth, churn, ..job(link, server.address(), connections) };
            let mut generator = Generator::new(job, None).unwrap();
            let first = open_and_load(&mut generator, Pace::Closed);
            thread::sleep(Duration::from_millis(300));
            let second = generator.slice(phases(), Pace::Closed).unwrap();
            first.retransmissions + second.retransmissions == 0 && kernel_retransmissions() == before
        };
        for shape in [(64, 1, 900, false), (64, 1, 50, true), (300_000, 4, 8, false)] {
            assert!((0..10).any(|_| is_clean(shape)), "{shape:?}");
        }
    }
}

fn check_despite(link: Link, change: fn(Job) -> Job, loses: impl FnMut(bool) -> bool + 'static) {
    let servers = [baseline()];
    let job = change(job(link, servers[0].address(), 100));
    let (mut generator, before) = (lossy(job.clone(), loses), kernel_retransmissions());
    let mut retransmissions = 0;
    eventually("something is sent again", || {
        retransmissions += open_and_load(&mut generator, Pace::Closed).retransmissions;
        retransmissions > 0 || kernel_retransmissions() > before
    });
    assert_same_bytes(&generator, &job, &servers);
}

wire_test! {
    fn the_counts_agree_with_one_packet_in_a_hundred_lost(link) {
        let changes: [fn(Job) -> Job; 3] = [
            |job| Job { depth: 4, ..job },
            |job| Job { churn: true, ..job },
            |job| Job { connections: 10, active: 10, size_bytes: 500_000, ..job },
        ];
        for (change, seed) in changes.into_iter().zip(1..) {
            let mut rng = fastrand::Rng::with_seed(seed);
            check_despite(link, change, move |_| rng.u32(..100) == 0);
        }
    }
}

wire_test! {
    fn the_counts_agree_after_the_backlog_overflows(link) {
        // A full backlog drops every frame for a while: here, once the connections are open.
        let mut sent = 0;
        check_despite(link, |job| job, move |is_outgoing| {
            sent += u32::from(is_outgoing);
            is_outgoing && (450..600).contains(&sent)
        });
    }
}

wire_test! {
    fn a_server_that_has_to_repeat_itself_is_counted(link) {
        let (server, before) = (baseline(), kernel_retransmissions());
        let mut generator = Generator::new(job(link, server.address(), 1), None).unwrap();
        generator.open(1).unwrap();
        // Without `settle`, the last reply has no ACK.
        generator.slice(phases(), Pace::Closed).unwrap();
        eventually("the server sends it again", || kernel_retransmissions() > before);
        eventually("that is counted", || {
            generator.slice(phases(), Pace::Closed).unwrap().retransmissions > 0
        });
    }
}

wire_test! {
    fn generators_that_follow_each_other_share_a_socket_of_their_size(link) {
        let sockets_after = |size_bytes| {
            let servers = [baseline()];
            check(Job { size_bytes, ..job(link, servers[0].address(), 3) }, Pace::Closed, &servers);
            let table = fs::read_to_string("/proc/net/packet").unwrap();
            let inodes = table.lines().skip(1).filter_map(|row| row.split_whitespace().last());
            inodes.map(String::from).collect::<Vec<_>>()
        };
        let [first, second, larger] = [64, 64, 5000].map(sockets_after);
        assert!(first.len() == 1 && second == first, "{first:?} {second:?}");
        assert!(larger.len() == 1 && larger != first, "{first:?} {larger:?}");
    }
}

wire_test! {
    fn a_short_accept_queue_only_delays_connections(link) {
        let target = serve_with(1, Duration::from_millis(2), echo);
        let mut generator = Generator::new(job(link, &target, 30), None).unwrap();
        assert_eq!(generator.open(u64::MAX).unwrap(), 30);
    }
}

wire_test! {
    fn a_closed_window_is_waited_out(link) {
        let target = serve(|stream| {
            thread::sleep(Duration::from_millis(600));
            echo(stream);
        });
        let job = Job { size_bytes: 8 << 20, ..job(link, &target, 1) };
        assert_eq!(Generator::new(job, None).unwrap().open(1).unwrap(), 1);
    }
}

wire_test! {
    fn a_server_may_close_first_under_churn(link) {
        let target = serve(|mut stream| _ = stream.write_all(&read_request(&stream)));
        let mut generator = Generator::new(Job { churn: true, ..job(link, &target, 5) }, None).unwrap();
        open_and_load(&mut generator, Pace::Closed);
        drop(generator);
        eventually("not even a TIME_WAIT is left", || unacknowledged_bytes().is_empty());
    }
}

wire_test! {
    fn each_fault_of_a_server_is_named(link) {
        let faults: [(Handler, &str); 4] = [
            (|mut stream| _ = stream.write_all(&read_request(&stream).map(|byte| !byte)), "offset 0"),
            (|stream| _ = read_request(&stream), "the server closed it"),
            (|mut stream| _ = stream.write_all(&read_request(&stream)[..10]), "offset 10: the server closed"),
            // Closing with unread bytes sends a reset.
            (|stream| _ = stream.peek(&mut [0]), "reset by peer"),
        ];
        for (server, cause) in faults {
            let message = failure(job(link, &serve(server), 1));
            assert!(message.contains(cause), "{message}");
        }
        let nobody = muxbench_backends::Address::Tcp((SERVER_ADDRESS, 9).into());
        assert!(failure(job(link, &nobody, 1)).contains("refused"));
    }
}

wire_test! {
    fn a_server_that_never_reads_is_given_up_and_reset(link) {
        for size_bytes in [64, 16 << 20] {
            let timeout = Duration::from_millis(400);
            let message = failure(Job { size_bytes, timeout, ..job(link, &serve(stay_silent), 2) });
            assert!(message.contains("silent for 400ms"), "{message}");
            eventually("the server has no connection", || unacknowledged_bytes().is_empty());
        }
    }
}

wire_test! {
    fn the_generator_stops_when_its_lifeline_closes(link) {
        let (lifeline, _) = io::pipe().unwrap();
        let generator = Generator::new(job(link, &serve(stay_silent), 1), Some(lifeline.as_fd()));
        let message = format!("{:#}", generator.unwrap().open(1).unwrap_err());
        assert!(message.contains("stopped"), "{message}");
    }
}
