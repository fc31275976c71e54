//! Echo servers that start, listen or place themselves in unusual ways.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
pub enum Mock {
    Plain,
    /// It closes its listener after one connection, and ends with that connection.
    AcceptsOnce,
    /// Each connection's thread moves to every core, and makes the file `put-back` once it is back.
    LeavesItsCores,
    /// It adds each connection's congestion control to the file `congestion`.
    TellsCongestionControl,
}

/// The command that runs it in a process of its own, on the port in `$PORT`.
pub fn command(mock: Mock) -> String {
    format!("{} mock {mock:?}", std::env::current_exe().unwrap().display())
}

pub fn echo(client: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    io::copy(&mut io::BufReader::new(client), &mut &*client).map(drop)
}

fn converse(mock: Mock, client: &TcpStream) -> io::Result<()> {
    match mock {
        Mock::LeavesItsCores => {
            let (thread, mut all) = (nix::unistd::gettid(), CpuSet::new());
            let given = sched_getaffinity(Pid::this())?;
            (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu))?;
            let watch = move || {
                while sched_getaffinity(thread)? != given {
                    thread::sleep(std::time::Duration::from_millis(1));
                }
                std::fs::write("put-back", "")
            };
            sched_setaffinity(thread, &all)?;
            thread::spawn(watch);
        }
        Mock::TellsCongestionControl => {
            let name = socket2::SockRef::from(client).tcp_congestion()?;
            let line = String::from_utf8_lossy(&name).replace('\0', "") + "\n";
            let mut file = std::fs::File::options().create(true).append(true).open("congestion")?;
            file.write_all(line.as_bytes())?;
        }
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
    loop {
        let (client, _) = listener.accept().unwrap();
        if mock == Mock::AcceptsOnce {
            drop(listener);
            let _ = echo(&client);
            std::process::exit(0);
        }
        thread::spawn(move || converse(mock, &client));
    }
}
