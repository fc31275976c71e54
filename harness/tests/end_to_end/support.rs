//! Runs the program in a folder of its own, and reads what it leaves.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const MUXBENCH: &str = env!("CARGO_BIN_EXE_muxbench");
/// The least effort that gives intervals, into the folder `run`.
pub const BRIEFLY: &str = "--time 40ms --launches 2 --figures cpu --out run";
/// The same with one launch, for external servers, which are slower to start.
pub const ONCE: &str = "--time 40ms --launches 1 --figures cpu --out run";
/// In the environment of every process that a sandbox starts, and so of their children.
const MARK: &str = "MUXBENCH_TEST_SANDBOX";

/// What `doctor` finds on this host.
pub static DOCTOR: LazyLock<serde_json::Value> =
    LazyLock::new(|| Sandbox::new().run("doctor --json").with(0).json());

pub type Row = HashMap<String, String>;

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn with(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn saying(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr);
        self
    }

    /// On standard output, wherever its lines are broken.
    #[track_caller]
    pub fn printing(self, words: &str) -> Self {
        let printed = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(printed.contains(words), "no `{words}` in: {}", self.stdout);
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Killed if dropped.
pub struct Running(Option<Child>);

impl Running {
    pub fn of(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(Some(piped.spawn().unwrap()))
    }

    pub fn id(&self) -> i32 {
        self.0.as_ref().unwrap().id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id()), signal).unwrap();
    }

    pub fn end(mut self) -> Ended {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let (stdout, stderr) = (text(output.stdout), text(output.stderr));
        Ended { status: output.status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and(child.wait());
        }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// `prelude` is shell code, such as a `ulimit`, and `arguments` are shell words.
    pub fn command(&self, prelude: &str, arguments: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{prelude}\nexec \"$0\" {arguments}"), MUXBENCH]);
        command.current_dir(&self.0).env(MARK, self.0.path());
        command
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::of(&mut self.command("", arguments))
    }

    pub fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).end()
    }

    pub fn run_after(&self, prelude: &str, arguments: &str) -> Ended {
        Running::of(&mut self.command(prelude, arguments)).end()
    }

    /// With its own user, mounts and network, in which `prelude` runs as root.
    pub fn run_in_namespaces(&self, prelude: &str, arguments: &str) -> Ended {
        let inner = self.command(&format!("set -e\n{prelude}"), arguments);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--net", "/bin/sh"]).args(inner.get_args());
        Running::of(command.current_dir(&self.0).env(MARK, self.0.path())).end()
    }

    /// A server, and its address.
    pub fn serve(&self, arguments: &str) -> (Running, String) {
        let mut server = self.start(&format!("serve {arguments}"));
        let stdout = server.0.as_mut().unwrap().stdout.as_mut().unwrap();
        let line = BufReader::new(stdout).lines().next().unwrap().unwrap();
        (server, line.strip_prefix("listening on ").unwrap().into())
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut summary = csv::Reader::from_path(self.path("run/summary.csv")).unwrap();
        summary.deserialize().map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn row(&self, backend: &str) -> Row {
        self.rows().into_iter().find(|row| row["backend"] == backend).unwrap()
    }

    /// The lines of `trials.jsonl`.
    pub fn launches(&self) -> Vec<serde_json::Value> {
        self.read("run/trials.jsonl")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn await_launches(&self, count: usize) {
        eventually("launches are recorded", || {
            self.read("run/trials.jsonl").matches('\n').count() >= count
        });
    }

    /// A sum over all launches of one of a contender's `totals`.
    pub fn total(&self, contender: usize, key: &str) -> u64 {
        let of_launch = |launch: &serde_json::Value| {
            launch["entries"][contender]["measured"]["totals"][key].as_u64().unwrap()
        };
        self.launches().iter().map(of_launch).sum()
    }

    /// The name and bytes of every file in a folder and its `figures`.
    pub fn contents(&self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let folder = self.path(folder);
        let entries = [&folder, &folder.join("figures")].map(fs::read_dir).into_iter().flatten();
        let files = entries.flatten().map(|it| it.unwrap().path()).filter(|path| path.is_file());
        let mut contents: Vec<_> = files
            .map(|path| (path.strip_prefix(&folder).unwrap().into(), fs::read(&path).unwrap()))
            .collect();
        contents.sort();
        contents
    }

    #[track_caller]
    pub fn assert_run_lacks(&self, secret: &str) {
        for (name, bytes) in self.contents("run") {
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{secret} in {name:?}");
        }
    }

    /// A process that has just ended is no error.
    pub fn signal_all(&self, signal: Signal) {
        self.processes().into_iter().for_each(|pid| _ = kill(pid, signal));
    }

    /// All that were started in it, and their descendants.
    pub fn processes(&self) -> Vec<Pid> {
        let is_marked = |process: &procfs::process::Process| {
            let environment = process.environ().unwrap_or_default();
            environment.get(std::ffi::OsStr::new(MARK)).is_some_and(|it| it == self.0.path())
        };
        let marked = procfs::process::all_processes().unwrap().flatten().filter(is_marked);
        marked.map(|process| Pid::from_raw(process.pid)).collect()
    }

    #[track_caller]
    pub fn await_no_process(&self) {
        eventually("no process is left", || self.processes().is_empty());
    }
}

pub fn has_two_cores() -> bool {
    DOCTOR["host"]["cores"][1].is_number()
        && DOCTOR["host"]["cpu_quota"].as_f64().is_none_or(|cores| cores >= 2.0)
}

/// Whether this shell code works in [`Sandbox::run_in_namespaces`].
pub fn works_in_namespaces(prelude: &str) -> bool {
    which::which("unshare").is_ok()
        && Sandbox::new().run_in_namespaces(prelude, "--version").status == Some(0)
}

/// Makes a syscall fail with `EPERM`, as a container's default policy does.
pub fn forbid(command: &mut Command, syscall: libc::c_long) -> &mut Command {
    let step = |code: u32, skip_if_not, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_not,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, syscall as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        nix::sys::prctl::set_no_new_privs()?;
        // SAFETY: the filter and its steps outlive the call.
        let set = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
        Ok(nix::errno::Errno::result(set).map(drop)?)
    };
    // SAFETY: it makes only bare syscalls.
    unsafe { command.pre_exec(install) }
}

#[track_caller]
pub fn assert_within(row: &Row, column: &str, range: std::ops::Range<f64>) {
    assert!(range.contains(&number(row, column)), "{column} is {} in {row:?}", row[column]);
}

/// A neighbour's process that comes and goes unseen is billed as outside time, so the upper bound
/// leaves that out.
#[track_caller]
pub fn assert_costs(row: &Row, least_us: f64, most_us: f64) {
    let [cost_us, outside_us] =
        ["server_cpu_us_per_echo", "outside_cpu_us_per_echo"].map(|column| number(row, column));
    assert!(
        cost_us > least_us && cost_us - outside_us < most_us,
        "{cost_us}, {outside_us}: {row:?}"
    );
}

#[track_caller]
pub fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap_or_else(|_| panic!("no {column} in {row:?}"))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
