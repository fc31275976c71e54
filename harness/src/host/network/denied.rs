//! Why this host allows no private network, and what would make it allow one.

use std::io;

use crate::host::files::read;

/// The step of making a private network that failed.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub(super) enum Step {
    #[strum(to_string = "creating a user namespace")]
    UserNamespace,
    #[strum(to_string = "creating a network namespace")]
    NetworkNamespace,
    #[strum(to_string = "configuring the namespace")]
    Configure,
    #[strum(to_string = "steering packets to the server's cores")]
    Steer,
    #[strum(to_string = "creating a veth pair")]
    Veth,
    #[strum(to_string = "opening a packet socket")]
    PacketSocket,
}

impl Step {
    /// For `map_err`.
    pub fn failed<E: Into<io::Error>>(self) -> impl Fn(E) -> Denied {
        move |error| Denied::new(self, error.into(), is_set)
    }
}

/// Why the host allows no private network.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct Denied {
    pub cause: String,
    /// What would allow one.
    pub remedy: &'static str,
}

impl Denied {
    /// `is_set` says whether a file under `/proc/sys` holds a value.
    fn new(step: Step, error: io::Error, is_set: impl Fn(&str, &str) -> bool) -> Self {
        use Step::*;
        use libc::{
            EACCES, EAFNOSUPPORT, EINVAL, ENOENT, ENOSPC, ENOSYS, EOPNOTSUPP, EPERM, EROFS,
        };

        let (cause, remedy) = match (step, error.raw_os_error().unwrap_or(0)) {
            (UserNamespace, ENOSPC) => {
                ("no more user namespaces are allowed", "raise the sysctl user.max_user_namespaces")
            }
            (NetworkNamespace, ENOSPC) => (
                "no more network namespaces are allowed",
                "raise the sysctl user.max_net_namespaces",
            ),
            (UserNamespace, EPERM) if is_set("kernel/unprivileged_userns_clone", "0") => (
                "only root may create user namespaces",
                "run as root, or set the sysctl kernel.unprivileged_userns_clone to 1",
            ),
            // AppArmor lets the namespace be created, and then denies its owner every capability.
            (_, EPERM | EACCES)
                if (step != UserNamespace || error.raw_os_error() == Some(EACCES))
                    && is_set("kernel/apparmor_restrict_unprivileged_userns", "1") =>
            {
                (
                    "AppArmor restricts user namespaces, as on Ubuntu 24.04",
                    "run as root, or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0",
                )
            }
            (UserNamespace | NetworkNamespace | Configure, EPERM | EACCES | ENOSYS | EROFS) => (
                "a container or a security policy forbids namespaces",
                "run outside it, or give Docker --privileged",
            ),
            (UserNamespace | NetworkNamespace, EINVAL) => (
                "this kernel has no such namespaces",
                "use one built with CONFIG_USER_NS and CONFIG_NET_NS",
            ),
            (Steer, ENOENT) => (
                "a namespace has no net.core.rps_default_mask of its own",
                "use Linux 6.3 or later, built with CONFIG_RPS",
            ),
            (Steer, EINVAL) => (
                "the kernel steers no packets to isolated cores",
                "give the server cores that are not in isolcpus or nohz_full",
            ),
            (Veth, EOPNOTSUPP) => ("this kernel has no veth driver", "load it: modprobe veth"),
            (PacketSocket, EAFNOSUPPORT) => (
                "packet sockets are not available",
                "use a kernel built with CONFIG_PACKET, outside any sandbox that filters them",
            ),
            _ => ("the kernel refused", "check the limits on memory, processes and open files"),
        };
        Self { cause: format!("{cause} ({step}: {error})"), remedy }
    }
}

fn is_set(sysctl: &str, value: &str) -> bool {
    read(format!("/proc/sys/{sysctl}")).is_some_and(|text| text == value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_own_remedy() {
        let apparmor = "kernel/apparmor_restrict_unprivileged_userns";
        for (step, errno, set, remedy) in [
            (Step::UserNamespace, libc::EPERM, "", "Docker"),
            (Step::UserNamespace, libc::EPERM, apparmor, "Docker"),
            (Step::UserNamespace, libc::EPERM, "kernel/unprivileged_userns_clone", "userns_clone"),
            (Step::UserNamespace, libc::ENOSPC, apparmor, "max_user_namespaces"),
            (Step::NetworkNamespace, libc::EPERM, apparmor, "apparmor_restrict"),
            (Step::Configure, libc::EACCES, apparmor, "apparmor_restrict"),
            (Step::Configure, libc::EROFS, "", "Docker"),
            (Step::Steer, libc::ENOENT, "", "Linux 6.3"),
            (Step::Veth, libc::EOPNOTSUPP, "", "modprobe veth"),
        ] {
            let denied = Denied::new(step, io::Error::from_raw_os_error(errno), |it, _| it == set);
            assert!(denied.remedy.contains(remedy), "{step}, {errno}: {denied}");
        }
    }
}
