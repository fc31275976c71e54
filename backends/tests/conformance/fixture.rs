//! A server in a child process, and the means to talk to it and watch it.

use std::io::{BufRead, BufReader, Read, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use muxbench_backends::{Address, Backend, Count, Options, Server};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;
use socket2::{Socket, Type};

/// Only a hung server takes this long.
const PATIENCE: Duration = Duration::from_secs(30);
const SYSCALLS: [Count; 6] =
    [Count::Wait, Count::Recv, Count::Send, Count::Control, Count::Accept, Count::Close];

#[derive(Clone)]
pub struct Subject {
    pub name: String,
    pub backend: &'static dyn Backend,
    pub unix: bool,
    pub options: Options,
}

pub fn raise_descriptor_limit() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
}

/// Prints its addresses, then its bytes and syscalls for each line of input, until that ends.
pub fn serve_if_child(subjects: &[Subject]) {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, verb, name, descriptors] = &arguments[..] else { return };
    if verb != "serve-subject" {
        return;
    }
    if let Ok(limit) = descriptors.parse() {
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit).unwrap();
    }
    let subject = subjects.iter().find(|subject| subject.name == *name).unwrap();
    let unix = format!("unix:@muxbench-test-{}", std::process::id());
    let address = if subject.unix { &unix } else { "127.0.0.1:0" }.parse().unwrap();
    let server = Server::start(subject.backend, &address, subject.options).unwrap();
    println!("{} {}", server.address(), server.slow_address().unwrap_or(server.address()));
    for _ in stdin().lines() {
        let counts = server.counts();
        println!("{} {}", counts[Count::Bytes], SYSCALLS.iter().map(|&it| counts[it]).sum::<u64>());
    }
    server.stop().unwrap();
    std::process::exit(0);
}

pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
    pub address: Address,
    pub slow_address: Address,
}

impl Subject {
    pub fn start(&self) -> Running {
        self.start_with_descriptors("unchanged")
    }

    pub fn start_with_descriptors(&self, limit: &str) -> Running {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["serve-subject", &self.name, limit])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let (address, slow_address) = read_pair(&mut output);
        let running = Running { child, output, address, slow_address };
        running.wait_until_asleep();
        running
    }
}

fn read_pair<T: std::str::FromStr<Err: std::fmt::Debug>>(output: &mut impl BufRead) -> (T, T) {
    let line = output.lines().next().expect("the server has exited").unwrap();
    let (first, second) = line.split_once(' ').unwrap();
    (first.parse().unwrap(), second.parse().unwrap())
}

impl Running {
    pub fn connect(&self) -> Socket {
        connect(&self.address, None)
    }

    pub fn bytes_and_syscalls(&mut self) -> (u64, u64) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        read_pair(&mut self.output)
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn process(&self) -> Process {
        Process::new(self.child.id() as i32).unwrap()
    }

    pub fn descriptors(&self) -> usize {
        self.process().fd().unwrap().count()
    }

    pub fn resident_kib(&self) -> u64 {
        self.process().status().unwrap().rssanon.unwrap()
    }

    /// Context switches so far, if no thread is running.
    pub fn switches_if_asleep(&self) -> Option<u64> {
        let tasks = self.process().tasks().unwrap().flatten().flat_map(|task| task.status());
        tasks
            .map(|it| {
                let switches = it.voluntary_ctxt_switches? + it.nonvoluntary_ctxt_switches?;
                it.state.starts_with('S').then_some(switches)
            })
            .sum()
    }

    /// A server that spins never gets here.
    pub fn wait_until_asleep(&self) {
        eventually("the server sleeps", || {
            let before = self.switches_if_asleep();
            sleep(Duration::from_millis(10));
            before.is_some() && before == self.switches_if_asleep()
        });
    }
}

impl Drop for Running {
    /// Every case ends by checking that the server stops when asked, and had no error.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let started = Instant::now();
        while self.child.try_wait().unwrap().is_none() && started.elapsed() < PATIENCE {
            sleep(Duration::from_millis(2));
        }
        self.child.kill().unwrap();
        let status = self.child.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "the server ended with {status}");
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never true: {what}");
        sleep(Duration::from_millis(2));
    }
}

pub fn connect(address: &Address, buffer_bytes: Option<usize>) -> Socket {
    let address = address.to_sockaddr().unwrap();
    let socket = Socket::new(address.domain(), Type::STREAM, None).unwrap();
    if let Some(bytes) = buffer_bytes {
        socket.set_recv_buffer_size(bytes).unwrap();
        socket.set_send_buffer_size(bytes).unwrap();
        if !address.is_unix() {
            // Loopback's 64 KiB segments would not fit the window, and leave it to timers.
            socket.set_tcp_mss(1000).unwrap();
        }
    }
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&address).unwrap();
    socket
}

pub fn random_bytes(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

pub fn send(mut socket: &Socket, bytes: &[u8]) {
    socket.write_all(bytes).unwrap();
}

pub fn expect(mut socket: &Socket, bytes: &[u8]) {
    let mut reply = vec![0; bytes.len()];
    socket.read_exact(&mut reply).unwrap();
    assert!(reply == bytes, "the echo of {} bytes differs", bytes.len());
}

pub fn expect_end(mut socket: &Socket) {
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

pub fn round_trip(socket: &Socket, seed: usize) {
    let bytes = random_bytes(seed, 64);
    send(socket, &bytes);
    expect(socket, &bytes);
}

pub fn reset(socket: Socket) {
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}
