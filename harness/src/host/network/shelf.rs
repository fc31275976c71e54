//! Keeps each link's packet socket from one generator to the next.
//!
//! Giving such a socket a ring, and closing it, make the kernel wait for three RCU grace periods.
//! That is tens of milliseconds, for every generator of every launch. So a generator leaves its
//! socket with a thread of the harness, over a Unix socket, and the next one asks there first.

use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::SockRef;

/// An abstract name, which only processes in the same network namespace can reach.
const NAME: &str = "muxbench-shelf";
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_MESSAGE: usize = 256;

/// The harness's side.
pub struct Shelf {
    listener: UnixListener,
    thread: Option<JoinHandle<()>>,
}

impl Shelf {
    /// To be called inside the namespace.
    pub fn listen() -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(NAME)?)
    }

    pub fn start(listener: UnixListener) -> io::Result<Self> {
        let visitors = listener.try_clone()?;
        let thread = thread::Builder::new().spawn(move || {
            let mut kept = HashMap::new();
            while let Ok((visitor, _)) = visitors.accept() {
                // A generator that gets no answer opens a socket of its own.
                _ = serve(&visitor, &mut kept);
            }
            // Side by side, so that they share their grace periods.
            thread::scope(|scope| {
                for item in kept.into_values() {
                    _ = thread::Builder::new().spawn_scoped(scope, || drop(item));
                }
            });
        })?;
        Ok(Self { listener, thread: Some(thread) })
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        // This makes `accept` fail.
        if SockRef::from(&self.listener).shutdown(Shutdown::Both).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

/// A visitor names a link. If it brings a socket, that is kept; if not, it gets the kept one.
fn serve(
    visitor: &UnixStream,
    kept: &mut HashMap<u32, (serde_json::Value, OwnedFd)>,
) -> io::Result<()> {
    visitor.set_read_timeout(Some(PATIENCE))?;
    match receive(visitor)? {
        ((link, note), Some(socket)) => _ = kept.insert(link, (note, socket)),
        ((link, _), None) => {
            if let Some((note, socket)) = kept.remove(&link) {
                send(visitor, &note, Some(&socket))?;
            }
        }
    }
    Ok(())
}

/// Leaves a link's socket, with a note on its state.
pub fn put(link: u32, note: &impl Serialize, socket: &dyn AsRawFd) -> io::Result<()> {
    send(&visit()?, &(link, note), Some(socket))
}

/// Takes what was left for a link, if anything was.
pub fn take<Note: DeserializeOwned>(link: u32) -> Option<(Note, OwnedFd)> {
    let shelf = visit().ok()?;
    send(&shelf, &(link, ()), None).ok()?;
    let (note, socket) = receive(&shelf).ok()?;
    Some((note, socket?))
}

fn visit() -> io::Result<UnixStream> {
    let shelf = UnixStream::connect_addr(&SocketAddr::from_abstract_name(NAME)?)?;
    shelf.set_read_timeout(Some(PATIENCE))?;
    Ok(shelf)
}

fn send(peer: &UnixStream, message: &impl Serialize, fd: Option<&dyn AsRawFd>) -> io::Result<()> {
    let (bytes, fd) = (serde_json::to_vec(message)?, fd.map(|fd| [fd.as_raw_fd()]));
    let rights = fd.as_ref().map(|fd| ControlMessage::ScmRights(fd));
    let parts = [IoSlice::new(&bytes)];
    sendmsg::<()>(peer.as_raw_fd(), &parts, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

fn receive<T: DeserializeOwned>(peer: &UnixStream) -> io::Result<(T, Option<OwnedFd>)> {
    let (mut bytes, mut control) = ([0; LONGEST_MESSAGE], nix::cmsg_space!(RawFd));
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(peer.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let fds = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(fds) => fds,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
    let (fd, length) = (fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).last(), message.bytes);
    Ok((serde_json::from_slice(&bytes[..length])?, fd))
}
