//! The part of libuv 1.x's C interface that the backend uses, loaded at run time.
//!
//! Loops, handles and requests are opaque here: libuv tells their sizes, and each begins with a
//! pointer that is the user's.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::LazyLock;

use libloading::Library;

/// A pointer to a loop, a handle or a request.
pub type Object = *mut c_void;

#[repr(C)]
pub struct Buffer {
    pub base: *mut u8,
    pub length: usize,
}

// From uv.h: uv_handle_type, uv_req_type and uv_poll_event.
const NAMED_PIPE: c_int = 7;
const POLL: c_int = 8;
const TCP: c_int = 12;
pub const HANDLES: [c_int; 3] = [NAMED_PIPE, POLL, TCP];
pub const WRITE: c_int = 3;
pub const READABLE: c_int = 1;

type OnStatus = unsafe extern "C" fn(Object, c_int);
type OnAllocate = unsafe extern "C" fn(Object, usize, *mut Buffer);
type OnRead = unsafe extern "C" fn(Object, isize, *const Buffer);

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: libuv's initialisers are harmless, the soname fixes these signatures, and
            // the library is kept for as long as the pointers.
            unsafe {
                let library = Library::new("libuv.so.1")?;
                Ok(Api {
                    $($name: *library.get(concat!("uv_", stringify!($name)))?,)*
                    _library: library,
                })
            }
        }
    };
}

functions! {
    version_string() -> *const c_char;
    loop_size() -> usize;
    handle_size(c_int) -> usize;
    req_size(c_int) -> usize;
    loop_init(Object) -> c_int;
    loop_close(Object) -> c_int;
    run(Object, c_int) -> c_int;
    stop(Object);
    walk(Object, unsafe extern "C" fn(Object, Object), Object);
    tcp_init(Object, Object) -> c_int;
    tcp_open(Object, c_int) -> c_int;
    pipe_init(Object, Object, c_int) -> c_int;
    pipe_open(Object, c_int) -> c_int;
    poll_init(Object, Object, c_int) -> c_int;
    poll_start(Object, c_int, unsafe extern "C" fn(Object, c_int, c_int)) -> c_int;
    listen(Object, c_int, OnStatus) -> c_int;
    accept(Object, Object) -> c_int;
    read_start(Object, OnAllocate, OnRead) -> c_int;
    read_stop(Object) -> c_int;
    try_write(Object, *const Buffer, c_uint) -> c_int;
    write(Object, Object, *const Buffer, c_uint, OnStatus) -> c_int;
    is_closing(Object) -> c_int;
    close(Object, unsafe extern "C" fn(Object));
}

static API: LazyLock<Result<Api, String>> = LazyLock::new(|| {
    load()
        .map_err(|_| "libuv.so.1 cannot be loaded: install libuv1 (Debian, Ubuntu) or libuv".into())
});

pub fn api() -> Result<&'static Api, String> {
    API.as_ref().map_err(String::clone)
}

impl Api {
    pub fn version(&self) -> String {
        // SAFETY: it returns a static C string.
        unsafe { CStr::from_ptr((self.version_string)()) }.to_string_lossy().into_owned()
    }
}

/// libuv's errors are negated `errno` values.
pub fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::from_raw_os_error(-status)) } else { Ok(()) }
}

/// Zeroed memory for an object, to be released with `libc::free`, with its user pointer set.
pub fn allocate<T>(size: usize, data: *mut T) -> Object {
    // SAFETY: the block is checked, and is large and aligned enough for a pointer.
    unsafe {
        let object = libc::calloc(1, size.max(size_of::<*mut T>()));
        assert!(!object.is_null(), "out of memory");
        object.cast::<*mut T>().write(data);
        object
    }
}

/// # Safety
/// `object` must be live, and have been allocated with a pointer to a `T`.
pub unsafe fn data<T>(object: Object) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { object.cast::<*mut T>().read() }
}
