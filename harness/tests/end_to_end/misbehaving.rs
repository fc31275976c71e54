//! An echo server with one fault, for 64-byte messages; and an HTTP server with one reply.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

pub const PAUSE: Duration = Duration::from_millis(400);
pub const DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
pub enum Fault {
    None,
    /// These three spoil the third reply on a connection.
    Alters,
    Pads,
    Cuts,
    Trickles,
    /// A byte in 100 ms, from this reply on.
    Crawls(u64),
    /// These three happen at the 200th message.
    Dies,
    GoesSilent,
    Pauses,
    AcceptsFive,
    /// These two touch only the first connection that echoes.
    StallsOne,
    StallsOneForAWhile,
    IsSluggish,
    BurnsCpu,
    /// Every reply comes `DELAY` late, and connections do not wait for each other.
    Delays,
    /// One reply in 30 ms, over all connections.
    IsSerial,
    /// It listens with a backlog of 5, and accepts one connection in a millisecond.
    AcceptsSlowly,
    /// It answers in words, in colour.
    Refuses,
}

/// When each message arrived.
pub type Log = Arc<Mutex<Vec<Instant>>>;

fn converse(fault: Fault, mut client: TcpStream, log: &Log) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut is_first = false;
    for turn in 0.. {
        let mut reply = vec![0; 64];
        client.read_exact(&mut reply)?;
        let mut arrivals = log.lock().unwrap();
        arrivals.push(Instant::now());
        let total = arrivals.len();
        if fault == Fault::Pauses && total == 200 {
            sleep(PAUSE);
        }
        if fault == Fault::IsSerial {
            sleep(Duration::from_millis(30));
        }
        drop(arrivals);
        is_first |= total == 1;
        match fault {
            Fault::Alters if turn == 2 => reply[10] ^= 1,
            Fault::Pads if turn == 2 => reply.push(0),
            Fault::Cuts if turn == 2 => reply.truncate(60),
            Fault::Dies if total == 200 => std::process::exit(3),
            Fault::GoesSilent if total >= 200 => continue,
            Fault::StallsOne if is_first && turn >= 2 => continue,
            Fault::StallsOneForAWhile if is_first && turn == 2 => sleep(PAUSE * 3),
            Fault::IsSluggish => sleep(Duration::from_millis(2)),
            Fault::Delays => sleep(DELAY),
            Fault::Refuses => reply = b"-NOAUTH \x1b[31mlog in first\r\n".into(),
            Fault::BurnsCpu => crate::mocks::burn(Duration::from_millis(1))?,
            Fault::Crawls(from) if turn >= from => {
                for byte in reply.drain(..) {
                    client.write_all(&[byte])?;
                    sleep(PAUSE / 4);
                }
            }
            _ => {}
        }
        let piece = if fault == Fault::Trickles { 1 } else { reply.len().max(1) };
        reply.chunks(piece).try_for_each(|piece| client.write_all(piece))?;
    }
    Ok(())
}

fn serve(fault: Fault, listener: &TcpListener, log: &Log) -> ! {
    let most = if fault == Fault::AcceptsFive { 5 } else { usize::MAX };
    if fault == Fault::AcceptsSlowly {
        socket2::SockRef::from(listener).listen(5).unwrap();
    }
    for client in listener.incoming().flatten().take(most) {
        if fault == Fault::AcceptsSlowly {
            sleep(Duration::from_millis(1));
        }
        let log = log.clone();
        thread::spawn(move || converse(fault, client, &log));
    }
    loop {
        thread::park();
    }
}

/// On a thread of this process. Returns its address.
pub fn start(fault: Fault) -> (String, Log) {
    let (listener, log) = (TcpListener::bind("127.0.0.1:0").unwrap(), Log::default());
    let started = (listener.local_addr().unwrap().to_string(), log.clone());
    thread::spawn(move || serve(fault, &listener, &log));
    started
}

/// An HTTP server that sends `reply` to each request, and closes after `most` on a connection.
/// Returns its address, and the head of each request that it answered.
pub fn start_http(reply: &'static str, most: usize) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heads) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(vec![])));
    let started = (listener.local_addr().unwrap().to_string(), heads.clone());
    let converse = move |mut client: &TcpStream| {
        client.set_nodelay(true)?;
        let mut lines = BufReader::new(client).lines().map_while(Result::ok);
        for _ in 0..most {
            let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
            if head.is_empty() {
                break;
            }
            heads.lock().unwrap().push(head.join("\n"));
            client.write_all(reply.as_bytes())?;
        }
        // Closing with requests unread would be a reset.
        client.shutdown(Shutdown::Write)?;
        io::copy(&mut client, &mut io::sink())
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let converse = converse.clone();
            thread::spawn(move || converse(&client));
        }
    });
    started
}

/// The command that runs it in a process of its own.
pub fn command(fault: Fault) -> String {
    format!("{} misbehave {fault:?} {{port}}", std::env::current_exe().unwrap().display())
}

pub fn serve_if_asked() {
    if let [_, verb, fault, port] = &std::env::args().collect::<Vec<_>>()[..]
        && verb == "misbehave"
    {
        let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
        serve(fault.parse().unwrap(), &listener, &Log::default());
    }
}
