//! tokio: a task per connection, written like blocking code and run on edge-triggered epoll.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `epoll_wait`, made out of sight.
//! - **Cost:** as epoll, plus waking and scheduling a task, and a buffer for each connection.
//! - **Pitfall:** tasks take turns only at an `await`, so one that computes holds up its thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Builder;

use crate::server::StopOnDrop;
use crate::{ACCEPT_PAUSE, Address, BUFFER_BYTES, Backend, Count, Counters, Info, Listener};
use crate::{Service, SlowLane, Topology};

pub struct Tokio;

impl Backend for Tokio {
    fn info(&self) -> Info {
        let summary = "the tokio runtime, with a task per connection";
        Info { shared_set: true, slow_requests: true, ..Info::new("tokio", summary) }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let Service { listener, stop, counters, slow, options } = service;
        let runtime = match options.topology {
            Topology::SharedSet => {
                Builder::new_multi_thread().worker_threads(options.workers).enable_all().build()
            }
            _ => Builder::new_current_thread().enable_all().build(),
        }?;
        let mut tasks = vec![runtime.spawn(or_stop(accept(listener, counters), stop.clone()))];
        if let Some(slow) = slow {
            tasks.push(runtime.spawn(or_stop(serve_slow(SlowLane::new(slow)?), stop.clone())));
        }
        runtime.block_on(async {
            drop(watch(&stop)?.readable().await?);
            for task in tasks {
                task.abort();
                match task.await {
                    Err(error) if error.is_cancelled() => {}
                    outcome => outcome??,
                }
            }
            Ok(())
        })
    }
}

async fn or_stop(
    task: impl Future<Output = io::Result<()>>,
    stop: Arc<nix::sys::eventfd::EventFd>,
) -> io::Result<()> {
    let _stops_the_server = StopOnDrop(&stop);
    task.await
}

async fn accept(listener: Listener, counters: Counters) -> io::Result<()> {
    if let Address::Tcp(_) = listener.address() {
        let listener = TcpListener::from_std(listener.into_socket().into())?;
        loop {
            adopt(listener.accept().await, &counters).await;
        }
    }
    let listener = UnixListener::from_std(listener.into_socket().into())?;
    loop {
        adopt(listener.accept().await, &counters).await;
    }
}

async fn adopt<S, A>(accepted: io::Result<(S, A)>, counters: &Counters)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    match accepted {
        Ok((stream, _)) => drop(tokio::spawn(echo(stream, counters.tally()))),
        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
        Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
    }
}

async fn echo(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    tally: crate::Tally,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while stream.read_buf(&mut buffer).await? > 0 {
        tally.add(Count::Bytes, buffer.len() as u64);
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

async fn serve_slow(mut lane: SlowLane) -> io::Result<()> {
    let watched = watch(&lane)?;
    loop {
        watched.readable().await?.clear_ready();
        lane.turn()?;
    }
}

fn watch(source: &impl AsFd) -> io::Result<AsyncFd<OwnedFd>> {
    let duplicate = source.as_fd().try_clone_to_owned()?;
    // SAFETY: the `AsyncFd` owns the descriptor, so it stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) }?)
}
