//! Starting the Python process of an attempt, or finding an idle one.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
};

use mayflow_io::pythons;
use mayflow_protocol::{Error, Result, lock};
use rustix::net::sockopt;

use super::stage::PythonStage;
use crate::{
    attempt::{Context, TaskEnvironment},
    subprocess::{self, Pipes, Process, Server},
};

const RUNTIME: &str = ".mayflow/runtime.zip";
/// About what Linux gives unasked.
const SOCKET_BYTES: usize = 200 << 10;

/// A process that cannot serve `stage` makes way for the one that is started instead.
pub(super) fn take_idle(environment: &TaskEnvironment, stage: u32) -> Option<Server> {
    let mut idle = lock(&environment.idle_servers);
    let fitting = idle.iter().rposition(|server| server.only_stage.is_none_or(|only| only == stage));
    let server = (!idle.is_empty()).then(|| idle.remove(fitting.unwrap_or(0)));
    drop(idle);
    server.filter(|_| fitting.is_some())
}

pub(super) fn start(step: &PythonStage, context: &Context) -> Result<Server> {
    let environment = &context.environment;
    let runtime =
        environment.side_files.as_ref().ok_or_else(|| Error::corrupt("the job has no Python runtime"))?.join(RUNTIME);
    let interpreter = find_interpreter(step)?;
    let spawn = || -> io::Result<Server> {
        let folder = tempfile::tempdir_in(&environment.scratch)?;
        let (ours, theirs) = channel()?;
        let (log, log_writer) = io::pipe()?;
        let mut command = subprocess::command(&interpreter);
        // Otherwise the order of a set, and so a job's output, would differ from attempt to attempt.
        command.env("PYTHONHASHSEED", "0").env("TMPDIR", folder.path());
        command.envs(shares_of_slot(context)).envs(&step.env).envs(environment.secrets.variables());
        command.arg(runtime).current_dir(folder.path());
        command.stdin(OwnedFd::from(theirs)).stdout(log_writer.try_clone()?).stderr(log_writer);
        // Only an attempt on a thread keeps its own log, and no worker will end what that starts.
        let process = Process::spawn(command, context.monitor.log().is_some())?;
        Ok(Server {
            process,
            pipes: Pipes::new(ours.try_clone()?.into(), ours.into(), log.into())?,
            only_stage: None,
            _folder: folder,
        })
    };
    spawn().map_err(|error| Error::io(format_args!("start {}", interpreter.display()), &error))
}

/// macOS gives a socket 8 KB, and each batch would then cost many turns of both processes.
fn channel() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    enlarge(&ours).and(enlarge(&theirs))?;
    Ok((ours, theirs))
}

fn enlarge(socket: &UnixStream) -> io::Result<()> {
    if sockopt::socket_send_buffer_size(socket)? < SOCKET_BYTES {
        sockopt::set_socket_send_buffer_size(socket, SOCKET_BYTES)?;
        sockopt::set_socket_recv_buffer_size(socket, SOCKET_BYTES)?;
    }
    Ok(())
}

/// Each library would otherwise take all of the machine's cores and memory for itself.
fn shares_of_slot(context: &Context) -> impl Iterator<Item = (&'static str, String)> {
    // DuckDB has no variables of its own, but heeds those of Slurm.
    const THREADS: [&str; 7] = [
        "POLARS_MAX_THREADS",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "SLURM_CPUS_ON_NODE",
    ];
    let threads = (mayflow_io::process::cores() / context.environment.slot.of.max(1)).max(1);
    // The other half is for the tables that DuckDB is given, and for the engine.
    let memory = ("SLURM_MEM_PER_NODE", context.slot_mb().div_ceil(2).to_string());
    THREADS.into_iter().map(move |name| (name, threads.to_string())).chain([memory])
}

fn find_interpreter(PythonStage { version, interpreter, .. }: &PythonStage) -> Result<PathBuf> {
    interpreter.clone().filter(|path| path.exists()).or_else(|| pythons::find(version)).ok_or_else(|| {
        Error::invalid(format!("the job needs Python {version}, which is not on this machine's PATH. Put it there"))
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_small_socket_is_made_to_hold_a_batch() {
        let (mut ours, _theirs) = UnixStream::pair().unwrap();
        sockopt::set_socket_send_buffer_size(&ours, 8 << 10).unwrap();
        enlarge(&ours).unwrap();
        ours.set_nonblocking(true).unwrap();
        ours.write_all(&vec![0; 128 << 10]).unwrap();
    }
}
