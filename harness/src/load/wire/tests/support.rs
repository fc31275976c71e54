//! Runs a test inside a private network, and looks at the kernel's side of it.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use itertools::Itertools;
use muxbench_backends::Address;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};

use super::super::device::{Device, PacketSocket};
use super::super::{Wire, ring_size};
use crate::host::network::{Link, PrivateNetwork, SERVER_ADDRESS};
use crate::load::framing::Framing;
use crate::load::{Generator, Job, Spin};

/// Only something that has hung takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
const LINK: &str = "MUXBENCH_TEST_LINK";

/// Defines a test whose body runs in a child, inside a private network of its own.
macro_rules! wire_test {
    (fn $name:ident($link:pat_param) $body:block) => {
        #[test]
        fn $name() {
            support::inside(concat!(module_path!(), "::", stringify!($name)), |$link| $body);
        }
    };
}
pub(super) use wire_test;

pub fn inside(path: &str, body: impl FnOnce(Link)) {
    if let Ok(link) = env::var(LINK) {
        crate::process::raise_descriptor_limit().unwrap();
        return body(serde_json::from_str(&link).unwrap());
    }
    let (_, name) = path.split_once("::").unwrap();
    let Some(mut network) = network_for(name) else { return };
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).take(2);
    let link = network.link(0, &cores.collect_vec()).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", name]).env(LINK, serde_json::to_string(&link).unwrap());
    network.enter(&mut command);
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}

/// Leaves the test out, and says so, unless the environment demands them all.
pub fn network_for(test: &str) -> Option<PrivateNetwork> {
    let left_out = |denied: &_| {
        assert!(env::var_os("MUXBENCH_TEST_ALL").is_none(), "{denied}");
        // Not with `eprintln`, whose output a passing test never shows.
        let line = format!("left out {test}: it needs a private network: {denied}\n");
        io::Write::write_all(&mut io::stderr(), line.as_bytes()).unwrap();
    };
    PrivateNetwork::create().inspect_err(left_out).ok()
}

pub fn any_port() -> Address {
    Address::Tcp(SocketAddr::from((SERVER_ADDRESS, 0)))
}

pub fn job(link: Link, target: &Address, connections: u64) -> Job {
    Job {
        connections,
        active: connections,
        size_bytes: 64,
        depth: 1,
        churn: false,
        slow_clients: 0,
        targets: vec![target.clone()],
        slow_target: None,
        first_connection: 0,
        framing: Framing::Echo,
        timeout: PATIENCE,
        seed: 1,
        spin: Spin::Always,
        reset_on_close: true,
        wire: Some(link),
    }
}

pub type Handler = fn(TcpStream);

/// A server that gives each connection to `serve`, in a thread, and accepts after each `pause`.
pub fn serve_with(backlog: i32, pause: Duration, serve: Handler) -> Address {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener.bind(&any_port().to_sockaddr().unwrap()).unwrap();
    listener.listen(backlog).unwrap();
    let address = Address::Tcp(listener.local_addr().unwrap().as_socket().unwrap());
    thread::spawn(move || {
        loop {
            thread::sleep(pause);
            let (socket, _) = listener.accept().unwrap();
            socket.set_tcp_nodelay(true).unwrap();
            thread::spawn(move || serve(socket.into()));
        }
    });
    address
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// For each of the kernel's connections, the bytes that it has had no ACK for.
pub fn unacknowledged_bytes() -> Vec<u32> {
    let sockets = procfs::net::tcp().unwrap().into_iter();
    sockets.filter(|it| it.state != procfs::net::TcpState::Listen).map(|it| it.tx_queue).collect()
}

pub fn kernel_retransmissions() -> u64 {
    let snmp = fs::read_to_string("/proc/net/snmp").unwrap();
    let tcp = snmp.lines().filter(|line| line.starts_with("Tcp:")).map(|line| line.split(' '));
    let (names, values) = tcp.collect_tuple().unwrap();
    names.zip(values).find(|(name, _)| *name == "RetransSegs").unwrap().1.parse().unwrap()
}

/// A generator that loses the frames for which `loses`, given whether they are outgoing, says so.
pub fn lossy(job: Job, loses: impl FnMut(bool) -> bool + 'static) -> Generator {
    let link = job.wire.unwrap();
    let generator = Generator::over(job, None, |setup| {
        let size = ring_size(setup.job, setup.requests.message_bytes());
        let socket = PacketSocket::open(link.interface_index, size)?;
        Wire::over(Lossy { socket, loses, loses_oldest: false }, setup, link)
    });
    generator.unwrap()
}

struct Lossy<F> {
    socket: PacketSocket,
    loses: F,
    loses_oldest: bool,
}

impl<F: FnMut(bool) -> bool> Device for Lossy<F> {
    fn send(&mut self, frames: &[[&[u8]; 2]]) -> io::Result<usize> {
        for (count, frame) in frames.iter().enumerate() {
            if !(self.loses)(true) && self.socket.send(&[*frame])? == 0 {
                return Ok(count);
            }
        }
        Ok(frames.len())
    }

    fn is_sending(&self) -> io::Result<bool> {
        self.socket.is_sending()
    }

    fn waiting(&self, most: usize) -> usize {
        self.socket.waiting(most)
    }

    fn peek(&self) -> &[u8] {
        if self.loses_oldest { &[] } else { self.socket.peek() }
    }

    fn dropped(&self) -> u64 {
        self.socket.dropped()
    }

    fn pop(&mut self) {
        self.socket.pop();
        self.loses_oldest = (self.loses)(false);
    }
}
