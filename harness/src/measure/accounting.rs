//! Turns what generators, servers and the watcher counted during a slice into what is recorded.
//!
//! A server's cost is the time that its cores were busy, less what anybody else took of them. Its
//! own clock would miss receive work that finds the core idle, children that nobody waits for,
//! and, on some kernels, all time in interrupts.

use crate::agent::protocol::{CoreUse, RingCounts, Snapshot};
use crate::load::SliceCounts;
use crate::record::{Measured, Slice, Totals};
use crate::workload::Route;

/// How far a core's busy time can fall short of the truth, where its idleness counts as iowait.
const MOST_ROUNDING_NS: i64 = 12_000_000;
/// Above this share of a slice, others have disturbed it. A tail is moved by less than a mean is.
const MOST_FOREIGN_CLOSED: f64 = 0.03;
const MOST_FOREIGN_OPEN: f64 = 0.01;

/// The circumstances of a contender's slices.
#[derive(Clone, Copy)]
pub struct Context {
    pub route: Route,
    pub is_closed_loop: bool,
    pub is_one_host: bool,
    pub server_cores: i64,
    /// Whether the kernel keeps interrupts off the processes' clocks.
    pub clocks_omit_interrupts: bool,
    /// Whether the server is stopped between its slices, and catches up before each.
    pub is_paused: bool,
    /// Whether the real server is not among the processes that were started, and so looks like
    /// another program.
    pub serves_elsewhere: bool,
    /// Whether it may have children that nobody waits for, whose time is on no clock.
    pub may_fork: bool,
}

/// What was counted in one slice.
pub struct Readings {
    /// One for each generator that sends.
    pub generators: Vec<SliceCounts>,
    /// The change in the server's own counts.
    pub server: Snapshot,
    /// The server's CPU time between its last slice and this one.
    pub between_ns: i64,
    pub cores: CoreUse,
}

#[derive(Clone, Copy, Default)]
pub struct Account {
    pub slice: Slice,
    pub totals: Totals,
    /// Requests that missed the latency target.
    pub late: i64,
    /// Whether others took enough of it that it is better taken again.
    pub is_disturbed: bool,
}

impl Account {
    /// What the generators alone can tell.
    pub fn of_generators(generators: &[SliceCounts]) -> Self {
        let (sum, count) =
            (generators.iter().copied().sum::<SliceCounts>(), generators.len() as i64);
        let slice = Slice {
            echoes: sum.echoes,
            window_ns: sum.window_ns / count,
            backlog_growth: sum.backlog_growth,
            overrun_ns: sum.overrun_ns / count,
            all_echoes: sum.all_echoes,
            ..Slice::default()
        };
        let totals = Totals {
            elapsed_ns: sum.elapsed_ns / count,
            offered: sum.offered,
            unanswered: sum.unanswered,
            latency_ns: sum.latency_ns,
            client_cpu_ns: (sum.usage.cpu_ns - sum.spun_ns).max(0),
            retransmissions: sum.retransmissions,
            ..Totals::default()
        };
        Self { slice, totals, late: sum.late, is_disturbed: false }
    }

    pub fn of_ring(ring: RingCounts, cores: CoreUse) -> Self {
        let RingCounts { hand_offs, window_ns, usage, solo_hand_offs, solo_ns, elapsed_ns } = ring;
        let slice = Slice {
            echoes: hand_offs,
            all_echoes: hand_offs,
            window_ns,
            server_cpu_ns: usage.cpu_ns,
            ..Slice::default()
        };
        let foreign_ns = cores.others_ns + cores.steal_ns;
        let totals = Totals {
            elapsed_ns,
            server: usage,
            solo_hand_offs,
            solo_ns,
            foreign_ns,
            ..Totals::default()
        };
        let is_disturbed = foreign_ns as f64 > MOST_FOREIGN_CLOSED * elapsed_ns as f64;
        Self { slice, totals, late: 0, is_disturbed }
    }

    /// Open loop: whether p99 was within the target, and no queue was building up.
    pub fn meets_target(&self) -> bool {
        self.late * 100 <= self.totals.offered && self.slice.overrun_ns * 50 <= self.slice.window_ns
    }
}

impl Context {
    pub fn account(&self, readings: &Readings) -> Account {
        let Readings { generators, server, between_ns, cores } = readings;
        let mut account = Account::of_generators(generators);
        let Account { slice, totals, .. } = &mut account;
        let sum: SliceCounts = generators.iter().copied().sum();

        // Catching up falls within the watcher's reading. Other work between slices does not.
        let caught_up_ns = if self.is_paused { *between_ns } else { 0 };
        let own_ns = server.usage.cpu_ns + caught_up_ns;
        let (cost_ns, others_ns) = self.cost_ns(own_ns, cores);
        slice.server_cpu_ns = cost_ns + between_ns - caught_up_ns;
        (totals.server, totals.calls) = (server.usage, server.calls);
        (totals.deferred_ns, totals.outside_ns) = (*between_ns, cost_ns - own_ns);
        totals.client_cpu_ns += self.generators_interrupts_ns(cores);
        // Loopback counts each segment on its way out and again on its way in.
        let is_loopback = self.is_one_host && self.route != Route::Wire;
        totals.tcp_segments = cores.segments_out + if is_loopback { 0 } else { cores.segments_in };

        if self.is_closed_loop {
            let mut generator_ns = sum.window_cpu_ns;
            if self.is_paused {
                // A timer may fire in the ramp and pay for the window, so the whole slice counts.
                totals.latency_ns = scaled(totals.latency_ns, totals.elapsed_ns, slice.window_ns);
                (slice.echoes, slice.window_ns, slice.backlog_growth) =
                    (slice.all_echoes, totals.elapsed_ns, 0);
                generator_ns = sum.usage.cpu_ns;
            }
            slice.overrun_ns +=
                scaled(*between_ns, slice.echoes, slice.all_echoes) / self.server_cores;
            if self.route == Route::SharedCores {
                let interrupts_ns = scaled(
                    self.generators_interrupts_ns(cores),
                    slice.window_ns,
                    totals.elapsed_ns,
                );
                slice.generator_ns = (generator_ns + interrupts_ns) / self.server_cores;
            }
        }

        // A generator with a core of its own sees from its clock what no list of processes shows.
        let stalls =
            generators.iter().map(|it| it.frozen_ns).filter(|_| self.route != Route::SharedCores);
        let beside_generators_ns =
            cores.others_beside_generators_ns * i64::from(!self.serves_elsewhere);
        totals.foreign_ns =
            others_ns + cores.steal_ns.max(stalls.max().unwrap_or(0)) + beside_generators_ns;
        if !self.serves_elsewhere {
            let own_user_ns =
                server.usage.user_ns + if self.is_one_host { sum.usage.user_ns } else { 0 };
            // The samples cannot tell children that nobody waits for from another program.
            let unseen_ns = if self.may_fork { totals.outside_ns.max(0) } else { 0 };
            totals.foreign_user_ns = cores.user_ns + cores.steal_ns - own_user_ns - unseen_ns;
        }
        let allowed = if self.is_closed_loop { MOST_FOREIGN_CLOSED } else { MOST_FOREIGN_OPEN };
        account.is_disturbed = totals.foreign_ns as f64 > allowed * totals.elapsed_ns as f64;
        account
    }

    /// The server's cost, and what other programs took of its cores.
    fn cost_ns(&self, own_ns: i64, cores: &CoreUse) -> (i64, i64) {
        if self.serves_elsewhere {
            return (own_ns, 0);
        }
        let shared_ns =
            if self.route == Route::SharedCores { self.generators_interrupts_ns(cores) } else { 0 };
        let busy_ns = cores.busy_ns - cores.harness_ns - shared_ns;
        // The cores cannot have been less busy than the server was. If they seem so, or never
        // fell idle, its own clock is all that is known.
        if cores.untimed > 0 || busy_ns + MOST_ROUNDING_NS * self.server_cores < own_ns {
            let omitted_ns = cores.server_interrupt_ns * i64::from(self.clocks_omit_interrupts);
            let clock_ns = own_ns + omitted_ns - shared_ns;
            // The kernel's rough count still shows a clock that misses much.
            let rough_ns = cores.rough_busy_ns - cores.harness_ns - shared_ns - cores.others_ns;
            let misses_much = rough_ns > 2 * clock_ns + MOST_ROUNDING_NS * self.server_cores;
            return (
                if self.may_fork && misses_much { rough_ns } else { clock_ns },
                cores.others_ns,
            );
        }
        // A thread that moved is counted on its last core, so this may be too much.
        let others_ns = cores.others_ns.min((busy_ns - own_ns).max(0));
        (busy_ns - others_ns, others_ns)
    }

    /// The generators' network work that their clocks leave out. On a shared core, each side sends
    /// and receives as much as the other.
    fn generators_interrupts_ns(&self, cores: &CoreUse) -> i64 {
        match self.route {
            _ if !self.clocks_omit_interrupts => 0,
            Route::SharedCores => cores.server_interrupt_ns / 2,
            Route::Wire | Route::OwnCores => cores.generator_interrupt_ns,
        }
    }

    /// Adds work that was done after a launch's last slice to that slice.
    pub fn bill_afterwards(&self, measured: &mut Measured, cpu_ns: i64) {
        measured.totals.deferred_ns += cpu_ns;
        if let Some(last) = measured.slices.last_mut() {
            last.server_cpu_ns += cpu_ns;
            if self.is_closed_loop {
                last.overrun_ns += scaled(cpu_ns, last.echoes, last.all_echoes) / self.server_cores;
            }
        }
    }
}

fn scaled(amount: i64, over: i64, under: i64) -> i64 {
    (amount as f64 * over as f64 / under.max(1) as f64) as i64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::series::{cpu_us_per_echo, echoes_per_s};
    use crate::record::Usage;

    const MS: i64 = 1_000_000;

    fn context(route: Route) -> Context {
        Context {
            route,
            is_closed_loop: true,
            is_one_host: true,
            server_cores: 1,
            clocks_omit_interrupts: false,
            is_paused: false,
            serves_elsewhere: false,
            may_fork: false,
        }
    }

    /// 10,000 echoes in 100 ms, with these times on the server's and the generator's clocks.
    fn readings(server_ms: i64, generator_ms: i64, cores: CoreUse) -> Readings {
        let usage = |ms| Usage { cpu_ns: ms * MS, ..Usage::default() };
        let generator = SliceCounts {
            echoes: 10_000,
            all_echoes: 10_000,
            window_ns: 100 * MS,
            elapsed_ns: 100 * MS,
            usage: usage(generator_ms),
            window_cpu_ns: generator_ms * MS,
            ..SliceCounts::default()
        };
        let server = Snapshot { usage: usage(server_ms), ..Snapshot::default() };
        Readings { generators: vec![generator], server, between_ns: 0, cores }
    }

    fn figures(account: Account) -> (f64, f64, i64) {
        (
            echoes_per_s(account.slice),
            cpu_us_per_echo(account.slice),
            account.totals.client_cpu_ns / MS,
        )
    }

    #[test]
    fn a_kernel_that_times_interrupts_apart_gives_the_same_figures() {
        for (route, busy_ms, harness_ms, server_irq_ms, generator_irq_ms) in
            [(Route::OwnCores, 50, 0, 20, 20), (Route::SharedCores, 100, 50, 40, 0)]
        {
            let cores = CoreUse {
                busy_ns: busy_ms * MS,
                harness_ns: harness_ms * MS,
                ..CoreUse::default()
            };
            let usual = context(route).account(&readings(50, 50, cores));
            let apart = CoreUse {
                harness_ns: cores.harness_ns * 3 / 5,
                server_interrupt_ns: server_irq_ms * MS,
                generator_interrupt_ns: generator_irq_ms * MS,
                ..cores
            };
            let context = Context { clocks_omit_interrupts: true, ..context(route) };
            assert_eq!(figures(context.account(&readings(30, 30, apart))), figures(usual));
            assert_eq!(figures(usual).1, 5.0);
        }
    }

    #[test]
    fn a_shared_core_gives_the_servers_capacity_and_counts_its_pauses() {
        let capacity = |server_ms, generator_ms: i64| {
            let busy_ns = (server_ms + generator_ms) * MS;
            let cores = CoreUse { busy_ns, harness_ns: generator_ms * MS, ..CoreUse::default() };
            figures(context(Route::SharedCores).account(&readings(server_ms, generator_ms, cores)))
                .0
        };
        assert_eq!([capacity(50, 50), capacity(20, 20)], [200e3, 125e3]);
    }

    #[test]
    fn other_programs_are_not_billed_and_disturb_the_slice() {
        let cores = CoreUse { busy_ns: 80 * MS, others_ns: 20 * MS, ..CoreUse::default() };
        let account = context(Route::Wire).account(&readings(50, 10, cores));
        assert_eq!((figures(account).1, account.is_disturbed), (6.0, true));
        // What they ran on other cores cannot bring the cost below the server's own clock.
        let cores = CoreUse { others_ns: 70 * MS, ..cores };
        assert_eq!(figures(context(Route::Wire).account(&readings(50, 10, cores))).1, 5.0);
    }

    #[test]
    fn unseen_children_are_billed_on_a_core_that_never_falls_idle() {
        let (rough_busy_ns, others_ns) = (100 * MS, 30 * MS);
        let cores = CoreUse { untimed: 1, rough_busy_ns, others_ns, ..CoreUse::default() };
        let cost_us = |clock_ms| {
            let context = Context { may_fork: true, ..context(Route::Wire) };
            figures(context.account(&readings(clock_ms, 10, cores))).1
        };
        assert_eq!([cost_us(5), cost_us(62)], [7.0, 6.2]);
    }

    #[test]
    fn deferred_work_costs_cpu_and_throughput_once() {
        for (is_paused, busy_ms) in [(true, 150), (false, 100)] {
            let cores = CoreUse { busy_ns: busy_ms * MS, ..CoreUse::default() };
            let readings = Readings { between_ns: 50 * MS, ..readings(100, 10, cores) };
            let (rate, cost_us, _) =
                figures(Context { is_paused, ..context(Route::Wire) }.account(&readings));
            assert_eq!((rate.round(), cost_us), (66_667.0, 15.0));
        }
    }
}
