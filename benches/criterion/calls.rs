//! The cost of one call to a selector. Each time includes one reading of the clock.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode};
use muxbench::backends::readiness::{Interest, Selector};
use muxbench::backends::{Backend, REGISTRY};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::SockRef;

/// Loopback TCP sockets in a selector, some with a byte to read.
struct Watched {
    // First, so that it is dropped before the sockets.
    selector: Box<dyn Selector>,
    sockets: Vec<TcpStream>,
    ready: Vec<usize>,
    /// Whether a ready socket has to be re-armed to be reported again.
    reports_once: bool,
}

impl Watched {
    fn new(backend: &dyn Backend, count: usize, ready: usize) -> io::Result<Self> {
        let selector = backend.selector().expect("only selectors are listed")?;
        let (listener, mut sockets) = (TcpListener::bind("127.0.0.1:0")?, Vec::new());
        while sockets.len() < count {
            sockets.extend([TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0]);
        }
        for socket in &sockets {
            SockRef::from(socket).set_linger(Some(Duration::ZERO))?;
        }
        // Evenly spread: select and poll work hardest on what lies before the first ready one.
        let ready: Vec<_> = (0..ready).map(|nth| (2 * nth + 1) * count / (2 * ready)).collect();
        for &index in &ready {
            sockets[index ^ 1].write_all(b"!")?;
            sockets[index].peek(&mut [0])?;
        }
        let mut watched = Self { selector, sockets, ready, reports_once: false };
        for socket in &watched.sockets {
            // SAFETY: the sockets are dropped after the selector.
            unsafe { watched.selector.add(socket.as_fd(), Interest::Read)? };
        }
        let mut events = Vec::new();
        for _ in 0..2 {
            events.clear();
            watched.selector.wait(&mut events, Some(Duration::ZERO))?;
        }
        watched.reports_once = events.is_empty();
        Ok(watched)
    }

    fn time_waits(&mut self, waits: u64) -> io::Result<Duration> {
        let (mut events, mut total) = (Vec::new(), Duration::ZERO);
        for _ in 0..waits {
            if self.reports_once {
                for &index in &self.ready {
                    self.selector.rearm(self.sockets[index].as_fd(), Interest::Read)?;
                }
            }
            events.clear();
            total += timed(|| self.selector.wait(&mut events, None))?;
            assert_eq!(events.len(), self.ready.len(), "a wait must report each ready socket");
        }
        Ok(total)
    }

    /// The times of remove, add and re-arm, each on a socket that is not ready.
    fn time_controls(&mut self, rounds: u64) -> io::Result<[Duration; 3]> {
        let mut totals = [Duration::ZERO; 3];
        for socket in self.sockets.iter().cycle().take(rounds as usize) {
            totals[0] += timed(|| self.selector.remove(socket.as_fd()))?;
            // SAFETY: the sockets are dropped after the selector.
            totals[1] += timed(|| unsafe { self.selector.add(socket.as_fd(), Interest::Read) })?;
            totals[2] += timed(|| self.selector.rearm(socket.as_fd(), Interest::Read))?;
        }
        Ok(totals)
    }
}

fn timed(call: impl FnOnce() -> io::Result<()>) -> io::Result<Duration> {
    let started = Instant::now();
    call().map(|()| started.elapsed())
}

/// One benchmark for each selector and count. Its sockets open only if the filter selects it.
fn group(
    criterion: &mut Criterion,
    name: &str,
    (counts, ready): (&[usize], usize),
    time: impl Fn(&mut Watched, u64) -> io::Result<Duration>,
) {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).expect("every process has the limit");
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit).expect("the hard limit is allowed");
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for &count in counts {
        if count as u64 + 64 > limit {
            eprintln!("skipped {name} at {count}: the hard RLIMIT_NOFILE is {limit}");
            continue;
        }
        for &backend in REGISTRY.iter().filter(|backend| backend.selector().is_some()) {
            let mut watched = None;
            group.bench_function(BenchmarkId::new(backend.info().name, count), |bencher| {
                let open = || Watched::new(backend, count, ready).expect("cannot open sockets");
                let watched = watched.get_or_insert_with(open);
                bencher.iter_custom(|calls| time(watched, calls).expect("a call failed"));
            });
        }
    }
}

pub fn wait(criterion: &mut Criterion) {
    group(criterion, "wait-1-ready", (&[10, 100, 1000, 10_000], 1), Watched::time_waits);
    group(criterion, "wait-100-ready", (&[100, 1000, 10_000], 100), Watched::time_waits);
}

pub fn control(criterion: &mut Criterion) {
    for (position, name) in ["remove", "add", "re-arm"].into_iter().enumerate() {
        let time = |watched: &mut Watched, rounds| Ok(watched.time_controls(rounds)?[position]);
        group(criterion, name, (&[1000], 0), time);
    }
}
