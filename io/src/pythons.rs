//! Finding the Pythons on this machine's search path.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use mayflow_protocol::python::Python;

/// The minor versions that the package runs on, with room for those to come.
const MINOR_VERSIONS: std::ops::Range<u32> = 10..30;
/// Prints the fields of a [`Python`], and its own path. A name on the search path may be a shim that starts another.
const DESCRIBE: &str = r#"
import os, sys
try:
    glibc = os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]
except (OSError, ValueError):
    glibc = 0
machine = os.uname().machine.replace("arm64", "aarch64")
if "t" in sys.abiflags:
    machine += "-free-threaded"
print("%d.%d" % sys.version_info[:2], sys.platform + "-" + machine, glibc, sys.executable)
"#;

/// One of each version.
pub fn all() -> Vec<Python> {
    let names = MINOR_VERSIONS.map(|minor| format!("python3.{minor}")).chain(["python3".to_owned()]);
    let started: Vec<_> = names.filter_map(|name| start(name.as_ref())).collect();
    let mut pythons: Vec<_> = started.into_iter().filter_map(finish).map(|(python, _)| python).collect();
    pythons.sort();
    pythons.dedup();
    pythons
}

/// The path of one of this version.
pub fn find(version: &str) -> Option<PathBuf> {
    let names = [format!("python{version}"), "python3".to_owned()];
    let mut found = names.iter().filter_map(|name| finish(start(name.as_ref())?));
    found.find(|(python, _)| python.version == version).map(|(_, path)| path)
}

/// A name that starts nothing, or nothing that answers, is no Python.
fn start(program: &Path) -> Option<std::process::Child> {
    let mut command = Command::new(program);
    command.args(["-I", "-S", "-c", DESCRIBE]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    command.spawn().ok()
}

fn finish(child: std::process::Child) -> Option<(Python, PathBuf)> {
    let line = String::from_utf8(child.wait_with_output().ok()?.stdout).ok()?;
    let [version, platform, glibc, path] = line.trim_end().splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
    let python =
        Python { version: version.to_owned(), platform: Some(platform.to_owned()), glibc: glibc.parse().ok()? };
    Some((python, path.into()))
}
