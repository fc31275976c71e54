//! Tables indexed by descriptor. The kernel hands out the lowest free number, so they stay dense.

use std::os::fd::RawFd;

/// The entry for `fd`, in a table that grows on demand.
pub fn slot<T: Default>(table: &mut Vec<T>, fd: RawFd) -> &mut T {
    let index = fd as usize;
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
