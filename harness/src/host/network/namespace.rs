//! A user namespace and a network namespace, held by descriptors and by no process.
//!
//! A process with threads can neither create nor join a user namespace, so each such step is taken
//! by a short-lived child that shares this process's memory and descriptors.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone, setns, unshare};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};

use super::denied::{Denied, Step};

const STACK_BYTES: usize = 1 << 20;
/// Buckets in the table of established connections.
const CONNECTION_BUCKETS: &str = "1048576";

pub struct Namespace {
    user: File,
    network: File,
}

impl Namespace {
    pub fn create() -> Result<Arc<Self>, Denied> {
        let own_ids = [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())];
        let create = || {
            unshare(CloneFlags::CLONE_NEWUSER).map_err(Step::UserNamespace.failed())?;
            unshare(CloneFlags::CLONE_NEWNET).map_err(Step::NetworkNamespace.failed())?;
            // A namespace shares the host's table of connections, unless the namespace that it is
            // made from asks otherwise. Hence the second one.
            if fs::write("/proc/sys/net/ipv4/tcp_child_ehash_entries", CONNECTION_BUCKETS).is_ok() {
                unshare(CloneFlags::CLONE_NEWNET).map_err(Step::NetworkNamespace.failed())?;
            }
            let open = |path| File::open(path).map_err(Step::Configure.failed());
            Ok(Self { user: open("/proc/self/ns/user")?, network: open("/proc/self/ns/net")? })
        };
        let mut unmapped = Vec::new();
        let created = in_child(create, |child| {
            unmapped.extend(own_ids.into_iter().filter(|(map, _)| map_all(child, map).is_err()));
        });
        let namespace: Self = created.map_err(Step::UserNamespace.failed()).flatten()?;
        let map_own = || {
            if !unmapped.is_empty() {
                // The kernel demands this of a user who maps a group. The groups stay in force.
                _ = fs::write("/proc/self/setgroups", "deny");
            }
            (unmapped.iter()).try_for_each(|(map, id)| {
                fs::write(format!("/proc/self/{map}"), format!("{id} {id} 1"))
            })
        };
        namespace.run(map_own)?.map_err(Step::Configure.failed())?;
        Ok(Arc::new(namespace))
    }

    /// Runs `task` inside, with every capability there. What it opens stays open.
    pub fn run<T>(&self, task: impl FnOnce() -> T) -> Result<T, Denied> {
        let outcome = in_child(|| self.join().map(|()| task()), |_| {});
        outcome.flatten().map_err(Step::Configure.failed())
    }

    pub fn enter(self: &Arc<Self>, command: &mut Command) {
        let namespace = self.clone();
        // SAFETY: joining makes bare syscalls only, which are safe between fork and exec.
        unsafe { command.pre_exec(move || namespace.join()) };
    }

    fn join(&self) -> io::Result<()> {
        setns(&self.user, CloneFlags::CLONE_NEWUSER)?;
        setns(&self.network, CloneFlags::CLONE_NEWNET)?;
        Ok(keep_raw_sockets_across_exec()?)
    }
}

/// Maps every id to itself, so that root keeps its access to other users' files. Only root may.
fn map_all(child: Pid, map: &str) -> io::Result<()> {
    let own = fs::read_to_string(format!("/proc/self/{map}"))?;
    let identity = own.lines().filter_map(|range| {
        let mut fields = range.split_whitespace();
        let (first, count) = (fields.next()?, fields.nth(1)?);
        Some(format!("{first} {first} {count}\n"))
    });
    fs::write(format!("/proc/{child}/{map}"), identity.collect::<String>())
}

/// `exec` drops a user's capabilities, except the ambient ones, which must be inheritable first.
fn keep_raw_sockets_across_exec() -> nix::Result<()> {
    const CAP_NET_RAW: libc::c_ulong = 13;
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    // The effective, permitted and inheritable sets: first their low halves, then their high ones.
    let sets = [[u32::MAX, u32::MAX, 1 << CAP_NET_RAW], [0; 3]];
    let (raise, unused) = (libc::PR_CAP_AMBIENT_RAISE as libc::c_ulong, 0 as libc::c_ulong);
    // SAFETY: both arrays have the layout that version 3 of capset takes; prctl takes no pointer.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()))?;
        Errno::result(libc::prctl(libc::PR_CAP_AMBIENT, raise, CAP_NET_RAW, unused, unused))?;
    }
    Ok(())
}

/// Runs `task` as if in this thread, but in a process of its own. `ended` gets that process while
/// its entry in `/proc` is still there.
fn in_child<T>(task: impl FnOnce() -> T, ended: impl FnOnce(Pid)) -> io::Result<T> {
    let (mut task, mut outcome) = (Some(task), None);
    let body = Box::new(|| {
        outcome = task.take().and_then(|task| catch_unwind(AssertUnwindSafe(task)).ok());
        0
    });
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES | CloneFlags::CLONE_VFORK;
    // SAFETY: CLONE_VFORK suspends this thread until the child exits, so the child has sole use of
    // what it borrows and of this thread's local storage. Memory is shared, not copied, so other
    // threads' locks are released as usual. The tasks of this module need a few pages of stack.
    let child = unsafe { clone(body, &mut vec![0; STACK_BYTES], flags, None) }?;
    ended(child);
    // A child that ends without a signal is seen only with this flag, so nobody else reaps it.
    while waitpid(child, Some(nix::sys::wait::WaitPidFlag::__WCLONE)) == Err(Errno::EINTR) {}
    outcome.ok_or_else(|| io::Error::other("the process that tried it was killed"))
}
