//! The usual mistakes in a command. Another attempt would repeat them, so each fails the job at once.

use std::{fs::File, io::Read, path::Path};

use mayflow_protocol::Error;

use super::{command::Command, shell::Shell};

const SCRIPT_EXTENSIONS: [&str; 9] = ["py", "sh", "awk", "pl", "rb", "js", "R", "php", "lua"];
const SNIFFED_BYTES: u64 = 4096;

/// `failure` says how the command ended, with the end of its standard error.
pub(super) fn explain_failure(command: &Command, shell: &Shell, failure: &str) -> Option<Error> {
    let (_, last_words) = failure.split_once('\n')?;
    let last_line = last_words.lines().next_back()?;
    // A record may name the module, as a pickle does.
    if !shell.sets_records_aside
        && let Some(module) = last_line.strip_prefix("ModuleNotFoundError: No module named ")
    {
        return Some(Error::invalid(format!(
            "the workers have no Python module {module}. Ship it with -files, or install it on them: {failure}"
        )));
    }
    let is_missing = |word: &&str| {
        let path = Path::new(word);
        let is_script = path.extension().is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known));
        is_script
            && !shell.work().join(path).exists()
            && last_line.contains(*word)
            && last_line.contains("No such file")
    };
    let script = command.arguments.iter().flat_map(|argument| argument.split_whitespace()).find(is_missing)?;
    let name = Path::new(script).file_name()?.display();
    Some(Error::invalid(format!(
        "{command} cannot find {script}, since a task runs in a folder of its own. Ship it with `-files {script}`, and call it {name}"
    )))
}

/// For a script with no `#!` line, which would otherwise be given to the shell.
pub(super) fn refuse_python(command: &Command, script: &Path) -> Option<Error> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(SNIFFED_BYTES).read_to_end(&mut start).ok()?;
    let is_import =
        |line: &str| line.starts_with("import sys") || (line.starts_with("from ") && line.contains(" import "));
    // A shell script may hold some Python further down.
    let text = String::from_utf8_lossy(&start);
    let first_statement = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let is_python =
        script.extension().is_some_and(|extension| extension == "py") || first_statement.is_some_and(is_import);
    is_python.then(|| {
        Error::invalid(format!(
            "{command} is Python with no `#!` line. Make `#!/usr/bin/env python3` its first line, or give 'python3 {}' as the command",
            command.program
        ))
    })
}
