//! Servers that start, listen, work or place themselves in unusual ways.

use std::io::{self, BufRead, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{Pid, fork};

/// The CPU time that the mocks which work spend for each echo.
pub const WORK: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
pub enum Mock {
    Plain,
    /// It closes its listener after one connection, and ends with that connection.
    AcceptsOnce,
    /// Each connection's thread moves to every core, and makes the file `put-back` once it is back.
    LeavesItsCores,
    /// It adds each connection's congestion control to the file `congestion`.
    TellsCongestionControl,
    /// It moves to every core again at each echo.
    KeepsLeaving,
    /// It does each echo's `WORK` later, from a timer with the period in `$TIMER_MS`.
    Defers,
    /// A process for each connection does the `WORK`, and nobody waits for it.
    Forks,
    /// It writes a reply in two pieces, without `TCP_NODELAY`.
    Nagles,
    /// It answers each `ping` with `pong!`.
    Pongs,
    /// It answers 200 if the request has the header in `$NEEDS`, and else 403, quoting the request.
    Http,
}

/// The command that runs it in a process of its own, on the port in `$PORT`.
pub fn command(mock: Mock) -> String {
    format!("{} mock {mock:?}", std::env::current_exe().unwrap().display())
}

/// The same, as a command for `--external`.
pub fn external(mock: Mock) -> String {
    format!("PORT={{port}} {}", command(mock))
}

pub fn echo(client: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    io::copy(&mut io::BufReader::new(client), &mut &*client).map(drop)
}

pub fn burn(time: Duration) -> io::Result<()> {
    let spent = || nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let until = spent()? + time;
    while spent()? < until {}
    Ok(())
}

/// The echoes whose work has been put off.
static OWED: AtomicU32 = AtomicU32::new(0);

fn pay_from_a_timer(period: Duration) -> io::Result<()> {
    loop {
        thread::sleep(period);
        burn(WORK * OWED.swap(0, Relaxed))?;
    }
}

fn move_to_every_core(thread: Pid) -> nix::Result<()> {
    let mut all = CpuSet::new();
    (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu))?;
    sched_setaffinity(thread, &all)
}

/// Echoes 64-byte messages, with a step before each reply.
fn echo_after(mut client: &TcpStream, step: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let mut message = [0; 64];
    loop {
        client.read_exact(&mut message)?;
        step()?;
        client.write_all(&message)?;
    }
}

fn answer_http(mut client: &TcpStream) -> io::Result<()> {
    let needed = std::env::var("NEEDS").unwrap_or_default();
    let mut lines = io::BufReader::new(client).lines().map_while(Result::ok).peekable();
    while lines.peek().is_some() {
        let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let status = match needed.is_empty() || head.contains(&needed) {
            true => "200 OK".into(),
            false => format!("403 {}", head.join(" ")),
        };
        client.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\nhi").as_bytes())?;
    }
    Ok(())
}

fn converse(mock: Mock, mut client: &TcpStream) -> io::Result<()> {
    match mock {
        Mock::LeavesItsCores => {
            let (thread, given) = (nix::unistd::gettid(), sched_getaffinity(Pid::this())?);
            let watch = move || {
                while sched_getaffinity(thread)? != given {
                    thread::sleep(Duration::from_millis(1));
                }
                std::fs::write("put-back", "")
            };
            move_to_every_core(thread)?;
            thread::spawn(watch);
        }
        Mock::TellsCongestionControl => {
            let name = socket2::SockRef::from(client).tcp_congestion()?;
            let line = String::from_utf8_lossy(&name).replace('\0', "") + "\n";
            let mut file = std::fs::File::options().create(true).append(true).open("congestion")?;
            file.write_all(line.as_bytes())?;
        }
        Mock::KeepsLeaving => echo_after(client, || Ok(move_to_every_core(Pid::from_raw(0))?))?,
        Mock::Defers => echo_after(client, || {
            // Slowly, so that the timer can keep up.
            thread::sleep(4 * WORK);
            OWED.fetch_add(1, Relaxed);
            Ok(())
        })?,
        Mock::Forks => echo_after(client, || burn(WORK))?,
        Mock::Nagles => loop {
            let mut message = [0; 64];
            client.read_exact(&mut message)?;
            message.chunks(32).try_for_each(|piece| client.write_all(piece))?;
        },
        Mock::Pongs => loop {
            let mut request = [0; 4];
            client.read_exact(&mut request)?;
            client.write_all(if request == *b"ping" { b"pong!" } else { b"what?" })?;
        },
        Mock::Http => return answer_http(client),
        Mock::Plain | Mock::AcceptsOnce => {}
    }
    echo(client)
}

pub fn serve_if_asked() {
    let [_, verb, mock] = &std::env::args().collect::<Vec<_>>()[..] else { return };
    if verb != "mock" {
        return;
    }
    let (mock, port) = (mock.parse().unwrap(), std::env::var("PORT").unwrap());
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    if mock == Mock::Defers {
        let period = Duration::from_millis(std::env::var("TIMER_MS").unwrap().parse().unwrap());
        thread::spawn(move || pay_from_a_timer(period));
    }
    // SAFETY: ignoring a signal runs no handler.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }.unwrap();
    loop {
        let (client, _) = listener.accept().unwrap();
        match mock {
            Mock::AcceptsOnce => {
                drop(listener);
                let _ = echo(&client);
                std::process::exit(0);
            }
            Mock::Forks => {
                // SAFETY: this mock has only one thread.
                if unsafe { fork() }.unwrap().is_child() {
                    let _ = converse(mock, &client);
                    std::process::exit(0);
                }
            }
            _ => drop(thread::spawn(move || converse(mock, &client))),
        }
    }
}
