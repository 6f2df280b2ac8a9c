//! A command's process, which takes all that it started with it.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use mayflow_io::process_tree::ProcessTree;
use rustix::process::Pid;

/// Killed when it is dropped.
pub(super) struct Process {
    pub(super) child: Child,
    /// None in a worker's child, whose own tree has the command.
    tree: Option<ProcessTree>,
    watchdog: Option<Child>,
}

impl Process {
    /// Starts `command`, as the root of a tree of its own if `has_own_tree`.
    pub(super) fn spawn(mut command: Command, has_own_tree: bool) -> io::Result<Self> {
        let tree = has_own_tree.then(|| ProcessTree::rooted_at(&mut command));
        let mut process = Self { child: command.spawn()?, tree, watchdog: None };
        if let Some(tree) = &mut process.tree {
            tree.started(process.child.id());
            process.watchdog = tree.group().and_then(start_watchdog);
        }
        Ok(process)
    }
}

/// SIGKILL gives this process no time to end `group`. It does close the watchdog's input, and that ends the group.
fn start_watchdog(group: Pid) -> Option<Child> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", "read line; kill -s KILL 0"]).env_clear().process_group(group.as_raw_pid());
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    watchdog.spawn().inspect_err(|error| tracing::debug!(%error, "a command has no watchdog")).ok()
}

impl Drop for Process {
    fn drop(&mut self) {
        self.tree = None;
        for child in [&mut self.child].into_iter().chain(&mut self.watchdog) {
            if let Err(error) = child.kill().and_then(|()| child.wait()) {
                tracing::warn!(%error, "cannot end a command");
            }
        }
    }
}
