//! What every part of a running attempt shares: its context, its monitor, and what it leaves.

mod context;
mod cutting;
mod failure;
mod forecast;
mod monitor;
mod process_log;
mod secrets;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

pub use context::Context;
pub(crate) use cutting::Cutting;
pub(crate) use failure::{catch_panic, record_panic_locations};
pub(crate) use forecast::Reading;
use mayflow_io::blocking::Written;
use mayflow_protocol::{Location, child::Slot, plan::Cuts, table::TableOutput, task::Success};
pub use monitor::Monitor;
pub(crate) use monitor::Verdict;
pub(crate) use process_log::ProcessLog;
pub(crate) use secrets::Secrets;
use tempfile::TempDir;

use crate::{arena::ArenaPool, io::Destination, subprocess::Server};

/// What an attempt knows of its job and its machine.
pub(crate) struct TaskEnvironment {
    pub(crate) maps: u32,
    /// For a map, how many segments it writes.
    pub(crate) reduces: u32,
    pub(crate) cuts: Arc<Cuts>,
    /// The job's output, if it has one.
    pub(crate) output: Option<Location>,
    /// The table that this is the folder of, if its stage writes one.
    pub(crate) table: Option<TableOutput>,
    /// How many damaged files the job may set aside.
    pub(crate) bad_files_allowed: u64,
    pub(crate) is_python: bool,
    pub(crate) cutting: Cutting,
    /// A local folder for spills.
    pub(crate) scratch: PathBuf,
    /// The folder that has the job's side files, if it has any.
    pub(crate) side_files: Option<PathBuf>,
    /// The folder that has a copy of each stage that is broadcast to it, if any is.
    pub(crate) broadcasts: Option<Arc<TempDir>>,
    /// Whether its stage's output is for later stages, and is not the job's.
    pub(crate) feeds_stages: bool,
    /// Those that were reported for the objects that it reads.
    pub(crate) schemas: Vec<String>,
    pub(crate) slot: Slot,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) arenas: Arc<ArenaPool>,
    /// The job's Python processes that are between attempts.
    pub(crate) idle_servers: Arc<Mutex<Vec<Server>>>,
    pub(crate) destination: Destination,
}

impl TaskEnvironment {
    /// The environment of an attempt whose files stay in memory.
    pub(crate) fn in_memory(reduces: u32, side_files: Option<PathBuf>) -> Self {
        Self {
            maps: 1,
            reduces,
            cuts: Default::default(),
            output: Default::default(),
            table: None,
            bad_files_allowed: 0,
            is_python: false,
            cutting: Cutting::default(),
            scratch: std::env::temp_dir(),
            side_files,
            broadcasts: None,
            feeds_stages: false,
            schemas: Vec::new(),
            slot: Slot::default(),
            secrets: Default::default(),
            arenas: Default::default(),
            idle_servers: Default::default(),
            destination: Destination::Memory,
        }
    }
}

/// What a successful attempt leaves.
#[derive(Default)]
pub(crate) struct Products {
    pub(crate) success: Success,
    /// Its files for the job's output.
    pub(crate) files: Vec<Written>,
    /// A copy of its file of bad records, if it has a small one.
    pub(crate) bad_records: Option<String>,
    /// Its object, if that is in memory.
    pub(crate) object: Option<Written>,
}
