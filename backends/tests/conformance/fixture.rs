//! A server in a child process, and the means to talk to it and watch it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use muxbench_backends::{Address, Backend, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::Process;
use socket2::{Socket, Type};
use strum::{Display, EnumString};

/// Only a hung server takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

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

/// What a server is short of.
#[derive(Clone, Copy, Display, EnumString)]
pub enum Limit {
    None,
    Descriptors,
    /// The amount is the bytes beyond what the process has at its start.
    AddressSpace,
    NoThreads,
    OnlyFirstThread,
}

pub struct Counts {
    pub bytes: u64,
    pub syscalls: u64,
    pub requests: u64,
}

pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
    ended: bool,
    pub address: Address,
    pub slow_address: Address,
}

impl Subject {
    pub fn start(&self) -> Running {
        let running = self.try_start(Limit::None, 0).unwrap();
        running.wait_until_asleep();
        running
    }

    pub fn try_start(&self, limit: Limit, amount: u64) -> Result<Running, String> {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["serve-subject", &self.name, &limit.to_string(), &amount.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        match read_words(&mut output) {
            Ok([address, slow_address]) => {
                Ok(Running { child, output, address, slow_address, ended: false })
            }
            Err(error) => {
                assert_eq!(child.wait().unwrap().code(), Some(1), "{error}");
                Err(error)
            }
        }
    }
}

/// The next line's words, or the line itself if it holds something else.
fn read_words<T: FromStr, const N: usize>(output: &mut impl BufRead) -> Result<[T; N], String> {
    let line = output.lines().next().expect("the server has exited").unwrap();
    let words: Vec<_> = line.split(' ').map_while(|word| word.parse().ok()).collect();
    words.try_into().map_err(|_| line)
}

impl Running {
    pub fn connect(&self) -> Socket {
        connect(&self.address, None)
    }

    pub fn counts(&mut self) -> Counts {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        let [bytes, syscalls, requests] = read_words(&mut self.output).unwrap();
        Counts { bytes, syscalls, requests }
    }

    /// Stops a server that may have had an error, and returns that. A crash fails the test.
    pub fn finish(mut self) -> Result<(), String> {
        let (status, mut error) = (self.end(), String::new());
        self.output.read_to_string(&mut error).unwrap();
        assert!(matches!(status.code(), Some(0 | 1)), "the server ended with {status}");
        if status.success() { Ok(()) } else { Err(error) }
    }

    /// Ends a server that is too busy to stop when asked.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.end();
    }

    fn end(&mut self) -> ExitStatus {
        self.ended = true;
        drop(self.child.stdin.take());
        let started = Instant::now();
        while self.child.try_wait().unwrap().is_none() && started.elapsed() < PATIENCE {
            sleep(Duration::from_millis(2));
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap()
    }

    /// Holds all its threads still until `SIGCONT`.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
        eventually("it stops", || {
            let mut tasks = self.process().tasks().unwrap().flatten().flat_map(|task| task.stat());
            tasks.all(|task| task.state == 'T')
        });
    }

    pub fn cpu_time(&self) -> Duration {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.child.id() as i32));
        clock.unwrap().now().unwrap().into()
    }

    /// Waits until it has used far more CPU time than any echo takes.
    pub fn wait_until_it_has_computed(&self) {
        let before = self.cpu_time();
        eventually("it computes", || self.cpu_time() > before + Duration::from_millis(20));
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
        if !self.ended {
            let status = self.end();
            assert!(status.success() || std::thread::panicking(), "the server ended with {status}");
        }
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
    try_connect(address, buffer_bytes).unwrap()
}

pub fn try_connect(address: &Address, buffer_bytes: Option<usize>) -> io::Result<Socket> {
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
    socket.connect(&address).map(|()| socket)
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

pub fn stream_through(client: &Socket, bytes: &[u8]) {
    scope(|scope| {
        scope.spawn(|| send(client, bytes));
        expect(client, bytes);
    });
}

pub fn reset(socket: Socket) {
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}
