//! libuv, the loop under Node.js: callbacks on level-triggered epoll.
//!
//! - **Calls per echo:** `read`, `write` and a share of one `epoll_wait`, made out of sight.
//! - **Cost:** as epoll, plus the loop's own bookkeeping of timers and handles in each turn.
//! - **Pitfall:** `uv_write` queues without limit. Backpressure is the caller's job, done here by
//!   not reading while a write is queued. Out of descriptors, libuv closes the waiting clients.

mod ffi;

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, RawFd};
use std::{io, ptr};

use ffi::{Api, Buffer, Object, allocate, check, data};

use crate::address::Address;
use crate::backend::Backend;
use crate::constants::{BACKLOG, BUFFER_BYTES};
use crate::counters::Tally;
use crate::echo::Requests;
use crate::info::Info;
use crate::listener::Listener;
use crate::options::RequestWork;
use crate::service::Service;
use crate::slow::SlowLane;

pub struct Libuv;

impl Backend for Libuv {
    fn info(&self) -> Info {
        let summary = "the system's libuv, loaded at run time";
        Info { slow_requests: true, request_work: true, ..Info::new("libuv", summary) }
    }

    fn probe(&self) -> Result<Option<String>, String> {
        ffi::api().map(|uv| Some(uv.version()))
    }

    fn serve(&self, service: Service) -> io::Result<()> {
        let uv = ffi::api().map_err(io::Error::other)?;
        let mut scratch = Vec::<u8>::with_capacity(BUFFER_BYTES);
        let state = State {
            uv,
            // SAFETY: takes no argument.
            event_loop: allocate::<()>(unsafe { (uv.loop_size)() }, ptr::null_mut()),
            tcp: matches!(service.listener.address(), Address::Tcp(_)),
            scratch: scratch.as_mut_ptr(),
            slow: RefCell::new(service.slow.map(SlowLane::new).transpose()?),
            failure: Cell::new(None),
            work: service.options.work,
            // SAFETY: it takes any kind of handle.
            handle_bytes: ffi::HANDLES
                .map(|kind| unsafe { (uv.handle_size)(kind) })
                .into_iter()
                .fold(0, usize::max),
            tally: service.counters.tally(),
        };
        // SAFETY: `state` and `scratch` outlive the loop, which runs on this thread alone, and
        // every handle is closed before the loop is.
        unsafe {
            let outcome = check((uv.loop_init)(state.event_loop)).and_then(|()| {
                let outcome = state.run(service.listener, service.stop.as_raw_fd());
                (uv.walk)(state.event_loop, close_walked, ptr::null_mut());
                (uv.run)(state.event_loop, 0);
                outcome.and(check((uv.loop_close)(state.event_loop)))
            });
            libc::free(state.event_loop);
            outcome
        }
    }
}

/// What every handle's user pointer points to.
///
/// The unsafe methods and callbacks below share one contract: they run on the loop's thread, with
/// an initialised loop and live handles made by [`State::handle`].
struct State {
    uv: &'static Api,
    event_loop: Object,
    tcp: bool,
    scratch: *mut u8,
    slow: RefCell<Option<SlowLane>>,
    failure: Cell<Option<io::Error>>,
    work: Option<RequestWork>,
    /// The size of the largest kind of handle. Each handle is followed by its [`Requests`].
    handle_bytes: usize,
    tally: Tally,
}

/// What a queued write's user pointer points to.
struct Unsent {
    stream: Object,
    bytes: Box<[u8]>,
}

impl State {
    unsafe fn of<'a>(handle: Object) -> &'a Self {
        // SAFETY: see `State`.
        unsafe { &*data(handle) }
    }

    unsafe fn handle(&self, init: impl FnOnce(Object) -> c_int) -> io::Result<Object> {
        // SAFETY: see `State`. A handle that failed to initialise is unknown to the loop.
        unsafe {
            let bytes = self.handle_bytes + size_of::<Requests>();
            let handle = allocate(bytes, ptr::from_ref(self).cast_mut());
            self.requests(handle).write(Requests::default());
            check(init(handle)).map(|()| handle).inspect_err(|_| libc::free(handle))
        }
    }

    /// Aligned, since a handle holds pointers and so its size is a multiple of theirs.
    fn requests(&self, handle: Object) -> *mut Requests {
        handle.wrapping_byte_add(self.handle_bytes).cast()
    }

    unsafe fn stream(&self) -> io::Result<Object> {
        // SAFETY: see `State`.
        unsafe {
            if self.tcp {
                self.handle(|it| (self.uv.tcp_init)(self.event_loop, it))
            } else {
                self.handle(|it| (self.uv.pipe_init)(self.event_loop, it, 0))
            }
        }
    }

    unsafe fn watch(
        &self,
        fd: RawFd,
        ready: unsafe extern "C" fn(Object, c_int, c_int),
    ) -> io::Result<()> {
        // SAFETY: see `State`.
        unsafe {
            let poll = self.handle(|it| (self.uv.poll_init)(self.event_loop, it, fd))?;
            check((self.uv.poll_start)(poll, ffi::READABLE, ready))
        }
    }

    unsafe fn run(&self, listener: Listener, stop: RawFd) -> io::Result<()> {
        let open = if self.tcp { self.uv.tcp_open } else { self.uv.pipe_open };
        // SAFETY: see `State`. The handle takes over the listener's descriptor.
        unsafe {
            let server = self.stream()?;
            check(open(server, listener.into_socket().into_raw_fd()))?;
            check((self.uv.listen)(server, BACKLOG, on_connection))?;
            self.watch(stop, on_stop)?;
            if let Some(lane) = &*self.slow.borrow() {
                self.watch(lane.as_fd().as_raw_fd(), on_slow)?;
            }
            (self.uv.run)(self.event_loop, 0);
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    unsafe fn fail(&self, error: io::Error) {
        self.failure.set(Some(error));
        // SAFETY: see `State`.
        unsafe { (self.uv.stop)(self.event_loop) }
    }

    unsafe fn read_or_close(&self, stream: Object, status: c_int) {
        // SAFETY: see `State`.
        unsafe {
            if status < 0 || (self.uv.read_start)(stream, on_allocate, on_read) < 0 {
                self.close(stream);
            }
        }
    }

    unsafe fn close(&self, handle: Object) {
        // SAFETY: see `State`. libuv is done with a handle when it calls the close callback.
        unsafe {
            if (self.uv.is_closing)(handle) == 0 {
                (self.uv.close)(handle, libc::free);
            }
        }
    }

    unsafe fn echo(&self, stream: Object, length: usize) {
        // SAFETY: see `State`. libuv has just read `length` bytes into the scratch buffer, and
        // the unsent tail lives until `on_written`.
        unsafe {
            (*self.requests(stream)).received(length, self.work, &self.tally);
            let sent = match (self.uv.try_write)(stream, &Buffer { base: self.scratch, length }, 1)
            {
                sent @ 0.. => sent as usize,
                error if error == -libc::EAGAIN => 0,
                _ => return self.close(stream),
            };
            if sent == length {
                return;
            }
            (self.uv.read_stop)(stream);
            let bytes = std::slice::from_raw_parts(self.scratch, length)[sent..].into();
            let unsent = Box::into_raw(Box::new(Unsent { stream, bytes }));
            let tail = Buffer { base: (*unsent).bytes.as_mut_ptr(), length: length - sent };
            let request = allocate((self.uv.req_size)(ffi::WRITE), unsent);
            let status = (self.uv.write)(request, stream, &tail, 1, on_written);
            if status < 0 {
                on_written(request, status);
            }
        }
    }
}

unsafe extern "C" fn on_connection(server: Object, status: c_int) {
    if status < 0 {
        return;
    }
    // SAFETY: see `State`.
    unsafe {
        let state = State::of(server);
        match state.stream() {
            Ok(client) => state.read_or_close(client, (state.uv.accept)(server, client)),
            Err(error) => state.fail(error),
        }
    }
}

unsafe extern "C" fn on_allocate(stream: Object, _suggested: usize, buffer: *mut Buffer) {
    // SAFETY: see `State`. One buffer serves all, as each read is dealt with before the next.
    unsafe { buffer.write(Buffer { base: State::of(stream).scratch, length: BUFFER_BYTES }) }
}

unsafe extern "C" fn on_read(stream: Object, length: isize, _scratch: *const Buffer) {
    // SAFETY: see `State`.
    unsafe {
        match length {
            0 => {}
            1.. => State::of(stream).echo(stream, length as usize),
            _ => State::of(stream).close(stream),
        }
    }
}

unsafe extern "C" fn on_written(request: Object, status: c_int) {
    // SAFETY: made by `State::echo`, and called once, before the stream's close callback.
    unsafe {
        let unsent = Box::from_raw(data::<Unsent>(request));
        libc::free(request);
        State::of(unsent.stream).read_or_close(unsent.stream, status);
    }
}

unsafe extern "C" fn on_slow(poll: Object, _status: c_int, _events: c_int) {
    // SAFETY: see `State`.
    unsafe {
        let state = State::of(poll);
        if let Some(Err(error)) = state.slow.borrow_mut().as_mut().map(SlowLane::turn) {
            state.fail(error);
        }
    }
}

unsafe extern "C" fn on_stop(poll: Object, _status: c_int, _events: c_int) {
    // SAFETY: see `State`.
    unsafe {
        let state = State::of(poll);
        (state.uv.stop)(state.event_loop);
    }
}

unsafe extern "C" fn close_walked(handle: Object, _unused: Object) {
    // SAFETY: see `State`.
    unsafe { State::of(handle).close(handle) }
}
