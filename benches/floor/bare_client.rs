//! The fewest calls that keep 64-byte echoes going, taking turns with the real generator.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use muxbench::Solo;
use muxbench::backends::BATCH;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

const LAUNCHES: usize = 11;
const ROUNDS: usize = 20;

struct BareClient {
    epoll: Epoll,
    sockets: Vec<TcpStream>,
}

impl BareClient {
    fn connect(address: &str, connections: u64) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::empty())?;
        let connect = |index| {
            let socket = TcpStream::connect(address)?;
            socket.set_nodelay(true)?;
            socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
            epoll
                .add(&socket, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, index))?;
            Ok(socket)
        };
        Ok(Self { sockets: (0..connections).map(connect).collect::<Result<_>>()?, epoll })
    }

    fn cpu_per_echo(&mut self, echoes: usize) -> Result<Duration> {
        let (mut message, mut events) = ([0; 64], [EpollEvent::empty(); BATCH]);
        let started = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
        self.sockets.iter_mut().try_for_each(|socket| socket.write_all(&message))?;
        let mut received = 0;
        while received < echoes {
            let ready = self.epoll.wait(&mut events, EpollTimeout::NONE)?;
            for event in &events[..ready] {
                let mut socket = &self.sockets[event.data() as usize];
                socket.read_exact(&mut message)?;
                received += 1;
                if received + self.sockets.len() <= echoes {
                    socket.write_all(&message)?;
                }
            }
        }
        let spent = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)? - started;
        Ok(Duration::from(spent) / echoes as u32)
    }
}

/// The generator's CPU per echo over the bare client's, on one core and against one server.
fn launch(connections: u64) -> Result<f64> {
    let mut solo = Solo::plan(&format!(
        "--backends epoll-level --connections {connections} --network loopback --placement split"
    ))?;
    let mut started = solo.start()?;
    let address = started.address().context("a server has an address")?.to_string();
    let mut bare = BareClient::connect(&address, connections)?;
    let (this, mut core) = (Pid::from_raw(0), CpuSet::new());
    let allowed = sched_getaffinity(this)?;
    core.set(started.generator_core().context("a server has a generator")?)?;
    sched_setaffinity(this, &core)?;

    // The generator adds a sweep of ramp and one of drain to what it is asked for.
    let echoes = (connections * 4).max(if connections > 1 { 2000 } else { 400 });
    let (mut generator, mut floor) = (Duration::ZERO, Duration::ZERO);
    for round in 0..=ROUNDS {
        let own = started.generator_cpu(echoes)?;
        let other = bare.cpu_per_echo((echoes + 2 * connections) as usize)?;
        if round > 0 {
            (generator, floor) = (generator + own, floor + other);
        }
    }
    sched_setaffinity(this, &allowed)?;
    Ok(generator.div_duration_f64(floor))
}

pub fn compare() -> Result<()> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    println!(
        "Generator CPU per echo over the bare client's: median and range of {LAUNCHES} launches"
    );
    for connections in [1, 100, 1000] {
        let mut ratios = (0..LAUNCHES).map(|_| launch(connections)).collect::<Result<Vec<_>>>()?;
        ratios.sort_by(f64::total_cmp);
        let [least, median, most] = [0, LAUNCHES / 2, LAUNCHES - 1].map(|rank| ratios[rank]);
        println!("{connections:>6} connections  {median:.3}× ({least:.3}–{most:.3})");
    }
    Ok(())
}
