//! The child's end of the channel to its TaskTracker.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use mayflow_protocol::{
    BoxError,
    child::{ARGUMENT, ChildReport, Greeting},
    envelope,
    fs::{Patience, Storage, StorageOptions},
    task::{Launch, Outcome},
};
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};

use super::{JobContext, Monitor, Registry};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// If a TaskTracker started this process, runs its attempts and never returns.
pub fn serve_if_child(registry: &Registry) {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT) {
        if let Err(error) = serve(registry) {
            eprintln!("this program cannot serve a Mayflow worker: {error}");
        }
        std::process::exit(1);
    }
}

fn serve(registry: &Registry) -> Result<(), BoxError> {
    // The channel moves out of standard input, where the job's code and its own children could read it.
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let lines = read_until_orphaned(channel.try_clone()?)?;
    let Greeting { job, store, s3_endpoint, scratch } = envelope::decode(lines.recv()?.as_bytes())
        .map_err(|error| error.context("the worker's greeting needs a program built with a later mayflow crate"))?;
    send(&channel, &ChildReport::Ready)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let storage = Arc::new(Storage::new(StorageOptions { s3_endpoint, patience: Patience::Long, durable: false })?);
    let context = runtime.block_on(JobContext::load(storage, store, job, scratch));
    let _group = EndsGroup;
    for line in lines {
        let launch: Launch = envelope::decode(line.as_bytes())?;
        let outcome = match &context {
            Ok(context) => run_reporting(context, registry, launch, &channel)?,
            Err(error) => Outcome::from_error(error),
        };
        io::stdout().flush()?;
        send(&channel, &ChildReport::Done(outcome))?;
    }
    Ok(())
}

/// Runs the attempt on this thread, which has the main stack, while another reports its progress.
fn run_reporting(
    context: &Arc<JobContext>,
    registry: &Registry,
    launch: Launch,
    channel: &UnixStream,
) -> io::Result<Outcome> {
    let monitor = &Arc::new(Monitor::default());
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(REPORT_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
                && send(channel, &ChildReport::Progress(monitor.progress())).is_ok()
            {}
        })?;
        let outcome = context.run(registry, launch, monitor);
        drop(running);
        Ok(outcome)
    })
}

/// The channel closes when the worker dies, however it dies. This process then ends, with all that it started.
fn read_until_orphaned(channel: UnixStream) -> io::Result<mpsc::Receiver<String>> {
    let (sender, lines) = mpsc::sync_channel(2);
    thread::Builder::new().spawn(move || {
        let mut incoming = BufReader::new(channel).lines().map_while(Result::ok);
        while incoming.next().is_some_and(|line| sender.send(line).is_ok()) {}
        drop(EndsGroup);
    })?;
    Ok(lines)
}

/// Kills this process and all that it started, when dropped.
struct EndsGroup;

impl Drop for EndsGroup {
    fn drop(&mut self) {
        // Started by hand, this process shares its group with a shell, and must not kill that.
        if getpgrp() == getpid()
            && let Err(error) = kill_current_process_group(Signal::KILL)
        {
            eprintln!("cannot end the task's processes: {error}");
        }
    }
}

fn send(mut channel: &UnixStream, report: &ChildReport) -> io::Result<()> {
    channel.write_all(&[&envelope::encode(report)?[..], b"\n"].concat())
}
