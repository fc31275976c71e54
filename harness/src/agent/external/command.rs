//! Starts a user's command without a shell. Words such as `PORT=80` before it set its environment.

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

pub struct CommandLine<'a> {
    environment: Vec<(&'a str, &'a str)>,
    program: &'a str,
    arguments: &'a [String],
}

impl<'a> CommandLine<'a> {
    pub fn parse(words: &'a [String]) -> Result<Self> {
        let environment: Vec<_> = words.iter().map_while(|word| assignment(word)).collect();
        let (program, arguments) =
            words[environment.len()..].split_first().context("its command names no program")?;
        Ok(Self { environment, program, arguments })
    }

    pub fn check_installed(&self) -> Result<()> {
        let own_path = self.environment.iter().rfind(|it| it.0 == "PATH").map(|it| it.1.into());
        let (program, path) = (self.program, own_path.or(std::env::var_os("PATH")));
        let is_found = which::which_in(program, path, ".").is_ok();
        ensure!(is_found || !program.contains('/'), "{program} is missing, or not executable");
        ensure!(is_found, "{program} is not installed, or not on PATH");
        Ok(())
    }

    /// The pipe carries both its output and its errors. All that it starts stays in this process's
    /// tree, even if it becomes a daemon.
    pub fn spawn(&self, cores: Option<CpuSet>) -> Result<(Child, PipeReader)> {
        prctl::set_child_subreaper(true)?;
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(self.program);
        command.args(self.arguments).envs(self.environment.iter().copied());
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let prepare = move || {
            // It would inherit the signals that an agent blocks.
            SigSet::empty().thread_set_mask()?;
            cores.map_or(Ok(()), |cores| sched_setaffinity(Pid::from_raw(0), &cores))?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        };
        // SAFETY: these are bare syscalls, which neither allocate nor lock between fork and exec.
        unsafe { command.pre_exec(prepare) };
        Ok((command.spawn().with_context(|| format!("cannot start {}", self.program))?, reader))
    }
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}
