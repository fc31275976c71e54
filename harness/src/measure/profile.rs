//! Slices in which the server's stacks are sampled. Sampling slows it, so they feed no other figure.

use anyhow::Result;

use super::contender::LiveContender;
use super::interrupt::unless_aborted;
use super::slice::Stage;
use crate::agent::protocol::Request;
use crate::host::sampler::Target;
use crate::load::{Pace, Phases};
use crate::plan::pacing::{PROFILE_SLICES, PROFILE_WINDOW};
use crate::record::{Folded, Profile};
use crate::workload::Route;

impl LiveContender<'_> {
    /// A kernel that refuses is no failure: the profile then holds the reason.
    pub fn profile(&mut self, stage: &mut Stage) -> Result<Profile> {
        let target = Target {
            cores: self.cores.server.clone(),
            agents: self.server_agents(true).map(|agent| agent.pid).collect(),
            is_shared: self.cell.route == Route::SharedCores,
        };
        if self.measured.shape.serves_elsewhere {
            let reason = "a process that the command did not start was listening; start the \
                          server itself";
            return Ok(Profile::Withheld(reason.into()));
        }
        let phases = Phases { window: PROFILE_WINDOW, ..Phases::default() };
        let (start, mut all) = (Request::StartSampling(target), Folded::new());
        for _ in 0..PROFILE_SLICES {
            if let Err(refusal) = unless_aborted(stage.agents.watcher.ask::<()>(&start))? {
                return Ok(Profile::Withheld(format!("{refusal:#}")));
            }
            let slice = self.unmeasured_slice(stage, phases, Pace::Closed);
            let sampled: Folded = stage.agents.watcher.ask(&Request::StopSampling)?;
            if slice?.totals.unanswered > 0 {
                return Ok(Profile::Withheld("requests went unanswered".into()));
            }
            sampled.into_iter().for_each(|(stack, count)| *all.entry(stack).or_default() += count);
        }
        Ok(Profile::Sampled((&all).into()))
    }
}
