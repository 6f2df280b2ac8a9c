//! Detaching from an embedded job. The job lives in its process, so the same command is started again in the background.

use std::process::{ExitCode, Stdio};

use mayflow_io::process_tree;
use mayflow_protocol::{Error, Result};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::print;

const MARK: &str = "MAYFLOW_IN_BACKGROUND";

/// Whether this is the process that stays with the job.
pub(crate) fn is_background() -> bool {
    std::env::var_os(MARK).is_some_and(|parent| parent == *std::os::unix::process::parent_id().to_string())
}

/// Passes on the job's ID, or the reason why there is no job.
pub(crate) async fn run_in_background() -> Result<ExitCode> {
    let relay = async {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(MARK, std::process::id().to_string());
        process_tree::lead_group(command.as_std_mut());
        // Our own streams are not passed on, or `$(...)` would wait for the job.
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut id = String::new();
        if let Some(stdout) = &mut child.stdout {
            BufReader::new(stdout).read_line(&mut id).await?;
        }
        Ok(if id.is_empty() { Err(child.wait_with_output().await?.stderr) } else { Ok(id) })
    };
    match relay.await.map_err(|error| Error::io("start the job in the background", &error))? {
        Ok(id) => print(id.trim_end()).map(|()| ExitCode::SUCCESS),
        Err(said) => Err(Error::other(String::from_utf8_lossy(&said).trim_start_matches("error: ").trim_end())),
    }
}

/// Points this process's output at nothing. The command that started it is about to exit, and printing to its pipes would fail.
pub(crate) fn let_go() -> Result<()> {
    let null = std::fs::File::options().write(true).open("/dev/null");
    let redirected =
        null.and_then(|null| Ok(rustix::stdio::dup2_stdout(&null).and(rustix::stdio::dup2_stderr(&null))?));
    redirected.map_err(|error| Error::io("detach", &error))
}
