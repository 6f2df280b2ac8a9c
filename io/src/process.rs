//! What each of Mayflow's processes needs of its host.

use std::{ffi::OsString, path::PathBuf};

use mayflow_protocol::{Error, Result, TrackerId};
use tokio::runtime::{Builder, Runtime};

/// The name of this machine.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// How many cores this process may use.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// How much memory this machine has or, if it has less, this container.
pub fn memory_bytes() -> Option<u64> {
    let number = |text: &str| text.split_whitespace().find_map(|word| word.parse::<u64>().ok());
    let in_file = |path| number(&std::fs::read_to_string(path).ok()?);
    let of_container = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(in_file);
    of_container.into_iter().chain([in_file("/proc/meminfo").map(|kib| kib << 10)]).flatten().min()
}

/// Raises the limit on open files, which is 256 on macOS, as far as the system allows. Children inherit it.
pub fn allow_more_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    /// The most that every macOS grants.
    const WANTED: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    let current = Some(WANTED.min(limit.maximum.unwrap_or(WANTED)));
    if limit.current.is_some()
        && limit.current < current
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit })
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// The path of the running executable.
pub fn current_exe() -> Result<PathBuf> {
    std::env::current_exe().map_err(|error| Error::io("find the running executable", &error))
}

/// A runtime whose threads keep I/O going while its owner blocks.
pub fn runtime(threads: usize) -> Result<Runtime> {
    let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name("mayflow-io").enable_all().build();
    runtime.map_err(|error| Error::io("start threads", &error))
}

/// Chooses rustls's provider. Without this, an application that links a second one panics at its first TLS connection.
pub fn install_tls() {
    if rustls::crypto::aws_lc_rs::default_provider().install_default().is_err() {
        tracing::trace!("a TLS provider is already installed");
    }
}

/// The variables that tasks must not inherit: the keys of the bus, the API, catalogs and webhooks, and the way to Lambda's events.
pub fn private_variables() -> impl Iterator<Item = OsString> {
    let prefixes = [
        "MAYFLOW_NATS",
        "MAYFLOW_API_TOKEN",
        "MAYFLOW_CATALOG",
        "MAYFLOW_WEBHOOK",
        "AWS_LAMBDA_RUNTIME_API",
        "OTEL_EXPORTER_OTLP",
    ];
    let is_private = move |name: &OsString| prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
    std::env::vars_os().map(|(name, _)| name).filter(is_private)
}

/// A new tracker's ID, which names this host.
pub fn new_tracker_id() -> TrackerId {
    format!("tracker_{}_{:012x}", host_name(), fastrand::u64(..1 << 48)).into()
}

/// Who runs this process, as its variables say. A container may have none, and then the machine stands for its user.
pub fn user_name() -> String {
    let named =
        ["USER", "LOGNAME"].into_iter().filter_map(|name| std::env::var(name).ok()).find(|user| !user.is_empty());
    named.unwrap_or_else(host_name)
}
