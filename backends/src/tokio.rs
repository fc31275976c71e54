//! tokio: a task per connection, written like blocking code and run on edge-triggered epoll.
//!
//! - **Calls per echo:** `recv`, `send` and a share of one `epoll_wait`, made out of sight.
//! - **Cost:** as epoll, plus waking and scheduling a task, and a buffer for each connection.
//! - **Pitfall:** tasks take turns only at an `await`, so one that computes holds up its thread.
//!
//! tokio takes a short read to mean that the socket is drained, as `epoll_edge.rs` does, but does
//! not watch for urgent data. So bytes behind urgent data, or behind a descriptor passed over a
//! Unix socket, wait until the peer next sends or closes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Builder;

use crate::address::Address;
use crate::backend::Backend;
use crate::buffer;
use crate::constants::ACCEPT_PAUSE;
use crate::counters::{Counters, Tally};
use crate::echo::Requests;
use crate::info::Info;
use crate::limits::check_threads;
use crate::listener::Listener;
use crate::options::{RequestWork, Topology};
use crate::service::{Service, StopOnDrop};
use crate::slow::SlowLane;

pub struct Tokio;

impl Backend for Tokio {
    fn info(&self) -> Info {
        let summary = "the tokio runtime, with a task per connection";
        Info {
            shared_set: true,
            slow_requests: true,
            request_work: true,
            stalls_at_urgent_data: true,
            stalls_at_passed_descriptor: true,
            ..Info::new("tokio", summary)
        }
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let Service { listener, stop, counters, slow, options } = service;
        let runtime = match options.topology {
            Topology::SharedSet => {
                // Short of threads, tokio would panic, or silently run with fewer.
                check_threads(options.workers)?;
                Builder::new_multi_thread().worker_threads(options.workers).enable_all().build()
            }
            _ => Builder::new_current_thread().enable_all().build(),
        }?;
        let accepting = accept(listener, options.work, counters);
        let mut tasks = vec![runtime.spawn(or_stop(accepting, stop.clone()))];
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

async fn accept(
    listener: Listener,
    work: Option<RequestWork>,
    counters: Counters,
) -> io::Result<()> {
    if let Address::Tcp(_) = listener.address() {
        let listener = TcpListener::from_std(listener.into_socket().into())?;
        loop {
            adopt(listener.accept().await, work, &counters).await;
        }
    }
    let listener = UnixListener::from_std(listener.into_socket().into())?;
    loop {
        adopt(listener.accept().await, work, &counters).await;
    }
}

async fn adopt<S, A>(accepted: io::Result<(S, A)>, work: Option<RequestWork>, counters: &Counters)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    match accepted {
        Ok((stream, _)) => drop(tokio::spawn(echo(stream, work, counters.tally()))),
        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
        Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
    }
}

async fn echo(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    work: Option<RequestWork>,
    tally: Tally,
) -> io::Result<()> {
    let (mut buffer, mut requests) = (Vec::new(), Requests::default());
    loop {
        buffer::prepare(&mut buffer)?;
        if stream.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        requests.received(buffer.len(), work, &tally);
        stream.write_all(&buffer).await?;
    }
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
