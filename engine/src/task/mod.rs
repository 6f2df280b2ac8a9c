//! Running attempts: on a thread, in a child process, or in memory for a test.

mod child;
mod code;
mod failure;
mod job_context;
mod memory;
mod monitor;
mod sample;

use std::{path::PathBuf, sync::Arc};

pub use child::serve_if_child;
pub use code::{Registry, TaskCode, code_of};
pub(crate) use failure::{catch_panic, quote};
pub use job_context::JobContext;
use mayflow_protocol::{Result, counters::Counters, spec::Cuts, task::Manifest};
pub use memory::run_in_memory;
pub use monitor::Monitor;
pub use sample::sample_cuts;

use crate::{api::Context, shuffle::ArenaPool};

/// Where an attempt's shuffle data and output are.
#[derive(Clone)]
pub(crate) enum Place {
    Job(Arc<JobContext>),
    Memory(Arc<memory::MemoryJob>),
}

impl Place {
    pub(crate) fn reduces(&self) -> u32 {
        match self {
            Self::Job(job) => job.spec.reduces,
            Self::Memory(memory) => memory.reduces,
        }
    }

    pub(crate) fn arenas(&self) -> &ArenaPool {
        match self {
            Self::Job(job) => &job.arenas,
            Self::Memory(memory) => &memory.arenas,
        }
    }

    /// A local folder for spills.
    pub(crate) fn scratch(&self) -> PathBuf {
        match self {
            Self::Job(job) => job.scratch.clone(),
            Self::Memory(_) => std::env::temp_dir(),
        }
    }

    fn cuts(&self) -> Result<Cuts> {
        match self {
            Self::Job(job) => job.cuts(),
            Self::Memory(memory) => Ok(memory.cuts.clone()),
        }
    }
}

/// What a successful attempt leaves.
#[derive(Default)]
pub(crate) struct Products {
    pub(crate) counters: Counters,
    pub(crate) shuffle_bytes: u64,
    pub(crate) uploads: Manifest,
    /// In memory only: its parts by name, or its shuffle object.
    pub(crate) files: Vec<(String, Vec<u8>)>,
}

impl Products {
    pub(crate) fn new(context: Context) -> Result<Self> {
        Ok(Self { counters: context.into_counters()?, ..Self::default() })
    }
}
