//! A process that takes all that it started with it.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use mayflow_io::process_tree::ProcessTree;
use mayflow_protocol::{Error, Result};
use rustix::process::Pid;

/// Killed when it is dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    exit: Option<Exit>,
    /// None in a worker's child, whose own tree has the process.
    tree: Option<ProcessTree>,
    watchdog: Option<Child>,
}

/// How a process ended.
#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub(crate) status: ExitStatus,
    /// Its own CPU time, and that of the processes that it waited for.
    pub(crate) cpu: Duration,
}

impl Process {
    /// Starts `command`, as the root of a tree of its own if `has_own_tree`.
    pub(crate) fn spawn(mut command: Command, has_own_tree: bool) -> io::Result<Self> {
        let tree = has_own_tree.then(|| ProcessTree::rooted_at(&mut command));
        let mut process = Self { child: command.spawn()?, exit: None, tree, watchdog: None };
        if let Some(tree) = &mut process.tree {
            tree.started(process.child.id());
            process.watchdog = tree.group().and_then(start_watchdog);
        }
        Ok(process)
    }

    /// How it ended, if it has.
    pub(crate) fn exit(&mut self) -> Result<Option<Exit>> {
        if self.exit.is_none() {
            self.exit = reap(&self.child).map_err(|error| Error::io("wait for a process", &error))?;
        }
        Ok(self.exit)
    }

    /// Waits for its end, or until `check` fails. A process can close its pipes and run on.
    pub(crate) fn wait(&mut self, check: impl Fn() -> Result<()>) -> Result<Exit> {
        let mut pause = Duration::from_micros(50);
        loop {
            if let Some(exit) = self.exit()? {
                return Ok(exit);
            }
            check()?;
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }
}

/// `Child::try_wait`, which does not tell the CPU time.
#[allow(unsafe_code)]
fn reap(child: &Child) -> io::Result<Option<Exit>> {
    let mut status = 0;
    // SAFETY: `rusage` is only integers, so zeros are a valid one.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    let reaped = unsafe { libc::wait4(child.id().cast_signed(), &mut status, libc::WNOHANG, &mut usage) };
    if reaped < 0 {
        return Err(io::Error::last_os_error());
    }
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu = span(usage.ru_utime) + span(usage.ru_stime);
    Ok((reaped > 0).then_some(Exit { status: ExitStatus::from_raw(status), cpu }))
}

/// SIGKILL gives this process no time to end `group`. It does close the watchdog's input, and that ends the group.
fn start_watchdog(group: Pid) -> Option<Child> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", "read line; kill -s KILL 0"]).env_clear().process_group(group.as_raw_pid());
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    watchdog.spawn().inspect_err(|error| tracing::debug!(%error, "a process has no watchdog")).ok()
}

impl Drop for Process {
    fn drop(&mut self) {
        self.tree = None;
        // The ID of one that has been reaped may be another's by now.
        let unreaped = Some(&mut self.child).filter(|_| self.exit.is_none());
        for child in unreaped.into_iter().chain(&mut self.watchdog) {
            if let Err(error) = child.kill().and_then(|()| child.wait()) {
                tracing::warn!(%error, "cannot end a process");
            }
        }
    }
}
