//! A process and all that it starts, so that they can be ended together.
//!
//! A tree is a process group. Where a sandbox refuses to make one, it is the processes that have inherited a mark in
//! their environment, and their descendants.

use std::{collections::BTreeSet, fs, os::unix::process::CommandExt, process::Command, sync::LazyLock};

use rustix::{
    io::Errno,
    process::{Pid, Signal, getpgrp, getpid, kill_process, kill_process_group, setpgid},
};

const MARK_VARIABLE: &str = "MAYFLOW_PROCESS_TREE";
/// A process can fork between being found and being killed, so the search is repeated, up to this many times.
const SEARCHES: u32 = 20;

/// Asking about a process that cannot exist changes nothing, and a sandbox refuses the call before it looks.
static GROUPS_ARE_ALLOWED: LazyLock<bool> =
    LazyLock::new(|| setpgid(Pid::from_raw(i32::MAX), None) == Err(Errno::SRCH));

/// Makes `command` lead a process group, if this system allows that. Returns whether it does.
pub fn lead_group(command: &mut Command) -> bool {
    if *GROUPS_ARE_ALLOWED {
        command.process_group(0);
    }
    *GROUPS_ARE_ALLOWED
}

/// Dropping this kills every process of the tree.
#[derive(Debug)]
pub struct ProcessTree {
    /// None until the command has started.
    root: Option<Pid>,
    /// None if the tree is a process group.
    mark: Option<String>,
}

impl ProcessTree {
    /// Makes `command` the root of a new tree. Call [`started`](Self::started) once it is spawned.
    pub fn rooted_at(command: &mut Command) -> Self {
        if lead_group(command) {
            return Self { root: None, mark: None };
        }
        let mark = format!("{:032x}", fastrand::u128(..));
        command.env(MARK_VARIABLE, &mark);
        Self { root: None, mark: Some(mark) }
    }

    /// Notes the ID of the command's process.
    pub fn started(&mut self, id: u32) {
        self.root = Pid::from_raw(id.cast_signed());
    }

    /// The tree that this process is the root of. One that was started by hand shares a shell's group, and has none.
    pub fn current() -> Option<Self> {
        let root = Some(getpid());
        if getpgrp() == getpid() {
            return Some(Self { root, mark: None });
        }
        let mark = std::env::var(MARK_VARIABLE).ok()?;
        Some(Self { root, mark: Some(mark) })
    }

    /// The ID of its process group, if it is one.
    pub fn group(&self) -> Option<Pid> {
        self.root.filter(|_| self.mark.is_none())
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        match (self.root, &self.mark) {
            (Some(root), None) => warn_unless_gone(kill_process_group(root, Signal::KILL)),
            (Some(root), Some(mark)) => {
                kill_marked(mark);
                if root == getpid() {
                    warn_unless_gone(kill_process(root, Signal::KILL));
                }
            }
            (None, _) => {}
        }
    }
}

/// Spares this process, which must live to finish the search.
fn kill_marked(mark: &str) {
    let mut killed = BTreeSet::from([getpid().as_raw_pid()]);
    for _ in 0..SEARCHES {
        let found: Vec<i32> = find_marked(mark).difference(&killed).copied().collect();
        if found.is_empty() {
            return;
        }
        for process in found.iter().copied().filter_map(Pid::from_raw) {
            warn_unless_gone(kill_process(process, Signal::KILL));
        }
        killed.extend(found);
    }
    tracing::warn!("a task's processes kept forking while they were killed");
}

fn find_marked(mark: &str) -> BTreeSet<i32> {
    let variable = format!("{MARK_VARIABLE}={mark}");
    let has_mark = |id: &i32| {
        let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let mut found: BTreeSet<i32> = all.iter().copied().filter(has_mark).collect();

    // A process that cleared its environment is still its parent's child.
    let parents: Vec<(i32, i32)> = all.into_iter().filter_map(|id| Some((id, parent_of(id)?))).collect();
    while let Some((child, _)) = parents.iter().find(|(id, parent)| found.contains(parent) && !found.contains(id)) {
        found.insert(*child);
    }
    found
}

fn parent_of(id: i32) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn warn_unless_gone(killed: Result<(), Errno>) {
    match killed {
        Ok(()) | Err(Errno::SRCH) => {}
        Err(error) => tracing::warn!(%error, "could not kill a task's processes"),
    }
}
