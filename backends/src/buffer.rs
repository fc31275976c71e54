//! The read buffer of a backend that needs one for each connection.

use std::io;

use crate::constants::BUFFER_BYTES;
use crate::limits::check_address_space;

/// Below the size at which `malloc` would give each buffer a mapping of its own.
const FIRST_BYTES: usize = 64 * 1024;

/// Empties `buffer` for the next read. It is allocated on first use, and doubles, up to
/// [`BUFFER_BYTES`], whenever a read has filled it. It is left uninitialised, so only the pages
/// that a message reaches become resident.
#[inline]
pub fn prepare(buffer: &mut Vec<u8>) -> io::Result<()> {
    if buffer.len() == buffer.capacity() && buffer.len() < BUFFER_BYTES {
        let bytes = (2 * buffer.len()).clamp(FIRST_BYTES, BUFFER_BYTES);
        check_address_space(bytes)?;
        *buffer = Vec::with_capacity(bytes);
    }
    buffer.clear();
    Ok(())
}
