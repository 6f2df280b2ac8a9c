//! Real processes: starting them, signalling them, and waiting for things.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::text::assert_says;

/// Only a hang takes this long. No test measures speed.
const PATIENCE: Duration = Duration::from_secs(120);

/// A program of this workspace, such as `mayflow` or `examples/join`.
pub fn built(name: &str) -> PathBuf {
    let program = std::env::current_exe()
        .unwrap()
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    program.unwrap_or_else(|| panic!("{name} is not built: use tests/run"))
}

/// Polls until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(id: u32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// What a command printed.
#[derive(Debug)]
pub struct Said {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    pub fn by(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts a failure whose message has every one of `words`.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) {
        assert!(matches!(self.code, Some(1..=5)), "status {:?}: {}", self.code, self.stderr);
        assert_says(&self.stderr, words);
    }

    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

/// A process whose output goes to a file. It is killed on drop, and its log is shown if the test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self {
            child: child
                .unwrap_or_else(|error| panic!("cannot start {:?} ({error}): use tests/run", command.get_program())),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The most memory that it has held, in MiB, or `None` once it has ended. Its program's own pages are left out,
    /// since the page cache decides how many of those are mapped.
    pub fn peak_mib(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let kib = |name| status.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        Some(kib("VmHWM:")?.saturating_sub(kib("RssFile:")?) >> 10)
    }

    /// Waits for `text` in the log, and returns the rest of its line.
    #[track_caller]
    pub fn says(&self, text: &str) -> String {
        eventually(text, || Some(self.log().split_once(text)?.1.split_once('\n')?.0.to_owned()))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), mayflow_protocol::abridge(&self.log(), 6000));
        }
    }
}
