//! A job's program as a child: of a TaskTracker, over its channel, or of `mayflow job replay`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use mayflow_io::{
    Meter,
    fs::{Patience, Storage, StorageOptions},
    process::runtime,
    process_tree::ProcessTree,
    shared_files::SharedFiles,
    store::Store,
};
use mayflow_protocol::{
    BoxError, Error,
    child::{ARGUMENT, ChildReport, Greeting, Order, REPLAY_ARGUMENT, Replay},
    envelope::MESSAGE,
    task::Outcome,
};

use super::{JobContext, Registry};
use crate::attempt::Monitor;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// If a TaskTracker or a replay started this process, runs its attempts and never returns.
pub fn serve_if_child(registry: &Registry) {
    let (failure, served) = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [argument] if argument == ARGUMENT => ("this program cannot serve a Mayflow worker", serve(registry)),
        [argument, file] if argument == REPLAY_ARGUMENT => ("the attempt failed", replay(registry, file.as_ref())),
        _ => return,
    };
    if let Err(error) = &served {
        eprintln!("{failure}: {error}");
    }
    std::process::exit(i32::from(served.is_err()));
}

fn unreadable(error: Error) -> Error {
    error.context("cannot read the greeting. Rebuild the program with the mayflow crate of the cluster's release")
}

async fn load(
    Greeting { job, store, s3_endpoint, scratch, shared, slot }: Greeting,
) -> mayflow_protocol::Result<Arc<JobContext>> {
    let options = StorageOptions { s3_endpoint, store: Some(store.clone()), ..StorageOptions::default() };
    let storage = Arc::new(Storage::new(StorageOptions { patience: Patience::Long, ..options })?);
    JobContext::load(Store::new(storage, store), job, scratch, SharedFiles(shared), slot).await
}

/// Runs one attempt again, on this thread and outside its job.
fn replay(registry: &Registry, file: &Path) -> Result<(), BoxError> {
    let Replay { greeting, launch, output } = MESSAGE.decode(&std::fs::read(file)?).map_err(unreadable)?;
    let runtime = runtime(1)?;
    let context = runtime.block_on(load(greeting))?;
    let _entered = runtime.enter();
    for (group, name, value) in context.attempt(registry, launch, &Arc::default(), Some(output))?.counters.iter() {
        eprintln!("{group}: {name}={value}");
    }
    Ok(io::stdout().flush()?)
}

fn serve(registry: &Registry) -> Result<(), BoxError> {
    // The channel moves out of standard input, where the job's code and its own children could read it.
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let lines = read_until_orphaned(channel.try_clone()?)?;
    let greeting = lines.recv()?;
    // Even a greeting of another protocol is answered, so that the worker can tell which side is behind.
    send(&channel, &ChildReport::Ready)?;
    let greeting: Greeting = MESSAGE.decode(greeting.as_bytes()).map_err(unreadable)?;

    let runtime = runtime(1)?;
    let meter = Meter::default();
    let context = runtime.block_on(meter.measure(load(greeting)));
    let _entered = runtime.enter();
    let _ends_with_all_it_started = ProcessTree::current();
    for line in lines {
        let order: Order = MESSAGE.decode(line.as_bytes())?;
        let outcome = match &context {
            Ok(context) => run_reporting(context, registry, &order, &meter, &channel)?,
            Err(error) => Outcome::from_error(error),
        };
        io::stdout().flush()?;
        send(&channel, &ChildReport::Done(outcome))?;
    }
    Ok(())
}

/// Runs the attempt on this thread, which has the main stack, while another reports its progress.
fn run_reporting(
    context: &JobContext,
    registry: &Registry,
    order: &Order,
    meter: &Meter,
    channel: &UnixStream,
) -> io::Result<Outcome> {
    let monitor = &Arc::new(Monitor::new(order, meter.clone()));
    let report = || send(channel, &ChildReport::Progress(monitor.progress(), meter.take()));
    let (running, ended) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(REPORT_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) && report().is_ok() {}
        })?;
        let outcome = context.run(registry, order.launch, monitor);
        drop(running);
        io::Result::Ok(outcome)
    })?;
    report().map(|()| outcome)
}

/// The channel closes when the worker dies, however it dies. This process then ends, with all that it started.
fn read_until_orphaned(channel: UnixStream) -> io::Result<mpsc::Receiver<String>> {
    let (sender, lines) = mpsc::sync_channel(2);
    thread::Builder::new().spawn(move || {
        let mut incoming = BufReader::new(channel).lines().map_while(Result::ok);
        while incoming.next().is_some_and(|line| sender.send(line).is_ok()) {}
        drop(ProcessTree::current());
    })?;
    Ok(lines)
}

fn send(mut channel: &UnixStream, report: &ChildReport) -> io::Result<()> {
    channel.write_all(&[&MESSAGE.encode(report)?[..], b"\n"].concat())
}
