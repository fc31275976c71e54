//! The role that reads the server's host: what its cores did during each slice, and for whom.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use derive_more::Add;
use serde::{Deserialize, Serialize};

use crate::host::cores::{self, CoreTimes, IdleSteps};
use crate::host::neighbours::{Neighbours, ServerAgent};
use crate::host::sampler::Sampler;
use crate::{host, process};

/// What to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub server_cores: Vec<usize>,
    /// Those on this host that are not the server's too.
    pub generator_cores: Vec<usize>,
    /// Where to run.
    pub housekeeping_core: usize,
    pub servers: Vec<ServerAgent>,
    /// Whether to wait for the server's cores to fall idle, which `busy_ns` needs.
    pub times_cores: bool,
}

/// What happened since the last reading.
#[derive(Clone, Copy, Debug, Default, Add, Serialize, Deserialize)]
pub struct CoreUse {
    /// Of the server's cores, whoever used them.
    pub busy_ns: i64,
    /// The readings in this sum whose `busy_ns` is unknown, as a core did not fall idle in time.
    pub untimed: i64,
    /// What muxbench's generators and other processes took of the server's cores.
    pub harness_ns: i64,
    /// What other programs and rival servers took of them.
    pub others_ns: i64,
    /// What other programs took of the generators' cores.
    pub others_beside_generators_ns: i64,
    /// The rest moves in steps of 10 ms. As `busy_ns`, but always known.
    pub rough_busy_ns: i64,
    /// Interrupts, on the server's cores and on the generators'.
    pub server_interrupt_ns: i64,
    pub generator_interrupt_ns: i64,
    /// On both.
    pub user_ns: i64,
    pub steal_ns: i64,
    /// For which a CPU quota held the run's processes back.
    pub throttled_ns: i64,
    /// In the server's network namespace.
    pub segments_in: i64,
    pub segments_out: i64,
}

#[derive(Default)]
pub struct Watcher {
    core: Option<usize>,
    neighbours: Neighbours,
    steps: Option<IdleSteps>,
    times: BTreeMap<usize, CoreTimes>,
    times_read: Option<Instant>,
    throttled_ns: i64,
    segments: [i64; 2],
    sampler: Option<Sampler>,
}

impl Watcher {
    /// Made on first use, as it reads all the kernel's symbols.
    pub fn sampler(&mut self) -> Result<&mut Sampler> {
        let sampler = self.sampler.take().map_or_else(Sampler::new, Ok)?;
        Ok(self.sampler.insert(sampler))
    }

    /// Also says whether the server's cores fell idle. A launch's first reading means nothing.
    pub fn read(&mut self, watch: &Watch) -> Result<(CoreUse, bool)> {
        if self.core.replace(watch.housekeeping_core) != self.core {
            process::pin(&[watch.housekeeping_core])?;
            nix::sys::prctl::set_timerslack(1)?;
        }
        let is_in_the_way = watch.server_cores.contains(&watch.housekeeping_core);
        let pause = Duration::from_micros(if is_in_the_way { 250 } else { 40 });
        let steps = watch.times_cores.then(|| IdleSteps::await_next(&watch.server_cores, pause));
        let earlier_steps = std::mem::replace(&mut self.steps, steps.transpose()?.flatten());
        let both_steps = self.steps.as_ref().zip(earlier_steps);
        let busy_ns = both_steps.and_then(|(now, earlier)| now.busy_ns_since(&earlier));

        let usage = self.neighbours.look(&watch.servers)?;
        let on = |cores: &[usize], by_core: &HashMap<usize, i64>| -> i64 {
            cores.iter().filter_map(|core| by_core.get(core)).sum()
        };
        let earlier_times = std::mem::replace(&mut self.times, cores::times()?);
        let elapsed = self.times_read.replace(Instant::now()).map(|then| then.elapsed());
        let core_time = elapsed.unwrap_or_default() * watch.server_cores.len() as u32;
        let [server, generator] = [&watch.server_cores, &watch.generator_cores].map(|cores| {
            let change = |core| Some(*self.times.get(core)? - *earlier_times.get(core)?);
            cores.iter().filter_map(change).sum::<CoreTimes>()
        });
        let measured = watch.servers.iter().find(|server| server.is_measured);
        let segments = measured.and_then(|it| host::tcp_segments(it.pid)).unwrap_or(self.segments);
        let earlier_segments = std::mem::replace(&mut self.segments, segments);
        let earlier_throttled_ns = std::mem::replace(&mut self.throttled_ns, host::throttled_ns());
        let used = CoreUse {
            busy_ns: busy_ns.unwrap_or(0),
            untimed: busy_ns.is_none().into(),
            harness_ns: on(&watch.server_cores, &usage.harness_ns),
            others_ns: on(&watch.server_cores, &usage.others_ns) + usage.rivals_ns,
            others_beside_generators_ns: on(&watch.generator_cores, &usage.others_ns),
            rough_busy_ns: process::nanos(core_time) - server.idle_ns,
            server_interrupt_ns: server.interrupt_ns,
            generator_interrupt_ns: generator.interrupt_ns,
            user_ns: server.user_ns + generator.user_ns,
            steal_ns: server.steal_ns + generator.steal_ns,
            throttled_ns: self.throttled_ns - earlier_throttled_ns,
            segments_in: segments[0] - earlier_segments[0],
            segments_out: segments[1] - earlier_segments[1],
        };
        Ok((used, self.steps.is_some()))
    }
}
