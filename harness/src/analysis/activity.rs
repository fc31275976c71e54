//! What a server was doing when its stack was sampled.

use strum::{EnumCount, VariantArray};

use crate::record::{KERNEL_SUFFIX, Stacks};

#[derive(Clone, Copy, Debug, PartialEq, EnumCount, VariantArray, strum::Display)]
pub enum Activity {
    /// Finding ready sockets, and registering them. A sleeping server costs nothing.
    #[strum(to_string = "waiting")]
    Waiting,
    #[strum(to_string = "TCP receive")]
    Receive,
    #[strum(to_string = "TCP send")]
    Send,
    #[strum(to_string = "scheduler and wake-ups")]
    Scheduler,
    #[strum(to_string = "kernel entry")]
    KernelEntry,
    #[strum(to_string = "user code")]
    User,
    #[strum(to_string = "other")]
    Other,
}

/// How the names of the kernel's functions begin. A function's callees share its activity, unless
/// they are listed too. The first match counts.
const FUNCTIONS: [(Activity, &str); 6] = [
    (
        Activity::Scheduler,
        "schedule __schedule preempt_schedule try_to_wake_up __wake_up wake_up_ ep_poll_callback \
         sched_ttwu_pending finish_task_switch wait_woken sock_def_readable",
    ),
    (
        Activity::Send,
        "sys_send sock_sendmsg __sock_sendmsg sock_write_iter io_send tcp_sendmsg tcp_write_xmit \
         __tcp_transmit_skb tpacket_rcv",
    ),
    // Receive steering announces packets with a call from another core, as a NIC would interrupt.
    (
        Activity::Receive,
        "sys_recv sock_recvmsg sock_read_iter io_recv tcp_recvmsg net_rx_action tcp_v4_rcv \
         tcp_v6_rcv tcp_v4_do_rcv tcp_v6_do_rcv asm_sysvec_call_function",
    ),
    (
        Activity::Waiting,
        "sys_epoll_ sys_poll sys_ppoll sys_select sys_pselect sys_io_uring_enter do_epoll_ \
         do_sys_poll core_sys_select",
    ),
    // These keep any other call, a fault or an interrupt from counting as what it interrupted.
    (
        Activity::Other,
        "sys_ asm_exc_ asm_sysvec_ asm_common_interrupt el0_da el0_interrupt el1_interrupt \
         rcu_core run_timer_softirq task_work_run",
    ),
    (Activity::KernelEntry, "entry_SYSCALL do_syscall_64 syscall_return_via_sysret el0_svc"),
];

impl Activity {
    /// The innermost frame that is known decides, so a wake-up within a receive is a wake-up.
    pub fn of(frames: &[&str]) -> Self {
        let kernel = frames.iter().rev().map_while(|frame| frame.strip_suffix(KERNEL_SUFFIX));
        match kernel.clone().next() {
            None => Self::User,
            Some(_) => { kernel }.find_map(Self::of_function).unwrap_or(Self::Other),
        }
    }

    fn of_function(name: &str) -> Option<Self> {
        // A syscall's handler goes by `__x64_sys_read`, `__arm64_sys_read` or `__do_sys_read`.
        let handler = name.find("_sys_").filter(|_| name.starts_with("__"));
        let name = handler.map_or(name, |start| &name[start + 1..]);
        let lists = |starts: &str| starts.split(' ').any(|start| name.starts_with(start));
        FUNCTIONS.iter().find(|(_, starts)| lists(starts)).map(|found| found.0)
    }

    /// Each activity's share of the samples, in the order of `VARIANTS`.
    pub fn shares(stacks: &Stacks) -> [f64; Self::COUNT] {
        let (mut shares, samples) = ([0.0; Self::COUNT], stacks.samples().max(1) as f64);
        for (frames, count) in stacks.each() {
            shares[Self::of(&frames) as usize] += f64::from(count) / samples;
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{self, *};

    #[test]
    fn the_innermost_known_function_decides() {
        for (kernel, expected) in [
            ("", User),
            ("entry_SYSCALL_64 do_syscall_64 x64_sys_call", KernelEntry),
            ("do_syscall_64 __x64_sys_close fput", Other),
            ("do_syscall_64 __x64_sys_poll do_sys_poll tcp_poll", Waiting),
            ("el0_svc __arm64_sys_epoll_pwait", Waiting),
            ("do_syscall_64 __x64_sys_epoll_wait schedule_hrtimeout_range", Scheduler),
            ("do_syscall_64 __x64_sys_sendto __sys_sendto fdget", Send),
            ("__sys_sendto tcp_sendmsg handle_softirqs net_rx_action ip_rcv", Receive),
            ("net_rx_action tcp_v4_rcv sock_def_readable __wake_up_sync_key", Scheduler),
            ("__do_sys_io_uring_enter io_submit_sqes io_send", Send),
            ("tcp_sendmsg asm_sysvec_apic_timer_interrupt update_curr", Other),
            ("schedule asm_sysvec_call_function_single handle_softirqs", Receive),
            ("kthread worker_thread", Other),
        ] {
            let kernel: Vec<_> = kernel.split_whitespace().map(|it| format!("{it}_[k]")).collect();
            // A user's function may have any name.
            let frames = ["server", "schedule"].into_iter().chain(kernel.iter().map(|it| &**it));
            assert_eq!(Activity::of(&frames.collect::<Vec<_>>()), expected, "{kernel:?}");
        }
    }
}
